"""Softmax of 8-bit values along the last axis, with the exponentials in a table."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from aotc.ir import DType, row_count
from aotc.kernels.code import Call, Int32s, Struct, c_type, define
from aotc.kernels.contract import Job, Kernel, require
from aotc.ops.softmax import SUM_BITS, Softmax

HERE = Path(__file__).parent


@dataclass(frozen=True, kw_only=True, eq=False)
class SoftmaxParams(Struct):
    exponentials: Int32s
    last_exponential: int
    depth: int
    row_length: int


class PortableSoftmax(Kernel):
    lead = 0

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.op, self.input = job.sole_op(Softmax), job.node.inputs[0].type
        is_tflite = self.op == Softmax(beta=self.op.beta, axis=self.op.axis, dtype=self.op.dtype)
        require(is_tflite and self.input.dtype is DType.INT8, "The softmax is TFLite's, of int8 values.")
        require(self.op.axis % self.input.rank == self.input.rank - 1, "The softmax is along the last axis.")
        self.in_place = job.node.inputs if self.op.dtype.size == 1 else ()
        self.row_length = self.input.elements // row_count(self.input.shape)

    def cycles(self, rows: int) -> float:
        return 40 + rows * self.row_length * (50 + 150 / self.input.shape[-1])

    def emit(self) -> Call:
        table = np.trim_zeros(self.op.exponentials(self.input), "b")
        table = np.append(table, 0)[:256].astype(np.int32)
        dtype = self.op.dtype
        function = define(
            HERE / "softmax.c.j2",
            f"aotc_softmax_{dtype}",
            Params=SoftmaxParams,
            SUM_BITS=SUM_BITS,
            output_t=c_type(dtype),
            output_bits=8 * dtype.size,
            low=dtype.limits[0],
            high=dtype.limits[1],
        )
        parameters = SoftmaxParams(
            exponentials=table, last_exponential=len(table) - 1, depth=self.input.shape[-1], row_length=self.row_length
        )
        return Call(function, parameters)


KERNELS = [PortableSoftmax]
