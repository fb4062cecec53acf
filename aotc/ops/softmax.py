"""Operators that normalise each vector along an axis: softmax, its logarithm, and the L2 norm."""

from dataclasses import dataclass, replace

import numpy as np

from aotc.ir import (
    Array,
    DType,
    Op,
    Permutation,
    Quant,
    Reach,
    Reaches,
    Relayout,
    RowSpans,
    TensorType,
    Value,
    requires,
    row_count,
)
from aotc.ops.activations import signed_unit_type
from aotc.ops.fixed_math import (
    ONE,
    exp_of_negative,
    interpolate,
    inverse_sqrt,
    log_of_at_least_one,
    reciprocal,
    sample_int16,
)
from aotc.ops.fixed_point import (
    Multiplier,
    Rounding,
    doubling_high_multiply,
    leading_zeros,
    saturate,
    shift_right_away,
    shift_right_to_even,
)
from aotc.ops.float_error import LEAST_NORMAL, LIBM_ERROR, ROUNDOFF, libm_error, sum_error
from aotc.ops.plain import Function, Unary
from aotc.ops.rescaling import BYTES, NARROW, is_narrow, numbers

LEAST_NORM = 1e-6  # by which a vector of floats is divided
SUM_BITS = 12  # integer bits in TFLite's sum of exponentials


@dataclass(frozen=True, kw_only=True)
class Normalizing(Op):
    means_real_numbers = True
    axis: int = -1

    @requires("The input is float32, or int8 or uint8 with one scale.")
    def _input_is_narrow(self, x: TensorType) -> bool:
        return x.dtype is DType.FLOAT32 or (x.dtype in BYTES and x.is_per_tensor)

    @requires("`axis` is one of the input's, and for integers is shorter than 32,768.")
    def _axis_exists(self, x: TensorType) -> bool:
        return -x.rank <= self.axis < x.rank and (x.shape[self.axis] < 2**15 or not x.quant)

    def is_exact(self, x: TensorType) -> bool:
        return x.dtype is not DType.FLOAT32

    def rows_needed(self, x: TensorType) -> tuple[RowSpans, ...] | None:
        return (RowSpans.same(row_count(x.shape)),) if self.axis % x.rank == x.rank - 1 else None

    def reach_along(self, axis: int, x: TensorType) -> Reaches | None:
        return None if axis == self.axis % x.rank else (Reach(axis),)

    def relayout(self, permutation: Permutation, x: TensorType) -> Relayout:
        return Relayout(replace(self, axis=permutation.index(self.axis % x.rank)), (permutation,), (permutation,))

    def along_one_row(self, x: TensorType) -> Op | None:
        return self.along_last_axis(x)

    def along_last_axis(self, x: TensorType) -> Op | None:
        return replace(self, axis=-1) if self.axis % x.rank == x.rank - 1 else None

    def _total_error(self, x: Value) -> float:
        """Relative, of a sum of positive terms along the axis."""
        return float(sum_error(np.ones(()), 2 * x.type.shape[self.axis]))

    def _below_greatest(self, x: Value) -> Array:
        return np.asarray(x.centered.max(self.axis, keepdims=True) - x.centered)


def _logarithms_of_shares(scores: Array, axis: int) -> Array:
    below = scores - scores.max(axis, keepdims=True)
    return np.asarray(below - np.log(np.exp(below).sum(axis, keepdims=True)))


def _to_q26(gain: float) -> Multiplier:
    return Multiplier.of(min(gain * 2**26, ONE))


def _arguments(gain: float) -> Array:
    """`-gain * steps` in Q26, for as many steps from 0 to 255 as that can hold."""
    to_q26 = _to_q26(gain)
    return to_q26.apply(-np.arange(min(255, (31 << 26) >> int(to_q26.exponent)) + 1), Rounding.DOUBLE)


def _exponentials(gain: float) -> Array:
    in_reach = exp_of_negative(_arguments(gain))
    return np.pad(in_reach, (0, 256 - len(in_reach)))


def _total(exponentials: Array, axis: int) -> Array:
    # TFLite aborts on sums of 512 or more. Here they go on to give the right answer: every share is small.
    return np.asarray(np.minimum(shift_right_away(exponentials, SUM_BITS).sum(axis, keepdims=True), ONE))


