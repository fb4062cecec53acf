"""Winograd's F(2x2, 3x3) for cores without SIMD, with four of its tiles spread over three words.

Every step is linear, so the words need not come apart before the end, and only the finished sums must fit their lanes.
See `aotc.kernels.gemm.winograd` and `aotc.kernels.gemm.triples`.

Scratch has a record for each position, with three words for each channel. The tile's workspace follows them.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

import numpy as np

from aotc.asm import Routine
from aotc.kernels.code import Call, Int8s, Struct
from aotc.kernels.contract import require
from aotc.kernels.gemm.winograd import POSITIONS, SCALE_BITS
from aotc.kernels.geometry import Geometry
from aotc.kernels.linear import LinearLayer
from aotc.kernels.windows import Slide, WindowMicroKernel, Windows, WindowTile

ABREAST, WORDS, GAP = 4, 3, 8
SPREAD_BYTES = 4 * WORDS
SUM_BITS = 32 - GAP - SCALE_BITS
CORNERS = (0, 3, 12, 15)  # positions whose weights are four times the filter's own, and so are stored as those bytes
COLUMNS = 2 * ABREAST  # of a block's outputs. Its inputs have two more.
# A row of a block is three pointers: to its first pixel, to the eight in the middle, and to its last.
FIRST, MIDDLE, LAST = 0, 4, 8
# From the sum or the difference of two rows of a block, it writes the records of one row of four positions.
TRANSFORM_PARAMETERS = ("const int8_t *const *upper", "const int8_t *const *lower", "void *records", "int channels")
_PARAMETERS = ("const void *constants", "void *records", "int8_t *out0", "int8_t *out1")


def extra_flash_bytes(layer: LinearLayer, tile_filters: int) -> int:
    """Of the transformed weights, beyond the plain ones."""
    filters = layer.filters + -layer.filters % tile_filters
    return (2 * POSITIONS - len(CORNERS)) * filters * layer.depth - layer.weights.size


@dataclass(frozen=True, kw_only=True, eq=False)
class SpreadWinogradParams(Struct):
    tile: Annotated[Routine, _PARAMETERS]
    sum: Annotated[Routine, TRANSFORM_PARAMETERS]
    difference: Annotated[Routine, TRANSFORM_PARAMETERS]
    constants: Int8s
    geometry: Geometry  # with its output channels in bytes
    padding: Int8s  # the middle of a row


class SpreadBlocks(Windows):
    """A call is for two rows by eight pixels. It writes `out1` first, which is `out0` if a band has no lower row."""

    PARAMETERS = _PARAMETERS
    lead = 1
    row_multiple = 2

    def __init__(self, slide: Slide, tile: WindowTile, transform: Callable[[int, bool], Routine]) -> None:
        """`transform` is told the channels, and whether to add its rows."""
        super().__init__(slide, tile)
        g, self.transform = self.geometry, transform
        require(g.out_width >= COLUMNS, f"The output is at least {COLUMNS} pixels wide.")
        require(max(g.pad_left, g.pad_right) <= 1, "The padding is at most one pixel wide.")
        self.scratch_bytes = POSITIONS * SPREAD_BYTES * g.channels

    def cycles(self, rows: int, micro: WindowMicroKernel) -> float:
        g = self.geometry
        adding, subtracting = (self.transform(g.channels, adds).cycles(channels=g.channels) for adds in (True, False))
        block = self.tile.in_c(170) + adding + 3 * subtracting + micro.cycles(self.tile.pixels)
        return -(-rows // 2) * -(-g.out_width // COLUMNS) * block

    def call(self, micro: WindowMicroKernel) -> Call:
        channels = self.geometry.channels
        parameters = SpreadWinogradParams(
            tile=micro.routine,
            sum=self.transform(channels, True),
            difference=self.transform(channels, False),
            constants=self.pack(micro).constants,
            geometry=replace(self.geometry, out_channels=self.slide.out_pixel_bytes),
            padding=np.full(COLUMNS * channels, self.slide.padding, np.int8),
        )
        template = Path(__file__).with_name("spread_winograd.c.j2")
        return self.drive(template, parameters, frame_bytes=160, COLUMNS=COLUMNS, SPREAD_BYTES=SPREAD_BYTES)
