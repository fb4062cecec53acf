"""Arithmetic on two quantized tensors, broadcasting as in numpy."""

from dataclasses import dataclass

import numpy as np

from aotc.ir import Array, DType, Quant, Range, TensorType, Value, requires
from aotc.ops.elementwise import Elementwise, monotonic_range
from aotc.ops.fixed_point import Multiplier, Rounding, saturate, shift_right_to_even


@dataclass(frozen=True, kw_only=True)
class QuantizedBinary(Elementwise):
    """The result has the operands' element type, and its own `scale` and `zero_point`."""

    scale: float
    zero_point: int = 0
    rounding: Rounding = Rounding.DOUBLE

    @requires("Both operands are int8, both uint8 or both int16, each with one scale.")
    def _types_agree(self, a: TensorType, b: TensorType) -> bool:
        is_narrow = a.dtype in (DType.INT8, DType.UINT8, DType.INT16)
        return is_narrow and a.dtype is b.dtype and a.is_per_tensor and b.is_per_tensor

    @requires("The shapes broadcast.")
    def _shapes_broadcast(self, a: TensorType, b: TensorType) -> bool:
        return all(m == n or 1 in (m, n) for m, n in zip(a.shape[::-1], b.shape[::-1], strict=False))

    @requires("The scale is positive, and the rounding is double or even.")
    def _result_is_defined(self, a: TensorType, b: TensorType) -> bool:
        return 0 < self.scale < np.inf and self.rounding is not Rounding.REDUCED

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        return TensorType(np.broadcast_shapes(a.shape, b.shape), a.dtype, Quant.per_tensor(self.scale, self.zero_point))


@dataclass(frozen=True, kw_only=True)
class Add(QuantizedBinary):
    """Adds real numbers, saturating.

    With double rounding, as in TFLite, both operands are widened and brought to a common scale, and their sum is
    requantized. With even rounding, the sum of both operands times 31-bit multipliers is rounded once.
    """

    name = "add"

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
        return of_a, of_b, shift

    def evaluate(self, a: Value, b: Value) -> Array:
        if self.rounding is Rounding.EVEN:
            of_a, of_b, shift = self.aligned_multipliers(a.type, b.type)
            total = shift_right_to_even(a.centered * of_a + b.centered * of_b, shift)
        else:
            from_a, from_b, to_output = self.staged_multipliers(a.type, b.type)
            bits = self.headroom(a.type)
            common = from_a.apply(a.centered << bits, self.rounding) + from_b.apply(b.centered << bits, self.rounding)
            total = to_output.apply(common, self.rounding)
        return saturate(total + self.zero_point, a.type.dtype)

    def value_range(self, a: Range, b: Range) -> Range:
        return monotonic_range(self, a, b)
