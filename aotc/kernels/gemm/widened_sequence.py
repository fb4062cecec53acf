"""`Widened` along time: the windows of a sequence overlap in its rows, so those are the columns of its patches."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

import numpy as np

from aotc.asm import Routine
from aotc.ir import Array
from aotc.kernels.code import Call, Int8s, Struct, Untyped
from aotc.kernels.contract import require
from aotc.kernels.drivers import ROW_INSTRUCTIONS
from aotc.kernels.gemm.widened import ENTRY_BYTES, WIDEN_PARAMETERS, Widened, Widener
from aotc.kernels.one_row import MOST_BYTES
from aotc.kernels.windows import Slide, WindowMicroKernel, WindowTile

_CHUNK_BYTES = 512  # of scratch, for the patches after a chunk's first


@dataclass(frozen=True, kw_only=True, eq=False)
class WidenedSequenceParams(Struct):
    tile: Annotated[Routine, Widened.PARAMETERS]
    widen: Annotated[Routine, WIDEN_PARAMETERS]
    constants: Int8s
    pixels: int  # in a tile
    chunk: int  # tiles of pixels that are widened at once
    patch_step: int
    stride_y: int
    height: int
    pad_top: int
    padding: Untyped  # a row of it
    column_rows: int
    column_bytes: int
    pixel_columns: int  # that each pixel adds
    shared_columns: int
    list: int  # of a column's rows: where it is in scratch


class WidenedSequence(Widened):
    """The tile sees one row of pixels. A column is as many input rows as divide both the window and the stride."""

    def __init__(self, slide: Slide, tile: WindowTile, widener: Widener) -> None:
        self.sequence = g = slide.geometry
        require(g.is_sequence and slide.groups == 1, "The image is a sequence.")
        require(g.dilation_y == 1 and g.stride_y < g.kernel_height, "Neighbouring windows overlap.")
        nbytes = max(g.height * slide.pixel_bytes, g.out_height * slide.out_pixel_bytes)
        require(nbytes > MOST_BYTES, "The sequence is too long to be computed as one row.")
        rows = math.gcd(g.kernel_height, g.stride_y)
        turned = replace(
            g,
            height=rows,
            width=-(-g.height // rows),
            out_height=1,
            out_width=g.out_height,
            kernel_height=rows,
            kernel_width=g.kernel_height // rows,
            stride_x=g.stride_y // rows,
            pad_top=0,
        )
        super().__init__(replace(slide, geometry=turned), tile, widener)
        self.columns = replace(self.columns, is_listed=rows > 1, are_many=False)
        self.lead, self.row_multiple, self.out_distance = 0, tile.pixels, 0
        self.scratch_bytes = self.lists + self.columns.is_listed * rows * ENTRY_BYTES

    def in_tap_order(self, weights: Array) -> Array:
        columns = weights.reshape(len(weights), self.geometry.kernel_width, self.geometry.kernel_height, -1)
        return super().in_tap_order(columns.swapaxes(1, 2))

    def cycles(self, rows: int, micro: WindowMicroKernel) -> float:
        tile, turns = self.tile, -(-rows // self.tile.pixels)
        finding = tile.in_c(8 + self.columns.rows * (ROW_INSTRUCTIONS + 4 * self.columns.is_listed))
        column = finding + tile.cycles(self.widener.routine(self.columns), columns=1)
        chunk = tile.in_c(30) + tile.pixels * self.shared_columns * column
        turn = tile.pixels * (self.pixel_columns * column + tile.in_c(ROW_INSTRUCTIONS)) + tile.in_c(12)
        return -(-turns // self.chunk) * chunk + turns * (turn + micro.cycles(tile.pixels))

    def call(self, micro: WindowMicroKernel) -> Call:
        g, slide = self.sequence, self.slide
        parameters = WidenedSequenceParams(
            tile=micro.routine,
            widen=self.widener.routine(self.columns),
            constants=self.pack(micro).constants,
            stride_y=g.stride_y,
            patch_step=self.patch_step,
            pixels=self.tile.pixels,
            chunk=self.chunk,
            height=g.height,
            pad_top=g.pad_top,
            padding=np.full(g.channels * g.is_padded, slide.padding, slide.dtype.numpy),
            column_rows=self.columns.rows,
            column_bytes=self.column_bytes,
            pixel_columns=self.pixel_columns,
            shared_columns=self.shared_columns,
            list=self.lists,
        )
        template = Path(__file__).with_suffix(".c.j2")
        return self.drive(template, parameters, frame_bytes=96, is_listed=self.columns.is_listed)

    def _chunk(self, length: int) -> int:
        return max(1, min(length, max(_CHUNK_BYTES // self.patch_step, 2 * self.shared_columns)))
