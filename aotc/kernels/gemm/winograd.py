"""Winograd's F(2x2, 3x3) in integers, which is exact: 16 products give four outputs that would take 36.

For each input channel, a 4x4 tile `d` of stored values (padding is the zero point) becomes `INPUT @ d @ INPUT.T`. Each
of its 16 positions is multiplied by that position's weights and summed over the channels, which gives `m`. Then
`OUTPUT @ m @ OUTPUT.T` is the 2x2 sums without the folded bias, shifted left by `SCALE_BITS`. All may wrap at 32 bits.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated

import numpy as np

from aotc.asm import Routine
from aotc.ir import Array, DType
from aotc.kernels.code import Call, Int8s, Struct
from aotc.kernels.contract import Job, require
from aotc.kernels.geometry import Geometry
from aotc.kernels.linear import LinearLayer, linear_layer
from aotc.kernels.windows import Slide, WindowMicroKernel, Windows, WindowTile

INPUT = np.array([[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]])
FILTER = np.array([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]])  # twice the usual one, which has halves
OUTPUT = np.array([[1, 1, 1, 0], [0, 1, -1, -1]])
SCALE_BITS = 2
POSITIONS = 16
# Of the records, along each axis. What is added to the first is added to all four sums. The others' inputs are negated.
ORDER = [1, 3, 2, 0]
ABREAST = 2  # tiles of inputs in a block: 4x6 of them give 2x4 outputs
# A block's rows are listed as 3, 1, 2, 0, so that each row of records comes from two neighbours in the list.
TRANSFORM_PARAMETERS = ("const int8_t *const *rows", "void *records")
_PARAMETERS = ("const void *constants", "void *records", "int8_t *out0", "int8_t *out1")
_COLUMNS = 2 * ABREAST


@dataclass(frozen=True, eq=False)
class Winograd:
    """Transformed inputs lie within ±512 and transformed weights within ±2295, so both fit 16 bits."""

    layer: LinearLayer

    @cached_property
    def weights(self) -> Array:
        """int16 `[filter, 4, 4, channel]`."""
        return np.asarray(np.einsum("ai,fijc,bj->fabc", FILTER, self.layer.weights, FILTER).astype(np.int16))

    @property
    def extra_flash_bytes(self) -> int:
        """Of 16-bit transformed weights, beyond the plain ones."""
        return (2 * POSITIONS - self.layer.geometry.taps) * self.layer.filters * self.layer.depth


def winograd(job: Job) -> Winograd:
    """For `Job.shared`."""
    layer = job.shared(linear_layer)
    geometry, sums = layer.geometry, layer.sum_range
    require((geometry.kernel_height, geometry.kernel_width) == (3, 3), "The window is 3x3.")
    steps = geometry.stride_y, geometry.stride_x, geometry.dilation_y, geometry.dilation_x
    require(steps == (1, 1, 1, 1), "The window has no stride or dilation.")
    require(layer.groups == 1, "Every filter reads every channel.")
    require(layer.input.type.dtype is DType.INT8, "The input is int8.")
    require(layer.weight_dtype is not DType.INT4, "The weights are not packed in nibbles.")
    require(max(-sums.low.min(), sums.high.max()) < 2 ** (31 - SCALE_BITS), "Four times any sum fits int32.")
    return Winograd(layer)


@dataclass(frozen=True)
class Records:
    """Scratch has one for each position: a block's transformed channels, then room for the sums of a tile's filters."""

    channels: int
    filters: int

    @property
    def sums_bytes(self) -> int:
        return 4 * ABREAST * self.filters

    @property
    def pitch(self) -> int:
        return 2 * ABREAST * (self.channels + -self.channels % 4) + self.sums_bytes


@dataclass(frozen=True, kw_only=True, eq=False)
class WinogradParams(Struct):
    tile: Annotated[Routine, _PARAMETERS]
    transform: Annotated[Routine, TRANSFORM_PARAMETERS]
    constants: Int8s
    geometry: Geometry
    record_bytes: int
    padding: Int8s  # one row of a block


class WinogradBlocks(Windows):
    """A call is for one block, and two rows of outputs. A band with no lower row gives the upper one for both."""

    PARAMETERS = _PARAMETERS
    lead = 1
    row_multiple = 2

    def __init__(self, slide: Slide, tile: WindowTile, transform: Callable[[Records], Routine]) -> None:
        """The tile's generator requires `winograd` of the job."""
        super().__init__(slide, tile)
        g, self.transform = self.geometry, transform
        require(g.out_width >= _COLUMNS, f"The output is at least {_COLUMNS} pixels wide.")
        self.records, self.span = Records(g.channels, tile.channels), (_COLUMNS + 2) * g.channels
        self.edges = bool(g.pad_left) + bool(g.pad_right)
        self.scratch_bytes = POSITIONS * self.records.pitch + 4 * self.span * bool(self.edges)

    @property
    def sweeps(self) -> float:
        return -(-self.geometry.out_height // 2) * -(-self.geometry.out_width // _COLUMNS)

    def cycles(self, rows: int, micro: WindowMicroKernel) -> float:
        block = self.tile.in_c(60) + self.tile.cycles(self.transform(self.records)) + micro.cycles(self.tile.pixels)
        copying = self.edges * self.tile.in_c(200 + 2 * self.span)
        return -(-rows // 2) * (-(-self.geometry.out_width // _COLUMNS) * block + copying)

    def call(self, micro: WindowMicroKernel) -> Call:
        parameters = WinogradParams(
            tile=micro.routine,
            transform=self.transform(self.records),
            constants=self.pack(micro).constants,
            geometry=self.geometry,
            record_bytes=self.records.pitch,
            padding=np.full(self.span, self.slide.padding, np.int8),
        )
        return self.drive(Path(__file__).with_name("winograd.c.j2"), parameters, frame_bytes=144)
