"""The rescaling in a pool or an elementwise layer as a staircase, so that it can end as a convolution does."""

import numpy as np

from aotc.ir import DType
from aotc.kernels.requantize.rescaler import Bounds
from aotc.kernels.requantize.staircase import Staircase
from aotc.ops.fixed_point import Multiplier, Rounding


def uniform_staircase(
    multiplier: Multiplier, rounding: Rounding, sums: Bounds, zero_point: int, clamp: Bounds, dtype: DType = DType.INT8
) -> Staircase:
    """Of one channel, which stands for all."""
    mantissa, exponent, least, greatest = (
        np.asarray(each, np.int64).reshape(1) for each in (multiplier.mantissa, multiplier.exponent, *sums)
    )
    may_wrap = rounding is Rounding.DOUBLE and multiplier.may_wrap(max(map(abs, sums)))
    return Staircase(mantissa, exponent, rounding, dtype, zero_point, *clamp, least, greatest, may_wrap)
