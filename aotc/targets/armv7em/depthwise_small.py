"""Depthwise convolutions of up to 8 taps, such as those along one axis, by code for the layer's own width.

A channel's taps stay in registers while it goes along the row. A block of pixels loads each input that they share once.
"""

from collections import defaultdict
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from aotc.asm import Function, Register, Routine, at
from aotc.asm.armv7em import ARMV7EM, REACH
from aotc.ir import Array
from aotc.kernels.contract import Job, require, required
from aotc.kernels.depthwise.tiles import DepthwiseTile
from aotc.kernels.geometry import Geometry
from aotc.kernels.linear_tiles import LinearTile
from aotc.kernels.packing import pad_to_multiple
from aotc.kernels.windows import RowList
from aotc.targets.armv7em.linear import ALL_BUT_NIBBLES, DspLinear, as_words, starting_sums
from aotc.targets.armv7em.loads import load_words
from aotc.targets.armv7em.mover import MOVER
from aotc.targets.armv7em.requantize import Form, cheapest_epilogue

_SCALE_BITS = 1  # the weights are doubled, as double rounding wants the sums
_MOST_TAPS = 8
_SPARE_REGISTERS = 9  # for the rows, the taps and the sums
_WIDEST_BLOCK, _MOST_BLOCKS = 4, 5  # the blocks that are written out take about 1 KB


