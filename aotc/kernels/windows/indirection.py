"""Windows that are read where they are, through a pointer for each tap, so that the tile has no edges to mind."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Annotated

import numpy as np

from aotc.asm import Routine
from aotc.kernels.code import Call, Struct, Untyped
from aotc.kernels.drivers import ROW_INSTRUCTIONS
from aotc.kernels.elementwise.tiles import BINARY_PARAMETERS
from aotc.kernels.geometry import Geometry
from aotc.kernels.packing import joined
from aotc.kernels.windows.base import ENTRY_BYTES, HERE, Passes, Slide, WindowMicroKernel, Windows, WindowTile

_PARAMETERS = ("const void *constants", "const int8_t **taps", "int8_t *out", "int turns")
_PADDING_BYTES = 256  # the most flash to spend on runs along the top and the bottom


@dataclass(frozen=True, kw_only=True, eq=False)
class IndirectionParams(Struct):
    tile: Annotated[Routine, _PARAMETERS]
    add: Annotated[Routine | None, BINARY_PARAMETERS]  # its constants follow the passes'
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
        self.row_multiple = g.fewest_rows(pixels)
        self.turn_step, self.out_step = pixels * g.stride_x * slide.pixel_bytes, pixels * slide.out_pixel_bytes
        self._rows = _inner(g.height, g.out_height, (g.kernel_height - 1) * g.dilation_y, g.stride_y, g.pad_top)
        self._columns = _inner(g.width, g.out_width, (g.kernel_width - 1) * g.dilation_x, g.stride_x, g.pad_left)
        most = _PADDING_BYTES // (g.stride_x * slide.pixel_bytes) if g.pad_top or g.pad_bottom else 1
        self._padded_run = max(1, min(most, len(self._columns)))
        self._is_column = g.width == g.out_width == g.kernel_width == slide.groups == pixels == 1 and not g.pad_left

    def cycles(self, rows: int, micro: WindowMicroKernel) -> float:
        g, pixels = self.geometry, self.tile.pixels
        turns, padded_share = -(-rows * g.out_width // pixels), 1 - len(self._rows) / g.out_height
        padded, inside = (
            _calls(rows, g.out_width, pixels, self._columns, longest) for longest in (self._padded_run, g.out_width)
        )
        calls = padded_share * padded + (1 - padded_share) * inside
        listing = (
            self.slide.groups * pixels * (44 + 15 * g.kernel_height + (5.5 + bool(micro.padded_tap_bytes)) * g.taps)
        )
        if self._is_column and not micro.padded_tap_bytes:
            listing = 5 + 8 * g.kernel_height
        each_turn = micro.cycles(2 * pixels) - micro.cycles(pixels)
        tile = calls * micro.cycles(pixels) + (turns - calls) * each_turn
        cycles = self.tile.in_shared_c(calls * (25 + listing + 15 * len(self.passes))) + len(self.passes) * tile
        if add := micro.residual:
            cycles += rows * (self.tile.in_c(2 * ROW_INSTRUCTIONS) + self.tile.cycles(add.routine, **add.counts()))
        return cycles

    def call(self, micro: WindowMicroKernel) -> Call:
        g, slide = self.geometry, self.slide
        padded_pixels = g.is_padded * ((self._padded_run - 1) * g.stride_x + 1)
        passes, add = self.pack(micro), micro.residual
        if add and passes.constants is not None:
            passes = replace(passes, constants=joined(passes.constants, add.constants()))
        parameters = IndirectionParams(
            tile=micro.routine,
            add=add.routine if add else None,
            passes=passes,
            geometry=replace(g, channels=slide.pixel_bytes, out_channels=slide.out_pixel_bytes),
            inner_top=self._rows.start,
            inner_bottom=self._rows.stop,
            inner_left=self._columns.start,
            inner_right=self._columns.stop,
            padding=np.full(_shareable(padded_pixels * g.channels), slide.padding, slide.dtype.numpy),
            padded_run=self._padded_run,
        )
        if self._is_column and not micro.padded_tap_bytes:
            return self.drive(HERE / "column.c.j2", parameters, frame_bytes=96)
        context = {"PIXELS": self.tile.pixels, "PADDED_TAP_BYTES": micro.padded_tap_bytes}
        return self.drive(HERE / "indirection.c.j2", parameters, frame_bytes=224, **context)


@lru_cache(maxsize=1024)
def _calls(rows: int, width: int, pixels: int, inner: range, longest: int) -> int:
    """Of the tile, in a band. Turns and rows are back in phase after as many rows as a tile has pixels."""
    if rows > pixels:
        whole, rest = (_calls(each, width, pixels, inner, longest) for each in (pixels, rows % pixels))
        return rows // pixels * whole + rest
    calls = done = 0
    while done < rows * width:
        x = done % width
        calls, done = calls + 1, done + pixels * max(min(inner.stop - x, longest) // pixels if x in inner else 0, 1)
    return calls


def _inner(length: int, outputs: int, reach: int, stride: int, padding: int) -> range:
    return range(-(-padding // stride), min(outputs, (length - 1 - reach + padding) // stride + 1))


def _shareable(length: int) -> int:
    """Rounded up to one of a few lengths, since layers share arrays that are equal."""
    return min(1 << (length - 1).bit_length(), length + -length % _PADDING_BYTES)
