"""Sums of products with weights: convolutions and dense layers. They give accumulators, for `tail` to finish."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from aotc.ir import (
    Array,
    Crop,
    DType,
    Op,
    Permutation,
    Quant,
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
from aotc.ops.float_error import magnitudes, sum_error
from aotc.ops.rescaling import is_narrow, numbers
from aotc.ops.tail import ACCUMULATORS
from aotc.ops.window import Layout, Padding, Window


@dataclass(frozen=True, kw_only=True)
class Linear(Op):
    """Sums `(x - its zero point) * (weights - their zero point)` into `accumulator`, which wraps around.

    Of floats it gives floats, which a kernel may add up in any order.
    """

    has_filters = True
    means_real_numbers = True
    accumulator: DType = DType.INT32

    @requires("The input is int8, uint8 or int16, with one scale; or else it and the weights are both float32.")
    def _input_is_quantized(self, x: TensorType, weights: TensorType) -> bool:
        return is_narrow(x) or x.dtype is weights.dtype is DType.FLOAT32

    @requires("Other weights are int4, int8 or uint8, with one scale, or one for each filter along their first axis.")
    def _weights_are_quantized(self, x: TensorType, weights: TensorType) -> bool:
        fits = weights.dtype in (DType.INT4, DType.INT8, DType.UINT8)
        return not x.quant or (fits and weights.quant is not None and weights.quant.axis in (None, 0))

    @requires("The accumulator is int32 or int64.")
    def _accumulator_is_wide(self, x: TensorType, weights: TensorType) -> bool:
        return self.accumulator in ACCUMULATORS

    def multiplications(self, x: TensorType, weights: TensorType) -> int:
        return self.output_type(x, weights).elements * math.prod(weights.shape[1:])

    def is_exact(self, x: TensorType, weights: TensorType) -> bool:
        return x.dtype is not DType.FLOAT32

    def rounding_error(self, x: Value, weights: Value) -> Array:
        return sum_error(np.asarray(self.evaluate(magnitudes(x), magnitudes(weights))), weights.data[0].size)

    def filter_axis(self, rank: int) -> int:
        """Of the output."""
        return rank - 1

    def _sums(self, shape: Shape, x: TensorType, weights: TensorType) -> TensorType:
        if x.dtype is DType.FLOAT32:
            return x.with_shape(shape)
        scales = x.scale * weights.scales.ravel()
        return TensorType(shape, self.accumulator, Quant.per_axis(scales, 0, self.filter_axis(len(shape))))

    def _sum_range(self, x: Range, weights: Range, sees_padding: bool) -> Range | None:
        """For channels that come last in both operands."""
        if weights.data is None or x.type.dtype is DType.FLOAT32:
            return None
        low, high = x.low - x.type.zero_point, x.high - x.type.zero_point
        if sees_padding:
            low, high = np.minimum(low, 0), np.maximum(high, 0)
        filters, depth = weights.type.shape[0], weights.type.shape[-1]
        groups = len(low) // depth
        taps = Value(weights.type, weights.data).centered_bytes.reshape(groups, filters // groups, -1, depth)
        rising, falling = np.maximum(taps, 0), np.minimum(taps, 0)

        def sums(taps: Array, inputs: Array) -> Array:
            return np.asarray(np.einsum("gftd,gd->gf", taps, inputs.reshape(groups, depth)))

        least, greatest = sums(rising, low) + sums(falling, high), sums(rising, high) + sums(falling, low)
        return Range.wrapping(self.output_type(x.type, weights.type), least.ravel(), greatest.ravel())


@dataclass(frozen=True, kw_only=True)
class Dense(Linear):
    """Multiplies each vector along the input's last axis by `weights[filters, depth]`, less both zero points."""

    name = "dense"
    multiplies_matrices = True

    @requires("The weights are a matrix whose rows are as long as the input's last axis.")
    def _depths_agree(self, x: TensorType, weights: TensorType) -> bool:
        return weights.rank == 2 and x.shape[-1:] == weights.shape[1:]

    def infer(self, x: TensorType, weights: TensorType) -> TensorType:
        return self._sums((*x.shape[:-1], weights.shape[0]), x, weights)

    def evaluate(self, x: Value, weights: Value) -> Array:
        return exact_matmul(numbers(x), numbers(weights).T)

    def rows_needed(self, x: TensorType, weights: TensorType) -> tuple[RowSpans, ...]:
        return RowSpans.same(row_count(x.shape)), RowSpans.every(row_count(x.shape), weights.shape[0])

    def reach_along(self, axis: int, x: TensorType, weights: TensorType) -> Reaches | None:
        return (Reach(axis), None) if axis < x.rank - 1 else None

    def value_range(self, x: Range, weights: Range) -> Range | None:
        return self._sum_range(x, weights, sees_padding=False)

    def relayout(self, permutation: Permutation, x: TensorType, weights: TensorType) -> Relayout | None:
        return Relayout(self, (permutation, None), (permutation,)) if permutation[-1] == x.rank - 1 else None

    def along_one_row(self, x: TensorType, weights: TensorType) -> Op:
        return self

    def filters_last_axis(self) -> bool:
        return True


