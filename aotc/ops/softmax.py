"""Softmax in the fixed-point arithmetic of TFLite. Qn numbers here have n fraction bits in an int32."""

import math
from dataclasses import dataclass, replace

import numpy as np

from aotc.ir import Array, DType, Op, Permutation, Quant, Relayout, RowSpans, TensorType, Value, requires, row_count
from aotc.ops.fixed_point import Multiplier, Rounding, doubling_high_multiply, saturate, shift_right_away

_ONE = 2**31 - 1  # as near as Q31 gets
SUM_BITS = 12  # integer bits in the sum of exponentials


@dataclass(frozen=True, kw_only=True)
class Softmax(Op):
    """`exp(beta * x)` divided by its sum along `axis`. The output spans 0 to 1 over the whole range of `dtype`."""

    name = "softmax"
    beta: float = 1.0
    axis: int = -1
    dtype: DType = DType.INT8

    @requires("The input is int8 or uint8 with one scale, and the output is int8, uint8 or int16.")
    def _types_are_narrow(self, x: TensorType) -> bool:
        bytes_ = (DType.INT8, DType.UINT8)
        return x.dtype in bytes_ and x.is_per_tensor and self.dtype in (*bytes_, DType.INT16)

    @requires("`axis` is one of the input's, and `beta` times the input's scale is more than 2**-26.")
    def _is_defined(self, x: TensorType) -> bool:
        return -x.rank <= self.axis < x.rank and self.beta * x.scale > 2**-26

    def exponentials(self, x: TensorType) -> Array:
        """In Q31, for inputs 0 to 255 steps below the greatest. Those too far below to scale count as 0."""
        to_q26 = Multiplier.of(min(self.beta * x.scale * 2**26, _ONE))
        steps = np.arange(256)
        in_reach = steps <= (31 << 26) >> int(to_q26.exponent)
        return np.where(in_reach, exp_of_negative(to_q26.apply(-steps * in_reach, Rounding.DOUBLE)), 0)

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(x.shape, self.dtype, Quant.per_tensor(256.0**-self.dtype.size, self.dtype.limits[0]))

    def evaluate(self, x: Value) -> Array:
        stored = x.data.astype(np.int64)
        exponentials = self.exponentials(x.type)[stored.max(self.axis, keepdims=True) - stored]
        total = shift_right_away(exponentials, SUM_BITS).sum(self.axis, keepdims=True)
        # TFLite aborts on sums of 512 or more. Here they go on to give the right answer: every share is small.
        total = np.minimum(total, _ONE)
        leading_zeros = 32 - np.frexp(total)[1].astype(np.int64)
        shares = doubling_high_multiply(one_over_one_plus((total << leading_zeros) - 2**31), exponentials)
        shift = SUM_BITS - leading_zeros + 31 - 8 * self.dtype.size
        return saturate(shift_right_away(shares, shift) + self.dtype.limits[0], self.dtype)

    def rows_needed(self, x: TensorType) -> tuple[RowSpans, ...] | None:
        return (RowSpans.same(row_count(x.shape)),) if self.axis % x.rank == x.rank - 1 else None

    def relayout(self, permutation: Permutation, x: TensorType) -> Relayout:
        return Relayout(replace(self, axis=permutation.index(self.axis % x.rank)), (permutation,), (permutation,))


def _fixed(real: float, fraction_bits: int = 31) -> int:
    return round(math.ldexp(real, fraction_bits))


def exp_of_negative(x: Array) -> Array:
    """exp(x) in Q31 for x <= 0 in Q26: a Taylor series for the last quarter, times a constant for each higher bit."""
    quarter = 1 << 24
    last_quarter = (x & (quarter - 1)) - quarter
    t = (last_quarter << 5) + _fixed(1 / 8)
    t2 = doubling_high_multiply(t, t)
    t3, t4 = doubling_high_multiply(t2, t), doubling_high_multiply(t2, t2)
    higher_terms = shift_right_away(doubling_high_multiply(shift_right_away(t4, 2) + t3, _fixed(1 / 3)) + t2, 1)
    middle = _fixed(math.exp(-1 / 8))
    result = middle + doubling_high_multiply(middle, t + higher_terms)
    for power in range(-2, 5):
        factor = _fixed(math.exp(-(2.0**power)))
        result = np.where((last_quarter - x) >> (26 + power) & 1, doubling_high_multiply(result, factor), result)
    return np.where(x == 0, _ONE, result)


def one_over_one_plus(x: Array) -> Array:
    """1 / (1 + x) in Q31 for 0 <= x < 1, by three Newton steps on half the denominator in Q29."""
    half = (x + _ONE + 1) >> 1
    estimate = _fixed(48 / 17, 29) + doubling_high_multiply(half, _fixed(-32 / 17, 29))
    for _ in range(3):
        error = _fixed(1, 29) - doubling_high_multiply(half, estimate)
        estimate = estimate + saturate(doubling_high_multiply(estimate, error) << 2, DType.INT32)
    return saturate(estimate << 1, DType.INT32)
