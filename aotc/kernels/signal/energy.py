"""Squared magnitudes, each in the place of its bin."""

from collections.abc import Iterator

from aotc.kernels.code import define
from aotc.kernels.contract import Job
from aotc.kernels.signal.frames import HERE, FrameKernel, Pass
from aotc.ops.signal.energy import Energy


class SquaredMagnitudes(FrameKernel):
    computes = (Energy,)
    lead = 0
    op: Energy

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.bins, self.in_place = self.length // 2, (self.input,)

    def list_passes(self) -> Iterator[Pass]:
        context = {"op": self.op, "bins": self.bins}
        code = define(HERE / "energy.c.j2", "aotc_squares", frame_bytes=48, is_specialised=True, **context)
        yield Pass(code, 4 * self.bins + 6 * (self.op.end - self.op.start))


KERNELS = [SquaredMagnitudes]