@dataclass(frozen=True, kw_only=True)
class Conv(Linear):
    """A convolution over any number of spatial axes."""

    slides_window = True
    spatial_rank: ClassVar[int]
    strides: Shape
    dilations: Shape
    padding: Padding
    layout: Layout = Layout.NHWC

    @requires("The input and the weights have two axes besides the spatial ones.")
    def _ranks_agree(self, x: TensorType, weights: TensorType) -> bool:
        return x.rank == weights.rank == self.spatial_rank + 2

    @requires("The weights' depth divides the input's channels into groups, and the groups share the filters equally.")
    def _groups_are_whole(self, x: TensorType, weights: TensorType) -> bool:
        groups, left_over = divmod(self.layout.channels(x.shape), self.layout.channels(weights.shape))
        return not left_over and weights.shape[0] % groups == 0

    @requires("Strides and dilations are positive, padding is not negative, and the kernel fits the padded input.")
    def _window_fits(self, x: TensorType, weights: TensorType) -> bool:
        return self.window(weights).fits(self.layout.spatial(x.shape))

    def filter_axis(self, rank: int) -> int:
        return self.layout.channel_axis(rank)

    def window(self, weights: TensorType) -> Window:
        return Window(self.layout.spatial(weights.shape), self.strides, self.dilations, self.padding)

    def infer(self, x: TensorType, weights: TensorType) -> TensorType:
        positions = self.window(weights).positions(self.layout.spatial(x.shape))
        shape = self.layout.shape(x.shape[0], positions, weights.shape[0])
        return self._sums(shape, x, weights)

    def evaluate(self, x: Value, weights: Value) -> Array:
        image, filters = self.layout.to_nhwc(numbers(x)), self.layout.to_nhwc(numbers(weights))
        depth = filters.shape[-1]
        groups = image.shape[-1] // depth
        by_tap, sums = np.moveaxis(filters, 0, -2), np.zeros((), np.int64)
        for tap, under in self.window(weights.type).taps(image, fill=0):
            pixels = under.reshape(-1, groups, depth).transpose(1, 0, 2)
            products = exact_matmul(pixels, by_tap[tap].reshape(groups, -1, depth).transpose(0, 2, 1))
            sums = sums + products.transpose(1, 0, 2).reshape(*under.shape[:-1], -1)
        return self.layout.from_nhwc(sums)

    def rows_needed(self, x: TensorType, weights: TensorType) -> tuple[RowSpans, ...] | None:
        if self.layout is not Layout.NHWC:
            return None
        spans = self.window(weights).rows_needed(x.shape)
        return spans, RowSpans.every(len(spans.first), row_count(weights.shape))

    def reach_along(self, axis: int, x: TensorType, weights: TensorType) -> Reaches | None:
        reach = self.window(weights).reach_along(axis, self.layout)
        return (reach, None) if reach else None

    def cropped(self, crop: Crop, x: TensorType, weights: TensorType) -> Op:
        return replace(self, padding=self.window(weights).cropped_padding(crop, self.layout))

    def value_range(self, x: Range, weights: Range) -> Range | None:
        return self._sum_range(x, weights, self.reads_padding()) if self.layout is Layout.NHWC else None

    def relayout(self, permutation: Permutation, x: TensorType, weights: TensorType) -> Relayout | None:
        layout = self.layout.after(permutation)
        return Relayout(replace(self, layout=layout), (permutation, permutation), (permutation,)) if layout else None

    def filters_last_axis(self) -> bool:
        return self.layout is Layout.NHWC

    def along_one_row(self, x: TensorType, weights: TensorType) -> Op | None:
        if not (row := self.window(weights).along_one_row(x.shape, self.layout)):
            return None
        return Conv2D(strides=row.strides, dilations=row.dilations, padding=row.padding, accumulator=self.accumulator)

    def reads_padding(self) -> bool:
        return any(map(any, self.padding))

    def swept_elements(self, x: TensorType, weights: TensorType) -> int:
        return self.window(weights).swept_elements(x.shape, self.layout)


@dataclass(frozen=True, kw_only=True)
class Conv2D(Conv):
    """Slides `weights[filters, height, width, depth]` over an image, less both zero points. Padding counts as zero.

    In the NCHW layout the weights are `[filters, depth, height, width]`. A depth less than the input's channels makes
    it a grouped convolution, and a depth of 1 a depthwise one.
    """

    name = "conv2d"
    spatial_rank = 2
    strides: Shape = (1, 1)
    dilations: Shape = (1, 1)
    padding: Padding = ((0, 0), (0, 0))

    def along_time(self, x: TensorType, weights: TensorType) -> Op | None:
        if not (row := self.window(weights).along_time(x.shape, self.layout)):
            return None
        return Conv1D(strides=row.strides, dilations=row.dilations, padding=row.padding, accumulator=self.accumulator)


@dataclass(frozen=True, kw_only=True)
class Conv1D(Conv):
    """As `conv2d`, over one spatial axis."""

    name = "conv1d"
    spatial_rank = 1
    strides: Shape = (1,)
    dilations: Shape = (1,)
    padding: Padding = ((0, 0),)


def exact_matmul(a: Array, b: Array) -> Array:
    """A matrix product. For integers float64 is far faster, and exact while every partial sum is under 2**53."""
    if a.dtype.kind == "f" or float(np.abs(a).max()) * float(np.abs(b).max()) * a.shape[-1] >= 2**53:
        return np.asarray(a @ b)
    return np.asarray(a.astype(np.float64) @ b.astype(np.float64)).astype(np.int64)
