"""Gains by each band's noise."""

from collections.abc import Iterator

from aotc.ir import Tensor
from aotc.kernels.code import define
from aotc.kernels.contract import Job
from aotc.kernels.drivers import row_of
from aotc.kernels.signal.frames import HERE, FrameKernel, Pass
from aotc.ops.signal.noise import SHRUNK_BITS, SNR_BITS, Pcan


class Gains(FrameKernel):
    computes = (Pcan,)
    lead = 0
    op: Pcan

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.gains, self.in_place = job.node.inputs[2].data, (self.input,)

    @property
    def operands(self) -> tuple[Tensor, ...]:
        x, noise, gains = self.job.node.inputs
        return (x, noise, *([] if gains.is_constant else [gains]), self.job.node.output)

    def list_passes(self) -> Iterator[Pass]:
        context = {"shift": self.op.shift, "length": self.length, "SNR_BITS": SNR_BITS, "SHRUNK_BITS": SHRUNK_BITS}
        code = define(HERE / "pcan.c.j2", "aotc_apply_gains", frame_bytes=64, is_specialised=True, **context)
        gains = [row_of(2, "0")] if self.gains is None else []
        yield Pass(code, 36 * self.length, self.gains, (*gains, "in", row_of(1), "out"))


KERNELS = [Gains]
