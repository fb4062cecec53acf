"""Tapering frames."""

from collections.abc import Iterator

import numpy as np

from aotc.ir import DType
from aotc.kernels.code import define
from aotc.kernels.contract import Job, Stages, require
from aotc.kernels.drivers import row_of
from aotc.kernels.signal.frames import HERE, FrameKernel, Pass
from aotc.ops.signal.framing import Frame
from aotc.ops.signal.window import ApplyWindow


class Taper(FrameKernel):
    """It reads frames that overlap where they lie, if it is fused with their cutting."""

    computes = (ApplyWindow, Frame)
    lead = 0
    op: ApplyWindow

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.weights, self.length = job.node.inputs[1].data, job.node.output.shape[-1]
        if framing := Stages(job).take(Frame):
            step, count = framing[0].step, job.node.output.shape[-2]
            require(step % 2 == self.input.shape[-1] % 2 == 0, "Each frame starts at a word.")
            self.input_row = f"(const int16_t *){row_of(0, f'y / {count}')} + y % {count} * {step}"
        else:
            self.in_place = (self.input,)

    def own_op(self) -> ApplyWindow:
        stages = Stages(self.job)
        stages.take(Frame)
        op, _ = stages.expect(ApplyWindow)
        stages.expect_end()
        return op

    @property
    def can_saturate(self) -> bool:
        if self.weights is None:
            return True
        extremes = np.outer(DType.INT16.limits, self.weights) >> self.op.shift
        return bool((extremes != extremes.astype(np.int16)).any())

    def list_passes(self) -> Iterator[Pass]:
        context = {"length": self.length, "shift": self.op.shift, "can_saturate": self.can_saturate}
        code = define(HERE / "window.c.j2", "aotc_taper", frame_bytes=48, is_specialised=True, **context)
        weights = [row_of(1, "0")] if self.weights is None else []
        yield Pass(code, 9 * self.length, self.weights, (*weights, "in", "out"))


KERNELS = [Taper]
