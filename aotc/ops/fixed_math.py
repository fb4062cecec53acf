"""Elementary functions in TFLite's fixed-point arithmetic. Qn numbers here have n fraction bits in an int32."""

import math
from collections.abc import Callable

import numpy as np

from aotc.ir import Array, DType
from aotc.ops.fixed_point import Multiplier, leading_zeros, round_away, saturate, shift_right_away
from aotc.ops.fixed_point import doubling_high_multiply as times

ONE = 2**31 - 1  # as near as Q31 gets


def fixed(real: float, fraction_bits: int = 31) -> int:
    return round(math.ldexp(real, fraction_bits))


def _widen(x: Array, bits: Array | int) -> Array:
    return saturate(x << bits, DType.INT32)


def exp_of_negative(x: Array, fraction_bits: int = 26) -> Array:
    """exp(x) in Q31 for x <= 0: a Taylor series for the last quarter, times a constant for each higher bit."""
    quarter = 1 << (fraction_bits - 2)
    last_quarter = (x & (quarter - 1)) - quarter
    t = (last_quarter << (31 - fraction_bits)) + fixed(1 / 8)
    t2 = times(t, t)
    t3, t4 = times(t2, t), times(t2, t2)
    higher_terms = shift_right_away(times(shift_right_away(t4, 2) + t3, fixed(1 / 3)) + t2, 1)
    middle = fixed(math.exp(-1 / 8))
    result = middle + times(middle, t + higher_terms)
    for power in range(-2, 31 - fraction_bits):
        factor = fixed(math.exp(-(2.0**power)))
        result = np.where((last_quarter - x) >> (fraction_bits + power) & 1, times(result, factor), result)
    return np.where(x == 0, ONE, result)


def _two_over_one_plus(x: Array) -> Array:
    """2 / (1 + x) in Q29 for 0 <= x < 1 in Q31, by three Newton steps."""
    half = (x + ONE + 1) >> 1
    estimate = fixed(48 / 17, 29) + times(half, fixed(-32 / 17, 29))
    for _ in range(3):
        estimate = estimate + _widen(times(estimate, fixed(1, 29) - times(half, estimate)), 2)
    return estimate


def one_over_one_plus(x: Array) -> Array:
    """1 / (1 + x) for 0 <= x < 1, both in Q31."""
    return _widen(_two_over_one_plus(x), 1)


def reciprocal(x: Array) -> tuple[Array, Array]:
    """For x > 0, a Q31 number and the bits by which to shift it right to get 1 / x."""
    zeros = leading_zeros(x)
    return one_over_one_plus((x << zeros) - 2**31), 31 - zeros


def logistic(x: Array) -> Array:
    """From Q27 to Q31."""
    of_magnitude = one_over_one_plus(exp_of_negative(-np.abs(x), 27))
    return np.select([x > 0, x < 0], [of_magnitude, ONE - of_magnitude], fixed(1 / 2))


def tanh(x: Array) -> Array:
    """From Q27 to Q31. Reading it as Q26 doubles the argument."""
    return np.asarray(np.sign(x) * _widen(_two_over_one_plus(exp_of_negative(-np.abs(x), 26)) - fixed(1, 29), 2))


def inverse_sqrt(x: Array) -> Multiplier:
    """1 / sqrt(x) for integers, by five Newton steps in Q28. The mantissa is not normalised, and 0 counts as 1."""
    pairs = (leading_zeros(np.maximum(x, 2)) - 1) // 2 - 1
    normal = np.where(pairs < 0, x >> 2, x << 2 * np.maximum(pairs, 0))
    half = shift_right_away(normal >> 1, 1)
    estimate = np.full_like(x, fixed(1, 28))
    for _ in range(5):
        cube = _widen(times(times(estimate, estimate), estimate), 6)
        estimate = _widen(times(fixed(1.5, 28), estimate) - times(half, cube), 3)
    mantissa, exponent = times(estimate, fixed(math.sqrt(0.5))), pairs - 11
    mantissa, exponent = mantissa << np.maximum(exponent, 0), np.minimum(exponent, 0)
    return Multiplier(np.where(x <= 1, ONE, mantissa), np.where(x <= 1, 0, exponent))


ROOT = 2 ** (1 / 4)
LOG_CONSTANTS = {
    "log_2": fixed(math.log(2)),
    "sqrt_half": fixed(ROOT**-2),
    "centre": fixed(1 / ROOT),
    "numerator": fixed(11 / 240 * ROOT),
    "denominator": fixed(ROOT / 20),
    "intercept": fixed(2 / ROOT - ROOT),
    "slope": fixed(ROOT / 4),
}


def log_of_at_least_one(x: Array) -> Array:
    """From Q19 to Q26: a power of the square root of 2, and a rational function for the rest."""
    c = LOG_CONSTANTS
    room, room_of_less = leading_zeros(x) - 1, leading_zeros(times(x, c["sqrt_half"])) - 1
    rest = np.minimum(_widen(times(x << room, c["sqrt_half"]), 1), _widen(x, room_of_less))
    quarters = np.maximum(4 * (11 - room) + 1, 4 * (12 - room_of_less) - 1)
    mean, q = (rest + c["centre"] + 1) >> 1, 2 * (rest - c["centre"])
    q2 = times(q, q)
    numerator = times(q, rest) + times(times(q, q2), c["numerator"])
    denominator_less_one = times(mean, c["intercept"] + q + times(c["denominator"], q2)) + times(c["slope"], q)
    quotient = times(shift_right_away(numerator, 6), one_over_one_plus(denominator_less_one))
    return _widen(times(quarters << 23, c["log_2"]) + quotient, 1)


def sigmoid_samples() -> Array:
    """The logistic function in Q16 at 256 points 1/24 apart, each raised by half of what interpolation then misses."""
    start, middle, end = (65536 / (1 + np.exp(-(np.arange(255) + offset) / 24)) for offset in (0, 0.5, 1))
    return np.append(np.rint(start + (middle - (start + end) / 2) / 2), 65535).astype(np.int64)


def sample_int16(
    function: Callable[[Array], Array], scale: float, zero_point: int, output_scale: float, output_zero_point: int = 0
) -> Array:
    """The 513 samples that `interpolate` takes, worked out in float32 and corrected as `sigmoid_samples` are."""
    limits = np.array(DType.INT16.limits, np.float32)
    low, high = np.float32(scale) * (limits - zero_point)
    least, greatest = np.float32(output_scale) * (limits - output_zero_point)
    step, gain = (high - low) / 512, 65536 / (greatest - least)
    points = low + np.arange(513, dtype=np.float32) * step
    with np.errstate(all="ignore"):
        samples, middles = function(points) * gain, round_away(function(points[:-1] + step / 2) * gain)
        starts = round_away(samples[:-1])
        errors = round_away((round_away((samples[1:] + starts) / 2) - middles) / 2)
        corrected = np.append(starts - errors, round_away(function(np.array([high])) * gain))
    return saturate(np.nan_to_num(corrected, nan=-np.inf), DType.INT16).astype(np.int64)


def interpolate(samples: Array, x: Array) -> Array:
    """Linear interpolation between 513 samples, 128 apart, that span int16."""
    index = (x >> 7) + 256
    slope = (samples[index + 1] - samples[index]).astype(np.int16).astype(np.int64)
    return np.asarray(samples[index] + ((slope * (x & 127) + 64) >> 7)).astype(np.int16).astype(np.int64)
