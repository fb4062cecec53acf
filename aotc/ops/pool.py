"""Pools: each channel's maximum or average under a sliding window."""

import functools
import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from aotc.ir import (
    Array,
    Crop,
    DType,
    Op,
    Permutation,
    Range,
    Reaches,
    Relayout,
    RowSpans,
    Shape,
    TensorType,
    Value,
    requires,
)
from aotc.ops.fixed_point import Multiplier, Rounding, divide_away
from aotc.ops.float_error import LEAST_NORMAL, magnitudes, sum_error
from aotc.ops.rescaling import NARROW, Rescaling, numbers
from aotc.ops.window import Layout, Padding, Window


@dataclass(frozen=True, kw_only=True)
class Pool(Op):
    """`size` has an entry for each of one or two spatial axes. Strides default to it, and padding to none."""

    carries_stored_values = True
    slides_window = True
    is_average: ClassVar[bool] = False

    size: Shape
    strides: Shape = ()
    padding: Padding = ()
    layout: Layout = Layout.NHWC

    @property
    def window(self) -> Window:
        rank = len(self.size)
        return Window(self.size, self.strides or self.size, (1,) * rank, self.padding or ((0, 0),) * rank)

    def _under(self, window: Window) -> Self:
        """The inverse of `window`."""
        return replace(self, size=window.size, strides=window.strides, padding=window.padding)

    @requires("The input is int8, uint8, int16 or float32, of rank 3 or 4, with at most one scale.")
    def _input_is_narrow(self, x: TensorType) -> bool:
        return x.dtype in (*NARROW, DType.FLOAT32) and x.rank in (3, 4) and x.scales.size == 1

    @requires("Sizes and strides are positive, padding is less than the size, and the window fits the padded input.")
    def _window_fits(self, x: TensorType) -> bool:
        window = self.window
        return window.fits(self.layout.spatial(x.shape)) and all(
            max(padding) < size for padding, size in zip(window.padding, window.extent, strict=True)
        )

    def infer(self, x: TensorType) -> TensorType:
        positions = self.window.positions(self.layout.spatial(x.shape))
        return x.with_shape(self.layout.shape(x.shape[0], positions, self.layout.channels(x.shape)))

    def is_exact(self, x: TensorType) -> bool:
        return x.dtype is not DType.FLOAT32

    def rows_needed(self, x: TensorType) -> tuple[RowSpans, ...] | None:
        return (self.window.rows_needed(x.shape),) if self.layout is Layout.NHWC else None

    def reach_along(self, axis: int, x: TensorType) -> Reaches | None:
        reach = self.window.reach_along(axis, self.layout)
        return (reach,) if reach else None

    def cropped(self, crop: Crop, x: TensorType) -> Self:
        return replace(self, padding=self.window.cropped_padding(crop, self.layout))

    def relayout(self, permutation: Permutation, x: TensorType) -> Relayout | None:
        layout = self.layout.after(permutation)
        return Relayout(replace(self, layout=layout), (permutation,), (permutation,)) if layout else None

    def along_time(self, x: TensorType) -> Self | None:
        row = self.window.along_time(x.shape, self.layout)
        return self._under(row) if row else None

    def along_one_row(self, x: TensorType) -> Self | None:
        row = self.window.along_one_row(x.shape, self.layout)
        return self._under(row) if row else None

    def separates_channels(self, x: TensorType) -> bool:
        return self.layout is Layout.NHWC

    def swept_elements(self, x: TensorType) -> int:
        return self.window.swept_elements(x.shape, self.layout)

    def _input_range(self, x: Range) -> Range | None:
        return Range.between(self.infer(x.type), x.low, x.high) if self.layout is Layout.NHWC else None

    def _combine(self, combine: np.ufunc, data: Array, fill: float) -> Array:
        taps = self.window.trimmed(self.layout.spatial(data.shape)).taps(self.layout.to_nhwc(data), fill)
        return self.layout.from_nhwc(functools.reduce(combine, (under for _, under in taps)))


@dataclass(frozen=True, kw_only=True)
class MaxPool(Pool):
    """The greatest value under the window, leaving padding out."""

    name = "max_pool"
    means_real_numbers = True
    dilations: Shape = ()

    @property
    def window(self) -> Window:
        return replace(super().window, dilations=self.dilations or (1,) * len(self.size))

    def _under(self, window: Window) -> Self:
        return replace(super()._under(window), dilations=window.dilations if self.dilations else ())

    @requires("Only a float32 input takes dilations.")
    def _is_dense(self, x: TensorType) -> bool:
        return x.dtype is DType.FLOAT32 or not self.dilations

    def evaluate(self, x: Value) -> Array:
        return self._combine(np.maximum, x.data, fill=x.type.dtype.limits[0] if x.type.dtype.is_integer else -np.inf)

    def rounding_error(self, x: Value) -> Array:
        """None to speak of, but cores differ over NaN and the sign of zero."""
        return np.where(np.isnan(self.evaluate(x)), np.nan, LEAST_NORMAL)

    def value_range(self, x: Range) -> Range | None:
        return self._input_range(x)


