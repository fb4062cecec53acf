"""A `PixelList` for an image of width 1, where each span would be a single pixel.

A whole list's windows are copied to one strip, in which neighbours share the rows that they have in common.
"""

from dataclasses import dataclass
from typing import Annotated, Any

from aotc.asm import Routine
from aotc.kernels.code import Call, Int8s, Struct
from aotc.kernels.contract import required
from aotc.kernels.gemm.pixel_list import PixelList
from aotc.kernels.windows import Cells, Mover, Slide, WindowMicroKernel, WindowTile
from aotc.kernels.windows.movers import Copy, Fill


@dataclass(frozen=True, kw_only=True, eq=False)
class SequenceListParams(Struct):
    tile: Annotated[Routine, PixelList.PARAMETERS]
    fill: Fill
    copy: Copy
    constants: Int8s
    height: int
    kernel_height: int
    stride_y: int
    dilation_y: int
    pad_top: int
    padding_word: int
    cell_bytes: int
    pixel_cells: int
    grain: int
    listed_pixels: int
    workspace_offset: int


class SequenceList(PixelList):
    def __init__(self, slide: Slide, tile: WindowTile, mover: Mover, **options: Any) -> None:
        g, self.mover = slide.geometry, mover
        self.pixel_cells = min(g.stride_y, g.kernel_height) if g.dilation_y == 1 else g.kernel_height
        super().__init__(slide, tile, mover, **options)
        self.copy = required(mover.copy, "The instruction set can copy.")(Cells(slide.pixel_bytes, most=1))

    def cycles(self, rows: int, micro: WindowMicroKernel) -> float:
        g, (whole, rest) = self.geometry, divmod(rows, self.listed)
        lists = whole + bool(rest)
        cells = rows * self.pixel_cells + lists * (g.kernel_height - self.pixel_cells)
        listing = self.tile.in_c(25) + self.tile.in_shared_c(30 * lists + 18 * rows + 16 * cells)
        copying = cells * self.tile.cycles(self.copy, cells=1)
        if g.is_padded:
            filled_bytes = cells * self.slide.pixel_bytes / lists
            copying += g.padded_share(rows / lists) * lists * self.tile.cycles(self.mover.fill(), bytes=filled_bytes)
        return listing + copying + whole * micro.cycles(self.listed) + micro.cycles(rest + -rest % self.grain)

    def call(self, micro: WindowMicroKernel) -> Call:
        g = self.geometry
        parameters = SequenceListParams(
            tile=micro.routine,
            fill=self.mover.fill() if g.is_padded else None,
            copy=self.copy,
            constants=self.pack(micro).constants,
            height=g.height,
            kernel_height=g.kernel_height,
            stride_y=g.stride_y,
            dilation_y=g.dilation_y,
            pad_top=g.pad_top,
            padding_word=self.slide.padding_word,
            cell_bytes=self.slide.pixel_bytes,
            pixel_cells=self.pixel_cells,
            grain=self.grain,
            listed_pixels=self.listed,
            workspace_offset=self.workspace_offset,
        )
        return self._drive_list("sequence_list.c.j2", parameters)

    def _strip_bytes(self, pixels: int) -> int:
        cells = (pixels - 1) * self.pixel_cells + self.geometry.kernel_height
        return cells * self.slide.pixel_bytes + self.mover.overrun


def listed_pixels(slide: Slide, tile: WindowTile, mover: Mover, **options: Any) -> PixelList:
    """The strategy that suits the image."""
    is_sequence = slide.geometry.is_sequence and not slide.geometry.is_pointwise and slide.groups == 1
    return (SequenceList if is_sequence else PixelList)(slide, tile, mover, **options)
