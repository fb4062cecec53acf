"""Compressing the amplitude of each band."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from aotc.ir import Array, DType, Range, TensorType, Value, requires
from aotc.ops.signal.frames import FrameByFrame, is_plain

LN_2 = 45426  # with 16 bits of fraction, as every logarithm here has
_SEGMENTS = 128


def normalized(x: Array, fraction_bits: int) -> tuple[Array, Array]:
    """Of numbers of up to 32 bits: how many bits each has, and so many of those that follow its leading one."""
    bits = np.frexp(x.astype(np.float64))[1]
    return bits, (x.astype(np.int64) << fraction_bits + 1 >> bits) % (1 << fraction_bits)


@cache
def log_corrections() -> Array:
    """How far `log2(1 + f)` lies above `f`, at the ends of equal segments of 0 to 1."""
    fractions = np.arange(_SEGMENTS + 1) / _SEGMENTS
    return np.asarray(np.rint((np.log2(1 + fractions) - fractions) * 65536), np.int64)


@dataclass(frozen=True, kw_only=True)
class BandLog(FrameByFrame):
    """`scale` times the natural logarithm of the input shifted left by `shift` bits, as int16. That of 0 is 0.

    The shift and the product wrap around in 32 bits, and the result saturates.
    """

    name = "band_log"
    has_few_results = True
    scale: int
    shift: int = 0

    @requires("The input is uint32, `scale` is from 0 to 2**31 - 1, and `shift` is from 0 to 31.")
    def _is_defined(self, x: TensorType) -> bool:
        return is_plain(x, DType.UINT32) and 0 <= self.scale < 1 << 31 and 0 <= self.shift < 32

    @property
    def greatest(self) -> int:
        """A bound on the result, before it saturates."""
        return (33 * LN_2 * self.scale + 0x8000) >> 16

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(x.shape, DType.INT16)

    def evaluate(self, x: Value) -> Array:
        bits, fraction = normalized(np.maximum(x.data << self.shift, 1), 16)
        (segment, within), table = np.divmod(fraction, 65536 // _SEGMENTS), log_corrections()
        # The library shifts this slope by 16 bits where 9 would interpolate, and models are trained on what it gives.
        binary = ((bits - 1) << 16) + fraction + table[segment] + (np.diff(table)[segment] * within >> 16)
        natural = (LN_2 * binary + 0x8000) >> 16
        return np.asarray(np.minimum((self.scale * natural + 0x8000) >> 16 & 0xFFFF, DType.INT16.limits[1]))

    def value_range(self, x: Range) -> Range:
        return Range.between(self.infer(x.type), 0, min(self.greatest, DType.INT16.limits[1]))
