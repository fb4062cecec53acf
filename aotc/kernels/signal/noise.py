"""Following and subtracting the noise, a frame at a time."""

from typing import Any

from aotc.ir import Tensor
from aotc.kernels.code import Call, define
from aotc.kernels.contract import Job, Kernel
from aotc.kernels.signal.frames import HERE
from aotc.ops.signal.noise import SubtractNoise


class NoiseSubtraction(Kernel):
    """The last output holds the estimates from one frame to the next."""

    computes = (SubtractNoise,)

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.op = job.sole_op(SubtractNoise)
        _, self.frames, self.channels = job.node.inputs[0].shape

    @property
    def operands(self) -> tuple[Tensor, ...]:
        return (*self.job.node.inputs, *self.job.node.outputs)

    def cycles(self, rows: int) -> float:
        return 30 + rows * (60 + 24 * self.channels)

    def emit(self) -> Call:
        context: dict[str, Any] = {"op": self.op, "frames": self.frames, "channels": self.channels}
        return Call(define(HERE / "noise.c.j2", "aotc_subtract_noise", is_specialised=True, **context))


KERNELS = [NoiseSubtraction]
