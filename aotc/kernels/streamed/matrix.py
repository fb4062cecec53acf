"""Drives a matrix micro-kernel over a band's pixels, as a list of where each one's patch and output are.

Unless the layer is pointwise, the input under a span of pixels is first copied to a strip, column after column.
Each patch is then contiguous and overlaps its neighbours, so a value is copied once for each row of the window.
"""

import math
from dataclasses import dataclass

import numpy as np

from aotc.ir import Array
from aotc.kernels.code import Call, define
from aotc.kernels.contract import Job, require
from aotc.kernels.geometry import Geometry
from aotc.kernels.streamed.base import (
    FILL_GRAIN,
    HERE,
    StreamedKernel,
    StreamedParams,
    Streams,
    TileParams,
    micro_parameters,
)

MOST_PIXELS = 24  # in one list
PATCH, OUT, PIXEL_BYTES = 0, 4, 8  # the layout of an entry in it
_AMPLE_STRIP_BYTES = 1024
_NEGLIGIBLE_WASTE = 0.04


@dataclass(frozen=True, kw_only=True, eq=False)
class StreamedMatrixParams(StreamedParams):
    depth: int
    grain: int
    listed_pixels: int
    longest_span: int
    workspace_bytes: int


MICRO_PARAMETERS = micro_parameters("const int8_t **pixel", "const int8_t **pixels_end", "void *workspace")


class StreamedMatrix(StreamedKernel):
    """The micro-kernel takes `MICRO_PARAMETERS`, with a multiple of `grain` pixels: the last may be repeated."""

    workspace_bytes = 0  # the front of scratch, for the micro-kernel's own use: a multiple of 4

    def __init__(self, job: Job, pixels: int, grain: int | None = None) -> None:
        """`pixels` are in a tile. `grain` are in the smaller one for the end of a list, if there is one."""
        super().__init__(job)
        require(not self.layer.is_depthwise, "The layer is not depthwise.")
        self.pixels, self.filters = pixels, self.layer.filters // self.layer.groups
        self.grain = grain or pixels
        self.length = self.layer.patch_length
        self.gathers = not self.geometry.is_pointwise
        self.row_multiple = _fewest_rows(self.geometry.out_width, self.grain)
        self.lead = None if self.layer.groups > 1 else 0 if self.gathers else self.geometry.lead(pixels)
        # Dilation leaves gaps in a patch, so each pixel needs a strip of its own.
        self.longest_span = 1 if self.gathers and self.geometry.dilation_x > 1 else self.geometry.out_width
        lists = range(MOST_PIXELS, 0, -pixels)
        self.listed_pixels = next((each for each in lists if self._strip_bytes(each) <= _AMPLE_STRIP_BYTES), pixels)
        self.scratch_bytes = self._strip_bytes(self.listed_pixels)

    @property
    def matrix(self) -> Array:
        """The weights in the order of a strip: by column, then row, then channel."""
        return self.layer.weights.transpose(0, 2, 1, 3).reshape(self.layer.filters, -1)

    def tile_cycles(self, pixels: int) -> float:
        """For a tile of so many pixels and all the filters of a pass."""
        raise NotImplementedError

    def cycles(self, rows: int) -> float:
        geometry, pixels = self.geometry, rows * self.geometry.out_width
        lists = math.ceil(pixels / self.listed_pixels)
        spans = pixels if self.longest_span == 1 else lists + rows - rows // self._rows_per_list_start
        tiles, rest = divmod(pixels + -pixels % self.grain, self.pixels)
        cycles = tiles * self.tile_cycles(self.pixels) + (rest and self.tile_cycles(rest))
        cycles += 65 * lists + 45 * spans + 8 * pixels
        if self.gathers:
            copying = self._columns(pixels, spans) * self.mover.copy_cycles(self.layer.depth, self._is_aligned)
            cycles += 70 * spans + geometry.kernel_height * (35 * spans + copying)
        return 110 + self.layer.groups * cycles

    def emit(self) -> Call:
        layer = self.layer
        parameters = StreamedMatrixParams(
            tile=self.tile_parameters(),
            streams=Streams.of([self.pack(each) for each in np.arange(layer.filters).reshape(layer.groups, -1)]),
            geometry=self.geometry,
            padding_value=layer.input.type.zero_point,
            depth=layer.depth,
            grain=self.grain,
            listed_pixels=self.listed_pixels,
            longest_span=self.longest_span,
            workspace_bytes=self.workspace_bytes,
        )
        types = {"Params": StreamedMatrixParams, "Geometry": Geometry, "Tile": TileParams}
        routines, gather = [self.micro_kernel()], None
        if self.gathers:
            routines.append(self.mover.copy(layer.depth, self._is_aligned))
            gather = define(
                HERE / "strip.c.j2", "aotc_strip", frame_bytes=0, is_specialised=True, fill=self.mover.fill(), **types
            )
        driver = define(
            HERE / "matrix.c.j2",
            "aotc_drive_convolution" if gather else "aotc_drive_pointwise",
            frame_bytes=MOST_PIXELS * PIXEL_BYTES + 176,
            is_specialised=True,
            MOST_PIXELS=MOST_PIXELS,
            gather=gather,
            **types,
        )
        return self.call(driver, parameters, *routines)

    @property
    def _is_aligned(self) -> bool:
        return self.layer.depth % 4 == 0

    @property
    def _rows_per_list_start(self) -> int:
        """How often a list starts where a row does."""
        return self.listed_pixels // math.gcd(self.listed_pixels, self.geometry.out_width)

    def _columns(self, pixels: int, spans: int) -> int:
        return (pixels - spans) * self.geometry.stride_x + spans * self.geometry.kernel_width

    def _strip_bytes(self, pixels: int) -> int:
        if not self.gathers:
            return 0
        most_spans = pixels if self.longest_span == 1 else 1 + self.geometry.lead(pixels)
        columns = max(self._columns(pixels, 1), self._columns(pixels, most_spans))
        return columns * self.geometry.kernel_height * self.layer.depth + 3 * most_spans + FILL_GRAIN


def _fewest_rows(width: int, grain: int) -> int:
    """In a band whose pixels all but fill their tiles."""
    return next(rows for rows in range(1, grain + 1) if -rows * width % grain <= _NEGLIGIBLE_WASTE * rows * width)
