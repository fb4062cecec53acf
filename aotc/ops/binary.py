"""Arithmetic on two quantized tensors, broadcasting as in numpy."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from aotc.ir import Array, DType, Quant, Range, TensorType, Value, requires
from aotc.ops.elementwise import Elementwise, broadcast_shape, monotonic_range
from aotc.ops.fixed_math import reciprocal
from aotc.ops.fixed_point import (
    Multiplier,
    Rounding,
    doubling_high_multiply,
    leading_zeros,
    saturate,
    shift_right_to_even,
    wrap_int32,
)
from aotc.ops.rescaling import BYTES, NARROW, is_narrow


@dataclass(frozen=True, kw_only=True)
class QuantizedBinary(Elementwise):
    """The result has the first operand's element type, and its own `scale` and `zero_point`."""

    means_real_numbers = True
    scale: float
    zero_point: int = 0
    rounding: Rounding = Rounding.DOUBLE

    @requires("Both operands are int8, both uint8 or both int16, each with one scale.")
    def _types_agree(self, a: TensorType, b: TensorType) -> bool:
        return is_narrow(a) and is_narrow(b) and a.dtype is b.dtype

    @requires("The scale is positive, and the rounding is double or even.")
    def _result_is_defined(self, a: TensorType, b: TensorType) -> bool:
        return 0 < self.scale < np.inf and self.rounding is not Rounding.REDUCED

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        return TensorType(broadcast_shape(a, b), a.dtype, Quant.per_tensor(self.scale, self.zero_point))

    def evaluate(self, a: Value, b: Value) -> Array:
        return saturate(self.combine(a, b) + self.zero_point, a.type.dtype)

    def combine(self, a: Value, b: Value) -> Array:
        """The result less its zero point, not yet saturated."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class Additive(QuantizedBinary):
    sign: ClassVar[int]  # of the second operand

    @requires("The output's scale is more than 2**-19 times each operand's, or 2**-14 times for int16.")
    def _sum_shrinks(self, a: TensorType, b: TensorType) -> bool:
        return 2 * max(a.scale, b.scale) < self.scale * (1 << self.headroom(a))

    @staticmethod
    def headroom(operand: TensorType) -> int:
        """The bits by which double rounding widens an operand."""
        return 15 if operand.dtype is DType.INT16 else 20

    def staged_multipliers(self, a: TensorType, b: TensorType) -> tuple[Multiplier, Multiplier, Multiplier]:
        """For double rounding: from each widened operand to the common scale, and from that to the output."""
        common = 2 * max(a.scale, b.scale)
        to_output = common / (2 ** self.headroom(a) * self.scale)
        return Multiplier.of(a.scale / common), Multiplier.of(b.scale / common), Multiplier.of(to_output)

    def aligned_multipliers(self, a: TensorType, b: TensorType) -> tuple[int, int, int]:
        """For even rounding: each operand's multiplier, and the right shift that they share."""
        shift = min(30 - int(np.floor(np.log2(max(a.scale, b.scale) / self.scale))), 62)
        of_a, of_b = (min(round(operand.scale / self.scale * 2.0**shift), 2**31 - 1) for operand in (a, b))
        return of_a, self.sign * of_b, shift

    def combine(self, a: Value, b: Value) -> Array:
        if self.rounding is Rounding.EVEN:
            of_a, of_b, shift = self.aligned_multipliers(a.type, b.type)
            return shift_right_to_even(a.centered * of_a + b.centered * of_b, shift)
        from_a, from_b, to_output = self.staged_multipliers(a.type, b.type)
        bits = self.headroom(a.type)
        left, right = from_a.apply(a.centered << bits, self.rounding), from_b.apply(b.centered << bits, self.rounding)
        return to_output.apply(left + self.sign * right, self.rounding)

    def value_range(self, a: Range, b: Range) -> Range:
        return monotonic_range(self, a, b)


