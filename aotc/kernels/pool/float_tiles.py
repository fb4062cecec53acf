"""The float tile of sliding pools. Its code is written for the layer's own row, so it loads no padding at the sides."""

from functools import partial

import numpy as np

from aotc.asm import Function, Register, Routine, at
from aotc.asm.instruction_set import WORD
from aotc.ir import Array, DType
from aotc.kernels.contract import Job, require
from aotc.kernels.float_tiles import Blocks, FloatHeader, FloatUnit, Product
from aotc.kernels.packing import joined
from aotc.kernels.pool.tiles import PoolMicroKernel, PoolTile
from aotc.kernels.windows import ENTRY_BYTES, Mover, RowList, WindowTile
from aotc.kernels.windows.row_list import Span
from aotc.ops.pool import AveragePool, MaxPool

_MOST_SPANS, _MOST_COLUMNS = 5, 8  # which are all written out


class FloatPool(PoolMicroKernel):
    """After the header come where a total starts, and then each span's share of a tap, by its rows of padding."""

    windows: RowList

    def __init__(self, job: Job, tile: WindowTile, windows: RowList, unit: FloatUnit) -> None:
        super().__init__(job, tile, windows)
        layer, g, spans = self.layer, self.geometry, windows.spans
        require(len(spans) <= _MOST_SPANS and g.kernel_width <= _MOST_COLUMNS, "The window is narrow.")
        require(all(any(span.inside) for span in spans), "Every window meets the input.")
        self.is_cut = layer.op.is_average and not layer.has_one_divisor
        require(not (self.is_cut and layer.counts_padding), "An average leaves out all of its padding, or none.")
        self.blocks, self.unit = Blocks.of(unit, g.channels, tile.channels, layer.float_bounds), unit

    def constants(self, filters: Array) -> Array:
        g, columns = self.geometry, [sum(span.inside) for span in self.windows.spans]
        taps = np.outer(range(g.kernel_height, 0, -1), columns) if self.is_cut else np.full(len(columns), g.taps)
        floats = np.append(self.windows.slide.padding, 1 / taps).astype("<f4")
        return joined(FloatHeader.of(self.layer.float_bounds).as_header(), floats)

    def generate(self) -> Routine:
        g, blocks = self.geometry, self.blocks
        summary = f"A row of a float {self.layer.op.name} over {g.taps} taps."
        self.asm = asm = Function(self.unit.isa, "aotc_float_pool", RowList.PARAMETERS, summary)
        asm.release(asm.arguments[-1])
        self.offset, self.shares = asm.constant("offset", -g.pad_left * g.channels * WORD), self._find_shares()
        for index, span in enumerate(self.windows.spans):
            with asm.repeated(span.pixels):
                if blocks.filters:
                    with asm.repeated(g.channels // blocks.filters):
                        self._block(span, index, blocks.filters)
                if blocks.last:
                    self._block(span, index, blocks.last)
                asm.advance(self.offset, (g.stride_x - 1) * g.channels * WORD)
        return asm.finish()

    def _find_shares(self) -> Register:
        """The row of padding follows the list, which is how an entry is known to be it."""
        asm, height = self.asm, self.geometry.kernel_height
        header, rows, *_ = asm.arguments
        asm.add_constant(shares := asm.take("shares"), header, FloatHeader.nbytes() + WORD)
        if self.is_cut and self.windows.mover:
            with asm.scope():
                asm.add_constant(padding := asm.take("padding"), rows, height * ENTRY_BYTES)
                asm.move(row := asm.take("row"), rows)
                with asm.until(row, padding, height):
                    asm.stream(asm.isa.load_word, listed := asm.take("listed"), row)
                    asm.branch_unless_at(listed, padding, inside := asm.label())
                    asm.advance(shares, WORD * len(self.windows.spans))
                    asm.place(inside)
        return shares

    def _block(self, span: Span, index: int, channels: int) -> None:
        asm, unit, g, lanes = self.asm, self.unit, self.geometry, self.blocks.lanes(channels)
        header, rows, out, _ = asm.arguments
        start, step = FloatHeader.nbytes(), g.dilation_x * g.channels * WORD
        with asm.scope():
            totals = [unit.load_uniform(asm, at(header, start)) for _ in lanes]
            with asm.scope():
                share = unit.load_uniform(asm, at(self.shares, WORD * index)) if self.layer.op.is_average else None
                asm.move(row := asm.take("row"), rows)
                with asm.repeated(g.kernel_height):
                    asm.stream(asm.isa.load_word, tap := asm.take("tap"), row)
                    asm("add", tap, tap, self.offset)
                    for is_inside in span.inside:
                        with asm.stepping(tap, step):
                            if is_inside:
                                self._fold(totals, lanes, tap, share)
                    asm.forget(tap)
                asm.forget(row)
            self.blocks.clamp(asm, header, totals)
            self.blocks.store(asm, totals, out, channels)
            asm.advance(self.offset, WORD * channels)

    def _fold(self, totals: list[Register], lanes: list[int], tap: Register, share: Register | None) -> None:
        asm, unit = self.asm, self.unit
        with asm.scope():
            values = [unit.take(asm, "values") for _ in lanes]
            for each, used in zip(values, lanes, strict=True):
                unit.transfer(asm, unit.load, each, tap, used)
            if share:
                unit.multiply_add(
                    asm, [Product(total, share, each) for total, each in zip(totals, values, strict=True)]
                )
            for total, each in zip(totals, () if share else values, strict=False):
                unit.maximum(asm, total, each)


def pool_tile(unit: FloatUnit, mover: Mover, channels: int) -> PoolTile:
    return PoolTile(
        isa=unit.isa,
        generator=partial(FloatPool, unit=unit),
        computes=(MaxPool, AveragePool),
        channels=channels,
        activations=(DType.FLOAT32,),
        windows=(partial(RowList, mover=mover),),
    )
