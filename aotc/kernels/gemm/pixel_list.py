"""Windows that are listed pixel by pixel, so that a tile's pixels may come from several rows.

Unless the layer is pointwise, the windows of each span of one row's pixels are first copied to a strip.
"""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from aotc.asm import Routine
from aotc.ir import Array
from aotc.kernels.code import Call, Struct
from aotc.kernels.windows import Mover, Slide, WindowMicroKernel, Windows, WindowTile
from aotc.kernels.windows.base import Passes
from aotc.kernels.windows.strip import Strip, StripParams

PATCH, OUT, ENTRY_BYTES = 0, 4, 8  # the layout of a pixel in the list
_PARAMETERS = ("const void *constants", "const int8_t **pixel", "const int8_t **pixels_end", "void *workspace")
_MOST_PIXELS = 24  # in one list, which is on the stack
_AMPLE_STRIP_BYTES = 1024


@dataclass(frozen=True, kw_only=True, eq=False)
class PixelListParams(Struct):
    tile: Annotated[Routine, _PARAMETERS]
    passes: Passes
    out_width: int
    out_pixel_bytes: int
    stride_y: int
    patch_step: int
    grain: int
    listed_pixels: int
    workspace_offset: int


@dataclass(frozen=True, kw_only=True, eq=False)
class StripListParams(PixelListParams):
    strip: StripParams
    stride_x: int
    pad_left: int
    kernel_width: int
    pixel_columns: int
    longest_span: int


class PixelList(Windows):
    """A list has a multiple of `grain` pixels, of which the last may be repeated."""

    PARAMETERS = _PARAMETERS

    def __init__(
        self,
        slide: Slide,
        tile: WindowTile,
        mover: Mover,
        grain: int = 0,
        reads_first: bool = False,
        most_pixels: int = _MOST_PIXELS,
    ) -> None:
        """`grain` pixels are in the smaller tile for the end of a list, if there is one.

        A tile `reads_first` if it has read all its windows before it writes anything.
        """
        super().__init__(slide, tile)
        g, self.grain, self.most_pixels = self.geometry, grain or tile.pixels, most_pixels
        self.strip = None if g.is_pointwise else Strip(self, mover)
        self.row_multiple = g.fewest_rows(self.grain)
        self.lead = None if slide.groups > 1 else 0 if self.strip or reads_first else g.lead(tile.pixels)
        self.longest_span = 1 if self.strip and self.strip.phases > 1 else g.out_width
        lists = range(most_pixels - most_pixels % tile.pixels, 0, -tile.pixels)
        self.listed = next((each for each in lists if self._strip_bytes(each) <= _AMPLE_STRIP_BYTES), tile.pixels)
        self.scratch_bytes = self._strip_bytes(self.listed)

    def in_tap_order(self, weights: Array) -> Array:
        return super().in_tap_order(weights.swapaxes(1, 2))

    def cycles(self, rows: int, micro: WindowMicroKernel) -> float:
        width = self.geometry.out_width
        pixels, rows_per_list_start = rows * width, self.listed // math.gcd(self.listed, width)
        lists, (whole, rest) = -(-pixels // self.listed), divmod(pixels, self.listed)
        spans = pixels if self.longest_span == 1 else lists + rows - max(rows // rows_per_list_start, 1)
        cycles = whole * micro.cycles(self.listed) + micro.cycles(rest + -rest % self.grain)
        cycles += self.tile.in_shared_c(25 * lists + 35 * spans + 6 * pixels)
        if self.strip:
            cycles += spans * (
                self.tile.in_c(0 if self.tile.is_specialised else 45) + self.strip.cycles(round(pixels / spans))
            )
        return self.tile.in_c(25) + len(self.passes) * cycles

    def call(self, micro: WindowMicroKernel) -> Call:
        g, strip = self.geometry, self.strip
        parameters = PixelListParams(
            tile=micro.routine,
            passes=self.pack(micro),
            out_width=g.out_width,
            out_pixel_bytes=self.slide.out_pixel_bytes,
            stride_y=g.stride_y,
            patch_step=strip.pixel_columns * strip.column_bytes if strip else g.stride_x * self.slide.pixel_bytes,
            grain=self.grain,
            listed_pixels=self.listed,
            workspace_offset=self.workspace_offset,
        )
        if strip:
            parameters = StripListParams(
                **parameters.values(),
                strip=strip.parameters,
                stride_x=g.stride_x,
                pad_left=g.pad_left,
                kernel_width=g.kernel_width,
                pixel_columns=strip.pixel_columns,
                longest_span=self.longest_span,
            )
        return self._drive_list("pixel_list.c.j2", parameters, strip=strip and strip.function)

    def _drive_list(self, template: str, parameters: Struct, **context: Any) -> Call:
        path, frame_bytes = Path(__file__).with_name(template), self.most_pixels * ENTRY_BYTES + 176
        return self.drive(path, parameters, frame_bytes, MOST_PIXELS=self.most_pixels, **context)

    def _strip_bytes(self, pixels: int) -> int:
        if not (strip := self.strip):
            return 0
        most_spans = pixels if self.longest_span == 1 else 1 + self.geometry.lead(pixels)
        apart = strip.columns(pixels - most_spans + 1) + (most_spans - 1) * strip.columns(1)
        return max(strip.columns(pixels), apart) * strip.column_bytes + 3 * most_spans + strip.mover.overrun