@dataclass(frozen=True, kw_only=True)
class Add(Additive):
    """Adds real numbers, saturating.

    With double rounding, as in TFLite, both operands are widened and brought to a common scale, and their sum is
    requantized. With even rounding, the sum of both operands times 31-bit multipliers is rounded once.
    """

    name = "add"
    sign = 1


@dataclass(frozen=True, kw_only=True)
class Sub(Additive):
    """Subtracts `b` from `a` as `add` adds them."""

    name = "sub"
    sign = -1


@dataclass(frozen=True, kw_only=True)
class Multiplicative(QuantizedBinary):
    @requires("The scales multiply to less than 2**30 times the output's. Two int16 operands have zero points of 0.")
    def _product_fits(self, a: TensorType, b: TensorType) -> bool:
        is_centered = a.dtype in BYTES or b.dtype in BYTES or a.zero_point == b.zero_point == 0
        return is_centered and a.scale * b.scale < 2**30 * self.scale

    def multiplier(self, a: TensorType, b: TensorType) -> Multiplier:
        return Multiplier.of(a.scale * b.scale / self.scale)


@dataclass(frozen=True, kw_only=True)
class Mul(Multiplicative):
    """Multiplies real numbers, saturating."""

    name = "mul"

    def combine(self, a: Value, b: Value) -> Array:
        return self.multiplier(a.type, b.type).apply(a.centered * b.centered, self.rounding)

    def value_range(self, a: Range, b: Range) -> Range | None:
        may_wrap = self.multiplier(a.type, b.type).may_wrap(2**16 if a.type.dtype in BYTES else 2**30)
        return None if may_wrap else monotonic_range(self, a, b)


@dataclass(frozen=True, kw_only=True)
class Prelu(Multiplicative):
    """`a` where it is not negative, and otherwise `a` times the slope `b`."""

    name = "prelu"

    @requires("Both operands have 8 or 16 bits and one scale, which for `a` is less than 2**30 times the output's.")
    def _types_agree(self, a: TensorType, b: TensorType) -> bool:
        return is_narrow(a) and is_narrow(b) and a.scale < 2**30 * self.scale

    def positive_multiplier(self, a: TensorType) -> Multiplier:
        return Multiplier.of(a.scale / self.scale)

    def combine(self, a: Value, b: Value) -> Array:
        negative = self.multiplier(a.type, b.type).apply(a.centered * b.centered, self.rounding)
        return np.where(a.centered < 0, negative, self.positive_multiplier(a.type).apply(a.centered, self.rounding))


@dataclass(frozen=True, kw_only=True)
class SquaredDifference(QuantizedBinary):
    """The square of `a - b`, which is taken at a common scale, as in TFLite."""

    name = "squared_difference"

    @requires("The square of each operand's scale is less than 2**28 times the output's scale.")
    def _shift_fits(self, a: TensorType, b: TensorType) -> bool:
        return max(a.scale, b.scale) ** 2 < 2**28 * self.scale

    @staticmethod
    def headroom(operand: TensorType) -> int:
        """The bits by which an operand is widened."""
        return 0 if operand.dtype is DType.INT16 else 7

    def staged_multipliers(self, a: TensorType, b: TensorType) -> tuple[Multiplier, Multiplier, Multiplier]:
        """From each widened operand to the common scale, and from the square of that to the output."""
        common = 2 * max(a.scale, b.scale)
        to_output = common * common / (4 ** self.headroom(a) * self.scale)
        return Multiplier.of(a.scale / common), Multiplier.of(b.scale / common), Multiplier.of(to_output)

    def combine(self, a: Value, b: Value) -> Array:
        from_a, from_b, to_output = self.staged_multipliers(a.type, b.type)
        bits = self.headroom(a.type)
        left, right = from_a.apply(a.centered << bits, self.rounding), from_b.apply(b.centered << bits, self.rounding)
        return to_output.apply(wrap_int32((left - right) ** 2), self.rounding)


