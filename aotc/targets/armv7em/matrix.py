"""Convolutions and dense layers: patches are widened to 16 bits in scratch, then multiplied by all the filters.

A patch is the columns of its window, one after another. Neighbouring patches overlap where their windows do, so that
a column is widened once for all of them.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from aotc.kernels.code import Call, Int32s, Struct, Untyped, define
from aotc.kernels.contract import Job, require, required
from aotc.targets.armv7em import multiply, widen
from aotc.targets.armv7em.filters import cheapest_filters, column_of
from aotc.targets.armv7em.linear import DRIVER_FRAME_BYTES, HERE, DspLinear, as_words, function_type
from aotc.targets.armv7em.multiply import Multiply, unrolled_blocks
from aotc.targets.armv7em.products import FILTERS, Block, Packing
from aotc.targets.armv7em.widen import Widen

_CHUNK_BYTES = 1024  # the most scratch for a chunk's further patches
_NEGLIGIBLE = 0.015  # as a share of a chunk's cycles, for what it costs to start one
_TAIL_CODE_BYTES = 300


@dataclass(frozen=True, kw_only=True, eq=False)
class DspMatrixParams(Struct):
    """Steps and offsets are in bytes."""

    out_width: int
    stride_y: int
    in_step: int  # from one output pixel's window to the next
    out_step: int
    patch_step: int
    pixels: int  # in a tile
    chunk: int  # tiles of pixels that are widened at once
    blocks: int
    weights: Int32s
    tile_words: int  # up to a group's slim tile


@dataclass(frozen=True, kw_only=True, eq=False)
class DspColumnParams(DspMatrixParams):
    height: int
    kernel_height: int
    dilation_y: int
    pad_top: int
    padding: Untyped  # a pixel of zero points
    lists: int  # of rows: where they are in scratch


@dataclass(frozen=True, kw_only=True, eq=False)
class DspWindowParams(DspColumnParams):
    row_bytes: int
    pad_bytes: int  # on the left
    padding_word: int
    passes: int  # one if patches share columns, or else one for each column of a patch
    pass_step: int
    pixel_columns: int  # that each pixel adds to a pass
    shared_columns: int
    column_bytes: int
    column_in_step: int
    column_out_step: int
    groups: int
    group_words: int
    group_in_step: int
    group_out_step: int


class DspMatrix(DspLinear):
    may_change_type = True

    def __init__(self, job: Job, pixels: int) -> None:
        super().__init__(job)
        layer, g = self.layer, self.geometry
        require(not layer.is_depthwise, "The layer is not depthwise.")
        self.filters = filters = required(job.shared(cheapest_filters), "A high-word formula gives the results.")
        require(pixels == 1 or not filters.is_wide, "The sums fit 32 bits.")
        self.block, column = Block(pixels, filters.packing, is_wide=filters.is_wide), column_of(layer)
        self.blocks = -(-g.kernel_width * column.length // (2 * self.block.steps))
        self.gathers = g.kernel_width > 1 or layer.groups > 1 or bool(g.pad_left or g.pad_right)
        self.shares_columns = g.dilation_x == 1 and g.stride_x < g.kernel_width
        self.passes, self.pixel_columns = (1, g.stride_x) if self.shares_columns else (g.kernel_width, 1)
        self.shared_columns = self.shares_columns * (g.kernel_width - g.stride_x)
        self.column_bytes = 2 * pixels * column.length
        self.widen = Widen(
            column,
            is_listed=self.gathers or not g.is_pointwise,
            pixels=pixels,
            in_step=g.stride_x // self.pixel_columns * g.channels * self.dtype.size,
            out_step=self.passes * self.column_bytes,
        )
        self.patch_step = self.pixel_columns * self.widen.out_step
        pairs_rows = pixels == 2 and g.out_width % 2 == 1
        self.lead, self.row_multiple = int(pairs_rows), 1 + pairs_rows
        self.chunk = self._chunk(g.out_width if pairs_rows else g.out_width // pixels)
        read_blocks = self.multiply.slim_blocks(self.blocks) if filters.slim else self.blocks
        self.lists = (self.chunk - 1) * self.patch_step + read_blocks * self.block.patch_bytes
        self.scratch_bytes = self.lists + self.widen.is_listed * self.row_multiple * g.kernel_height * widen.ENTRY_BYTES

    def _chunk(self, length: int) -> int:
        """Divides a run of pixels evenly."""
        wanted = round(self._chunk_cycles / _NEGLIGIBLE / self._pixel_cycles)
        most = max(1, min(wanted, _CHUNK_BYTES // self.patch_step + self.shares_columns))
        return -(-length // -(-length // most))

    @cached_property
    def multiply(self) -> Multiply:
        g, filters, block = self.geometry, self.filters, self.block
        # A function of its own saves about 20 cycles on each tile, which is worth a byte of code.
        all_tiles = g.out_height * g.out_width * g.out_channels / FILTERS / block.pixels
        is_busy = all_tiles >= _TAIL_CODE_BYTES + self.blocks * block.code_bytes
        return Multiply(
            block=block if filters.tiles else None,
            slim=Block(block.pixels, Packing.HALFWORDS, filters.slim) if filters.slim else None,
            epilogue=filters.epilogue.shape,
            shares_epilogue=filters.shares_epilogue,
            last_filters=filters.last_filters,
            blocks=self.blocks if is_busy and self.blocks <= unrolled_blocks(block) else None,
            out_skip=(g.out_channels - g.out_channels // self.layer.groups) * self.stairs.dtype.size,
        )

    @cached_property
    def _pixel_cycles(self) -> float:
        """For a tile of pixels and one group."""
        widening = self.block.pixels * self.passes * self.pixel_columns * self.widen.cycles
        return widening + self.multiply.cycles(self.filters.tiles, self.blocks)

    @cached_property
    def _chunk_cycles(self) -> float:
        """To start one, for one group."""
        gathering = self.gathers * (40 + 20 * self.passes) + self.shared_columns * self.widen.cycles
        return 75 + self.block.pixels * (gathering + 25 * self.passes)

    def cycles(self, rows: int) -> float:
        width, pixels = self.geometry.out_width, self.block.pixels
        pairs, singles = divmod(rows, 2) if self.row_multiple == 2 else (0, rows)
        passes = pairs * self._pass_cycles(width) + singles * self._pass_cycles(-(-width // pixels))
        listing = self.widen.is_listed * (20 + 15 * self.geometry.kernel_height)
        return self.entry.cycles(rows) + passes + rows * listing

    def _pass_cycles(self, length: int) -> float:
        """For one run of pixels, or for the two that share tiles."""
        return 70 + self.layer.groups * (-(-length // self.chunk) * self._chunk_cycles + length * self._pixel_cycles)

    def emit(self) -> Call:
        parameters = self._parameters()
        kind = type(parameters).__name__.removeprefix("Dsp").removesuffix("Params").lower()
        is_sequence = self.widen.is_listed and not self.gathers and self.geometry.out_width == 1
        context: dict[str, Any] = {
            "Params": type(parameters),
            "widen_t": function_type("aotc_widen_function", widen.PARAMETERS),
            "multiply_t": function_type("aotc_multiply_function", multiply.PARAMETERS),
        }
        driver = define(
            HERE / "matrix_rows.c.j2",
            f"aotc_dsp_{'sequence' if is_sequence else kind}_rows",
            frame_bytes=DRIVER_FRAME_BYTES,
            is_sequence=is_sequence,
            gather=self.gathers and define(HERE / "gather.c.j2", "aotc_dsp_gather", frame_bytes=64, **context),
            list_rows=self.widen.is_listed
            and define(HERE / "list_rows.c.j2", f"aotc_dsp_list_{kind}", frame_bytes=0, **context),
            **context,
        )
        return self.entry.call(driver, [self.widen.definition(), self.multiply.definition()], parameters)

    def _parameters(self) -> DspMatrixParams:
        layer, g, shape, size = self.layer, self.geometry, self.multiply, self.dtype.size
        parts = [self.filters.opening]
        parts += [self.filters.words(shape.block, self.blocks)] if shape.block else []
        slim = [self.filters.words(shape.slim, shape.slim_blocks(self.blocks))] if shape.slim else []
        weights = as_words(*parts, *slim)
        common = DspMatrixParams(
            out_width=g.out_width,
            stride_y=g.stride_y,
            in_step=g.stride_x * g.channels * size,
            out_step=g.out_channels * self.stairs.dtype.size,
            patch_step=self.patch_step,
            pixels=self.block.pixels,
            chunk=self.chunk,
            blocks=self.blocks,
            weights=weights.ravel(),
            tile_words=sum(each.shape[1] for each in parts),
        )
        if not self.widen.is_listed:
            return common
        columns = DspColumnParams(
            **common.values(),
            height=g.height,
            kernel_height=g.kernel_height,
            dilation_y=g.dilation_y,
            pad_top=g.pad_top,
            padding=self.padding(layer.depth * bool(g.pad_top or g.pad_bottom)),
            lists=self.lists,
        )
        if not self.gathers:
            return columns
        return DspWindowParams(
            **columns.values(),
            row_bytes=g.width * g.channels * size,
            pad_bytes=g.pad_left * g.channels * size,
            padding_word=int(np.full(2, layer.input.type.zero_point, np.int16).view(np.int32)[0]),
            passes=self.passes,
            pass_step=g.dilation_x * g.channels * size,
            pixel_columns=self.pixel_columns,
            shared_columns=self.shared_columns,
            column_bytes=self.column_bytes,
            column_in_step=self.widen.in_step,
            column_out_step=self.widen.out_step,
            groups=layer.groups,
            group_words=weights.shape[1],
            group_in_step=layer.depth * size,
            group_out_step=layer.filters // layer.groups * self.stairs.dtype.size,
        )


KERNELS = [partial(DspMatrix, pixels=2), partial(DspMatrix, pixels=1)]
