"""Operators that copy elements more than once, or between axes: the less common kinds of movement."""

import math
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

import numpy as np

from aotc.ir import (
    Array,
    DType,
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
from aotc.ops.movement import Movement, Padded
from aotc.ops.rearrangement import Permuting, Separable


class Mirror(StrEnum):
    REFLECT = "reflect"  # c b | a b c
    SYMMETRIC = "symmetric"  # b a | a b c
    EDGE = "edge"  # a a | a b c


@dataclass(frozen=True, kw_only=True)
class MirrorPad(Padded):
    """Adds `padding[axis] = (before, after)` elements to each axis, copied from the input as in `numpy.pad`."""

    name = "mirror_pad"
    mode: Mirror = Mirror.REFLECT

    def source_indices(self, x: TensorType) -> tuple[Array, ...]:
        return tuple(self._pad(np.arange(length), each) for length, each in zip(x.shape, self.padding, strict=True))

    def evaluate(self, x: Value) -> Array:
        return self._pad(x.data, self.padding)

    def reach_along(self, axis: int, x: TensorType) -> Reaches:
        return (Reach(axis, start=-self.padding[axis][0], least_inside=max(self.padding[axis]) + 1),)

    def _pad(self, data: Array, padding: Any) -> Array:
        mode: Any = self.mode.value
        return np.asarray(np.pad(data, padding, mode))


@dataclass(frozen=True, kw_only=True)
class Repeating(Movement, Separable):
    repeats: Shape

    @requires("There is a positive number of repeats for each axis.")
    def _covers_axes(self, x: TensorType) -> bool:
        return len(self.repeats) == x.rank and min(self.repeats, default=1) >= 1

    def infer(self, x: TensorType) -> TensorType:
        return x.with_shape([length * count for length, count in zip(x.shape, self.repeats, strict=True)])

    def relayout(self, permutation: Permutation, x: TensorType) -> Relayout:
        moved = replace(self, repeats=tuple(self.repeats[axis] for axis in permutation))
        return Relayout(moved, (permutation,), (permutation,))


@dataclass(frozen=True, kw_only=True)
class Tile(Repeating):
    """Repeats each whole axis: a b a b. Broadcasting is this."""

    name = "tile"

    def source_indices(self, x: TensorType) -> tuple[Array, ...]:
        return tuple(np.arange(length * count) % length for length, count in zip(x.shape, self.repeats, strict=True))

    def evaluate(self, x: Value) -> Array:
        return np.tile(x.data, self.repeats)


@dataclass(frozen=True, kw_only=True)
class Repeat(Repeating):
    """Repeats each element along each axis: a a b b. Upsampling by whole factors is this."""

    name = "repeat"

    def source_indices(self, x: TensorType) -> tuple[Array, ...]:
        return tuple(np.arange(length * count) // count for length, count in zip(x.shape, self.repeats, strict=True))

    def evaluate(self, x: Value) -> Array:
        data = x.data
        for axis, count in enumerate(self.repeats):
            data = data.repeat(count, axis)
        return data


@dataclass(frozen=True, kw_only=True)
class BlockShuffle(Movement, Permuting):
    puts_channels_last = True
    block: int

    @requires("The input is an NHWC image, and the block is positive.")
    def _is_image(self, x: TensorType) -> bool:
        return x.rank == 4 and self.block >= 1

    def evaluate(self, x: Value) -> Array:
        shape, permutation = self.as_transpose(x.type)
        return x.data.reshape(shape).transpose(permutation).reshape(self.output_type(x.type).shape)


@dataclass(frozen=True, kw_only=True)
class DepthToSpace(BlockShuffle):
    """Spreads each pixel's channels over a square of `block` by `block` pixels, which take a run of them each."""

    name = "depth_to_space"

    @requires("The square of the block divides the channels.")
    def _divides(self, x: TensorType) -> bool:
        return x.shape[3] % self.block**2 == 0

    def as_transpose(self, x: TensorType) -> tuple[Shape, Permutation]:
        return (*x.shape[:3], self.block, self.block, x.shape[3] // self.block**2), (0, 1, 3, 2, 4, 5)

    def infer(self, x: TensorType) -> TensorType:
        batch, height, width, channels = x.shape
        return x.with_shape((batch, height * self.block, width * self.block, channels // self.block**2))


@dataclass(frozen=True, kw_only=True)
class SpaceToDepth(BlockShuffle):
    """The inverse of `depth_to_space`."""

    name = "space_to_depth"

    @requires("The block divides the height and the width.")
    def _divides(self, x: TensorType) -> bool:
        return math.gcd(*x.shape[1:3]) % self.block == 0

    def as_transpose(self, x: TensorType) -> tuple[Shape, Permutation]:
        batch, height, width, channels = x.shape
        return (batch, height // self.block, self.block, width // self.block, self.block, channels), (0, 1, 3, 2, 4, 5)

    def infer(self, x: TensorType) -> TensorType:
        batch, height, width, channels = x.shape
        return x.with_shape((batch, height // self.block, width // self.block, channels * self.block**2))


@dataclass(frozen=True, kw_only=True)
class Gather(Movement):
    """Takes `indices` along `axis`, as `numpy.take` does. An embedding is this.

    A negative index counts from the end, and one that is still outside the input takes the nearest end.
    """

    name = "gather"
    axis: int = 0

    @requires("The indices are plain int16, int32 or int64, and `axis` is one of the input's.")
    def _is_defined(self, x: TensorType, indices: TensorType) -> bool:
        is_plain = indices.dtype in (DType.INT16, DType.INT32, DType.INT64) and indices.quant is None
        return is_plain and -x.rank <= self.axis < x.rank

    def infer(self, x: TensorType, indices: TensorType) -> TensorType:
        axis = self.axis % x.rank
        return x.with_shape((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))

    def evaluate(self, x: Value, indices: Value) -> Array:
        return np.asarray(x.data.take(self.places(x.type, indices), self.axis))

    def places(self, x: TensorType, indices: Value) -> Array:
        """Along the axis, that the indices mean."""
        wanted, length = indices.data.astype(np.int64), x.shape[self.axis]
        return np.asarray(np.clip(wanted + (wanted < 0) * length, 0, length - 1))

    def keeps_rows(self, x: TensorType, indices: TensorType) -> bool:
        """Whether it chooses within each row."""
        return self.axis % x.rank >= row_axes(x.shape) == row_axes(self.infer(x, indices).shape)

    def rows_needed(self, x: TensorType, indices: TensorType) -> tuple[RowSpans, ...]:
        rows = row_count(self.infer(x, indices).shape)
        of_x = RowSpans.same(rows) if self.keeps_rows(x, indices) else RowSpans.every(rows, row_count(x.shape))
        return of_x, RowSpans.every(rows, row_count(indices.shape))

    def value_range(self, x: Range, indices: Range) -> Range:
        output = self.infer(x.type, indices.type)
        if self.axis % x.type.rank == x.type.rank - 1:
            return Range.between(output, x.low.min(), x.high.max())
        return Range.between(output, x.low, x.high)

    def relayout(self, permutation: Permutation, x: TensorType, indices: TensorType) -> Relayout | None:
        if indices.rank != 1:
            return None
        return Relayout(Gather(axis=permutation.index(self.axis % x.rank)), (permutation, None), (permutation,))
