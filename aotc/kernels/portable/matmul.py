"""Products of matrices that are both computed at run time."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from aotc.ir import Array, DType, Tensor, TensorType, row_count
from aotc.kernels.code import C_FRAME_BYTES, Call, Int32s, Struct, c_type, define
from aotc.kernels.contract import Job, Kernel, Stages
from aotc.kernels.requantize.rescaler import INT32, Rescale, Rescaler
from aotc.ops.fixed_point import Rounding
from aotc.ops.matmul import MatMul

HERE = Path(__file__).parent


@dataclass(frozen=True, kw_only=True, eq=False)
class MatMulParams(Struct):
    a_starts: Int32s  # of the operands of each output matrix
    b_starts: Int32s
    height: int
    vectors: int  # along the last axis, in each output row
    a_zero_point: int
    b_zero_point: int
    rescale: Rescale


class PortableMatMul(Kernel):
    """One vector of `a` against four of `b` at a time."""

    computes = (MatMul,)
    lead = 0

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        stages = Stages(job)
        self.op, self.node = stages.expect(MatMul)
        self.a, self.b = self.node.input_types
        self.output = output = self.node.output.type
        self.rescaler = None
        if output.quant:
            multiplier, clamp = self.op.multiplier(self.a, self.b), stages.take_clamps(self.node.output)
            self.rescaler = Rescaler(
                multiplier, self.op.rounding, (-(2**47), 2**47) if self._is_wide else INT32, output, clamp
            )
        stages.expect_end()

    @property
    def operands(self) -> tuple[Tensor, ...]:
        return *self.node.inputs, self.job.node.output

    @property
    def _is_wide(self) -> bool:
        return self.op.rounding is Rounding.REDUCED

    def cycles(self, rows: int) -> float:
        return 60 + rows * self.output.elements / row_count(self.output.shape) * (30 + 4 * self.op.depth(self.a))

    def emit(self) -> Call:
        op, output = self.op, self.output
        function = define(
            HERE / "matmul.c.j2",
            "aotc_matmul",
            frame_bytes=C_FRAME_BYTES + 96,  # for 64-bit or float arithmetic in software
            is_specialised=True,
            Params=MatMulParams,
            Rescale=Rescale,
            op=op,
            height=output.shape[-2],
            width=output.shape[-1],
            depth=op.depth(self.a),
            unrolling=4 if self.a.dtype.size == 1 else 1,
            has_b_zero_point=self.b.zero_point != 0,
            a_t=c_type(self.a.dtype),
            b_t=c_type(self.b.dtype),
            sum_t="float" if output.dtype is DType.FLOAT32 else "int64_t" if self._is_wide else "int32_t",
            rescale=self.rescaler.function if self.rescaler else None,
            a_is_banded=op.rows_needed(self.a, self.b) is not None,
            lane_counts=[lanes for lanes, count in zip((4, 1), divmod(output.shape[-1], 4), strict=True) if count],
        )
        parameters = MatMulParams(
            a_starts=self._starts(self.a),
            b_starts=self._starts(self.b),
            height=output.shape[-2],
            vectors=math.prod(output.shape[:-1]) // row_count(output.shape),
            a_zero_point=self.a.zero_point,
            b_zero_point=self.b.zero_point,
            rescale=self.rescaler.parameters if self.rescaler else Rescale(low=0, high=0),
        )
        return Call(function, parameters)

    def _starts(self, operand: TensorType) -> Array:
        starts = np.arange(0, operand.elements, math.prod(operand.shape[-2:]), dtype=np.int32)
        return np.broadcast_to(starts.reshape(operand.shape[:-2]), self.output.shape[:-2]).ravel()


KERNELS = [PortableMatMul]
