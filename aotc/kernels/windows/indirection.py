"""Windows that are read where they are, through a pointer for each tap, so that the tile has no edges to mind."""

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np

from aotc.asm import Routine
from aotc.kernels.code import Call, Struct, Untyped
from aotc.kernels.geometry import Geometry
from aotc.kernels.windows.base import HERE, Passes, Slide, WindowMicroKernel, Windows, WindowTile

ENTRY_BYTES = 4
_PARAMETERS = ("const void *constants", "const int8_t **taps", "int8_t *out", "int turns")
_PADDING_BYTES = 256  # the most flash to spend on runs along the top and the bottom
_TOLERABLE_WASTE = 0.25  # idle lanes in a band of one row, as a share of its pixels. Taller bands cost RAM.


@dataclass(frozen=True, kw_only=True, eq=False)
class IndirectionParams(Struct):
    tile: Annotated[Routine, _PARAMETERS]
    passes: Passes
    geometry: Geometry  # with its channels in bytes
    inner_top: int  # the output pixels whose windows lie inside the input
    inner_bottom: int
    inner_left: int
    inner_right: int
    padding: Untyped
    padded_run: int  # the pixels of a run for which there is enough of that


class Indirection(Windows):
    """The list is of the first turn's taps. In each further turn, all windows and outputs move on by a tile of pixels.

    A tile of one pixel gets `out`. For one of several, scratch starts with each pixel's output, and `taps` follows:
    each pixel's first tap, then each one's second. Pixels past the band repeat its last.
    """

    PARAMETERS = _PARAMETERS

    def __init__(self, slide: Slide, tile: WindowTile) -> None:
        super().__init__(slide, tile)
        g, pixels = self.geometry, tile.pixels
        self.scratch_bytes = ENTRY_BYTES * pixels * (g.taps + (pixels > 1))
        self.lead = g.lead(pixels)
        self.row_multiple = pixels if -g.out_width % pixels > _TOLERABLE_WASTE * g.out_width else 1
        self.turn_step, self.out_step = pixels * g.stride_x * slide.pixel_bytes, pixels * slide.out_pixel_bytes
        self._rows = _inner(g.height, g.out_height, (g.kernel_height - 1) * g.dilation_y, g.stride_y, g.pad_top)
        self._columns = _inner(g.width, g.out_width, (g.kernel_width - 1) * g.dilation_x, g.stride_x, g.pad_left)
        most = _PADDING_BYTES // (g.stride_x * slide.pixel_bytes) if g.pad_top or g.pad_bottom else 1
        self._padded_run = max(1, min(most, len(self._columns)))

    def cycles(self, rows: int, micro: WindowMicroKernel) -> float:
        g, pixels, inner = self.geometry, self.tile.pixels, len(self._columns)
        turns, padded_share = -(-rows * g.out_width // pixels), 1 - len(self._rows) / g.out_height

        def spared(longest: int) -> int:
            """The turns of a row that need no list of their own."""
            whole, rest = divmod(inner, max(longest - longest % pixels, 1))
            return whole * max(longest // pixels - 1, 0) + max(rest // pixels - 1, 0)

        calls = turns - rows * (padded_share * spared(self._padded_run) + (1 - padded_share) * spared(inner))
        listing = self.slide.groups * pixels * (20 + 14 * g.kernel_height + 6 * g.taps)
        each_turn = micro.cycles(2 * pixels) - micro.cycles(pixels)
        tile = calls * micro.cycles(pixels) + (turns - calls) * each_turn
        return self.tile.in_c(calls * (25 + listing + 15 * len(self.passes))) + len(self.passes) * tile

    def call(self, micro: WindowMicroKernel) -> Call:
        g, slide = self.geometry, self.slide
        padded_pixels = g.is_padded * ((self._padded_run - 1) * g.stride_x + 1)
        parameters = IndirectionParams(
            tile=micro.routine,
            passes=self.pack(micro),
            geometry=replace(g, channels=slide.pixel_bytes, out_channels=slide.out_pixel_bytes),
            inner_top=self._rows.start,
            inner_bottom=self._rows.stop,
            inner_left=self._columns.start,
            inner_right=self._columns.stop,
            padding=np.full(padded_pixels * g.channels, slide.padding, slide.dtype.numpy),
            padded_run=self._padded_run,
        )
        return self.drive(HERE / "indirection.c.j2", parameters, frame_bytes=128, PIXELS=self.tile.pixels)


def _inner(length: int, outputs: int, reach: int, stride: int, padding: int) -> range:
    return range(-(-padding // stride), min(outputs, (length - 1 - reach + padding) // stride + 1))
