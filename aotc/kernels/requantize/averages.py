"""Averages, by a reciprocal in place of the division."""

from typing import NamedTuple

import numpy as np

from aotc.ir import DType, TensorType
from aotc.kernels.contract import require
from aotc.kernels.requantize.staircase import Bounds, Staircase, uniform_staircase
from aotc.ops.fixed_point import Multiplier, Rounding, divide_away
from aotc.ops.pool import AveragePool

# By the bytes of an element. Beyond it, a 31-bit reciprocal could take a sum past a tie.
_MAX_DIVISOR = {1: 2047, 2: 127}


class Average(NamedTuple):
    """The staircase applies to the sum of the stored values less `origin`."""

    origin: int
    stairs: Staircase


def sum_bounds(count: int, origin: int, dtype: DType = DType.INT8) -> Bounds:
    low, high = dtype.limits
    return (low - origin) * count, (high - origin) * count


def pool_average(op: AveragePool, x: TensorType, output: TensorType, count: int, clamp: Bounds) -> Average:
    """As a staircase, so that it ends as a convolution does. For windows that all divide by `count`."""
    if op.rounding is Rounding.EVEN:
        origin, zero_point, multiplier = x.zero_point, output.zero_point, op.multiplier(x, count)
    else:
        # A reciprocal that is a little too large takes ties away from zero, which is up if no sum is negative.
        require(1 < count <= _MAX_DIVISOR[x.dtype.size], "A reciprocal divides exactly.")
        origin = zero_point = x.dtype.limits[0] * op.ties_up
        multiplier = Multiplier(np.array(2**31 // count + 1), np.array(0))
    sums = sum_bounds(count, origin, x.dtype)
    return Average(origin, uniform_staircase(multiplier, op.rounding, sums, zero_point, clamp, output.dtype))


def short_reciprocal(count: int, fraction_bits: int) -> int | None:
    """One for which `sum * reciprocal >> 16`, rounded off by `fraction_bits`, is the average with ties away from zero.

    It is a little too large, which takes care of the ties. Every possible sum is tried.
    """
    reciprocal, sums = (1 << 16 + fraction_bits) // count + 1, np.arange(-128 * count, 128 * count)
    averages = ((sums * reciprocal >> 16) + (1 << fraction_bits - 1)) >> fraction_bits
    return reciprocal if np.array_equal(averages, divide_away(sums, count)) else None
