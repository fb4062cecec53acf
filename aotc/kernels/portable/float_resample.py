"""Blending and grid sampling of floats."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from aotc.ir import DType, Tensor
from aotc.kernels.code import C_FRAME_BYTES, Call, Floats, Int32s, Struct, define
from aotc.kernels.contract import Job, Kernel, require
from aotc.kernels.portable.resample import grid_locator
from aotc.ops.resample import GridSample, Interpolation, Resize, Taps, weight_bits
from aotc.ops.window import Layout

HERE = Path(__file__).parent


@dataclass(frozen=True, kw_only=True, eq=False)
class FloatBlendParams(Struct):
    rows: Int32s  # for each output row, the input rows
    row_weights: Floats
    columns: Int32s  # for each output pixel of a row, the offsets of the input pixels
    column_weights: Floats
    width: int
    channels: int


class FloatBlend(Kernel):
    computes = (Resize,)
    lead = 0

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        op, (x,) = job.sole_op(Resize), job.node.inputs
        require(op.interpolation is not Interpolation.NEAREST, "The resize blends.")
        require(op.layout is Layout.NHWC and not x.is_constant, "The input is a run-time NHWC image.")
        require(x.type.dtype is DType.FLOAT32, "The input is float32.")
        self.input, self.one = x.type, 1 << weight_bits(x.type)
        self.rows, self.columns = [*op.taps(x.type), Taps(np.zeros((1, 1), np.int64), np.full((1, 1), self.one))][:2]
        self.window = self.rows.indices.shape[1], self.columns.indices.shape[1]

    def cycles(self, rows: int) -> float:
        per_channel: int = 6 * self.window[0] * self.window[1] + 10
        return 50 + rows * (40 + len(self.columns.indices) * (30 + self.input.shape[-1] * per_channel))

    def emit(self) -> Call:
        x, (height, width) = self.input, self.window
        parameters = FloatBlendParams(
            rows=(np.arange(x.shape[0])[:, None, None] * x.shape[1] + self.rows.indices).astype(np.int32),
            row_weights=np.tile(self.rows.weights / self.one, (x.shape[0], 1)).astype(np.float32),
            columns=(self.columns.indices * x.shape[-1]).astype(np.int32),
            column_weights=(self.columns.weights / self.one).astype(np.float32),
            width=len(self.columns.indices),
            channels=x.shape[-1],
        )
        function = define(
            HERE / "float_blend.c.j2",
            f"aotc_float_blend_{height}x{width}",
            frame_bytes=C_FRAME_BYTES + 24 * (height + width),
            Params=FloatBlendParams,
            height=height,
            width=width,
        )
        return Call(function, parameters)


@dataclass(frozen=True, kw_only=True, eq=False)
class FloatGridSampleParams(Struct):
    height: int
    width: int
    channels: int
    out_height: int
    out_width: int


class FloatSampleGrid(Kernel):
    computes = (GridSample,)
    lead = 0

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.op, self.input, self.output = job.sole_op(GridSample), job.node.inputs[0].type, job.node.output.type
        require(self.op.layout is Layout.NHWC and self.input.dtype is DType.FLOAT32, "The image is NHWC floats.")

    @property
    def operands(self) -> tuple[Tensor, ...]:
        return *self.job.node.inputs, self.job.node.output

    def cycles(self, rows: int) -> float:
        return 50 + rows * self.output.shape[2] * (200 + self.output.shape[3] * 25)

    def emit(self) -> Call:
        (_, height, width, channels), (_, out_height, out_width, _) = self.input.shape, self.output.shape
        function = define(
            HERE / "float_grid_sample.c.j2",
            "aotc_float_grid_sample",
            frame_bytes=C_FRAME_BYTES + 64,
            is_specialised=True,
            Params=FloatGridSampleParams,
            locate=grid_locator(self.op, self.input),
            bits=weight_bits(self.input),
        )
        parameters = FloatGridSampleParams(
            height=height, width=width, channels=channels, out_height=out_height, out_width=out_width
        )
        return Call(function, parameters)


KERNELS = [FloatBlend, FloatSampleGrid]
