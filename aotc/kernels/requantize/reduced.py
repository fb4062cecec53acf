"""One rounding from the high word of a product. TFLite's 16x8 multiplier of 15 bits leaves room for 48-bit sums."""

from typing import NamedTuple

import numpy as np

from aotc.ir import Array
from aotc.kernels.requantize.staircase import Staircase
from aotc.ops.fixed_point import Rounding


class ReducedProduct(NamedTuple):
    """For each channel, `(sum << scale_bits) * multiplier >> 32 + shift` is twice the result, rounded down.

    The multiplier is under 2**31, and the product under 2**62. Adding one and halving gives the result.
    """

    multiplier: Array
    shift: Array


def reduced_product(stairs: Staircase, scale_bits: Array | int = 0, sum_bits: int = 32) -> ReducedProduct | None:
    """Exact by identity. The sums come shifted left by `scale_bits`, in words of `sum_bits`."""
    reach = stairs.reach(scale_bits)
    if not stairs.rounds_once.all() or stairs.fraction_bits or stairs.may_wrap or reach.max() >= 2 ** (sum_bits - 1):
        return None
    unused_bits = 16 * (stairs.rounding is Rounding.REDUCED)
    mantissa = stairs.multiplier >> unused_bits
    shifts = np.where(mantissa == 0, 32, 30 - unused_bits - stairs.exponent + scale_bits)
    multipliers = mantissa << np.maximum(32 - shifts, 0)
    if shifts.min() < 32 - unused_bits or (reach * multipliers).max() >= 2**62:
        return None
    return ReducedProduct(multipliers, np.maximum(shifts - 32, 0))
