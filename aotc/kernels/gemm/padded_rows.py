"""Windows of few channels, which are listed in copies of whole input rows that have their padding at both ends.

A row is one long copy, where a strip takes a short one for each pixel. A patch is then a run of bytes for each row of
the window, `pitch` bytes apart.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from aotc.asm import Routine
from aotc.kernels.code import Call, Int8s, Struct
from aotc.kernels.contract import require, required
from aotc.kernels.gemm.pixel_list import ENTRY_BYTES, PixelList
from aotc.kernels.windows import Cells, Mover, Slide, WindowMicroKernel, Windows, WindowTile
from aotc.kernels.windows.movers import Copy, Fill

_MOST_PIXELS = 24  # in one list, which is on the stack
_MOST_ROW_TAPS = 16  # beyond which a strip's copies are long enough


@dataclass(frozen=True, kw_only=True, eq=False)
class PaddedRowsParams(Struct):
    tile: Annotated[Routine, PixelList.PARAMETERS]
    fill: Fill
    copy: Copy
    constants: Int8s
    height: int
    stride_y: int
    dilation_y: int
    pad_top: int
    left_bytes: int
    pitch: int
    rows_bytes: int
    padding_word: int
    out_width: int
    out_pixel_bytes: int
    patch_step: int
    grain: int
    listed_pixels: int


class PaddedRows(Windows):
    """A list is as in `PixelList`, but has pixels of only one row."""

    PARAMETERS = PixelList.PARAMETERS

    def __init__(self, slide: Slide, tile: WindowTile, mover: Mover) -> None:
        super().__init__(slide, tile)
        g, self.mover = self.geometry, mover
        self.row_taps = g.kernel_width * g.channels
        require(g.kernel_height > 1 and g.out_width > 1, "Windows of several rows slide along them.")
        require(g.dilation_x == slide.groups == 1, "Each row of a window is one run of bytes.")
        require(self.row_taps <= _MOST_ROW_TAPS, f"A row of the window has at most {_MOST_ROW_TAPS} values.")
        nbytes = (g.pad_left + g.width + g.pad_right) * slide.pixel_bytes + mover.overrun
        self.pitch, self.listed = nbytes + -nbytes % 4, _MOST_PIXELS - _MOST_PIXELS % tile.pixels
        self.scratch_bytes = g.kernel_height * self.pitch
        self.copy = required(mover.copy, "The instruction set can copy.")(Cells(g.width * slide.pixel_bytes, 0, 0))

    def cycles(self, rows: int, micro: WindowMicroKernel) -> float:
        g, tile = self.geometry, self.tile
        whole, rest = divmod(g.out_width, self.listed)
        row = whole * micro.cycles(self.listed) + micro.cycles(rest) + g.kernel_height * tile.cycles(self.copy, cells=1)
        row += tile.in_c(25 + 20 * g.kernel_height + 25 * (whole + bool(rest)) + 6 * g.out_width)
        return tile.in_c(35) + tile.cycles(self.mover.fill(), bytes=self.scratch_bytes) + rows * row

    def call(self, micro: WindowMicroKernel) -> Call:
        g, slide = self.geometry, self.slide
        parameters = PaddedRowsParams(
            tile=micro.routine,
            fill=self.mover.fill(),
            copy=self.copy,
            constants=self.pack(micro).constants,
            height=g.height,
            stride_y=g.stride_y,
            dilation_y=g.dilation_y,
            pad_top=g.pad_top,
            left_bytes=g.pad_left * slide.pixel_bytes,
            pitch=self.pitch,
            rows_bytes=self.scratch_bytes,
            padding_word=slide.padding_word,
            out_width=g.out_width,
            out_pixel_bytes=slide.out_pixel_bytes,
            patch_step=g.stride_x * slide.pixel_bytes,
            grain=self.tile.pixels,
            listed_pixels=self.listed,
        )
        template, frame_bytes = Path(__file__).with_name("padded_rows.c.j2"), _MOST_PIXELS * ENTRY_BYTES + 112
        return self.drive(template, parameters, frame_bytes, MOST_PIXELS=_MOST_PIXELS)
