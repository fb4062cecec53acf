"""im2col by columns. The columns that a run of windows covers are copied one after another, padding included.

Each window is then one run of bytes and overlaps its neighbours, so a value is copied once for each row of the window.
Under dilation, only every so many pixels share columns: each such *phase* needs a strip of its own.
"""

import math
from dataclasses import dataclass
from functools import cached_property

from aotc.asm import Routine
from aotc.kernels.code import Definition, Struct, define
from aotc.kernels.contract import require, required
from aotc.kernels.geometry import WindowAxis
from aotc.kernels.windows.base import HERE, Slide, Windows
from aotc.kernels.windows.movers import Cells, Copy, Fill, Mover


@dataclass(frozen=True, kw_only=True, eq=False)
class StripParams(Struct):
    fill: Fill
    copy: Copy
    y: WindowAxis
    width: int
    pixel_bytes: int
    column_step: int  # in input pixels
    cell_bytes: int
    padding_word: int


def cell_bytes(slide: Slide) -> int:
    """Of one input pixel in scratch. A tile that goes by channel has an input for each output, in whole words."""
    if not slide.is_by_channel:
        return slide.depth_bytes
    require(slide.multiplier == 1 or slide.dtype.size == 1, "Only bytes are repeated for a depth multiplier.")
    return -(-slide.pixel_bytes * slide.multiplier // 4) * 4


class Strip:
    def __init__(self, windows: Windows, mover: Mover) -> None:
        self.windows, self.slide, self.mover, g = windows, windows.slide, mover, windows.geometry
        self.cell_bytes = cell_bytes(self.slide)
        self.column_bytes = g.kernel_height * self.cell_bytes
        self.column_step = g.dilation_x if g.kernel_width > 1 else g.stride_x
        common = math.gcd(self.column_step, g.stride_x)
        self.phases, self.pixel_columns = self.column_step // common, g.stride_x // common

    def columns(self, pixels: int) -> int:
        return (pixels - 1) * self.pixel_columns + self.slide.geometry.kernel_width

    @cached_property
    def copy(self) -> Routine:
        slide = self.slide
        steps, most = (
            (self.column_step * slide.pixel_bytes, self.column_bytes),
            -(-slide.geometry.width // self.column_step),
        )
        cells = Cells(slide.depth_bytes, *steps, slide.multiplier, most)
        return required(self.mover.copy, "The instruction set can copy.")(cells)

    def cycles(self, pixels: int) -> float:
        """Of laying out one, on average over the image."""
        g, columns = self.slide.geometry, self.columns(pixels)
        padded_rows = min(1, (-(-g.pad_top // g.stride_y) - (-g.pad_bottom // g.stride_y)) / g.out_height)
        fills = min(1, pixels / g.out_width) * (1 - padded_rows), padded_rows
        shares = zip((fills[0], fills[0], fills[1]), (g.pad_left, g.pad_right, columns), strict=True)
        filling = sum(
            share * self.windows.tile.cycles(self.mover.fill(), bytes=n * self.column_bytes) for share, n in shares if n
        )
        inside = max(1, columns - (g.pad_left + g.pad_right) * min(1, pixels / g.out_width))
        return (
            self.windows.tile.in_c(30 + 16 * g.kernel_height)
            + filling
            + g.kernel_height * self.windows.tile.cycles(self.copy, cells=inside)
        )

    @property
    def parameters(self) -> StripParams:
        g = self.slide.geometry
        return StripParams(
            fill=self.mover.fill() if g.is_padded else None,
            copy=self.copy,
            y=g.y_axis,
            width=g.width,
            pixel_bytes=self.slide.pixel_bytes,
            column_step=self.column_step,
            cell_bytes=self.cell_bytes,
            padding_word=self.slide.padding_word,
        )

    @property
    def function(self) -> Definition:
        return define(HERE / "strip.c.j2", "aotc_strip", frame_bytes=0, Params=StripParams)
