"""Windows along time, in an image of width 1: blocks of neighbouring output rows, which share their input rows."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from aotc.asm import Routine
from aotc.kernels.code import Call, Int8s, Struct, Untyped
from aotc.kernels.contract import require
from aotc.kernels.packing import even_share
from aotc.kernels.windows.base import ENTRY_BYTES, HERE, Slide, WindowMicroKernel, Windows, WindowTile

_PARAMETERS = ("const void *constants", "const void *const *rows")


@dataclass(frozen=True, kw_only=True, eq=False)
class RowBlocksParams(Struct):
    tile: Annotated[Routine, _PARAMETERS]
    constants: Int8s
    block_rows: int
    height: int
    kernel_height: int
    stride_y: int
    pad_top: int
    padding: Untyped


class RowBlocks(Windows):
    """Scratch lists a block's output rows, and then its input rows, which are read where they are.

    Outputs past the band repeat its last, so a tile writes them from the last to the first.
    """

    PARAMETERS = _PARAMETERS

    def __init__(self, slide: Slide, tile: WindowTile) -> None:
        super().__init__(slide, tile)
        g = self.geometry
        require(g.width == g.out_width == g.kernel_width == 1 and not g.pad_left, "The image is one pixel wide.")
        require(g.dilation_y == 1 and g.kernel_height > g.stride_y, "Neighbouring windows overlap.")
        require(g.out_height > 1 and len(self.passes) == 1, "There are several output rows, and one pass.")
        self.block_rows = even_share(g.out_height, tile.pixels)
        self.input_rows = (self.block_rows - 1) * g.stride_y + g.kernel_height
        self.scratch_bytes = ENTRY_BYTES * (self.block_rows + self.input_rows)
        self.lead, self.row_multiple = self.block_rows - 1, self.block_rows
        self.block_bytes = self.lead * (g.stride_y * slide.pixel_bytes + slide.out_pixel_bytes)

    def cycles(self, rows: int, micro: WindowMicroKernel) -> float:
        listing = self.tile.in_c(25 + 10 * (self.block_rows + self.input_rows))
        return -(-rows // self.block_rows) * (listing + micro.cycles(self.block_rows))

    def call(self, micro: WindowMicroKernel) -> Call:
        g, slide = self.geometry, self.slide
        parameters = RowBlocksParams(
            tile=micro.routine,
            constants=self.pack(micro).constants,
            block_rows=self.block_rows,
            height=g.height,
            kernel_height=g.kernel_height,
            stride_y=g.stride_y,
            pad_top=g.pad_top,
            padding=np.full(g.channels, slide.padding, slide.dtype.numpy),
        )
        return self.drive(HERE / "row_blocks.c.j2", parameters, frame_bytes=96)
