"""Maxima and averages, over a sliding window or over all pixels. The code is written for the layer's own row."""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial

from aotc.asm import Address, Function, Register, Routine, at
from aotc.asm.rv32im import IMMEDIATES, LOADS, RV32IM, STORES
from aotc.ir import Array
from aotc.kernels.contract import Job, require
from aotc.kernels.pool.tiles import PoolMicroKernel, PoolTile
from aotc.kernels.pool.totals import FINISH_PARAMETERS, FOLD_PARAMETERS, TotalsMicroKernel, TotalsTile
from aotc.kernels.tiles import Tile
from aotc.kernels.windows import ENTRY_BYTES, RowList, WindowTile
from aotc.ops.pool import AveragePool, MaxPool
from aotc.targets.rv32im.mover import MOVER
from aotc.targets.rv32im.requantize import ACTIVATIONS, Epilogue, EpilogueWriter, Form, limit

_MOST_ROWS = 10  # of a window, each with a register
_MOST_LOADS = 32  # in a loop's body, unless one channel has more
_MOST_TAPS = 64


def _fold(
    asm: Function, totals: Sequence[Register], source: Address, size: int, is_maximum: bool, earlier: float
) -> None:
    """Takes in one pixel's values. A value is the greatest so far the more seldom, the more came `earlier`."""
    with asm.scope():
        values, odds = asm.take_many("value", len(totals)), 1 / (earlier + 1)
        _load(asm, values, source, size)
        for total, value in zip(totals, values, strict=True):
            if not is_maximum:
                asm("add", total, total, value)
            elif odds > 1 / 3:
                with asm.skipped_if("bge", total, value, taken=1 - odds):
                    asm.move(total, value)
            else:
                limit(asm, total, "blt", value, taken=odds)


def _load(asm: Function, registers: Sequence[Register], source: Address, size: int) -> None:
    assert isinstance(source.offset, int)
    for index, register in enumerate(registers):
        asm(LOADS[size], register, at(source.base, source.offset + index * size))


Finish = Callable[[Register, Address], None]  # stores a total's output


