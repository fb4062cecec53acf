"""Averages, by a reciprocal in place of the division."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from aotc.ir import Array, DType, TensorType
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


class ShortAverage(NamedTuple):
    """`(sum * multiplier >> 16) + addend >> fraction_bits`, of a sum of stored bytes.

    With even rounding the sum starts from a `lift`, so that it is never negative. Then the shifted value gains its own
    lowest whole bit first, which settles ties, and the zero point afterwards.
    """

    fraction_bits: int
    lift: int
    constants: dict[int, tuple[int, int]]  # the multiplier and the addend for each divisor


def short_average(op: AveragePool, x: TensorType, divisors: set[int]) -> ShortAverage | None:
    """Every possible sum is tried."""
    is_even, y = op.rounding is Rounding.EVEN, op.output_type(x)
    ratio, lift = x.scale / y.scale, is_even * 128 * math.prod(op.size)
    bits = min(14 + is_even * math.floor(math.log2(min(divisors) / ratio)), 22 - max(0, math.ceil(math.log2(ratio))))

    def expected(sums: Array, count: int) -> Array:
        if is_even:
            return op.multiplier(x, count).apply(sums - count * x.zero_point, op.rounding)
        return (sums + count // 2) // count if op.ties_up else divide_away(sums, count)

    def fitted(count: int) -> tuple[int, int] | None:
        sums, slope = np.arange(-128 * count, 127 * count + 1), ratio / count * 2**bits
        bounds, origin = np.subtract(y.dtype.limits, is_even * y.zero_point), is_even * count * x.zero_point
        wanted, middle = np.clip(expected(sums, count), *bounds), round(2 ** (bits - 1) - (lift + origin) * slope)
        for multiplier, addend in itertools.product([math.ceil(slope * 2**16) + n for n in (0, 1)], (0, -1, 1, -2)):
            fixed = ((sums + lift) * multiplier >> 16) + middle + addend
            results = fixed + is_even * (fixed >> bits & 1) >> bits
            if max(multiplier, abs(middle)) < 2**31 - 2 and np.array_equal(np.clip(results, *bounds), wanted):
                return multiplier, middle + addend
        return None

    constants = {count: found for count in divisors if bits > 0 and (found := fitted(count))}
    return ShortAverage(bits, lift, constants) if len(constants) == len(divisors) else None
