"""Winograd's F(2x2, 3x3) or F(2x4, 3x3) on blocks of two tiles, with 16-bit transformed inputs in scratch."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np

from aotc.asm import Routine
from aotc.ir import Array
from aotc.kernels.code import Call, Int8s, Struct
from aotc.kernels.contract import require
from aotc.kernels.geometry import Geometry
from aotc.kernels.windows import Slide, WindowMicroKernel, Windows, WindowTile

ABREAST = 2  # tiles in a block
# A block's rows are listed as 3, 1, 2, 0, so that each row of places comes from two neighbours in the list.
TRANSFORM_PARAMETERS = ("const int8_t *const *rows", "void *records")
_PARAMETERS = ("const void *constants", "void *records", "int8_t *out0", "int8_t *out1")
_MOST_CHAINED_CHANNELS = 16


class Axis(NamedTuple):
    """Along it, inputs `d` and three weights are each transformed to places, whose products `m` give the outputs.

    The first place reaches every output once, so it can carry the bias.
    """

    outputs: int
    weights: tuple[tuple[int, int, int], ...]  # of each place
    scale: int  # of the outputs, which spares the weights any fractions

    @property
    def places(self) -> int:
        return len(self.weights)


# Inputs: d1 + d2, d3 - d1, d1 - d2, d2 - d0. Outputs: m0 - m2 - m3, m0 + m1 + m2.
TWO = Axis(2, ((1, 1, 1), (0, 0, 2), (1, -1, 1), (2, 0, 0)), scale=2)
# With a(i) = d(i + 2) - 4 d(i), the inputs are a2 ± a1, d4 - d2 ± 2 (d3 - d1), a2 - a0, a3 - a1.
# Output k is m0 ± m1 + 2**k (m2 ± m3), with the minus signs if k is odd. The first gains m4, and the last m5.
FOUR = Axis(4, ((-4, -4, -4), (-4, 4, -4), (1, 2, 4), (1, -2, 4), (6, 0, 0), (0, 0, 24)), scale=24)


@dataclass(frozen=True)
class Records:
    """Scratch has one for each position: a block's transformed channels, then room for the sums of a tile's filters."""

    channels: int
    filters: int
    across: Axis  # down a tile it is always `TWO`

    @property
    def positions(self) -> int:
        return TWO.places * self.across.places

    @property
    def scale(self) -> int:
        return TWO.scale * self.across.scale

    @property
    def is_chained(self) -> bool:
        """Whether each second position adds to the sums of the one before, which does half of the work of a `TWO`."""
        return self.channels <= _MOST_CHAINED_CHANNELS

    @property
    def goes_down_first(self) -> bool:
        return self.is_chained and self.across != TWO

    def position(self, row: int, column: int) -> int:
        """The record of a place down the tile and one across it."""
        return column * TWO.places + row if self.goes_down_first else row * self.across.places + column

    @property
    def sums_bytes(self) -> int:
        return 4 * ABREAST * self.filters

    @property
    def pitch(self) -> int:
        return 2 * ABREAST * (self.channels + -self.channels % 4) + self.sums_bytes

    def transformed(self, weights: Array) -> Array:
        """From `[filter, 3, 3, channel]` to `[filter, position, channel]`."""
        places = "ba" if self.goes_down_first else "ab"
        found = np.einsum(f"ai,fijc,bj->f{places}c", TWO.weights, weights, self.across.weights, optimize=True)
        return np.asarray(found.reshape(len(weights), self.positions, -1))


@dataclass(frozen=True, kw_only=True, eq=False)
class WinogradParams(Struct):
    tile: Annotated[Routine, _PARAMETERS]
    transform: Annotated[Routine, TRANSFORM_PARAMETERS]
    constants: Int8s
    geometry: Geometry
    columns: int  # of outputs, in a block
    edges: int  # where they are put together, in scratch
    padding: Int8s  # one row of a block


class WinogradBlocks(Windows):
    """A call is for one block, and two rows of outputs. A band with no lower row gives the upper one for both."""

    PARAMETERS = _PARAMETERS
    lead = 1
    row_multiple = 2

    def __init__(self, slide: Slide, tile: WindowTile, transform: Callable[[Records], Routine]) -> None:
        """The tile's generator requires `winograd` of the job."""
        super().__init__(slide, tile)
        g, self.transform, self.columns = self.geometry, transform, tile.pixels // TWO.outputs
        require(g.out_width >= self.columns, f"The output is at least {self.columns} pixels wide.")
        across = next(each for each in (TWO, FOUR) if ABREAST * each.outputs == self.columns)
        self.records, self.span = Records(g.channels, tile.channels, across), (self.columns + 2) * g.channels
        self.edges, self.row_blocks = bool(g.pad_left) + bool(g.pad_right), -(-g.out_width // self.columns)
        self.records_bytes = self.records.positions * self.records.pitch
        self.scratch_bytes = self.records_bytes + 4 * self.span * bool(self.edges)

    @property
    def sweeps(self) -> float:
        return -(-self.geometry.out_height // 2) * self.row_blocks

    def cycles(self, rows: int, micro: WindowMicroKernel) -> float:
        block = self.tile.in_c(60) + self.tile.cycles(self.transform(self.records)) + micro.cycles(self.tile.pixels)
        copying = min(self.edges, self.row_blocks) * self.tile.in_c(200 + 2 * self.span)
        return -(-rows // 2) * (self.row_blocks * block + copying)

    def call(self, micro: WindowMicroKernel) -> Call:
        parameters = WinogradParams(
            tile=micro.routine,
            transform=self.transform(self.records),
            constants=self.pack(micro).constants,
            geometry=self.geometry,
            columns=self.columns,
            edges=self.records_bytes,
            padding=np.full(self.span, self.slide.padding, np.int8),
        )
        return self.drive(Path(__file__).with_name("winograd.c.j2"), parameters, frame_bytes=144)
