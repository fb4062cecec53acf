"""Windows that are copied to scratch as patches of 16-bit values (im2col), for a tile that multiplies those in pairs.

A patch is the columns of its window, one after another. Neighbouring patches overlap where their windows do, so that
a column is widened once for all of them.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np

from aotc.asm import Routine
from aotc.ir import Array, DType
from aotc.kernels.code import Call, Int8s, Struct, Untyped, define
from aotc.kernels.packing import pad_to_multiple
from aotc.kernels.windows import Slide, WindowMicroKernel, Windows, WindowTile

# It takes `columns` of them, in a loop of that name. The first is `offset` bytes into the rows.
WIDEN_PARAMETERS = ("const void *rows", "int offset", "void *column", "int columns")
ENTRY_BYTES = 8  # in a list of rows: a pointer, then 1 if the offset applies to it or 0 if it is padding
_PARAMETERS = ("const void *constants", "const void *patch", "int8_t *out0", "int8_t *out1", "int count", "int step")
_HERE = Path(__file__).parent
_CHUNK_BYTES = 1024  # the most scratch for a chunk's further patches
_MANY_COLUMNS = 6
_NEGLIGIBLE = 0.008  # as a share of a chunk's work, for what it takes to start one


@dataclass(frozen=True)
class Columns:
    """A column is one pixel from each row of a window."""

    dtype: DType
    rows: int
    depth: int
    is_listed: bool  # if not, the routine's `rows` is the only row itself
    pixels: int  # whose values are interleaved by the word
    in_step: int  # from one column to the next
    out_step: int
    are_many: bool = False  # in a call, so that it pays to find the rows only once


@dataclass(frozen=True)
class Widener:
    """What an instruction set brings: its routine, and the index into `[row, channel]` of each value that it writes."""

    routine: Callable[[Columns], Routine]
    order: Callable[[Columns], Array]


@dataclass(frozen=True, kw_only=True, eq=False)
class WidenedParams(Struct):
    """Steps and offsets are in bytes."""

    tile: Annotated[Routine, _PARAMETERS]
    widen: Annotated[Routine, WIDEN_PARAMETERS]
    constants: Int8s
    out_width: int
    stride_y: int
    in_step: int  # from one output pixel's window to the next
    out_step: int
    patch_step: int
    pixels: int  # in a tile
    chunk: int  # tiles of pixels that are widened at once


@dataclass(frozen=True, kw_only=True, eq=False)
class WidenedColumnParams(WidenedParams):
    height: int
    kernel_height: int
    dilation_y: int
    pad_top: int
    padding: Untyped  # a pixel of it
    lists: int  # of rows: where they are in scratch


@dataclass(frozen=True, kw_only=True, eq=False)
class WidenedWindowParams(WidenedColumnParams):
    row_bytes: int
    pad_bytes: int  # on the left
    padding_word: int
    phases: int  # one if patches share columns, or else one for each column of a patch
    phase_step: int
    pixel_columns: int  # that each pixel adds to a phase
    shared_columns: int
    column_bytes: int
    column_in_step: int
    column_out_step: int
    groups: int
    group_constant_bytes: int
    group_in_step: int
    group_out_step: int


class Widened(Windows):
    """A call is for `count` tiles of pixels, whose patches are `step` apart. Each pixel of a tile has a run of outputs.

    A column of an odd number of values is followed by one more, which may be anything.
    """

    PARAMETERS = _PARAMETERS

    def __init__(self, slide: Slide, tile: WindowTile, widener: Widener) -> None:
        super().__init__(slide, tile)
        g, pixels, depth = self.geometry, tile.pixels, self.geometry.channels // slide.groups
        assert pixels <= 2
        self.widener = widener
        self.has_edges = g.kernel_width > 1 or slide.groups > 1 or bool(g.pad_left or g.pad_right)
        self.shares_columns = g.dilation_x == 1 and g.stride_x < g.kernel_width
        self.phases, self.pixel_columns = (1, g.stride_x) if self.shares_columns else (g.kernel_width, 1)
        self.shared_columns = self.shares_columns * (g.kernel_width - g.stride_x)
        self.column_length = -(-g.kernel_height * depth // 2) * 2
        self.patch_length, self.column_bytes = g.kernel_width * self.column_length, 2 * pixels * self.column_length
        self.columns = Columns(
            slide.dtype,
            g.kernel_height,
            depth,
            is_listed=self.has_edges or not g.is_pointwise,
            pixels=pixels,
            in_step=g.stride_x // self.pixel_columns * slide.pixel_bytes,
            out_step=self.phases * self.column_bytes,
        )
        self.patch_step = self.pixel_columns * self.columns.out_step
        pairs_rows = pixels == 2 and g.out_width % 2 == 1
        self.lead, self.row_multiple = int(pairs_rows), 1 + pairs_rows
        self.chunk = self._chunk(g.out_width if pairs_rows else g.out_width // pixels)
        self.columns = replace(self.columns, are_many=self.chunk * self.pixel_columns >= _MANY_COLUMNS)
        # From the first pixel's outputs to the second's, if those are always in one row.
        self.out_distance = (pixels == 2 and not pairs_rows) * g.out_width // 2 * slide.out_pixel_bytes
        self.lists = (self.chunk - 1) * self.patch_step + g.kernel_width * self.column_bytes
        self.scratch_bytes = self.lists + self.columns.is_listed * self.row_multiple * g.kernel_height * ENTRY_BYTES

    def in_tap_order(self, weights: Array) -> Array:
        """Here a tap is a column."""
        columns = weights.swapaxes(1, 2).reshape(len(weights), self.geometry.kernel_width, -1)
        return pad_to_multiple(columns[..., self.widener.order(self.columns)], 2, axis=2)

    def cycles(self, rows: int, micro: WindowMicroKernel) -> float:
        g = self.geometry
        pairs, singles = divmod(rows, 2) if self.row_multiple == 2 else (0, rows)
        runs = pairs * self._run_cycles(g.out_width, micro) if pairs else 0
        runs += singles * self._run_cycles(-(-g.out_width // self.tile.pixels), micro)
        return runs + self.tile.in_c(rows * self.columns.is_listed * (14 + 11 * g.kernel_height))

    def call(self, micro: WindowMicroKernel) -> Call:
        parameters = self._parameters(micro)
        is_sequence = self.columns.is_listed and not self.has_edges and self.geometry.out_width == 1
        helper = partial(define, Params=type(parameters), is_specialised=True)
        return self.drive(
            _HERE / "widened.c.j2",
            parameters,
            frame_bytes=128,
            is_sequence=is_sequence,
            widen_windows=self.has_edges and helper(_HERE / "widen_windows.c.j2", "aotc_widen_windows", frame_bytes=64),
            list_rows=self.columns.is_listed and helper(_HERE / "list_rows.c.j2", "aotc_list_rows", frame_bytes=0),
        )

    @property
    def _chunk_instructions(self) -> int:
        """Of C, for one group."""
        return 32 + self.has_edges * self.tile.pixels * (32 + 18 * self.phases)

    def _chunk(self, length: int) -> int:
        """Divides a run of pixels evenly. Work is counted roughly, in products, so that it needs no tile's code."""
        pixels, filters = self.tile.pixels, self.geometry.out_channels // self.slide.groups
        start = self.tile.in_c(self._chunk_instructions) + 30
        start += pixels * (25 * self.phases + self.shared_columns * (3 * self.column_length + 6 * self.columns.rows))
        each = pixels * (filters + 2) * (self.patch_length + 8)
        wanted = round(start / _NEGLIGIBLE / each)
        most = max(1, min(wanted, _CHUNK_BYTES // self.patch_step + self.shares_columns))
        return -(-length // -(-length // most))

    def _run_cycles(self, length: int, micro: WindowMicroKernel) -> float:
        """For one run of pixels, or for the two that share tiles."""
        pixels, chunks = self.tile.pixels, -(-length // self.chunk)
        count = length / chunks
        widen = self.tile.cycles(
            self.widener.routine(self.columns), columns=count * self.pixel_columns + self.shared_columns
        )
        tile = self.tile.cycles(micro.routine, **micro.counts(pixels) | {"pixels": count})
        chunk = self.tile.in_c(self._chunk_instructions) + pixels * self.phases * widen + tile
        return self.tile.in_c(50) + self.slide.groups * chunks * chunk

    def _parameters(self, micro: WindowMicroKernel) -> WidenedParams:
        g, slide, passes = self.geometry, self.slide, self.pack(micro)
        common = WidenedParams(
            tile=micro.routine,
            widen=self.widener.routine(self.columns),
            constants=passes.constants,
            out_width=g.out_width,
            stride_y=g.stride_y,
            in_step=g.stride_x * slide.pixel_bytes,
            out_step=slide.out_pixel_bytes,
            patch_step=self.patch_step,
            pixels=self.tile.pixels,
            chunk=self.chunk,
        )
        if not self.columns.is_listed:
            return common
        columns = WidenedColumnParams(
            **common.values(),
            height=g.height,
            kernel_height=g.kernel_height,
            dilation_y=g.dilation_y,
            pad_top=g.pad_top,
            padding=np.full(self.columns.depth * bool(g.pad_top or g.pad_bottom), slide.padding, slide.dtype.numpy),
            lists=self.lists,
        )
        if not self.has_edges:
            return columns
        return WidenedWindowParams(
            **columns.values(),
            row_bytes=g.width * slide.pixel_bytes,
            pad_bytes=g.pad_left * slide.pixel_bytes,
            padding_word=int(np.full(2, slide.padding, np.int16).view(np.int32)[0]),
            phases=self.phases,
            phase_step=g.dilation_x * slide.pixel_bytes,
            pixel_columns=self.pixel_columns,
            shared_columns=self.shared_columns,
            column_bytes=self.column_bytes,
            column_in_step=self.columns.in_step,
            column_out_step=self.columns.out_step,
            groups=passes.count,
            group_constant_bytes=passes.constant_bytes,
            group_in_step=passes.in_bytes,
            group_out_step=passes.out_bytes,
        )
