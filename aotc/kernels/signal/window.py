"""Tapering frames."""

from collections.abc import Iterator

import numpy as np

from aotc.ir import DType
from aotc.kernels.code import define
from aotc.kernels.contract import Job
from aotc.kernels.drivers import row_of
from aotc.kernels.signal.frames import HERE, FrameKernel, Pass
from aotc.ops.signal.window import ApplyWindow


class Taper(FrameKernel):
    computes = (ApplyWindow,)
    lead = 0
    op: ApplyWindow

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.weights, self.in_place = job.node.inputs[1].data, (self.input,)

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
