"""Winograd's F(2x2, 3x3) for cores without SIMD, with four of its tiles spread over three words.

Every step is linear, so the words need not come apart before the end, and only the finished sums must fit their lanes.
See `aotc.kernels.gemm.winograd` and `aotc.kernels.gemm.triples`.

The positions come in two halves, so that scratch has records for only eight, with three words for each channel. The
*inner* half is rows 1 and 2, and leaves its share of all the filters' outputs behind the records. The *outer* half is
rows 0 and 3, and finishes them.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated

import numpy as np

from aotc.asm import Routine
from aotc.ir import Array
from aotc.kernels.code import Call, Int8s, Struct
from aotc.kernels.contract import Job, require
from aotc.kernels.gemm.winograd import POSITIONS, SCALE_BITS, winograd
from aotc.kernels.geometry import Geometry
from aotc.kernels.linear_tiles import LinearMicroKernel, LinearTile
from aotc.kernels.packing import joined
from aotc.kernels.windows import Slide, WindowMicroKernel, Windows, WindowTile

ABREAST, WORDS, GAP = 4, 3, 8
SPREAD_BYTES = 4 * WORDS
SUM_BITS = 32 - GAP - SCALE_BITS
HALF = POSITIONS // 2
CORNERS = (0, 3, 4, 7)  # of the outer half. Their weights are four times the filter's own, which are stored as bytes.
COLUMNS = 2 * ABREAST  # of a block's outputs. Its inputs have two more.
# A row of a block is three pointers: to its first pixel, to the eight in the middle, and to its last.
FIRST, MIDDLE, LAST = 0, 4, 8
# From the sum or the difference of two rows of a block, it writes the records of one row of four positions.
TRANSFORM_PARAMETERS = ("const int8_t *const *upper", "const int8_t *const *lower", "void *records", "int channels")
INNER_PARAMETERS = ("const void *weights", "void *records", "int channels", "int tiles")
_PARAMETERS = ("const void *constants", "void *records", "int8_t *out0", "int8_t *out1")


class SpreadMicroKernel(LinearMicroKernel):
    """Its own routine and constants are the outer half's."""

    def __init__(self, job: Job, tile: LinearTile, windows: Windows) -> None:
        self.winograd = job.shared(winograd)
        super().__init__(job, tile, windows)
        self.tiles = -(-self.filters // tile.channels)
        filters = self.tiles * tile.channels
        self.workspace_bytes = 4 * SPREAD_BYTES * filters  # for the outputs so far
        self.extra_flash_bytes = (2 * POSITIONS - len(CORNERS)) * filters * self.layer.depth - self.layer.weights.size

    @cached_property
    def halves(self) -> Array:
        """The inner and the outer one's weights, `[position, filter, channel]`."""
        weights = self.winograd.weights[:, [1, 2, 0, 3]].reshape(self.filters, 2, HALF, -1).transpose(1, 2, 0, 3)
        weights[1, CORNERS] >>= SCALE_BITS
        return weights

    @property
    def inner(self) -> Routine:
        raise NotImplementedError

    def inner_weights(self) -> Array:
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True, eq=False)
class SpreadWinogradParams(Struct):
    tile: Annotated[Routine, _PARAMETERS]
    inner: Annotated[Routine, INNER_PARAMETERS]
    sum: Annotated[Routine, TRANSFORM_PARAMETERS]
    difference: Annotated[Routine, TRANSFORM_PARAMETERS]
    constants: Int8s
    inner_weights: Int8s
    tiles: int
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
        self.scratch_bytes = HALF * SPREAD_BYTES * g.channels

    def cycles(self, rows: int, micro: WindowMicroKernel) -> float:
        assert isinstance(micro, SpreadMicroKernel)
        g = self.geometry
        adding, subtracting = (self.transform(g.channels, adds).cycles(channels=g.channels) for adds in (True, False))
        block = self.tile.in_c(170) + adding + 3 * subtracting + micro.cycles(self.tile.pixels)
        block += micro.inner.cycles(**micro.counts(self.tile.pixels))
        return -(-rows // 2) * -(-g.out_width // COLUMNS) * block

    def call(self, micro: WindowMicroKernel) -> Call:
        assert isinstance(micro, SpreadMicroKernel)
        channels = self.geometry.channels
        parameters = SpreadWinogradParams(
            tile=micro.routine,
            inner=micro.inner,
            sum=self.transform(channels, True),
            difference=self.transform(channels, False),
            constants=self.pack(micro).constants,
            inner_weights=joined(micro.inner_weights()),
            tiles=micro.tiles,
            geometry=replace(self.geometry, out_channels=self.slide.out_pixel_bytes),
            padding=np.full(COLUMNS * channels, self.slide.padding, np.int8),
        )
        template = Path(__file__).with_name("spread_winograd.c.j2")
        return self.drive(template, parameters, frame_bytes=160, COLUMNS=COLUMNS, SPREAD_BYTES=SPREAD_BYTES)
