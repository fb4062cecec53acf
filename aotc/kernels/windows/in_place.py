"""Windows that already are runs of bytes in an input row: pointwise and dense layers, and windows one row high."""

from typing import ClassVar

from aotc.kernels.code import Call
from aotc.kernels.contract import require
from aotc.kernels.drivers import ROW_INSTRUCTIONS, call_on_each_row, row_of
from aotc.kernels.windows.base import Slide, WindowMicroKernel, Windows, WindowTile

RUN_PARAMETERS = ("const void *constants", "const int8_t *in", "int8_t *out", "int pixels")
_NARROW = 16  # pixels


def is_in_place(slide: Slide) -> bool:
    g = slide.geometry
    return g.kernel_height == slide.groups == 1 and (g.kernel_width == 1 or g.dilation_x == 1) and not g.is_padded


class Runs(Windows):
    """The base of strategies that give a tile a run of pixels, whose windows are each one run of bytes."""

    PARAMETERS: ClassVar[tuple[str, ...]] = RUN_PARAMETERS
    pixel_step: int  # from one window to the next
    tap_step: int
    out_step: int


class InPlace(Runs):
    def __init__(self, slide: Slide, tile: WindowTile, least_width: int = 0) -> None:
        super().__init__(slide, tile)
        require(is_in_place(slide) and not slide.is_by_channel, "Each window is one run of bytes.")
        require(self.geometry.out_width >= (least_width or tile.pixels), "A row has the pixels of a tile.")
        self.pixel_step = self.geometry.stride_x * slide.pixel_bytes
        self.tap_step, self.out_step = slide.pixel_bytes, slide.out_pixel_bytes

    def cycles(self, rows: int, micro: WindowMicroKernel) -> float:
        return rows * (self.tile.in_c(2 * ROW_INSTRUCTIONS) + micro.cycles(self.geometry.out_width))

    def call(self, micro: WindowMicroKernel) -> Call:
        arguments = [*self._rows("y"), str(self.geometry.out_width)]
        return call_on_each_row(micro.routine, self.pack(micro).constants, arguments)

    def _rows(self, y: str) -> list[str]:
        """Of the input and the output, in C."""
        stride = self.geometry.stride_y
        return [row_of(0, y if stride == 1 else f"{y} * {stride}"), row_of(1, y)]


class RowPairs(InPlace):
    """For narrow rows of odd width. A tile's two pixels come from two rows, or both from a band's last."""

    PARAMETERS = (*RUN_PARAMETERS, "const int8_t *other_in", "int8_t *other_out")
    lead, row_multiple = 1, 2

    def __init__(self, slide: Slide, tile: WindowTile) -> None:
        g = slide.geometry
        require(g.out_width % 2 and g.out_width < _NARROW and g.out_height > 1, "There are narrow rows of odd width.")
        super().__init__(slide, tile, least_width=1)

    def cycles(self, rows: int, micro: WindowMicroKernel) -> float:
        return -(-rows // 2) * (self.tile.in_c(4 * ROW_INSTRUCTIONS) + micro.cycles(2 * self.geometry.out_width))

    def call(self, micro: WindowMicroKernel) -> Call:
        other = self._rows("(y + (y + 1 < end))")
        arguments = [*self._rows("y"), str(self.geometry.out_width), *other]
        return call_on_each_row(micro.routine, self.pack(micro).constants, arguments, rows=2)
