"""The loops of a tile whose outputs each read one channel: four from whole words of the input, or one at a time."""

from collections.abc import Iterator
from typing import NamedTuple

from aotc.asm import Function, Register, at
from aotc.asm.armv6m import HIGH, far_branch, load_next
from aotc.asm.instruction_set import WORD
from aotc.asm.thumb import SUFFIXES
from aotc.kernels.contract import require
from aotc.kernels.windows import Windows
from aotc.targets.armv6m.fields import BYTE_ORDER, extract
from aotc.targets.armv6m.frames import fetch_high, sum_slots

_ROUND_VALUES = 24
_LARGEST_MULTIPLIER = 10  # whose outputs a store can reach past


class Sweep(NamedTuple):
    """The taps come in rounds of a loop. Those left over come first, and start the totals."""

    channels: int
    size: int  # of a value
    multiplier: int
    first_taps: int
    rounds: int  # 2 stands for any more

    @classmethod
    def of(cls, windows: Windows) -> "Sweep":
        channels, slide = windows.tile.channels, windows.slide
        require(slide.geometry.channels % channels == 0, "The channels fill their tiles.")
        require(channels == 1 or slide.multiplier <= _LARGEST_MULTIPLIER, "The multiplier is small.")
        rounds, rest = divmod(slide.geometry.taps - 1, _ROUND_VALUES // channels)
        return cls(channels, slide.dtype.size, slide.multiplier, rest + 1, min(rounds, 2))

    @property
    def order(self) -> list[int]:
        """In which a tap's channels are taken."""
        return list(BYTE_ORDER[: self.channels])

    def counts(self, windows: Windows) -> dict[str, float]:
        g = windows.geometry
        return {"tiles": g.channels // self.channels, "rounds": (g.taps - 1) // (_ROUND_VALUES // self.channels)}


class ChannelWriter:
    """Writes the code for one pixel. A subclass says how values join the totals, and how those are stored."""

    def __init__(self, asm: Function, sweep: Sweep) -> None:
        self.asm, self.sweep = asm, sweep

    def start_run(self, is_first: bool) -> None:
        """Of straight code. Two low registers may be taken in the first, for all the taps."""

    def before_value(self, channel: int) -> None:
        """It may use `spare`."""

    def fold(self, total: Register, value: Register, is_first: bool) -> None:
        raise NotImplementedError

    def finish(self, totals: list[Register], out: Register) -> None:
        raise NotImplementedError

    def write(self) -> None:
        asm, sweep = self.asm, self.sweep
        sum_slots(asm, "pixel_end", "out", "out_step")
        offset, cursor = fetch_high(asm, "offset"), fetch_high(asm, "out")
        with asm.loop("tiles") as top:
            totals = asm.take_many("total", sweep.channels, HIGH)
            with asm.scope():
                self._fold_window(totals, offset)
            asm.move(out := asm.take("out"), cursor)
            self.finish(totals, out)
            asm.advance(out, sweep.channels * sweep.multiplier * sweep.size)
            asm.move(cursor, out)
            asm("cmp", out, asm.fetch("pixel_end"))
            far_branch(asm, "ne", top)

    def _fold_window(self, totals: list[Register], offset: Register) -> None:
        """`offset` is that of the tile's values from each tap's pointer, and moves on to the next tile's."""
        asm, sweep = self.asm, self.sweep
        self.tap, self.channel, self.spare = asm.fetch("taps", "tap"), asm.take("channel"), asm.take("value")
        asm.move(self.channel, offset)
        asm.add_constant(self.spare, self.channel, sweep.channels * sweep.size)
        asm.move(offset, self.spare)
        self._fold_taps(totals, sweep.first_taps, is_first=True)
        if sweep.rounds == 1:
            self._fold_taps(totals, _ROUND_VALUES // sweep.channels)
        elif sweep.rounds:
            with asm.loop("rounds") as top:
                self._fold_taps(totals, _ROUND_VALUES // sweep.channels)
                asm("cmp", self.tap, asm.fetch("taps_end"))
                far_branch(asm, "ne", top)

    def _fold_taps(self, totals: list[Register], count: int, is_first: bool = False) -> None:
        sweep = self.sweep
        self.start_run(is_first)
        for index, words in enumerate(self._load_taps(count)):
            for step, channel in enumerate(sweep.order):
                self.before_value(channel)
                if sweep.channels > 1:
                    word, field = (0, step) if sweep.size == 1 else divmod(channel, 2)
                    extract(self.asm, self.spare, words[word], field, 8 * sweep.size)
                self.fold(totals[channel], self.spare if sweep.channels > 1 else words[0], is_first and not index)

    def _load_taps(self, count: int) -> Iterator[list[Register]]:
        """The registers that hold each tap's values, in turn. Two are free, so one load gives two taps' pointers."""
        asm, nbytes = self.asm, self.sweep.channels * self.sweep.size
        at_once = 1 if nbytes > WORD else 2
        for first in range(0, count, at_once):
            with asm.scope():
                pointers = asm.take_many("values", min(at_once, count - first))
                load_next(asm, self.tap, *pointers)
                for each in pointers:
                    if nbytes > WORD:
                        asm("adds", more := asm.take("values"), each, self.channel)
                        asm("ldr", each, at(more))
                        asm("ldr", more, at(more, WORD))
                        yield [each, more]
                    else:
                        asm("ldr" if nbytes == WORD else f"ldrs{SUFFIXES[nbytes]}", each, at(each, self.channel))
                        yield [each]
