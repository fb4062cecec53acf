"""Windows that are read where they are, through a list of the input rows under one output row."""

from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Annotated, NamedTuple

from aotc.asm import Routine
from aotc.kernels.code import Call, Struct
from aotc.kernels.contract import require
from aotc.kernels.geometry import WindowAxis
from aotc.kernels.windows.base import ENTRY_BYTES, HERE, Passes, Slide, WindowMicroKernel, Windows, WindowTile
from aotc.kernels.windows.movers import Fill, Mover

_PARAMETERS = ("const void *constants", "const int8_t *const *rows", "int8_t *out", "int pixels")


class Span(NamedTuple):
    """Neighbouring pixels whose windows meet the left and right edges alike."""

    inside: tuple[bool, ...]  # for each tap in a row of the window
    pixels: int


@dataclass(frozen=True, kw_only=True, eq=False)
class RowListParams(Struct):
    tile: Annotated[Routine, _PARAMETERS]
    fill: Fill
    passes: Passes
    y: WindowAxis
    out_width: int
    row_bytes: int
    padding_word: int


class RowList(Windows):
    """A call is for a whole row, and the tile deals with its left and right edges.

    Rows above and below the input are a row of padding in scratch, which needs a mover.
    """

    PARAMETERS = _PARAMETERS

    def __init__(self, slide: Slide, tile: WindowTile, mover: Mover | None = None, height: int = 0) -> None:
        """A tile for one `height` of window gets its list on the stack, so that scratch packs as a row does."""
        super().__init__(slide, tile)
        g = self.geometry
        require(height in (0, g.kernel_height), f"The window is {height} rows high.")
        self.height, self.row_bytes = height, g.width * slide.pixel_bytes
        self.scratch_bytes = 0 if height else g.kernel_height * ENTRY_BYTES
        self.mover = mover if g.pad_top or g.pad_bottom else None
        require(mover or not g.is_padded, "The window never leaves the input.")
        if self.mover:
            self.scratch_bytes += self.row_bytes + self.mover.overrun

    @property
    def sweeps(self) -> float:
        """A tile keeps a channel's constants along the row."""
        return self.geometry.out_height

    def taps_inside(self, x: int) -> tuple[bool, ...]:
        return tuple(0 <= column < self.geometry.width for column in self.geometry.columns(x))

    @cached_property
    def spans(self) -> list[Span]:
        """From the left."""
        patterns = map(self.taps_inside, range(self.geometry.out_width))
        return [Span(inside, len(list(pixels))) for inside, pixels in groupby(patterns)]

    def cycles(self, rows: int, micro: WindowMicroKernel) -> float:
        g = self.geometry
        listing = 10 + 8 * g.kernel_height if self.tile.is_specialised else 20 + 11 * g.kernel_height
        row = self.tile.in_c(listing) + len(self.passes) * (self.tile.in_c(10) + micro.cycles(g.out_width))
        filling = g.padded_share(rows) * self.tile.cycles(self.mover.fill(), bytes=self.row_bytes) if self.mover else 0
        return self.tile.in_c(20) + filling + rows * row

    def call(self, micro: WindowMicroKernel) -> Call:
        g = self.geometry
        parameters = RowListParams(
            tile=micro.routine,
            fill=self.mover.fill() if self.mover else None,
            passes=self.pack(micro),
            y=g.y_axis,
            out_width=g.out_width,
            row_bytes=self.row_bytes,
            padding_word=self.slide.padding_word,
        )
        return self.drive(HERE / "row_list.c.j2", parameters, 112 + self.height * ENTRY_BYTES, HEIGHT=self.height)
