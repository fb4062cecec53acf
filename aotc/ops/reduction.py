"""Reductions over any axes: sum, mean, maximum, minimum, and where the extreme is."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from aotc.ir import (
    Array,
    DType,
    Op,
    Permutation,
    Range,
    Reach,
    Reaches,
    Relayout,
    RowSpans,
    Shape,
    TensorType,
    Value,
    requires,
    row_count,
)
from aotc.ir.rows import row_axes
from aotc.ops.fixed_point import Multiplier, Rounding
from aotc.ops.rescaling import NARROW, Rescaling, is_narrow


@dataclass(frozen=True, kw_only=True)
class Reduction(Op):
    """Combines the elements along `axes`, which with `keep_dims` remain with a length of 1."""

    is_average: ClassVar[bool] = False  # whether it divides by the number of elements
    gives_position: ClassVar[bool] = False  # of an element, in place of a value

    axes: Shape
    keep_dims: bool = False

    @requires("The input has at most one scale, and `axes` names some of its axes, each once.")
    def _axes_exist(self, x: TensorType) -> bool:
        exist = all(-x.rank <= axis < x.rank for axis in self.axes)
        return x.scales.size == 1 and exist and len(set(self.reduced(x))) == len(self.axes) > 0

    def reduced(self, x: TensorType) -> Shape:
        """The axes, in order and none negative."""
        return tuple(sorted(axis % x.rank for axis in self.axes))

    def count(self, x: TensorType) -> int:
        """How many elements make each result."""
        return math.prod(x.shape[axis] for axis in self.axes)

    def result_shape(self, x: TensorType) -> Shape:
        reduced = self.reduced(x)
        return tuple(1 if axis in reduced else x.shape[axis] for axis in self._result_axes(range(x.rank), x))

    def rows_needed(self, x: TensorType) -> tuple[RowSpans, ...]:
        sources = np.arange(row_count(x.shape)).reshape(x.shape[: row_axes(x.shape)] + (1,) * x.rank)
        sources = np.broadcast_to(sources.reshape(sources.shape[: x.rank]), x.shape)
        rows = row_count(self.result_shape(x))
        first, last = (extreme(sources, self.reduced(x)).reshape(rows, -1) for extreme in (np.min, np.max))
        return (RowSpans(first.min(1), last.max(1) + 1),)

    def reach_along(self, axis: int, x: TensorType) -> Reaches | None:
        own = self._result_axes(range(x.rank), x)[axis]
        return None if own in self.reduced(x) else (Reach(own),)

    def relayout(self, permutation: Permutation, x: TensorType) -> Relayout:
        moved = replace(self, axes=tuple(sorted(permutation.index(axis) for axis in self.reduced(x))))
        remaining = self._result_axes(permutation, x)
        return Relayout(moved, (permutation,), (tuple(map(sorted(remaining).index, remaining)),))

    def along_one_row(self, x: TensorType) -> Op | None:
        reduced = self.reduced(x)
        input_gains_axis = self.keep_dims or row_count(self.result_shape(x)) == 1
        if not input_gains_axis or not (reduced[0] == 1 or (self.keep_dims and reduced[0] >= row_axes(x.shape))):
            return None
        return replace(self, axes=tuple(axis + 1 for axis in reduced))

    def along_last_axis(self, x: TensorType) -> Op | None:
        return replace(self, axes=(-1,)) if self.keep_dims and self.reduced(x) == (x.rank - 1,) else None

    def _keeps_last_axis(self, x: TensorType) -> bool:
        return x.rank - 1 not in self.reduced(x)

    def _result_axes(self, axes: Shape | range, x: TensorType) -> list[int]:
        return [axis for axis in axes if self.keep_dims or axis not in self.reduced(x)]

    def _gathered(self, x: Value, data: Array) -> Array:
        """In the result's shape, with each result's elements in order along one more axis."""
        last = np.moveaxis(data, self.reduced(x.type), range(-len(self.axes), 0))
        return last.reshape(*self.result_shape(x.type), -1)

    def _bounds(self, x: Range) -> tuple[Array, Array]:
        """On the elements that make each channel of the result."""
        return (x.low, x.high) if self._keeps_last_axis(x.type) else (x.low.min(), x.high.max())


@dataclass(frozen=True, kw_only=True)
class Summing(Rescaling, Reduction):
    """Quantized numbers are summed exactly, then requantized to `dtype`. Floats are added in order. Integers wrap."""

    dtype: DType | None = None
    rounding: Rounding = Rounding.DOUBLE

    @requires("A `dtype` has 8 or 16 bits, and needs a scale.")
    def _dtype_is_narrow(self, x: TensorType) -> bool:
        return self.dtype is None or (self.dtype in NARROW and self.scale is not None)

    @requires("The input is float32, plain int32, or 8 or 16 bits with one scale. The rounding is double or even.")
    def _is_numeric(self, x: TensorType) -> bool:
        is_plain = x.dtype in (DType.FLOAT32, DType.INT32) and x.quant is None
        return (is_plain or is_narrow(x)) and self.rounding is not Rounding.REDUCED

    @requires("A quantized sum fits in int32, and the input's scale is less than 2**30 times the output's.")
    def _sum_fits(self, x: TensorType) -> bool:
        return not x.quant or (self._greatest_sum(x) < 2**31 and x.scale < 2**30 * self.result_scale(x))

    def multiplier(self, x: TensorType) -> Multiplier:
        """From the sum to the result."""
        return Multiplier.of(x.scale / self.result_scale(x))

    def result_dtype(self, x: TensorType) -> DType:
        return self.dtype or x.dtype

    def infer(self, x: TensorType) -> TensorType:
        return self.result_type(x, self.result_shape(x))

    def evaluate(self, x: Value) -> Array:
        if x.type.quant:
            return self._requantized(self._gathered(x, x.centered).sum(-1), x.type)
        total = 0 + np.cumsum(self._gathered(x, x.data), -1, dtype=x.data.dtype)[..., -1]
        return np.asarray(total / np.float32(self.count(x.type)) if self.is_average else total)

    def separates_channels(self, x: TensorType) -> bool:
        return self._keeps_last_axis(x)

    def value_range(self, x: Range) -> Range | None:
        if not x.type.quant or self.multiplier(x.type).may_wrap(self._greatest_sum(x.type)):
            return None
        sums = ((bound - x.type.zero_point) * self.count(x.type) for bound in self._bounds(x))
        return Range.between(self.infer(x.type), *(self._requantized(total, x.type) for total in sums))

    def _greatest_sum(self, x: TensorType) -> int:
        return self.count(x) * max(abs(limit - x.zero_point) for limit in x.dtype.limits)

    def _requantized(self, total: Array, x: TensorType) -> Array:
        return self.stored(self.multiplier(x).apply(total, self.rounding), x)


@dataclass(frozen=True, kw_only=True)
class Sum(Summing):
    """The sum along `axes`."""

    name = "sum"


@dataclass(frozen=True, kw_only=True)
class Mean(Summing):
    """The mean along `axes`. For quantized numbers, the division is part of the multiplier."""

    name = "mean"
    is_average = True

    @requires("The input is float32 or quantized.")
    def _is_real(self, x: TensorType) -> bool:
        return x.dtype is not DType.INT32

    def multiplier(self, x: TensorType) -> Multiplier:
        count = self.count(x)
        if self.rounding is Rounding.EVEN:
            return Multiplier.of(x.scale / self.result_scale(x) / count)
        of_sum = super().multiplier(x)
        shift = min(count.bit_length() - 1, 31 + int(of_sum.exponent))
        return Multiplier((of_sum.mantissa << shift) // count, of_sum.exponent - shift)


@dataclass(frozen=True, kw_only=True)
class Extreme(Reduction):
    """Only compares stored values. The first of equals wins, and NaN only if it comes first."""

    means_real_numbers = True
    is_maximum: ClassVar[bool]

    def _positions(self, elements: Array) -> Array:
        if elements.dtype == np.float32:
            losing = -np.inf if self.is_maximum else np.inf
            is_later = np.arange(elements.shape[-1]) > 0
            elements = np.where(np.isnan(elements) & is_later, losing, elements)
        return np.asarray(elements.argmax(-1) if self.is_maximum else elements.argmin(-1))


@dataclass(frozen=True, kw_only=True)
class ExtremeValue(Extreme):
    def infer(self, x: TensorType) -> TensorType:
        return x.with_shape(self.result_shape(x))

    def evaluate(self, x: Value) -> Array:
        elements = self._gathered(x, x.data)
        return np.take_along_axis(elements, self._positions(elements)[..., None], -1)[..., 0]

    def separates_channels(self, x: TensorType) -> bool:
        return self._keeps_last_axis(x)

    def value_range(self, x: Range) -> Range:
        return Range.between(self.infer(x.type), *self._bounds(x))


@dataclass(frozen=True, kw_only=True)
class ReduceMax(ExtremeValue):
    """The greatest element along `axes`."""

    name = "reduce_max"
    is_maximum = True


@dataclass(frozen=True, kw_only=True)
class ReduceMin(ExtremeValue):
    """The least element along `axes`."""

    name = "reduce_min"
    is_maximum = False


@dataclass(frozen=True, kw_only=True)
class ExtremePosition(Extreme):
    gives_position = True
    dtype: DType = DType.INT32

    @requires("There is one axis, and the output is int32 or int64.")
    def _gives_index(self, x: TensorType) -> bool:
        return len(self.axes) == 1 and self.dtype in (DType.INT32, DType.INT64)

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(self.result_shape(x), self.dtype)

    def evaluate(self, x: Value) -> Array:
        return self._positions(self._gathered(x, x.data))

    def value_range(self, x: Range) -> Range:
        return Range.between(self.infer(x.type), 0, self.count(x.type) - 1)


@dataclass(frozen=True, kw_only=True)
class ArgMax(ExtremePosition):
    """The index of the first greatest element along the one axis in `axes`."""

    name = "arg_max"
    is_maximum = True


@dataclass(frozen=True, kw_only=True)
class ArgMin(ExtremePosition):
    """The index of the first least element along the one axis in `axes`."""

    name = "arg_min"
    is_maximum = False
