"""The steps that finish a sum of products: bias, requantization and clamping."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from aotc.ir import (
    Array,
    DType,
    ElementCost,
    Op,
    Permutation,
    Quant,
    Range,
    Reach,
    Reaches,
    Relayout,
    RowSpans,
    TensorType,
    Value,
    requires,
    row_count,
)
from aotc.ops.elementwise import Elementwise, monotonic_range
from aotc.ops.fixed_point import Multiplier, Rounding, saturate

ACCUMULATORS = (DType.INT32, DType.INT64)


@dataclass(frozen=True, kw_only=True)
class BiasAdd(Op):
    """Adds `bias[i]` to the elements at index i of `axis`. The bias has the scale of `x`; the sum wraps around.

    With `fraction_bits`, the bias and the result have a scale that is finer by so many bits, as a float bias needs.
    """

    name = "bias_add"
    means_real_numbers = True
    axis: int = -1
    fraction_bits: int = 0

    @requires("The input is int32, int64 or float32, and the bias is of the same kind and no wider.")
    def _types_agree(self, x: TensorType, bias: TensorType) -> bool:
        return (x.dtype is bias.dtype and x.dtype in (*ACCUMULATORS, DType.FLOAT32)) or (
            x.dtype is DType.INT64 and bias.dtype is DType.INT32
        )

    @requires("The bias is a vector as long as the input's `axis`.")
    def _lengths_agree(self, x: TensorType, bias: TensorType) -> bool:
        return -x.rank <= self.axis < x.rank and bias.shape == (x.shape[self.axis],)

    @requires("Only a quantized int32 input with a zero point of 0 takes fraction bits, and at most 16.")
    def _fraction_fits(self, x: TensorType, bias: TensorType) -> bool:
        are_sums = x.dtype is DType.INT32 and x.quant is not None and not x.zero_points.any()
        return 0 <= self.fraction_bits <= 16 * are_sums

    def is_on_last_axis(self, x: TensorType) -> bool:
        return self.axis % x.rank == x.rank - 1

    def infer(self, x: TensorType, bias: TensorType) -> TensorType:
        if not (self.fraction_bits and x.quant):
            return x
        return replace(x, quant=replace(x.quant, scales=tuple(each / 2**self.fraction_bits for each in x.quant.scales)))

    def evaluate(self, x: Value, bias: Value) -> Array:
        trailing_axes = x.type.rank - 1 - self.axis % x.type.rank
        return np.asarray(x.data * (1 << self.fraction_bits) + bias.data.reshape(-1, *[1] * trailing_axes))

    def rows_needed(self, x: TensorType, bias: TensorType) -> tuple[RowSpans, ...]:
        return RowSpans.same(row_count(x.shape)), RowSpans.every(row_count(x.shape), 1)

    def reach_along(self, axis: int, x: TensorType, bias: TensorType) -> Reaches | None:
        return None if axis == self.axis % x.rank else (Reach(axis), None)

    def value_range(self, x: Range, bias: Range) -> Range | None:
        if x.type.dtype is DType.FLOAT32 or not self.is_on_last_axis(x.type):
            return None
        low, high = (
            (bound.astype(object) << self.fraction_bits) + addend.astype(object)
            for bound, addend in ((x.low, bias.low), (x.high, bias.high))
        )
        return Range.wrapping(self.infer(x.type, bias.type), low, high)

    def relayout(self, permutation: Permutation, x: TensorType, bias: TensorType) -> Relayout:
        moved = replace(self, axis=permutation.index(self.axis % x.rank))
        return Relayout(moved, (permutation, None), (permutation,))

    def bias_axis(self, x: TensorType) -> int:
        return self.axis % x.rank

    def along_time(self, x: TensorType, bias: TensorType) -> Op | None:
        return replace(self, axis=-1) if self.is_on_last_axis(x) else None

    along_one_row = along_time

    def separates_channels(self, x: TensorType, bias: TensorType) -> bool:
        return self.is_on_last_axis(x)


@dataclass(frozen=True, kw_only=True)
class Requantize(Elementwise):
    """Expresses the same real numbers with another scale and zero point, saturating to `dtype`."""

    name = "requantize"
    element_cost = ElementCost.LOOKUP
    means_real_numbers = True
    scale: float
    zero_point: int = 0
    dtype: DType = DType.INT8
    rounding: Rounding = Rounding.DOUBLE

    @requires("The input is quantized, and the output has an integer type of 8 to 32 bits and a positive scale.")
    def _is_quantized(self, x: TensorType) -> bool:
        fits = self.dtype in (DType.INT8, DType.UINT8, DType.INT16, DType.INT32)
        return x.quant is not None and fits and 0 < self.scale < np.inf

    @requires("An int64 input takes reduced rounding.")
    def _product_fits(self, x: TensorType) -> bool:
        return x.dtype is not DType.INT64 or self.rounding is Rounding.REDUCED

    @requires("The input's scale is less than 2**30 times the output's, or 2**7 times with reduced rounding.")
    def _shift_fits(self, x: TensorType) -> bool:
        return bool(x.scales.max() < self.scale * 2.0 ** (7 if self.rounding is Rounding.REDUCED else 30))

    def multiplier(self, x: TensorType) -> Multiplier:
        """Shaped to broadcast against `x`."""
        return Multiplier.of(x.scales / self.scale)

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(x.shape, self.dtype, Quant.per_tensor(self.scale, self.zero_point))

    def evaluate(self, x: Value) -> Array:
        return saturate(self.multiplier(x.type).apply(x.centered, self.rounding) + self.zero_point, self.dtype)

    def value_range(self, x: Range) -> Range | None:
        return None if self.may_wrap(x) else monotonic_range(self, x)

    def may_wrap(self, x: Range) -> bool:
        """Whether an intermediate value can overflow, after which a greater input may give a lesser output."""
        if self.rounding is Rounding.EVEN:
            return False
        exponents, offset = self.multiplier(x.type).exponent, np.abs(x.type.zero_points).max()
        by_channel = x.type.quant is not None and x.type.quant.axis == x.type.rank - 1
        exponent = exponents.ravel() if by_channel else exponents.max()
        growth = 2.0 ** (exponent if self.rounding is Rounding.REDUCED else np.maximum(exponent, 0))
        low, high = x.low.astype(float) - offset, x.high.astype(float) + offset
        too_wide = max(-low.min(), high.max()) > 2.0**47
        return bool(too_wide or (low * growth < -(2.0**31)).any() or (high * growth >= 2.0**31).any())


@dataclass(frozen=True, kw_only=True)
class Clamping(Elementwise):
    """An activation that only limits the stored values."""

    element_cost = ElementCost.FREE
    means_real_numbers = True

    def bounds(self, x: TensorType) -> tuple[float, float]:
        raise NotImplementedError

    def infer(self, x: TensorType) -> TensorType:
        return x

    def evaluate(self, x: Value) -> Array:
        low, high = self.bounds(x.type)
        if x.type.dtype is DType.FLOAT32:  # the sign of a zero that np.clip gives depends on the machine
            return np.where(x.data < low, low, np.where(x.data > high, high, x.data))
        return np.asarray(np.clip(x.data, low, high))

    def value_range(self, x: Range) -> Range | None:
        return monotonic_range(self, x) if x.type.dtype.is_integer else None

    def clamps_to(self, x: TensorType) -> tuple[float, float]:
        return self.bounds(x)


@dataclass(frozen=True, kw_only=True)
class Clamp(Clamping):
    """Limits stored values to `low` to `high`, inclusive. ReLU6 and its kin are this. NaN stays NaN."""

    name = "clamp"
    low: int | float
    high: int | float

    @requires("The input is float32, or of an integer type that holds both bounds. `low` is at most `high`.")
    def _bounds_fit(self, x: TensorType) -> bool:
        if x.dtype is DType.FLOAT32:
            return self.low <= self.high
        are_whole = x.dtype.is_integer and not any(isinstance(each, float) for each in (self.low, self.high))
        return are_whole and x.dtype.limits[0] <= self.low <= self.high <= x.dtype.limits[1]

    def bounds(self, x: TensorType) -> tuple[float, float]:
        if x.dtype is not DType.FLOAT32:
            return self.low, self.high
        with np.errstate(over="ignore"):
            return float(np.float32(self.low)), float(np.float32(self.high))

    def lowered_attributes(self, offset: int) -> dict[str, Any]:
        return {"low": self.low - offset, "high": self.high - offset}


@dataclass(frozen=True, kw_only=True)
class Relu(Clamping):
    """Replaces negative real numbers by zero."""

    name = "relu"

    @requires("The input is numeric, with one zero point.")
    def _has_one_zero(self, x: TensorType) -> bool:
        return x.dtype is not DType.BOOL and np.ptp(x.zero_points) == 0

    def bounds(self, x: TensorType) -> tuple[float, float]:
        return int(x.zero_points.flat[0]), x.dtype.limits[1] if x.dtype.is_integer else np.inf
