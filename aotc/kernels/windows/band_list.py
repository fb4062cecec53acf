"""Windows that are read where they are, through a list of the input rows under each output row of a band."""

from dataclasses import dataclass
from typing import Annotated

from aotc.asm import Routine
from aotc.kernels.code import Call, Int8s, Struct
from aotc.kernels.contract import require
from aotc.kernels.geometry import WindowAxis
from aotc.kernels.packing import even_share
from aotc.kernels.windows.base import ENTRY_BYTES, HERE, Slide, WindowMicroKernel, Windows, WindowTile
from aotc.kernels.windows.movers import Fill, Mover

_MOST_ROWS = 16  # of the output, in one list
_PARAMETERS = ("const void *constants", "const int8_t *const *rows")


@dataclass(frozen=True, kw_only=True, eq=False)
class BandListParams(Struct):
    tile: Annotated[Routine, _PARAMETERS]
    fill: Fill
    constants: Int8s
    listed_rows: int
    y: WindowAxis
    row_bytes: int
    padding_word: int


class BandList(Windows):
    """The list has each output row and then its input rows, and ends in NULL. The tile minds the left and right edges.

    Rows above and below the input are a row of padding, which follows the list in scratch.
    """

    PARAMETERS = _PARAMETERS

    def __init__(self, slide: Slide, tile: WindowTile, mover: Mover) -> None:
        super().__init__(slide, tile)
        g = self.geometry
        require(g.out_height > 1 and len(self.passes) == 1, "There are several output rows, and one pass.")
        self.listed_rows, self.row_bytes = even_share(g.out_height, _MOST_ROWS), g.width * slide.pixel_bytes
        self.lead = self.listed_rows - 1  # each channel goes through all the rows
        self.mover = mover if g.pad_top or g.pad_bottom else None
        self.scratch_bytes = ENTRY_BYTES * (self.listed_rows * (1 + g.kernel_height) + 1)
        if self.mover:
            self.scratch_bytes += self.row_bytes + mover.overrun

    @property
    def sweeps(self) -> float:
        return -(-self.geometry.out_height // self.listed_rows)

    def cycles(self, rows: int, micro: WindowMicroKernel) -> float:
        g, (whole, rest) = self.geometry, divmod(rows, self.listed_rows)
        listing = self.tile.in_c(20 + 15 * (whole + bool(rest)) + rows * (15 + 11 * g.kernel_height))
        filling = g.padded_share(rows) * self.tile.cycles(self.mover.fill(), bytes=self.row_bytes) if self.mover else 0
        computing = whole * micro.cycles(self.listed_rows * g.out_width) + micro.cycles(rest * g.out_width)
        return listing + filling + computing

    def call(self, micro: WindowMicroKernel) -> Call:
        g = self.geometry
        parameters = BandListParams(
            tile=micro.routine,
            fill=self.mover.fill() if self.mover else None,
            constants=self.pack(micro).constants,
            listed_rows=self.listed_rows,
            y=g.y_axis,
            row_bytes=self.row_bytes,
            padding_word=self.slide.padding_word,
        )
        return self.drive(HERE / "band_list.c.j2", parameters, frame_bytes=128)
