"""Following and subtracting the noise, a frame at a time."""

from collections.abc import Iterator
from typing import Any

from aotc.ir import Tensor
from aotc.kernels.code import define
from aotc.kernels.drivers import row_of
from aotc.kernels.signal.frames import HERE, FrameKernel, Pass
from aotc.ops.signal.noise import SubtractNoise

NOISE_PARAMETERS = ("const void *in", "const void *noise", "void *out", "void *estimates")


class NoiseSubtraction(FrameKernel):
    computes = (SubtractNoise,)
    op: SubtractNoise

    @property
    def operands(self) -> tuple[Tensor, ...]:
        return (*self.job.node.inputs, *self.job.node.outputs)

    @property
    def spare_bits(self) -> int:
        """By which all factors can be shifted up, so that a product's high word is the result. 0 if they cannot."""
        op = self.op
        return 0 if max(*op.smoothing, *op.retention, op.floor) >> op.fraction_bits else 32 - op.fraction_bits

    def list_passes(self) -> Iterator[Pass]:
        frames = self.input.shape[1]
        noise = f"y % {frames} ? {row_of(3, 'y - 1')} : {row_of(1, f'y / {frames}')}" if frames > 1 else row_of(1)
        yield self.subtract()._replace(arguments=("in", noise, "out", row_of(3)))

    def subtract(self) -> Pass:
        context: dict[str, Any] = {"op": self.op, "channels": self.length, "gain": 1 << self.spare_bits}
        context["bits"] = self.op.fraction_bits + self.spare_bits
        code = define(HERE / "noise.c.j2", "aotc_follow_noise", frame_bytes=64, is_specialised=True, **context)
        return Pass(code, 24 * self.length)


KERNELS = [NoiseSubtraction]
