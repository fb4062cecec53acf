"""The micro-kernel of any depthwise convolution: a word of channels at a time, with the taps found through a table."""

from dataclasses import dataclass

from aotc.kernels.code import Definition
from aotc.targets.armv7em.frames import (
    SUFFIXES,
    add_constant,
    branch_unless_at,
    caller_slots,
    load_words,
    new_slot,
    spill,
)
from aotc.targets.armv7em.requantize import EpilogueShape
from aotc.targets.armv7em.tap_table import PARAMETERS
from aotc.targets.assembly import Function, Register
from aotc.targets.thumb import THUMB2, at, post_increment

SCALE_BITS = 1  # the weights are doubled, as double rounding wants the sums
_UNROLLED_TAPS = 26  # stay under 1 KB of code
_ROUND_TAPS = 8


@dataclass(frozen=True)
class Taps:
    """The weights are, for each word of channels and then for each channel left over: the biases, 16-bit weights,
    then each channel's multiplier and control.

    Weights come as a word of two taps for each channel, and an odd last tap as a halfword for each.
    """

    count: int
    epilogue: EpilogueShape
    out_step: int  # in bytes, from one channel's output to the next
    has_tiles: bool
    loose_channels: int

    @property
    def name(self) -> str:
        words = [f"aotc_taps_{self.count}", str(self.epilogue), f"every{self.out_step}"]
        return "_".join(
            words + ["loose"] * (not self.has_tiles) + [f"plus{self.loose_channels}"] * bool(self.loose_channels)
        )

    @property
    def lanes(self) -> int:
        return 4 // self.epilogue.dtype.size

    def cycles(self, channels: int) -> float:
        """For one pixel."""
        (pair, single), epilogue = (19, 11) if self.lanes == 4 else (11, 6), self.epilogue.cycles
        misalignment = 1.1 * self.count * bool(self.loose_channels)
        tile = 14 + pair * (self.count // 2) + single * (self.count % 2) + self.lanes * (epilogue + 5) + misalignment
        return 14 + channels // self.lanes * tile + self.loose_channels * (20 + epilogue + 4.5 * self.count)

    def definition(self) -> Definition:
        return _Writer(self).definition()


class _Writer:
    def __init__(self, shape: Taps) -> None:
        self.shape, self.size = shape, shape.epilogue.dtype.size
        self.asm = asm = Function(THUMB2, shape.name, PARAMETERS, "A depthwise convolution of a run of pixels.")
        self.weights, self.table, out, pixels = asm.arguments
        self.whole_bytes, self.skip = caller_slots(asm)
        self.out, self.pixels = spill(asm, out), spill(asm, pixels)
        self.first_weights, self.end, self.last_round = new_slot(asm), new_slot(asm), new_slot(asm)
        self.offset = asm.take("offset")

    def definition(self) -> Definition:
        asm = self.asm
        asm("str", self.weights, self.first_weights)
        asm("mov", self.offset, 0)
        with asm.loop() as next_pixel:
            if self.shape.has_tiles:
                with asm.scope():
                    asm("ldr", channels := asm.take("channels"), self.whole_bytes)
                    self._channels_until(channels, self.shape.lanes)
            if self.shape.loose_channels:
                with asm.scope():
                    asm("mov", channels := asm.take("channels"), self.shape.loose_channels * self.size)
                    self._channels_until(channels, 1)
            asm("ldr", left := asm.take("pixels"), self.pixels)
            asm("ldr", skip := asm.take("skip"), self.skip)
            asm("ldr", self.weights, self.first_weights)
            asm("add", self.offset, self.offset, skip)
            asm("subs", left, left, 1)
            asm("str", left, self.pixels)
            asm("bne", next_pixel)
        return asm.definition()

    def _channels_until(self, channels: Register, lanes: int) -> None:
        asm = self.asm
        asm("add", channels, channels, self.offset)
        asm("str", channels, self.end)
        asm.release(channels)
        with asm.loop() as top:
            sums = asm.take_many("sum", lanes, among=("r8", "r9", "r10", "r11"))
            load_words(asm, sums, self.weights)
            nbytes = self._all_taps(sums)
            self._finish(sums, nbytes)
            asm("bne", top)

    def _all_taps(self, sums: list[Register]) -> int:
        """Returns how far on from the weights pointer the epilogue's constants are."""
        asm, count, first = self.asm, self.shape.count, 4 * len(sums)
        looped = count - count % _ROUND_TAPS if count > _UNROLLED_TAPS else 0
        if looped:
            with asm.scope():
                asm("mov", end := asm.take("last_round"), self.table)
                add_constant(asm, end, 4 * looped)
                asm("str", end, self.last_round)
            with asm.loop() as top:
                asm("add", self.weights, self.weights, self._taps(sums, _ROUND_TAPS, first) - first)
                asm("add", self.table, self.table, 4 * _ROUND_TAPS)
                branch_unless_at(asm, self.table, self.last_round, top)
        nbytes = self._taps(sums, count - looped, first)
        add_constant(asm, self.table, -4 * looped)
        return nbytes

    def _taps(self, sums: list[Register], count: int, nbytes: int) -> int:
        for tap in range(0, count, 2):
            with self.asm.scope():
                values = self.asm.take_many("values", min(2, count - tap))
                taps = self.asm.take_many("taps", -(-len(sums) * len(values) // 2))
                load_words(self.asm, values, self.table, 4 * tap)
                load_words(self.asm, taps, self.weights, nbytes)
                for value in values:
                    self.asm("ldr" if len(sums) > 1 else f"ldrs{SUFFIXES[self.size]}", value, at(value, self.offset))
                if len(sums) <= 2:
                    self._halves(sums, values, taps)
                else:
                    (self._two_taps if len(values) == 2 else self._one_tap)(sums, values, taps)
                nbytes += 4 * len(taps)
        return nbytes

    def _halves(self, sums: list[Register], values: list[Register], taps: list[Register]) -> None:
        """For values that are 16 bits as they are loaded."""
        for lane, total in enumerate(sums):
            for tap, value in enumerate(values):
                word, half = divmod(lane * len(values) + tap, 2)
                self.asm(f"smla{'bt'[lane]}{'bt'[half]}", total, value, taps[word], total)

    def _two_taps(self, sums: list[Register], values: list[Register], taps: list[Register]) -> None:
        asm, (first, second) = self.asm, values
        asm("pkhbt", front := asm.take("front"), first, second, "lsl #16")
        asm("pkhtb", second, second, first, "asr #16")
        pair = asm.reuse(first, "pair")
        for lane, total in enumerate(sums):
            asm("sxtb16", pair, (front, second)[lane // 2], *["ror #8"] * (lane % 2))
            asm("smlad", total, pair, taps[lane], total)

    def _one_tap(self, sums: list[Register], values: list[Register], taps: list[Register]) -> None:
        asm, (odd,) = self.asm, values
        asm("sxtb16", even := asm.take("even"), odd)
        asm("sxtb16", odd, odd, "ror #8")
        for lane, total in enumerate(sums):
            asm(f"smla{'bt'[lane // 2]}{'bt'[lane % 2]}", total, (even, odd)[lane % 2], taps[lane // 2], total)

    def _finish(self, sums: list[Register], nbytes: int) -> None:
        """Leaves the flags to say whether the last channel is done."""
        asm = self.asm
        asm("add", self.offset, self.offset, len(sums) * self.size)
        asm("ldr", out := asm.take("out"), self.out)
        for first in range(0, len(sums), 2):
            with asm.scope():
                batch = sums[first : first + 2]
                constants = asm.take_many("constant", 2 * len(batch))
                load_words(asm, constants, self.weights, nbytes + 8 * first)
                if not first:
                    asm("ldr", end := asm.take("end"), self.end)
                    asm("cmp", self.offset, end)
                for total, multiplier, control in zip(batch, constants[::2], constants[1::2], strict=True):
                    self.shape.epilogue.requantize(asm, total, multiplier, control, SCALE_BITS)
                    asm(self.shape.epilogue.store, total, post_increment(out, self.shape.out_step))
        asm("str", out, self.out)
        asm("add", self.weights, self.weights, nbytes + 8 * len(sums))
