"""The activations that TFLite computes in integers. Others are `unary` between `dequantize` and `quantize`."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from aotc.ir import Array, DType, Quant, Range, TensorType, Value, requires
from aotc.ops import fixed_math
from aotc.ops.elementwise import Elementwise, tabulated_range
from aotc.ops.fixed_point import Multiplier, Rounding, saturate, shift_right_away
from aotc.ops.rescaling import BYTES, Rescaling, is_narrow


@dataclass(frozen=True, kw_only=True)
class Activation(Elementwise):
    means_real_numbers = True

    @requires("The input is int8, uint8 or int16, with one scale.")
    def _is_narrow(self, x: TensorType) -> bool:
        return is_narrow(x)

    def value_range(self, x: Range) -> Range | None:
        return tabulated_range(self, x)


@dataclass(frozen=True, kw_only=True)
class Sigmoidal(Activation):
    """8-bit inputs go through a fixed-point exponential. 16-bit inputs interpolate in a table of the logistic."""

    exact_shifts: ClassVar[tuple[int, ...]]  # an int16 scale of 2**(shift - 12) needs no multiplier

    @requires("An int16 input has a zero point of 0 and a scale under 5.")
    def _fits_table(self, x: TensorType) -> bool:
        return x.dtype in BYTES or (x.zero_point == 0 and x.scale < 5)

    @classmethod
    def table_scaling(cls, scale: float) -> tuple[int, int]:
        """For int16: the multiplier and the rounding right shift that give the argument in units of 1 / 12288."""
        power = math.log2(scale)
        if abs(power - round(power)) < 1e-3 and round(power) + 12 in cls.exact_shifts:
            return 3 << (round(power) + 12), 0
        multiplier, shift = scale * 12288, 0
        while multiplier <= 32767 / 2 and shift <= 30:
            multiplier, shift = multiplier * 2, shift + 1
        return int(multiplier), shift

    def _sampled(self, x: Value, bits: int) -> tuple[Array, Array, Array]:
        """Whether the argument is negative, whether it is past the table, and the logistic of its magnitude."""
        multiplier, shift = self.table_scaling(x.type.scale)
        argument = (x.centered * multiplier + (1 << shift >> 1)) >> shift
        index, fraction = np.divmod(np.abs(argument), 1 << bits)
        samples, inside = fixed_math.sigmoid_samples(), np.minimum(index, 254)
        value = (samples[inside] << bits) + fraction * (samples[inside + 1] - samples[inside])
        return argument < 0, index > 254, value

    def _in_q27(self, x: Value) -> tuple[Array, Array]:
        """The argument, and -1 or 1 where it is too far out for Q27."""
        multiplier = Multiplier.of(x.type.scale * 2**27)
        radius = math.floor(math.ldexp(15 << 27, -int(multiplier.exponent)))
        beyond = np.select([x.centered <= -radius, x.centered >= radius], [-1, 1], 0)
        return multiplier.apply(x.centered * (beyond == 0), Rounding.DOUBLE), beyond


@dataclass(frozen=True, kw_only=True)
class Logistic(Sigmoidal):
    """`1 / (1 + exp(-x))`. The output spans 0 to 1 over the whole range of 8 bits, or has a scale of 2**-15."""

    name = "logistic"
    exact_shifts = (0,)

    def infer(self, x: TensorType) -> TensorType:
        quant = Quant.per_tensor(2**-8, x.dtype.limits[0]) if x.dtype in BYTES else Quant.per_tensor(2**-15)
        return TensorType(x.shape, x.dtype, quant)

    def evaluate(self, x: Value) -> Array:
        if x.type.dtype in BYTES:
            argument, beyond = self._in_q27(x)
            result = np.where(beyond, beyond * 256, shift_right_away(fixed_math.logistic(argument), 23))
            return saturate(result + x.type.dtype.limits[0], x.type.dtype)
        is_negative, is_past, value = self._sampled(x, bits=9)
        value = np.where(is_past, 0x7FFF << 10, value)
        return np.asarray((np.where(is_negative, (1 << 25) - value - 1, value) + (1 << 9)) >> 10)


@dataclass(frozen=True, kw_only=True)
class Tanh(Sigmoidal):
    """The hyperbolic tangent. The output spans -1 to 1 over the whole range of its type."""

    name = "tanh"
    exact_shifts = (0, 1)

    def infer(self, x: TensorType) -> TensorType:
        return signed_unit_type(x)

    def evaluate(self, x: Value) -> Array:
        if x.type.dtype in BYTES:
            argument, beyond = self._in_q27(x)
            result = np.where(beyond, beyond * 128, shift_right_away(fixed_math.tanh(argument), 24))
            return saturate(result + self.infer(x.type).zero_point, x.type.dtype)
        is_negative, is_past, value = self._sampled(x, bits=8)
        value = np.where(is_past, 0xFFFF << 8, value) - (1 << 23)
        return np.asarray((np.where(is_negative, -value - 1, value) + (1 << 7)) >> 8)


def signed_unit_type(x: TensorType) -> TensorType:
    """The type of `x`, quantized so that its whole range spans -1 to 1."""
    least, greatest = x.dtype.limits
    half = (greatest - least + 1) // 2
    return TensorType(x.shape, x.dtype, Quant.per_tensor(1 / half, least + half))


@dataclass(frozen=True, kw_only=True)
class RescalingActivation(Rescaling, Activation):
    @requires("The input's scale is less than 2**30 times the output's.")
    def _shift_fits(self, x: TensorType) -> bool:
        return x.scale < 2**30 * self.result_scale(x)

    def infer(self, x: TensorType) -> TensorType:
        return self.result_type(x)

    def multiplier(self, x: TensorType, gain: float = 1.0) -> Multiplier:
        return Multiplier.of(x.scale * gain / self.result_scale(x))


@dataclass(frozen=True, kw_only=True)
class LeakyRelu(RescalingActivation):
    """Multiplies negative numbers by `alpha`. With an `alpha` of 0 it is a ReLU that changes the scale."""

    name = "leaky_relu"
    alpha: float = 0.0

    @requires("So is the input's scale times `alpha`.")
    def _slope_fits(self, x: TensorType) -> bool:
        return abs(self.alpha) * x.scale < 2**30 * self.result_scale(x)

    def evaluate(self, x: Value) -> Array:
        positive = self.multiplier(x.type).apply(x.centered, Rounding.DOUBLE)
        negative = self.multiplier(x.type, abs(self.alpha)).apply(x.centered, Rounding.DOUBLE)
        return self.stored(np.where(x.centered < 0, -negative if self.alpha < 0 else negative, positive), x.type)


@dataclass(frozen=True, kw_only=True)
class Abs(RescalingActivation):
    """The magnitude of each real number."""

    name = "abs"

    def evaluate(self, x: Value) -> Array:
        return self.stored(self.multiplier(x.type).apply(np.abs(x.centered), Rounding.DOUBLE), x.type)


@dataclass(frozen=True, kw_only=True)
class HardSwish(RescalingActivation):
    """`x * relu6(x + 3) / 6`, in 16-bit fixed point."""

    name = "hard_swish"

    @requires("The input has 8 bits, and a scale less than 128 times the output's.")
    def _shift_fits(self, x: TensorType) -> bool:
        return x.dtype in BYTES and int(self.multiplier(x, 2**-7).exponent) <= 0

    def evaluate(self, x: Value) -> Array:
        def times(a: Array, b: Multiplier) -> Array:
            return np.asarray((a * b.reduced_mantissa + (1 << 14)) >> 15)

        fine, to_output = x.centered << 7, self.multiplier(x.type, 2**-7)
        to_gate = Multiplier.of(x.type.scale / 128 / (3 / 32768))
        if to_gate.exponent > 0:
            gate = saturate(times(saturate(fine << (to_gate.exponent - 1), DType.INT16), to_gate) * 2, DType.INT16)
        else:
            gate = shift_right_away(times(fine, to_gate), -to_gate.exponent)
        product = ((gate + (1 << 15)) >> 1) * times(fine, to_output)
        return self.stored(shift_right_away(np.sign(product) * (np.abs(product) >> 15), -to_output.exponent), x.type)


@dataclass(frozen=True, kw_only=True)
class Rsqrt(RescalingActivation):
    """`1 / sqrt(x)`. Zero and negative numbers give the greatest value."""

    name = "rsqrt"

    @requires("The input has 8 bits, and the root of its scale times the output's scale is from 2**-30 to 2**11.")
    def _shift_fits(self, x: TensorType) -> bool:
        return x.dtype in BYTES and 2**-30 < math.sqrt(x.scale) * self.result_scale(x) < 2**11

    def evaluate(self, x: Value) -> Array:
        root = fixed_math.inverse_sqrt(np.maximum(x.centered, 0))
        in_q20 = Multiplier(root.mantissa, root.exponent + 20).apply(np.ones_like(x.centered), Rounding.DOUBLE)
        divisor = math.sqrt(x.type.scale) * self.result_scale(x.type)
        result = Multiplier.of(2**-20 / divisor).apply(in_q20, Rounding.DOUBLE)
        return self.stored(np.where(x.centered > 0, result, 255), x.type)