@dataclass(frozen=True, kw_only=True)
class Softmax(Normalizing):
    """`exp(beta * x)` divided by its sum along `axis`.

    Double rounding is TFLite's fixed-point arithmetic, whose output spans 0 to 1 over the whole range of `dtype`, or
    for an int16 input has a scale of 2**-15. Even rounding is exact to 30 bits, and may take any `scale`.
    """

    name = "softmax"
    beta: float = 1.0
    dtype: DType = DType.INT8
    rounding: Rounding = Rounding.DOUBLE
    scale: float | None = None
    zero_point: int = 0

    @requires("Input and output are float32, or have 8 or 16 bits. int16 takes double rounding, and gives int16.")
    def _input_is_narrow(self, x: TensorType) -> bool:
        if x.dtype is DType.FLOAT32:
            return self.scale is None
        is_wide = x.dtype is self.dtype is DType.INT16 and self.rounding is Rounding.DOUBLE
        return is_narrow(x) and self.dtype in NARROW and (x.dtype in BYTES or is_wide)

    @requires("`beta` is not negative. Times a scale, it is more than 2**-26, and for int16 less than 2.")
    def _is_defined(self, x: TensorType) -> bool:
        if x.dtype is DType.FLOAT32:
            return 0 <= self.beta < 2.0**127
        return 2**-26 < self.beta * x.scale < (2 if x.dtype is DType.INT16 else np.inf)

    @requires("A zero point needs a scale, which is from 2**-20 to 1 and needs even rounding.")
    def _scale_is_usable(self, x: TensorType) -> bool:
        if self.scale is None:
            return self.zero_point == 0 and self.rounding is not Rounding.REDUCED
        return 2**-20 <= self.scale <= 1 and self.rounding is Rounding.EVEN

    def exponentials(self, x: TensorType) -> Array:
        """For 8-bit inputs 0 to 255 steps below the greatest: in Q31, or with even rounding in Q30."""
        if self.rounding is Rounding.EVEN:
            return np.asarray(np.rint(np.exp(-self.beta * x.scale * np.arange(256)) * 2**30), np.int64)
        return _exponentials(self.beta * x.scale)

    def int16_multiplier(self, x: TensorType) -> Multiplier:
        """From steps of the input to steps of the exponential's table, which spans -10 to 0."""
        return Multiplier.of(x.scale * self.beta / (10 / 65535))

    @staticmethod
    def int16_samples() -> tuple[Array, Array]:
        """Of `exp(x)` from -10 to 0, and of `1 / (1 + x)` from 0 to 1."""
        ten, one, two = (span / 65535 for span in (10, 1, 2))
        exponential = sample_int16(Unary(function=Function.EXP).of, ten, 32767, two)
        return exponential, sample_int16(lambda x: 1 / (1 + x), one, -32768, two)

    def infer(self, x: TensorType) -> TensorType:
        if x.dtype is DType.FLOAT32:
            return x
        if self.scale is not None:
            quant = Quant.per_tensor(self.scale, self.zero_point)
        elif x.dtype is DType.INT16:
            quant = Quant.per_tensor(2**-15)
        else:
            quant = Quant.per_tensor(256.0**-self.dtype.size, self.dtype.limits[0])
        return TensorType(x.shape, self.dtype, quant)

    def evaluate(self, x: Value) -> Array:
        if x.type.dtype is DType.FLOAT32:
            return np.asarray(np.exp(_logarithms_of_shares(self.beta * numbers(x), self.axis)))
        if x.type.dtype is DType.INT16:
            return self._of_int16(x)
        output, exponentials = self.infer(x.type), self.exponentials(x.type)[self._below_greatest(x)]
        if self.rounding is Rounding.EVEN:
            to_output = Multiplier.of(1 / output.scale)
            gain = (to_output.mantissa << 30) // exponentials.sum(self.axis, keepdims=True)
            shares = shift_right_to_even(exponentials * gain, 61 - to_output.exponent)
        else:
            inverse, bits = reciprocal(_total(exponentials, self.axis))
            shift = bits + SUM_BITS - 8 * self.dtype.size
            shares = shift_right_away(doubling_high_multiply(inverse, exponentials), shift)
        return saturate(shares + output.zero_point, self.dtype)

    def rounding_error(self, x: Value) -> Array:
        """Rounding an exponent of up to 88 adds less than the C library may."""
        return np.asarray(self.evaluate(x) * (3 * LIBM_ERROR + self._total_error(x)) + 2 * LEAST_NORMAL)

    def _of_int16(self, x: Value) -> Array:
        exponential, inverse = self.int16_samples()
        arguments = self.int16_multiplier(x.type).apply(-self._below_greatest(x), Rounding.DOUBLE)
        exponentials = interpolate(exponential, saturate(arguments + 32767, DType.INT16))
        total = exponentials.sum(self.axis, keepdims=True)
        zeros = leading_zeros(total)
        normal = ((total << (zeros - 1)) + (1 << 13)) >> 14
        gain = interpolate(inverse, saturate(normal - (3 << 15), DType.INT16))
        return np.asarray(np.clip((exponentials * gain + (1 << (30 - zeros))) >> (31 - zeros), 0, 32767))


