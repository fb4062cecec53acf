"""Conversions between floats, quantized integers and plain numbers."""

from dataclasses import dataclass

import numpy as np

from aotc.ir import Array, DType, ElementCost, Quant, Range, TensorType, Value, requires
from aotc.ops.elementwise import Elementwise
from aotc.ops.fixed_point import Rounding, round_away, saturate
from aotc.ops.rescaling import NARROW


@dataclass(frozen=True, kw_only=True)
class Quantize(Elementwise):
    """Divides by `scale` in float32, rounds, adds `zero_point` and saturates. NaN gives the least value.

    Ties go away from zero with double rounding, as in TFLite, or else to even. With `by_reciprocal` the division is a
    multiplication by `1 / scale`, as where TFLite fills a table.
    """

    name = "quantize"
    avoids_arithmetic = True
    means_real_numbers = True
    scale: float
    zero_point: int = 0
    dtype: DType = DType.INT8
    rounding: Rounding = Rounding.DOUBLE
    by_reciprocal: bool = False

    @requires("The input is float32, and the output is int8, uint8 or int16.")
    def _types_fit(self, x: TensorType) -> bool:
        return x.dtype is DType.FLOAT32 and self.dtype in NARROW

    @requires("The scale is a positive, normal float32, and the rounding is double or even.")
    def _result_is_defined(self, x: TensorType) -> bool:
        return 2.0**-126 <= self.scale <= 2.0**126 and self.rounding is not Rounding.REDUCED

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(x.shape, self.dtype, Quant.per_tensor(self.scale, self.zero_point))

    def evaluate(self, x: Value) -> Array:
        scale = np.float32(self.scale)
        steps = x.data * (1 / scale) if self.by_reciprocal else x.data / scale
        rounded = np.rint(steps) if self.rounding is Rounding.EVEN else round_away(steps)
        return saturate(np.nan_to_num(rounded, nan=-np.inf) + self.zero_point, self.dtype)


@dataclass(frozen=True, kw_only=True)
class Dequantize(Elementwise):
    """The real numbers, as float32: the stored value less the zero point, times the scale."""

    name = "dequantize"
    avoids_arithmetic = True
    element_cost = ElementCost.LOOKUP
    means_real_numbers = True

    @requires("The input is quantized.")
    def _is_quantized(self, x: TensorType) -> bool:
        return x.quant is not None

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(x.shape, DType.FLOAT32)

    def evaluate(self, x: Value) -> Array:
        return np.asarray(x.centered.astype(np.float32) * x.type.scales.astype(np.float32))


@dataclass(frozen=True, kw_only=True)
class Cast(Elementwise):
    """Converts the stored values to `dtype` as C does, whatever their quantization. With `scale`, the result has that.

    Integers wrap around. Floats are first truncated and saturated to int32, with NaN as the least value.
    """

    name = "cast"
    element_cost = ElementCost.LOOKUP
    dtype: DType
    scale: float | None = None
    zero_point: int = 0

    @requires("The output is not int4, and a zero point needs a scale.")
    def _result_is_defined(self, x: TensorType) -> bool:
        return self.dtype is not DType.INT4 and (self.scale is not None or self.zero_point == 0)

    @classmethod
    def to(cls, type: TensorType) -> "Cast":
        """The cast to the element type and quantization of `type`."""
        return cls(dtype=type.dtype, scale=type.scale if type.quant else None, zero_point=type.zero_point)

    def infer(self, x: TensorType) -> TensorType:
        quant = None if self.scale is None else Quant.per_tensor(self.scale, self.zero_point)
        return TensorType(x.shape, self.dtype, quant)

    def evaluate(self, x: Value) -> Array:
        if x.type.dtype is DType.FLOAT32 and self.dtype.is_integer:
            return saturate(np.nan_to_num(x.data.astype(np.float64), nan=-np.inf), DType.INT32).astype(np.int32)
        return x.data

    def value_range(self, x: Range) -> Range | None:
        if x.type.dtype is DType.FLOAT32 or not self.dtype.is_integer:
            return None
        return Range.wrapping(self.infer(x.type), x.low, x.high)
