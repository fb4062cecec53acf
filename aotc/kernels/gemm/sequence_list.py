"""A `PixelList` for an image of width 1, where each span would be a single pixel.

A whole list's windows are copied to one strip, in which neighbours share the rows that they have in common.
"""

from dataclasses import dataclass
from typing import Annotated, Any

from aotc.asm import Routine
from aotc.kernels.code import Call, Int8s, Struct
from aotc.kernels.contract import required
from aotc.kernels.gemm.pixel_list import PixelList
from aotc.kernels.geometry import WindowAxis
from aotc.kernels.windows import Cells, Mover, Slide, WindowMicroKernel, WindowTile
from aotc.kernels.windows.movers import Copy, Fill


@dataclass(frozen=True, kw_only=True, eq=False)
class SequenceListParams(Struct):
    tile: Annotated[Routine, PixelList.PARAMETERS]
    fill: Fill
    copy: Copy
    constants: Int8s
    y: WindowAxis
    padding_word: int
    cell_bytes: int
    pixel_cells: int
    grain: int
    listed_pixels: int
    workspace_offset: int


class SequenceList(PixelList):
    def __init__(self, slide: Slide, tile: WindowTile, mover: Mover, **options: Any) -> None:
        self.time, self.mover = slide.geometry.y_axis, mover
        super().__init__(slide, tile, mover, **options)
        self.copy = required(mover.copy, "The instruction set can copy.")(Cells(slide.pixel_bytes, most=1))

    def cycles(self, rows: int, micro: WindowMicroKernel) -> float:
        g, (whole, rest) = self.geometry, divmod(rows, self.listed)
        lists = whole + bool(rest)
        cells = whole * self.time.taps_of(self.listed) + bool(rest) * self.time.taps_of(rest)
        listing = self.tile.in_c(25) + self.tile.in_shared_c(30 * lists + 18 * rows + 16 * cells)
        copying = cells * self.tile.cycles(self.copy, cells=1)
        if g.is_padded:
            filled_bytes = cells * self.slide.pixel_bytes / lists
            copying += g.padded_share(rows / lists) * lists * self.tile.cycles(self.mover.fill(), bytes=filled_bytes)
        return listing + copying + whole * micro.cycles(self.listed) + micro.cycles(rest + -rest % self.grain)

    def call(self, micro: WindowMicroKernel) -> Call:
        parameters = SequenceListParams(
            tile=micro.routine,
            fill=self.mover.fill() if self.geometry.is_padded else None,
            copy=self.copy,
            constants=self.pack(micro).constants,
            y=self.time,
            padding_word=self.slide.padding_word,
            cell_bytes=self.slide.pixel_bytes,
            pixel_cells=self.time.fresh_taps,
            grain=self.grain,
            listed_pixels=self.listed,
            workspace_offset=self.workspace_offset,
        )
        return self._drive_list("sequence_list.c.j2", parameters)

    def _strip_bytes(self, pixels: int) -> int:
        return self.time.taps_of(pixels) * self.slide.pixel_bytes + self.mover.overrun


def listed_pixels(slide: Slide, tile: WindowTile, mover: Mover, **options: Any) -> PixelList:
    """The strategy that suits the image."""
    is_sequence = slide.geometry.is_sequence and not slide.geometry.is_pointwise and slide.groups == 1
    return (SequenceList if is_sequence else PixelList)(slide, tile, mover, **options)