@dataclass(frozen=True, kw_only=True)
class LogSoftmax(Normalizing):
    """The logarithm of `softmax`. Of integers it is TFLite's fixed-point arithmetic, and spans -16 to 0."""

    name = "log_softmax"

    @requires("The input's scale is more than 2**-26.")
    def _is_defined(self, x: TensorType) -> bool:
        return x.scale > 2**-26

    def exponentials(self, x: TensorType) -> Array:
        """In Q31, for inputs 0 to 255 steps below the greatest."""
        return _exponentials(x.scale)

    def arguments(self, x: TensorType) -> Array:
        """In Q26, for as many steps below the greatest as that can hold."""
        return _arguments(x.scale)

    def to_steps(self, x: TensorType) -> Multiplier:
        """From Q26 back to steps of the input."""
        to_q26 = _to_q26(x.scale)
        return Multiplier.of(2.0 ** (31 - to_q26.exponent) / to_q26.mantissa)

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(x.shape, x.dtype, Quant.per_tensor(1 / 16, x.dtype.limits[1])) if x.quant else x

    def evaluate(self, x: Value) -> Array:
        if x.type.dtype is DType.FLOAT32:
            return _logarithms_of_shares(numbers(x), self.axis)
        steps, arguments = self._below_greatest(x), self.arguments(x.type)
        logarithm = log_of_at_least_one(_total(self.exponentials(x.type)[steps], self.axis))
        reach = np.minimum(len(arguments), -self.to_steps(x.type).apply(logarithm - 2**31, Rounding.DOUBLE))
        result = shift_right_away(arguments.take(steps, mode="clip") - logarithm, 22)
        return saturate(np.where(steps < reach, result, -255) + x.type.dtype.limits[1], x.type.dtype)

    def rounding_error(self, x: Value) -> Array:
        return np.asarray(2 * libm_error(self.evaluate(x)) + LIBM_ERROR + self._total_error(x))


@dataclass(frozen=True, kw_only=True)
class L2Normalize(Normalizing):
    """Divides each vector along `axis` by its length, which for floats is taken to be at least 1e-6.

    Of integers it is TFLite's fixed-point arithmetic, and spans -1 to 1.
    """

    name = "l2_normalize"

    def infer(self, x: TensorType) -> TensorType:
        return signed_unit_type(x) if x.quant else x

    def evaluate(self, x: Value) -> Array:
        if x.type.dtype is DType.FLOAT32:
            return np.asarray(x.data / np.maximum(np.linalg.norm(numbers(x), 2, self.axis, keepdims=True), LEAST_NORM))
        inverse = inverse_sqrt(np.square(x.centered).sum(self.axis, keepdims=True))
        result = Multiplier(inverse.mantissa, inverse.exponent + 7).apply(x.centered, Rounding.DOUBLE)
        return saturate(result + self.infer(x.type).zero_point, x.type.dtype)

    def rounding_error(self, x: Value) -> Array:
        squares = np.square(numbers(x)).sum(self.axis, keepdims=True)
        relative = sum_error(squares, x.type.shape[self.axis]) / np.maximum(squares, LEAST_NORM**2) + 4 * ROUNDOFF
        return np.asarray(np.abs(self.evaluate(x)) * relative + LEAST_NORMAL / LEAST_NORM)