class _SlidingPool(PoolMicroKernel):
    windows: RowList

    def __init__(self, job: Job, tile: WindowTile, windows: RowList) -> None:
        super().__init__(job, tile, windows)
        g, self.size, self.pixel_bytes = self.geometry, windows.slide.dtype.size, windows.slide.pixel_bytes
        require(g.kernel_height <= _MOST_ROWS and g.taps <= _MOST_TAPS, "The window is small.")
        self.block = max(n for n in (1, 2, 4) if g.channels % n == 0 and (n == 1 or n * g.taps <= _MOST_LOADS))
        reach = (g.kernel_width - 1) * self.pixel_bytes + self.block * self.size
        require(reach in IMMEDIATES, "An offset reaches across the window.")

    def prepare_row(self, asm: Function) -> Finish:
        raise NotImplementedError

    def prepare_span(self, asm: Function, columns: int) -> int:
        """For windows of which so many columns are inside. Gives what a total has besides its taps."""
        return 0

    def generate(self) -> Routine:
        g = self.geometry
        asm = Function(RV32IM, "aotc_pool_row", RowList.PARAMETERS, f"A row of a pool over {g.taps} taps.")
        _, listed, out, end = asm.arguments
        end, finish = asm.reuse(end, "pixel_end"), self.prepare_row(asm)
        rows = [asm.load(f"row{y}", at(listed, y * ENTRY_BYTES)) for y in range(g.kernel_height)]
        for row in rows:
            asm.advance(row, -g.pad_left * self.pixel_bytes)
        for inside, pixels in self.windows.spans:
            start = self.prepare_span(asm, sum(inside))
            taps = [at(row, x * self.pixel_bytes) for row in rows for x, is_inside in enumerate(inside) if is_inside]
            with asm.repeated(pixels):
                asm.add_constant(end, out, self.pixel_bytes)
                with asm.until(out, end, g.channels // self.block):
                    _load(asm, totals := asm.take_many("total", self.block), taps[0], self.size)
                    for earlier, tap in enumerate(taps[1:], 1):
                        _fold(asm, totals, tap, self.size, not self.layer.op.is_average, earlier)
                    for index, total in enumerate(totals):
                        asm.advance(total, start)
                        finish(total, at(out, index * self.size))
                    for pointer in (*rows, out):
                        asm.advance(pointer, self.block * self.size)
                for row in rows:
                    asm.advance(row, (g.stride_x - 1) * self.pixel_bytes)
        return asm.finish()


class ScalarMaxPool(_SlidingPool):
    def prepare_row(self, asm: Function) -> Finish:
        sides = zip(("blt", "bgt"), self.layer.clamp, self.layer.output.dtype.limits, strict=True)
        bounds = [(passes, asm.constant("bound", bound)) for passes, bound, widest in sides if bound != widest]

        def finish(total: Register, address: Address) -> None:
            for passes, bound in bounds:
                limit(asm, total, passes, bound)
            asm(STORES[self.size], total, address)

        return finish


class ScalarAveragePool(_SlidingPool):
    """Where an edge cuts the window, the reciprocal of what is left takes the multiplier's place."""

    def __init__(self, job: Job, tile: WindowTile, windows: RowList) -> None:
        super().__init__(job, tile, windows)
        self.origin, stairs = self.layer.average if self.layer.has_one_divisor else self.layer.plain_average
        self.epilogue = Epilogue(stairs)

    def constants(self, filters: Array) -> Array:
        return self.epilogue.header()

    def prepare_row(self, asm: Function) -> Finish:
        header, listed, _, _ = asm.arguments
        self.writer, height = EpilogueWriter(asm, self.epilogue.form, header), self.geometry.kernel_height
        asm.release(header)
        if not self.layer.has_one_divisor:
            self.rows_inside = asm.constant("rows_inside", height)
            with asm.scope():
                asm.add_constant(padding := asm.take("padding"), listed, height * ENTRY_BYTES)
                for y in range(height):
                    with asm.scope(), asm.detour_if("beq", asm.load("row", at(listed, y * ENTRY_BYTES)), padding):
                        asm.advance(self.rows_inside, -1)
        return self.writer.store

    def prepare_span(self, asm: Function, columns: int) -> int:
        if not self.layer.has_one_divisor:
            with asm.scope():
                reciprocal, taps = self.writer.multiplier, asm.constant("taps", columns)
                asm("mul", taps, taps, self.rows_inside)
                asm.set(reciprocal, -(2**31))
                asm("divu", reciprocal, reciprocal, taps)
                asm.advance(reciprocal, 1)
                with asm.detour_if("bltz", reciprocal):  # that of 1 must stay below 1
                    asm.advance(reciprocal, -2)
        return -self.origin * columns * self.geometry.kernel_height


class ScalarTotals(TotalsMicroKernel):
    def __init__(self, job: Job, tile: Tile) -> None:
        super().__init__(job, tile)
        self.epilogue, self.size = Epilogue(self.totals.stairs), self.totals.stairs.dtype.size

    def generate(self) -> Routine:
        each, block = self.totals, math.gcd(self.totals.channels, self.tile.channels)
        # The mean odds that one of n values is the greatest so far are about log(n) / n.
        earlier = each.height * each.width / math.log(each.height * each.width + 2)
        return _fold_row(each.width, each.channels, block, self.size, each.is_maximum, earlier * each.is_maximum)

    def finish(self) -> Routine:
        return _finish_totals(self.epilogue.form)

    def constants(self) -> Array:
        return self.epilogue.header()

    def counts(self) -> dict[str, float]:
        return {"channels": self.totals.channels}


@cache
def _fold_row(width: int, channels: int, block: int, size: int, is_maximum: bool, earlier: float) -> Routine:
    asm = Function(RV32IM, "aotc_fold_row", FOLD_PARAMETERS, f"Takes in {width} pixels, {block} channels at a time.")
    row, stored, *unused = asm.arguments
    asm.release(*unused)
    pixel_bytes = channels * size
    most = min((_MOST_LOADS - 1) // block, 1 + (IMMEDIATES.stop - block * size) // pixel_bytes)
    unrolled = max(n for n in range(1, most + 1) if width % n == 0)
    with asm.repeated(channels // block):
        _load(asm, totals := asm.take_many("total", block), at(stored), 4)
        with asm.stepping(row, block * size), asm.repeated(width // unrolled):
            for x in range(unrolled):
                _fold(asm, totals, at(row, x * pixel_bytes), size, is_maximum, earlier)
            asm.skip(row, unrolled * pixel_bytes)
        for total in totals:
            asm.stream("sw", total, stored)
    return asm.finish()


@cache
def _finish_totals(form: Form) -> Routine:
    asm = Function(RV32IM, "aotc_finish_totals", FINISH_PARAMETERS, "Requantizes each channel's total.")
    header, totals, out, left = asm.arguments
    epilogue = EpilogueWriter(asm, form, header)
    with asm.counted(left, "channels"):
        total = asm.load("total", at(totals))
        asm.advance(totals, 4)
        epilogue.store(total, at(out))
        asm.advance(out, form.out_bytes)
    return asm.finish()


_sliding = partial(PoolTile, isa=RV32IM, channels=4, activations=ACTIVATIONS, windows=(partial(RowList, mover=MOVER),))
TILES = [
    _sliding(generator=ScalarMaxPool, computes=(MaxPool,)),
    _sliding(generator=ScalarAveragePool, computes=(AveragePool,)),
    TotalsTile(isa=RV32IM, generator=ScalarTotals, channels=4, activations=ACTIVATIONS),
]
