"""Square roots of 64 bits, from a table of reciprocal roots and one step of Newton's method, with no division."""

from collections.abc import Iterator
from functools import cache

import numpy as np

from aotc.ir import Array, Tensor
from aotc.kernels.code import define
from aotc.kernels.contract import Job
from aotc.kernels.drivers import row_of
from aotc.kernels.signal.frames import HERE, FrameKernel, Pass
from aotc.ops.signal.square_root import BandRoot


@cache
def reciprocal_roots() -> Array:
    """`1 / sqrt(x) - 1` from a quarter to 1 in steps of 1/256, with 15 bits of fraction.

    They are lowered so that the chords between them lie below the curve, even at the far end of a step of 2**-24.
    """
    x = np.arange(64, 257) / 256
    sag = 0.75 * (x - 1 / 256) ** -2.5 / 8 / 256**2
    return np.asarray(np.floor((x**-0.5 - sag - 1) * 32768 - 0.01), np.int16)


class Roots(FrameKernel):
    """Each estimate is at most a few parts in 2**29 too small, and is raised until its square says that it is right."""

    computes = (BandRoot,)

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.arguments = ("in", row_of(1), "out")

    @property
    def operands(self) -> tuple[Tensor, ...]:
        return (*self.job.node.inputs, self.job.node.output)

    def list_passes(self) -> Iterator[Pass]:
        code = define(HERE / "square_root.c.j2", "aotc_band_roots", frame_bytes=96)
        yield Pass(code, 55 * self.length, reciprocal_roots(), (*self.arguments, str(self.length)))


KERNELS = [Roots]