@dataclass(frozen=True)
class Blocks:
    """Each channel's constants are its bias, its multiplier, its control, and its taps as halfwords."""

    geometry: Geometry
    padding: int
    epilogue: Form

    @property
    def tap_words(self) -> int:
        return -(-self.geometry.taps // 2)

    @property
    def pixels(self) -> int:
        return min(_WIDEST_BLOCK, _SPARE_REGISTERS - self.geometry.kernel_height - self.tap_words)

    def columns(self, x: int) -> range:
        g = self.geometry
        left = x * g.stride_x - g.pad_left
        return range(left, left + g.kernel_width * g.dilation_x, g.dilation_x)

    @property
    def runs(self) -> list[tuple[range, int]]:
        """The pixels of each block that is written out, and its trips. Only whole blocks inside the row repeat."""
        g, runs = self.geometry, list[tuple[range, int]]()
        was_plain = False
        for first in range(0, g.out_width, self.pixels):
            block = range(first, min(first + self.pixels, g.out_width))
            is_inside = self.columns(first)[0] >= 0 and self.columns(block[-1])[-1] < g.width
            is_plain = is_inside and len(block) == self.pixels
            runs.append((runs[-1][0], runs.pop()[1] + 1) if is_plain and was_plain else (block, 1))
            was_plain = is_plain
        return runs


class DspSmallDepthwise(DspLinear):
    def __init__(self, job: Job, tile: LinearTile, windows: RowList) -> None:
        super().__init__(job, tile, windows)
        layer, g = self.layer, self.geometry
        require(layer.filters == g.channels, "Each channel has one filter of its own.")
        require(g.taps <= _MOST_TAPS and g.kernel_height <= 3, f"A window has at most {_MOST_TAPS} taps, in 3 rows.")
        require(g.out_width >= _WIDEST_BLOCK, f"A row has {_WIDEST_BLOCK} pixels or more.")
        epilogue = cheapest_epilogue(self.stairs, np.full(layer.filters, _SCALE_BITS))
        self.epilogue = required(epilogue, "A high-word formula gives the results.")
        self.shape = shape = Blocks(g, windows.slide.padding, self.epilogue.shape)
        require(len(shape.runs) <= _MOST_BLOCKS, "Few pixels reach beyond the edges.")
        span = shape.columns(shape.pixels - 1)[-1] - shape.columns(0)[0]
        require(span * g.channels < REACH, "Offsets reach the columns.")
        self.extra_flash_bytes = self.routine.code_bytes

    def generate(self) -> Routine:
        return _routine(self.shape)

    def constants(self, filters: Array) -> Array:
        taps = pad_to_multiple(self.layer.matrix << _SCALE_BITS, 2, axis=1).astype("<i2", order="C").view("<i4")
        return as_words(starting_sums(self.layer, self.epilogue)[:, None], self.epilogue.constants, taps)


@cache
def _routine(shape: Blocks) -> Routine:
    return _Writer(shape).write()


class _Writer:
    def __init__(self, shape: Blocks) -> None:
        self.shape, self.geometry = shape, (g := shape.geometry)
        summary = f"A depthwise convolution of {g.kernel_height}x{g.kernel_width} taps, for a row of {g.out_width}."
        self.asm = asm = Function(ARMV7EM, f"aotc_small_depthwise_{shape.epilogue}", RowList.PARAMETERS, summary)
        asm.stores_apart = True
        self.constants, listed, self.out, unused = asm.arguments
        asm.release(unused)
        load_words(asm, rows := asm.take_many("row", g.kernel_height), listed)
        asm.release(listed)
        self.rows, self.column = rows, 0  # at which they point

    def write(self) -> Routine:
        asm, channels, words = self.asm, self.geometry.channels, 3 + self.shape.tap_words
        with asm.scope():
            asm.add_constant(end := asm.take("end"), self.constants, 4 * words * channels)
            asm.save(end)
        with asm.until(self.constants, asm.slot("end"), channels), asm.scope():
            self.taps = asm.take_many("taps", self.shape.tap_words)
            load_words(asm, self.taps, self.constants, 4 * 3)
            with asm.stepping(self.out, 1):
                for block, trips in self.shape.runs:
                    self._run(block, trips)
            self._move_rows(1 - self.column * channels)
            asm.advance(self.constants, 4 * words)
        return asm.finish()

    def _move_rows(self, nbytes: int) -> None:
        for row in self.rows:
            self.asm.skip(row, nbytes)

    def _run(self, block: range, trips: int) -> None:
        asm, g = self.asm, self.geometry
        start = max(0, self.shape.columns(block[0])[0])
        self._move_rows((start - self.column) * g.channels)
        self.column = start
        with asm.repeated(trips):
            sums = asm.take_many("sum", len(block))
            self._multiply(block, sums)
            self._finish(sums)
            self._move_rows(len(block) * g.stride_x * g.channels)
        self.column += trips * len(block) * g.stride_x

    def _multiply(self, block: range, sums: list[Register]) -> None:
        """The last sum starts last, so until then it holds the bias for all."""
        asm, g = self.asm, self.geometry
        uses = defaultdict[tuple[int, int], list[tuple[Register, int]]](list)  # the sums and taps of each input
        for x, total in zip(block, sums, strict=True):
            for index, column in enumerate(self.shape.columns(x)):
                for y in range(g.kernel_height):
                    uses[column, y].append((total, y * g.kernel_width + index))
        places, started = sorted(uses), set[Register]()
        asm("ldr", sums[-1], at(self.constants))
        with asm.scope():
            values = asm.take_many("value", 2)
            for first in range(0, len(places), len(values)):
                batch = list(zip(values, places[first:], strict=False))
                for value, (column, y) in batch:
                    if 0 <= column < g.width:
                        asm("ldrsb", value, at(self.rows[y], (column - self.column) * g.channels))
                    else:
                        asm.set(value, self.shape.padding & 0xFFFF)
                for value, place in batch:
                    for total, tap in uses[place]:
                        addend = total if total in started else sums[-1]
                        asm(f"smlab{'bt'[tap % 2]}", total, value, self.taps[tap // 2], addend)
                        started.add(total)

    def _finish(self, sums: list[Register]) -> None:
        asm, epilogue = self.asm, self.shape.epilogue
        multiplier, control = asm.take("multiplier"), asm.take("control")
        load_words(asm, [multiplier, control], self.constants, 4)
        for total in sums:
            epilogue.requantize(asm, total, multiplier, control, _SCALE_BITS)
            with asm.stepping(self.out, self.geometry.channels):
                asm.stream("strb", total, self.out)


TILES = [
    DepthwiseTile(
        isa=ARMV7EM, generator=DspSmallDepthwise, weights=ALL_BUT_NIBBLES, windows=(partial(RowList, mover=MOVER),)
    )
]
