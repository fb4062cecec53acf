"""The step that layer, instance, group and RMS normalisation have in common, and batch normalisation."""

import itertools
import math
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
    Shape,
    TensorType,
    Value,
    requires,
    row_count,
)
from aotc.ir.rows import row_axes
from aotc.ops.fixed_math import inverse_sqrt
from aotc.ops.fixed_point import saturate, shift_right_to_even
from aotc.ops.float_error import magnitudes, sum_error
from aotc.ops.rescaling import BYTES, numbers

ROOT_BITS = 4  # fractional bits of a deviation, which the variance has twice over


@dataclass(frozen=True, kw_only=True)
class Standardize(Op):
    """`(x - mean) / sqrt(variance + epsilon)` over `axes`. Unless `centered`, the mean is taken to be 0.

    Of integers the sums are exact, and the output is int16, whose scale is the least power of two that holds any
    result.
    """

    name = "standardize"
    means_real_numbers = True
    axes: Shape
    epsilon: float = 0.0
    centered: bool = True

    @requires("The input is float32, or int8 or uint8 with one scale, and `axes` names some of its axes, in order.")
    def _axes_exist(self, x: TensorType) -> bool:
        exist = self.axes and self.axes == tuple(axis for axis in range(x.rank) if axis in self.axes)
        return bool(exist) and (x.dtype is DType.FLOAT32 or (x.dtype in BYTES and x.is_per_tensor))

    @requires("The axes are neighbours, or are two such runs of which one is last.")
    def _is_nested_simply(self, x: TensorType) -> bool:
        return len(self.loops(x)) == 4

    @requires("For integers, each mean is of at most 2**18 elements, and `epsilon` is from 0 to 2**16 squared steps.")
    def _variance_fits(self, x: TensorType) -> bool:
        return not x.quant or (
            self.count(x) <= 2**18 and self.epsilon >= 0 and math.sqrt(self.epsilon) <= 256 * x.scale
        )

    def loops(self, x: TensorType) -> Shape:
        """The input's shape with neighbours merged, so that the second and the fourth axis are those to go over."""
        long_axes = [axis for axis in reversed(range(x.rank)) if x.shape[axis] > 1]
        lengths: list[int] = []
        for is_reduced, run in itertools.groupby(long_axes, lambda axis: axis in self.axes):
            lengths += [1] * (not lengths and not is_reduced) + [math.prod(x.shape[axis] for axis in run)]
        if len(lengths) == 2:
            lengths[1:1] = [1, 1]
        return (1,) * (4 - len(lengths)) + tuple(reversed(lengths))

    def count(self, x: TensorType) -> int:
        return math.prod(x.shape[axis] for axis in self.axes)

    def fraction_bits(self, x: TensorType) -> int:
        """No result is greater than the square root of the count."""
        return 15 - (self.count(x).bit_length() + 1) // 2

    def stored_epsilon(self, x: TensorType) -> int:
        return max(round((math.sqrt(self.epsilon) / x.scale * self.count(x)) ** 2 * 4**ROOT_BITS), 1)

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(x.shape, DType.INT16, Quant.per_tensor(2.0 ** -self.fraction_bits(x))) if x.quant else x

    def evaluate(self, x: Value) -> Array:
        count, values = self.count(x.type), numbers(x)
        if x.type.dtype is DType.FLOAT32:
            values -= values.mean(self.axes, keepdims=True) if self.centered else 0
            return np.asarray(values / np.sqrt(np.square(values).mean(self.axes, keepdims=True) + self.epsilon))
        total = values.sum(self.axes, keepdims=True) * self.centered
        variance = count * np.square(values).sum(self.axes, keepdims=True) - total * total
        variance = (variance << 2 * ROOT_BITS) + self.stored_epsilon(x.type)
        dropped = sum(variance >> 2 * pairs >= 2**31 for pairs in range(16))
        inverse = inverse_sqrt(variance >> 2 * dropped)
        shift = 31 - inverse.exponent + dropped - ROOT_BITS - self.fraction_bits(x.type)
        return saturate(shift_right_to_even((count * values - total) * inverse.mantissa, shift), DType.INT16)

    def is_exact(self, x: TensorType) -> bool:
        return x.dtype is not DType.FLOAT32

    def rounding_error(self, x: Value) -> Array:
        """An error in the mean shifts each value, and adds its square to the variance."""
        count, values = self.count(x.type), numbers(x)
        shift = self.centered * sum_error(magnitudes(x).data.sum(self.axes, keepdims=True), count) / count
        values -= self.centered * values.mean(self.axes, keepdims=True)
        squares = (np.square(values) + self.epsilon).sum(self.axes, keepdims=True)
        relative = (sum_error(squares, count + 4) + count * shift**2) / squares
        return np.asarray((shift + np.abs(values) * relative) * (1 + relative) / np.sqrt(squares / count))

    def rows_needed(self, x: TensorType) -> tuple[RowSpans, ...] | None:
        is_within_rows = all(axis >= row_axes(x.shape) for axis in self.axes)
        return (RowSpans.same(row_count(x.shape)),) if is_within_rows else None

    def along_one_row(self, x: TensorType) -> Op | None:
        return replace(self, axes=tuple(axis + 1 for axis in self.axes)) if self.rows_needed(x) else None

    def reach_along(self, axis: int, x: TensorType) -> Reaches | None:
        return None if axis in self.axes else (Reach(axis),)

    def relayout(self, permutation: Permutation, x: TensorType) -> Relayout | None:
        moved = replace(self, axes=tuple(sorted(map(permutation.index, self.axes))))
        fits = moved._is_nested_simply(x.with_shape([x.shape[axis] for axis in permutation]))
        return Relayout(moved, (permutation,), (permutation,)) if fits else None


@dataclass(frozen=True, kw_only=True)
class BatchNorm(Op):
    """`(x - mean) / sqrt(variance + epsilon) * gains + offsets`, with one of each for each index of `axis`."""

    name = "batch_norm"
    axis: int = -1
    epsilon: float = 0.0

    @requires("All operands are float32, and all but the input are vectors as long as its `axis`.")
    def _lengths_agree(self, x: TensorType, *vectors: TensorType) -> bool:
        is_usable = x.dtype is DType.FLOAT32 and -x.rank <= self.axis < x.rank
        return is_usable and set(vectors) == {x.with_shape([x.shape[self.axis]])}

    def as_affine(self, rank: int, gains: Array, offsets: Array, mean: Array, variance: Array) -> tuple[Array, Array]:
        """What the input is multiplied by and what is then added, in float64 and shaped to broadcast against it."""
        factors, shape = (
            gains / np.sqrt(variance.astype(np.float64) + self.epsilon),
            [1] * (rank - 1 - self.axis % rank),
        )
        return factors.reshape(-1, *shape), (offsets - mean * factors).reshape(-1, *shape)

    def infer(
        self, x: TensorType, gains: TensorType, offsets: TensorType, mean: TensorType, variance: TensorType
    ) -> TensorType:
        return x

    def evaluate(self, x: Value, *vectors: Value) -> Array:
        factors, addends = self.as_affine(x.type.rank, *(each.data for each in vectors))
        return np.asarray(x.data * factors.astype(np.float32) + addends.astype(np.float32))
