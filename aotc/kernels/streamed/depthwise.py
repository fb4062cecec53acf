"""Drives a depthwise micro-kernel that computes one output row from a list of input rows."""

from collections.abc import Iterator

import numpy as np

from aotc.kernels.code import Call, define
from aotc.kernels.contract import Job, require
from aotc.kernels.geometry import Geometry
from aotc.kernels.streamed.base import (
    FILL_GRAIN,
    HERE,
    POINTER_BYTES,
    StreamedKernel,
    StreamedParams,
    Streams,
    TileParams,
    micro_parameters,
)
from aotc.ops.linear import Conv

MICRO_PARAMETERS = micro_parameters("const int8_t **rows", "int8_t *out")


class StreamedDepthwise(StreamedKernel):
    """The micro-kernel takes `MICRO_PARAMETERS`, and deals with the left and right edges.

    Rows above and below the input are a row of zero points. A pass writes every `multiplier`th byte of its row.
    """

    computes = (Conv,)
    lead = 0

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        require(self.layer.is_depthwise, "The layer is depthwise.")
        geometry = self.geometry
        self.multiplier = self.layer.filters // geometry.channels
        has_padding_row = bool(geometry.pad_top or geometry.pad_bottom)
        padding_bytes = has_padding_row * (geometry.width * geometry.channels + FILL_GRAIN)
        self.scratch_bytes = geometry.kernel_height * POINTER_BYTES + padding_bytes

    def columns(self, x: int) -> Iterator[int]:
        """The input column of each tap in a row of the window at output pixel `x`. It may be outside."""
        geometry = self.geometry
        left = x * geometry.stride_x - geometry.pad_left
        return (left + tap * geometry.dilation_x for tap in range(geometry.kernel_width))

    def taps_inside(self, x: int) -> tuple[bool, ...]:
        return tuple(0 <= column < self.geometry.width for column in self.columns(x))

    def row_cycles(self) -> float:
        """For one pass over one row."""
        raise NotImplementedError

    def cycles(self, rows: int) -> float:
        return 110 + rows * (25 + 17 * self.geometry.kernel_height + self.multiplier * (15 + self.row_cycles()))

    def emit(self) -> Call:
        passes = np.arange(self.layer.filters).reshape(-1, self.multiplier).T
        parameters = StreamedParams(
            tile=self.tile_parameters(),
            streams=Streams.of([self.pack(filters) for filters in passes]),
            geometry=self.geometry,
            padding_value=self.layer.input.type.zero_point,
        )
        driver = define(
            HERE / "depthwise.c.j2",
            "aotc_drive_depthwise",
            is_specialised=True,
            Params=StreamedParams,
            Geometry=Geometry,
            Tile=TileParams,
            fill=self.mover.fill(),
        )
        return self.call(driver, parameters, self.micro_kernel())
