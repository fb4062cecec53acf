"""The tiles of depthwise convolutions, and the layers that each takes."""

import itertools
from functools import partial

import numpy as np

from aotc.asm import Routine
from aotc.asm.rv32im import IMMEDIATES, RV32IM
from aotc.ir import Array
from aotc.kernels.contract import Job, require, required
from aotc.kernels.depthwise.tiles import DepthwiseTile
from aotc.kernels.linear_tiles import LinearMicroKernel, LinearTile, WeightFormat
from aotc.kernels.packing import even_share
from aotc.kernels.windows import BandList, RowBlocks, RowList, Windows
from aotc.targets.rv32im.depthwise_blocks import BlockShape, column_routine, row_routine
from aotc.targets.rv32im.depthwise_narrow import NarrowShape, narrow_routine
from aotc.targets.rv32im.mover import MOVER
from aotc.targets.rv32im.requantize import ACTIVATIONS, Epilogue, Unbiased, epilogue_of, lanes_of, unbiased
from aotc.targets.rv32im.weights import FORMATS, packed, stored_weights

_MOST_SUMS = 8
_MOST_PRODUCTS = 72  # in a loop's body, which keeps it under 1 KB
_SUMS_AND_WEIGHTS = 12  # the registers that are left for them
_MOST_TAPS = 128


class _Depthwise(LinearMicroKernel):
    def __init__(self, job: Job, tile: LinearTile, windows: Windows) -> None:
        super().__init__(job, tile, windows)
        require(self.stairs.fits_int32, "The sums fit 32 bits.")
        require(self.geometry.taps <= _MOST_TAPS, f"The window has at most {_MOST_TAPS} taps.")
        self.epilogue, self.starts = self._requantization()
        self.registers = _SUMS_AND_WEIGHTS - (self.weight_format is WeightFormat.OFFSET_BYTES)

    def _requantization(self) -> tuple[Epilogue, Array]:
        """With each filter's first word."""
        return self.job.shared(epilogue_of), self.layer.folded_bias

    def constants(self, filters: Array) -> Array:
        shifts, multipliers = self.epilogue.channel_constants(filters)
        weights, offsets = stored_weights(self, filters)
        words = np.column_stack([self.starts[filters], multipliers])
        bytes_ = np.column_stack([packed(weights, self.weight_format), offsets, shifts])
        return self.epilogue.with_header(bytes_, words, 0, self.filters)


class BlockDepthwise(_Depthwise):
    windows: RowList

    def __init__(self, job: Job, tile: LinearTile, windows: RowList) -> None:
        super().__init__(job, tile, windows)
        geometry, slide = self.geometry, windows.slide
        require(geometry.kernel_width < self.registers, "A row of the window fits the registers.")
        sums = min(_MOST_SUMS, self.registers - geometry.kernel_width, max(_MOST_PRODUCTS // geometry.taps, 1))
        reach = IMMEDIATES.stop - _MOST_SUMS * slide.multiplier * slide.dtype.size
        self.block_width = even_share(geometry.out_width, max(min(sums, 1 + reach // slide.out_pixel_bytes), 1))
        self.block_channels = max(n for n in (1, 2, 4) if geometry.channels % n == 0 and n * self.block_width <= sums)

    def block_runs(self) -> tuple[tuple[range, int], ...]:
        """The pixels of the first block, and the count, of each run of blocks that meet the edges alike."""
        pixels = range(self.geometry.out_width)
        inside = self.windows.taps_inside
        blocks = (pixels[start : start + self.block_width] for start in pixels[:: self.block_width])
        runs = (list(run) for _, run in itertools.groupby(blocks, lambda block: list(map(inside, block))))
        return tuple((run[0], len(run)) for run in runs)

    def generate(self) -> Routine:
        blocks = self.block_width, self.block_channels, self.block_runs()
        padding = self.windows.slide.padding
        return row_routine(BlockShape(self.geometry, *blocks, padding, self.weight_format, self.epilogue.form))


class ColumnDepthwise(_Depthwise):
    windows: RowBlocks

    def __init__(self, job: Job, tile: LinearTile, windows: RowBlocks) -> None:
        super().__init__(job, tile, windows)
        rows, g = windows.block_rows, self.geometry
        held_weights = min(g.kernel_height, (rows - 1) * g.stride_y + 1)
        require(rows + held_weights <= self.registers, "The weights that an input meets fit the registers.")
        require(rows * g.kernel_height <= 2 * _MOST_PRODUCTS, "The window is short.")

    def generate(self) -> Routine:
        shape = BlockShape(self.geometry, self.windows.block_rows, 1, (), 0, self.weight_format, self.epilogue.form)
        return column_routine(shape)


class NarrowDepthwise(_Depthwise):
    def __init__(self, job: Job, tile: LinearTile, windows: Windows) -> None:
        g, slide = windows.geometry, windows.slide
        row_bytes = max(g.width, g.out_width) * slide.pixel_bytes
        require(g.out_width * g.taps <= _MOST_PRODUCTS and row_bytes in IMMEDIATES, "A row is short.")
        require(g.out_width > 1, "A row has several pixels.")
        require(all(g.taps_inside(x) for x in range(g.out_width)), "No window lies beside the input.")
        super().__init__(job, tile, windows)
        shape = NarrowShape(g, slide.padding, self.weight_format, self.epilogue.form)
        self._routine = required(narrow_routine(shape), "A channel's constants fit the registers.")

    def _requantization(self) -> Unbiased:
        """Sums that are shifted, by their weights, have the cheaper epilogue."""
        reach = np.abs(self.matrix).sum(axis=1) * -self.layer.input.type.dtype.limits[0]  # of any part of a sum

        def fitting(found: Unbiased | None) -> Unbiased | None:
            fits = found and ((reach << found.epilogue.form.scale_bits) + np.abs(found.origins)).max() < 2**31
            return found if fits else None

        found = fitting(self.job.shared(lanes_of)) or fitting(unbiased(self.job, 0))
        return required(found, "A bias and the products of the padding fit a word.")

    def generate(self) -> Routine:
        return self._routine

    def counts(self, pixels: int) -> dict[str, float]:
        return {"rows": pixels // self.geometry.out_width}


TILES = [
    DepthwiseTile(
        isa=RV32IM,
        generator=generator,
        pixels=pixels,
        activations=ACTIVATIONS,
        weights=FORMATS,
        windows=(windows,),
    )
    for generator, windows, pixels in (
        (BlockDepthwise, partial(RowList, mover=MOVER), _MOST_SUMS),
        (ColumnDepthwise, RowBlocks, _MOST_SUMS),
        (ColumnDepthwise, RowBlocks, _SUMS_AND_WEIGHTS // 2),  # which leaves room for any window
        (NarrowDepthwise, partial(BandList, mover=MOVER), _MOST_SUMS),
    )
]
