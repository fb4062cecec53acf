"""Running totals along any axis."""

import math
from pathlib import Path

from aotc.ir import DType, row_count
from aotc.kernels.code import C_FRAME_BYTES, Call, c_type, define
from aotc.kernels.contract import Job, Kernel, require
from aotc.kernels.portable.softmax import VectorParams
from aotc.ops.scan import CumSum

HERE = Path(__file__).parent


class RunningTotal(Kernel):
    computes = (CumSum,)
    lead = 0

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.op, (x,) = job.sole_op(CumSum), job.node.inputs
        require(not x.is_constant, "The input is computed at run time.")
        self.input, self.in_place = x.type, (x,)

    def cycles(self, rows: int) -> float:
        return 40 + 8 * rows * self.input.elements / row_count(self.input.shape)

    def emit(self) -> Call:
        x, axis = self.input, self.op.axis % self.input.rank
        is_strided = self.op.rows_needed(x) is None
        function = define(
            HERE / "scan.c.j2",
            "aotc_cumsum",
            frame_bytes=C_FRAME_BYTES + 96,  # for float arithmetic in software
            is_specialised=True,
            Params=VectorParams,
            op=self.op,
            element_t=c_type(x.dtype) if x.dtype is DType.FLOAT32 else "uint32_t",  # which may wrap around
            is_strided=is_strided,
        )
        row_length = x.elements // (1 if is_strided else row_count(x.shape))
        stride = math.prod(x.shape[axis + 1 :])
        return Call(function, VectorParams(depth=x.shape[axis], stride=stride, row_length=row_length))


KERNELS = [RunningTotal]
