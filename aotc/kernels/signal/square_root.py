"""Square roots, from a table of reciprocal roots and one step of Newton's method, with no division."""

from collections.abc import Iterator
from functools import cache

import numpy as np

from aotc.ir import Array, Tensor
from aotc.kernels.code import define
from aotc.kernels.drivers import row_of
from aotc.kernels.signal.frames import HERE, PASS_PARAMETERS, FrameKernel, Pass
from aotc.ops.signal.square_root import BandRoot

HIGH_BITS = 12  # that a number may have above its low word. A spectrum of int16 under weights of 12 bits has fewer.
FIRST_CHORD = 64
# It leaves in `highs` a word that is at least each number's high one, and has no more bits than the greatest.
ROOT_PARAMETERS = (*PASS_PARAMETERS, "const void *bits", "void *highs")


@cache
def chords() -> Array:
    """Lines just below `2**31 / sqrt(x)`, for each 256th from a quarter to 1.

    Each is a word that starts it, and whose low half is also its fall for each 65536th of the way.
    """
    along = np.linspace(0, 1 << 16, 65)
    curve = 2**31 / np.sqrt((np.arange(FIRST_CHORD, 256)[:, None] + (along + 1) / 2**16) / 256)
    falls = np.rint((curve[:, 0] - curve[:, -1]) / 2**16)
    starts = (curve + falls[:, None] * along).min(1) - falls - 64  # the curve dips by less between those points
    return np.asarray(starts // 2**16 * 2**16 + falls, np.uint32)


class Roots(FrameKernel):
    """The table gives a root that is too small by under 2**-14, so what its square leaves of the number fits a word.

    Newton's step then ends at most 1 short, which a last square shows. A frame with a larger number is done again,
    bit by bit.
    """

    computes = (BandRoot,)
    scratch_bytes = 4

    @property
    def operands(self) -> tuple[Tensor, ...]:
        return (*self.job.node.inputs, self.job.node.output)

    def list_passes(self) -> Iterator[Pass]:
        arguments = ("in", "out", row_of(1), "scratch")
        yield self.quick_roots()._replace(table=chords(), arguments=arguments)
        large = define(HERE / "large_roots.c.j2", "aotc_large_roots", frame_bytes=64, HIGH_BITS=HIGH_BITS)
        yield Pass(large, 0, None, (*arguments, str(self.length)))

    def quick_roots(self) -> Pass:
        sizes = {"length": self.length, "HIGH_BITS": HIGH_BITS, "FIRST_CHORD": FIRST_CHORD}
        code = define(HERE / "square_root.c.j2", "aotc_quick_roots", frame_bytes=64, is_specialised=True, sizes=sizes)
        return Pass(code, 45 * self.length)


KERNELS = [Roots]