@dataclass(frozen=True, kw_only=True)
class AveragePool(Rescaling, Pool):
    """The mean under the window, leaving padding out.

    With double rounding, as in TFLite, it is the mean of the stored values, with ties away from zero, or with
    `ties_up` upwards, as they go for uint8. With even rounding it is the mean of the real numbers, requantized, and
    `counted_padding` says how much of the padding next to the input counts as zeros.
    """

    name = "average_pool"
    is_average = True
    rounding: Rounding = Rounding.DOUBLE
    ties_up: bool = False
    counted_padding: Padding = ()

    @requires("The sum of a window fits in int32.")
    def _sum_fits(self, x: TensorType) -> bool:
        return x.dtype is DType.FLOAT32 or math.prod(self.size) << 8 * x.dtype.size < 1 << 31

    @requires("A new scale or counted padding takes even rounding. The scale is more than 2**-30 times the input's.")
    def _rounding_fits(self, x: TensorType) -> bool:
        if self.rounding is Rounding.EVEN:
            return not self.ties_up and x.scale < 2**30 * self.result_scale(x)
        return self.rounding is Rounding.DOUBLE and self.scale is None and not self.counted_padding

    @requires("Counted padding is part of the padding.")
    def _counts_own_padding(self, x: TensorType) -> bool:
        counted, padding = np.array(self.counted_padding), np.array(self.window.padding)
        return not counted.size or (
            counted.shape == padding.shape and bool(((counted >= 0) & (counted <= padding)).all())
        )

    def counts(self, x: TensorType) -> list[Array]:
        """For each spatial axis, how many places count at each position of the window. The divisor is their product."""
        window, spatial, counts = self.window, self.layout.spatial(x.shape), []
        for axis, positions in enumerate(window.positions(spatial)):
            before, after = self.counted_padding[axis] if self.counted_padding else (0, 0)
            starts = np.arange(positions) * window.strides[axis] - window.padding[axis][0]
            counts.append(np.minimum(starts + self.size[axis], spatial[axis] + after) - np.maximum(starts, -before))
        return counts

    def multiplier(self, x: TensorType, divisors: Array | int) -> Multiplier:
        """For even rounding."""
        return Multiplier.of(x.scale / self.result_scale(x) / divisors)

    def infer(self, x: TensorType) -> TensorType:
        return self.result_type(x, super().infer(x).shape)

    def evaluate(self, x: Value) -> Array:
        divisors = self.layout.from_nhwc(functools.reduce(np.multiply.outer, self.counts(x.type))[None, ..., None])
        if x.type.dtype is DType.FLOAT32:
            return np.asarray(self._combine(np.add, numbers(x), fill=0) / divisors)
        if self.rounding is Rounding.EVEN:
            total = self._combine(np.add, x.centered, fill=0)
            return self.stored(self.multiplier(x.type, divisors).apply(total, self.rounding), x.type)
        total = self._combine(np.add, x.data.astype(np.int64), fill=0)
        return (total + divisors // 2) // divisors if self.ties_up else divide_away(total, divisors)

    def rounding_error(self, x: Value) -> Array:
        terms = math.prod(self.size)
        return sum_error(terms * self.evaluate(magnitudes(x)), terms) / terms

    def value_range(self, x: Range) -> Range | None:
        if self.rounding is Rounding.DOUBLE or self.layout is not Layout.NHWC or not x.type.quant:
            return self._input_range(x)
        low, high = x.low - x.type.zero_point, x.high - x.type.zero_point
        if self.counted_padding:
            low, high = np.minimum(low, 0), np.maximum(high, 0)
        ratio = x.type.scale / self.result_scale(x.type)
        low, high = np.floor(low * ratio + 0.49), np.ceil(high * ratio - 0.49)
        return Range.between(self.infer(x.type), self.stored(low, x.type), self.stored(high, x.type))

    def cropped(self, crop: Crop, x: TensorType) -> Self:
        padding = self.window.cropped_padding(crop, self.layout)
        counted = np.minimum(self.counted_padding, padding).tolist() if self.counted_padding else ()
        return replace(self, padding=padding, counted_padding=tuple(map(tuple, counted)))

    def along_time(self, x: TensorType) -> Self | None:
        pool = super().along_time(x)
        return pool and replace(pool, counted_padding=self.counted_padding[1:])

    def along_one_row(self, x: TensorType) -> Self | None:
        pool, width = super().along_one_row(x), math.prod(x.shape[2:-1])
        counted = [((0, 0), (before * width, after * width)) for before, after in self.counted_padding[:1]]
        return pool and replace(pool, counted_padding=counted[0] if counted else ())

    def lowered_attributes(self, offset: int) -> dict[str, Any]:
        """Away from zero is up, for values that were never negative."""
        return {"ties_up": True} if self.rounding is Rounding.DOUBLE else {}
