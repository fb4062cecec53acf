"""Four filters in three 32-bit products, for a lone pixel on a core without SIMD.

A word `W` has one tap's weights of four filters, as unsigned bytes. The input multiplies `W`, `W >> 16` and
`W >> 8 & MASK`. Their sums `P`, `Q` and `R` hold all four filters', however they wrap, if each fits 24 signed bits:

    P - (Q << 16) = sum0 + (sum1 << 8)        Q = sum2 + (sum3 << 8)        R = sum1 + (sum3 << 16)

`R << 8` cancels sum1 in the low 24 bits of the first, which leaves sum0 and then gives sum1. With that `R` has the low
16 bits of sum3, which do the same for `Q`.

Each filter's weights are stored too high by a *lift*. One more tap takes that off again: its weights are the lifts, and
its input is minus the total of the others.
"""

import numpy as np

from aotc.ir import Array, DType
from aotc.kernels.contract import require
from aotc.kernels.linear_tiles import LinearMicroKernel, WeightFormat

QUAD = 4
PRODUCTS = 3  # for each
MASK = 0x00FF00FF
PLAIN_LIFTS = 0x80808080 - (1 << 32)  # of weights with no zero point
FORMATS = (WeightFormat.BYTES, WeightFormat.OFFSET_BYTES)
_SUM_BITS = 24


def require_quads(micro: LinearMicroKernel) -> None:
    require(micro.layer.input.type.dtype is DType.INT8 and micro.stairs.fits_int32, "Bytes give sums of 32 bits.")
    require(128 * np.abs(micro.matrix).sum(axis=1).max() < 1 << _SUM_BITS - 1, f"The products fit {_SUM_BITS} bits.")


def lifted_weights(micro: LinearMicroKernel) -> tuple[Array, Array]:
    """`[filter, i]`, and a column of lifts. That is `[filter, 0]` if they are plain."""
    if micro.weight_format is WeightFormat.BYTES:
        return micro.matrix + 128, np.zeros((len(micro.matrix), 0), np.int16)
    lifts = 128 - micro.offsets[:, None]
    return micro.matrix + lifts, lifts
