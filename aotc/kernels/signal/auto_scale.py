"""Scaling frames up to 15 bits. The highest bit of a frame's peak is that of all its magnitudes, ORed together."""

from collections.abc import Iterator

from aotc.kernels.code import Definition, define
from aotc.kernels.contract import Job
from aotc.kernels.drivers import row_of
from aotc.kernels.signal.frames import HERE, FrameKernel, Pass
from aotc.ops.signal.auto_scale import FftAutoScale

# The first pass leaves the ORed magnitudes where the bits will be. Any value with the same highest bit will do.
PEAK_PARAMETERS = ("const void *in", "int32_t *peak")
SHIFT_PARAMETERS = ("const int32_t *bits", "const void *in", "void *out")


class AutoScale(FrameKernel):
    computes = (FftAutoScale,)
    op: FftAutoScale

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.lead, self.in_place = 0, (self.input,)

    def list_passes(self) -> Iterator[Pass]:
        bits = row_of(2)
        yield self.find_peak()._replace(arguments=("in", bits))
        yield Pass(self._define("headroom"), 25, arguments=("in", bits))
        yield self.shift()._replace(arguments=(bits, "in", "out"))

    def find_peak(self) -> Pass:
        return Pass(self._define("peak"), 8 * self.length)

    def shift(self) -> Pass:
        return Pass(self._define("shift_up"), 7 * self.length)

    def _define(self, step: str) -> Definition:
        context = {"step": step, "length": self.length, "microfrontend": self.op.microfrontend}
        return define(HERE / "auto_scale.c.j2", f"aotc_{step}", frame_bytes=32, is_specialised=True, **context)


KERNELS = [AutoScale]
