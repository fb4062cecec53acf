"""The rung for TFLite's 16x8 kernels, whose multiplier of 15 bits leaves room for sums of up to 48."""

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
    if stairs.rounding is not Rounding.REDUCED or stairs.may_wrap or reach.max() >= 2 ** (sum_bits - 1):
        return None
    mantissa = stairs.multiplier >> 16
    shifts = np.where(mantissa == 0, 32, 14 - stairs.exponent + scale_bits)
    multipliers = mantissa << np.maximum(32 - shifts, 0)
    if shifts.min() < 16 or (reach * multipliers).max() >= 2**62:
        return None
    return ReducedProduct(multipliers, np.maximum(shifts - 32, 0))
