"""Squared magnitudes, each in the place of its bin."""

from collections.abc import Iterator

from aotc.kernels.code import Definition, define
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
        start, end = self.op.start, self.op.end
        yield self.square(end - start)._replace(arguments=(f"(const int16_t *)in + {2 * start}", _bin(start)))
        for first, count in [(0, start), (end, self.bins - end)]:
            if count:
                yield Pass(self._define("clear_bins", count), 3 * count, arguments=(_bin(first),))

    def square(self, bins: int) -> Pass:
        return Pass(self._define("square_bins", bins), 10 * bins)

    def _define(self, step: str, bins: int) -> Definition:
        return define(HERE / "energy.c.j2", f"aotc_{step}", frame_bytes=32, is_specialised=True, step=step, bins=bins)


def _bin(index: int) -> str:
    return f"(uint32_t *)out + {index}"


KERNELS = [SquaredMagnitudes]