@dataclass(frozen=True, kw_only=True)
class Div(QuantizedBinary):
    """Multiplies `a` by a fixed-point reciprocal of `b`, as in TFLite. Dividing anything but 0 by 0 saturates."""

    name = "div"

    @requires("The scale of `a` is less than 2**14 times the product of the other two.")
    def _quotient_fits(self, a: TensorType, b: TensorType) -> bool:
        return a.scale < 2**14 * b.scale * self.scale

    def multiplier(self, a: TensorType, b: TensorType) -> Multiplier:
        return Multiplier.of(a.scale / (b.scale * self.scale))

    def combine(self, a: Value, b: Value) -> Array:
        dividend, divisor = np.where(b.centered < 0, -a.centered, a.centered), np.abs(b.centered)
        inverse, bits = reciprocal(np.maximum(divisor, 1))
        headroom = leading_zeros(np.where(dividend < 0, ~dividend, dividend)) - 1
        ratio = self.multiplier(a.type, b.type)
        rescale = Multiplier(ratio.mantissa, np.maximum(ratio.exponent - bits - headroom, -31))
        quotient = rescale.apply(doubling_high_multiply(dividend << headroom, inverse), self.rounding)
        vanishes = ratio.exponent - bits - headroom < -31
        return np.select([divisor == 0, vanishes], [np.sign(dividend) << 17, 0], quotient)


@dataclass(frozen=True, kw_only=True)
class Affine(Elementwise):
    """`((x - its zero point) * gains + offsets) / 2**shift` with ties to even, plus `zero_point`, saturating.

    This is how quantized numbers are multiplied by and added to float constants, as in a batch normalisation.
    """

    name = "affine"
    means_real_numbers = True
    shift: int
    scale: float
    zero_point: int = 0
    dtype: DType = DType.INT8

    @requires("The input and the output are int8, uint8 or int16. The gains are int32, and the offsets int64.")
    def _types_fit(self, x: TensorType, gains: TensorType, offsets: TensorType) -> bool:
        return is_narrow(x) and self.dtype in NARROW and (gains.dtype, offsets.dtype) == (DType.INT32, DType.INT64)

    @requires("The shift is from 1 to 40, and the scale is positive.")
    def _result_is_defined(self, x: TensorType, gains: TensorType, offsets: TensorType) -> bool:
        return 1 <= self.shift <= 40 and 0 < self.scale < np.inf

    @classmethod
    def between(cls, x: TensorType, output: TensorType, gains: Array, offsets: Array) -> tuple["Affine", Array, Array]:
        """The operator and its two constants for `x * gains + offsets` in real numbers."""
        gains, offsets = np.float64(x.scale / output.scale) * gains, offsets / np.float64(output.scale)
        shift = int(np.clip(30 - np.frexp(np.abs(gains).max())[1], 1, 40))
        op = cls(shift=shift, scale=output.scale, zero_point=output.zero_point, dtype=output.dtype)
        whole_gains = saturate(np.rint(gains * 2.0**shift), DType.INT32).astype(np.int32)
        return op, whole_gains, np.asarray(np.clip(np.rint(offsets * 2.0**shift), -(2.0**62), 2.0**62), np.int64)

    def infer(self, x: TensorType, gains: TensorType, offsets: TensorType) -> TensorType:
        return TensorType(broadcast_shape(x, gains, offsets), self.dtype, Quant.per_tensor(self.scale, self.zero_point))

    def evaluate(self, x: Value, gains: Value, offsets: Value) -> Array:
        total = x.centered * gains.data + offsets.data
        return saturate(shift_right_to_even(total, self.shift) + self.zero_point, self.dtype)

    def value_range(self, x: Range, gains: Range, offsets: Range) -> Range | None:
        return monotonic_range(self, x, gains, offsets) if offsets.data is not None else None
