"""Squared magnitudes, each in the place of its bin."""

from collections.abc import Iterator

from aotc.kernels.code import Definition, c_type, define
from aotc.kernels.contract import Job
from aotc.kernels.signal.frames import HERE, FrameKernel, Pass
from aotc.ops.signal.energy import Energy


class SquaredMagnitudes(FrameKernel):
    computes = (Energy,)
    lead = 0
    op: Energy

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.bins, self.in_place = self.length // 2, (self.input,) * self.input.type.dtype.is_integer
        self._result_t = c_type(job.node.output.type.dtype)

    def list_passes(self) -> Iterator[Pass]:
        start, end = self.op.start, self.op.end
        parts = f"(const {c_type(self.input.type.dtype)} *)in + {2 * start}"
        yield self.square(end - start)._replace(arguments=(parts, self._bin(start)))
        for first, count in [(0, start), (end, self.bins - end)]:
            if count:
                yield Pass(self._define("clear_bins", count), 3 * count, arguments=(self._bin(first),))

    def square(self, bins: int) -> Pass:
        return Pass(self._define("square_bins", bins), 10 * bins)

    def _define(self, step: str, bins: int) -> Definition:
        context = {"step": step, "bins": bins, "result_t": self._result_t}
        return define(HERE / "energy.c.j2", f"aotc_{step}", frame_bytes=64, is_specialised=True, **context)

    def _bin(self, index: int) -> str:
        return f"({self._result_t} *)out + {index}"


KERNELS = [SquaredMagnitudes]
