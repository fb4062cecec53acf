"""Pools: each channel's maximum or average under a sliding window."""

import functools
import math
from dataclasses import dataclass, replace

import numpy as np

from aotc.ir import Array, DType, Op, Permutation, Range, Relayout, RowSpans, Shape, TensorType, Value, requires
from aotc.ops.fixed_point import divide_away
from aotc.ops.window import Layout, Padding, Window


@dataclass(frozen=True, kw_only=True)
class Pool(Op):
    """`size` has an entry for each of one or two spatial axes. Strides default to it, and padding to none."""

    size: Shape
    strides: Shape = ()
    padding: Padding = ()
    layout: Layout = Layout.NHWC

    @property
    def window(self) -> Window:
        rank = len(self.size)
        return Window(self.size, self.strides or self.size, (1,) * rank, self.padding or ((0, 0),) * rank)

    @requires("The input is int8, uint8 or int16, of rank 3 or 4, with at most one scale.")
    def _input_is_narrow(self, x: TensorType) -> bool:
        return x.dtype in (DType.INT8, DType.UINT8, DType.INT16) and x.rank in (3, 4) and x.scales.size == 1

    @requires("Sizes and strides are positive, padding is less than the size, and the window fits the padded input.")
    def _window_fits(self, x: TensorType) -> bool:
        window = self.window
        return window.fits(self.layout.spatial(x.shape)) and all(
            max(padding) < size for padding, size in zip(window.padding, window.size, strict=True)
        )

    def infer(self, x: TensorType) -> TensorType:
        positions = self.window.positions(self.layout.spatial(x.shape))
        return x.with_shape(self.layout.shape(x.shape[0], positions, self.layout.channels(x.shape)))

    def rows_needed(self, x: TensorType) -> tuple[RowSpans, ...] | None:
        return (self.window.rows_needed(x.shape),) if self.layout is Layout.NHWC else None

    def value_range(self, x: Range) -> Range | None:
        return Range.between(self.infer(x.type), x.low, x.high) if self.layout is Layout.NHWC else None

    def relayout(self, permutation: Permutation, x: TensorType) -> Relayout | None:
        layout = self.layout.after(permutation)
        return Relayout(replace(self, layout=layout), (permutation,), (permutation,)) if layout else None

    def _combine(self, combine: np.ufunc, data: Array, fill: int) -> Array:
        taps = self.window.taps(self.layout.to_nhwc(data), fill)
        return self.layout.from_nhwc(functools.reduce(combine, (under for _, under in taps)))


@dataclass(frozen=True, kw_only=True)
class MaxPool(Pool):
    """The greatest value under the window, leaving padding out."""

    name = "max_pool"

    def evaluate(self, x: Value) -> Array:
        return self._combine(np.maximum, x.data, fill=x.type.dtype.limits[0])


@dataclass(frozen=True, kw_only=True)
class AveragePool(Pool):
    """The mean of the stored values under the window, leaving padding out, with ties away from zero."""

    name = "average_pool"

    @requires("The sum of a window fits in int32.")
    def _sum_fits(self, x: TensorType) -> bool:
        return math.prod(self.size) << 8 * x.dtype.size < 1 << 31

    def evaluate(self, x: Value) -> Array:
        stored = x.data.astype(np.int64)
        return divide_away(self._combine(np.add, stored, fill=0), self._combine(np.add, np.ones_like(stored), fill=0))
