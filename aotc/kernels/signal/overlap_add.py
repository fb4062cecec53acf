"""Adding overlapping frames."""

import math

from aotc.ir import Tensor
from aotc.kernels.code import Call, c_type, define
from aotc.kernels.contract import Job, Kernel
from aotc.kernels.signal.frames import HERE
from aotc.ops.signal.framing import OverlapAdd


class OverlappedSums(Kernel):
    """The new tail holds the sums that are still open."""

    computes = (OverlapAdd,)

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.op, self.frames = job.sole_op(OverlapAdd), job.node.inputs[0].type

    @property
    def operands(self) -> tuple[Tensor, ...]:
        return (*self.job.node.inputs, *self.job.node.outputs)

    def cycles(self, rows: int) -> float:
        return 40 + 10 * self.frames.elements

    def emit(self) -> Call:
        *outer, count, length = self.frames.shape
        sizes = {"streams": math.prod(outer), "count": count, "length": length, "step": self.op.step}
        template, element_t = HERE / "overlap_add.c.j2", c_type(self.frames.dtype)
        return Call(define(template, "aotc_overlap_add", is_specialised=True, element_t=element_t, sizes=sizes))


KERNELS = [OverlappedSums]
