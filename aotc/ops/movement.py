"""Operators that move elements without changing them."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from aotc.ir import (
    Array,
    Crop,
    ElementCost,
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
from aotc.ir.rows import row_axes
from aotc.ops.elementwise import Elementwise
from aotc.ops.rearrangement import Permuting, Separable, find_axis, strides, with_item
from aotc.ops.window import Padding


@dataclass(frozen=True, kw_only=True)
class Movement(Op):
    avoids_arithmetic = True
    is_plain_copy = True
    means_real_numbers = True

    @requires("Operands have at most one scale.")
    def _has_one_scale(self, *operands: TensorType) -> bool:
        return all(operand.scales.size == 1 for operand in operands)

    def contiguous_offset(self, x: TensorType) -> int | None:
        """Where in a sole operand the output starts, in elements, if it is simply a run of that operand's."""
        return None


@dataclass(frozen=True, kw_only=True)
class Reshape(Movement):
    """The same elements in the same order, with another shape."""

    name = "reshape"
    carries_stored_values = True
    shape: Shape

    @requires("The new shape has as many elements as the old.")
    def _keeps_elements(self, x: TensorType) -> bool:
        return math.prod(self.shape) == x.elements

    def contiguous_offset(self, x: TensorType) -> int:
        return 0

    def infer(self, x: TensorType) -> TensorType:
        return x.with_shape(self.shape)

    def evaluate(self, x: Value) -> Array:
        return x.data.reshape(self.shape)

    def reach_along(self, axis: int, x: TensorType) -> Reaches | None:
        found = find_axis(x.shape, math.prod(self.shape[:axis]), strides(self.shape)[axis])
        return found and (Reach(found[0], extent=found[1], stride=found[1]),)

    def cropped(self, crop: Crop, x: TensorType) -> Op:
        return Reshape(shape=with_item(self.shape, crop.axis, crop.length))

    def value_range(self, x: Range) -> Range:
        channels = (self.shape or (1,))[-1]
        if channels % len(x.low):
            return Range.between(self.infer(x.type), x.low.min(), x.high.max())
        return Range.between(self.infer(x.type), np.resize(x.low, channels), np.resize(x.high, channels))


@dataclass(frozen=True, kw_only=True)
class Reinterpret(Movement, Elementwise):
    """The same stored integers, standing for other real numbers."""

    name = "reinterpret"
    element_cost = ElementCost.FREE
    scale: float
    zero_point: int = 0

    @requires("The input is of an integer type, and the scale is positive.")
    def _is_quantized(self, x: TensorType) -> bool:
        return x.dtype.is_integer and 0 < self.scale < np.inf

    def infer(self, x: TensorType) -> TensorType:
        return replace(x, quant=Quant.per_tensor(self.scale, self.zero_point))

    def evaluate(self, x: Value) -> Array:
        return x.data

    def value_range(self, x: Range) -> Range:
        return Range.between(self.infer(x.type), x.low, x.high)

    def contiguous_offset(self, x: TensorType) -> int:
        return 0


@dataclass(frozen=True, kw_only=True)
class Transpose(Permuting):
    """Reorders the axes: output axis i is input axis `permutation[i]`."""

    name = "transpose"
    permutation: Permutation

    @requires("The permutation names each axis once.")
    def _is_permutation(self, x: TensorType) -> bool:
        return sorted(self.permutation) == list(range(x.rank))

    def infer(self, x: TensorType) -> TensorType:
        quant = x.quant.moved(self.permutation.index(x.quant.axis)) if x.quant and x.quant.axis is not None else x.quant
        return TensorType(tuple(x.shape[axis] for axis in self.permutation), x.dtype, quant)

    def as_transpose(self, x: TensorType) -> tuple[Shape, Permutation]:
        return x.shape, self.permutation

    def evaluate(self, x: Value) -> Array:
        return x.data.transpose(self.permutation)

    def reach_along(self, axis: int, x: TensorType) -> Reaches:
        return (Reach(self.permutation[axis]),)

    def source_axes(self, rank: int) -> Permutation:
        return self.permutation

    def along_one_row(self, x: TensorType) -> Op | None:
        first, *others = self.permutation
        return None if first else replace(self, permutation=(0, 1, *(axis + 1 for axis in others)))


@dataclass(frozen=True, kw_only=True)
class Padded(Movement, Separable):
    padding: Padding

    @requires("There is padding for each axis, and none is negative.")
    def _covers_axes(self, x: TensorType) -> bool:
        return len(self.padding) == x.rank > 0 and min(map(min, self.padding)) >= 0

    def infer(self, x: TensorType) -> TensorType:
        return x.with_shape([length + sum(padding) for length, padding in zip(x.shape, self.padding, strict=True)])

    def cropped(self, crop: Crop, x: TensorType) -> Op:
        return replace(self, padding=with_item(self.padding, crop.axis, crop.padding))

    def relayout(self, permutation: Permutation, x: TensorType) -> Relayout:
        moved = replace(self, padding=tuple(self.padding[axis] for axis in permutation))
        return Relayout(moved, (permutation,), (permutation,))


@dataclass(frozen=True, kw_only=True)
class Pad(Padded):
    """Adds `padding[axis] = (before, after)` elements to each axis. They hold `value`, or else the zero point."""

    name = "pad"
    value: float | None = None

    @requires("The input's element type holds `value`.")
    def _value_fits(self, x: TensorType) -> bool:
        fill = self.fill(x)
        return not x.dtype.is_integer or (x.dtype.limits[0] <= fill <= x.dtype.limits[1] and fill == int(fill))

    def fill(self, x: TensorType) -> float:
        return x.zero_point if self.value is None else self.value

    def source_indices(self, x: TensorType) -> tuple[Array, ...]:
        return tuple(np.arange(-before, n + after) for n, (before, after) in zip(x.shape, self.padding, strict=True))

    def evaluate(self, x: Value) -> Array:
        return np.pad(x.data, self.padding, constant_values=self.fill(x.type))

    def reach_along(self, axis: int, x: TensorType) -> Reaches:
        return (Reach(axis, start=-self.padding[axis][0]),)

    def source_axes(self, rank: int) -> Permutation:
        return tuple(range(rank))

    def along_time(self, x: TensorType) -> Op:
        return replace(self, padding=(self.padding[0], *self.padding[2:]))

    def separates_channels(self, x: TensorType) -> bool:
        return not any(self.padding[-1])

    def lowered_attributes(self, offset: int) -> dict[str, Any]:
        return {} if self.value is None else {"value": self.value - offset}


@dataclass(frozen=True, kw_only=True)
class Slice(Movement, Separable):
    """Along each axis, `shape` elements from `starts`, `steps` apart. Steps default to 1, and may be negative."""

    name = "slice"
    starts: Shape
    shape: Shape
    steps: Shape = ()

    @property
    def indices(self) -> tuple[range, ...]:
        steps = self.steps or (1,) * len(self.shape)
        return tuple(
            range(start, start + count * step, step)
            for start, count, step in zip(self.starts, self.shape, steps, strict=True)
        )

    @requires("There is a start, a length and a step other than 0 for each axis, and all elements are in the input.")
    def _is_inside(self, x: TensorType) -> bool:
        if {len(self.starts), len(self.shape), len(self.steps or self.shape)} != {x.rank} or 0 in self.steps:
            return False
        return all(
            each and 0 <= each[0] < length and 0 <= each[-1] < length
            for each, length in zip(self.indices, x.shape, strict=True)
        )

    def contiguous_offset(self, x: TensorType) -> int | None:
        long_axes = [axis for axis, length in enumerate(self.shape) if length > 1]
        inner = long_axes[0] + 1 if long_axes else x.rank
        if self.shape[inner:] != x.shape[inner:] or any(self.indices[axis].step != 1 for axis in long_axes):
            return None
        return sum(start * stride for start, stride in zip(self.starts, strides(x.shape), strict=True))

    def infer(self, x: TensorType) -> TensorType:
        return x.with_shape(self.shape)

    def evaluate(self, x: Value) -> Array:
        return np.asarray(x.data[np.ix_(*self.indices)])

    def source_indices(self, x: TensorType) -> tuple[Array, ...]:
        return tuple(map(np.array, self.indices))

    def reach_along(self, axis: int, x: TensorType) -> Reaches | None:
        indices = self.indices[axis]
        return (Reach(axis, stride=indices.step, start=indices.start),) if indices.step > 0 else None

    def cropped(self, crop: Crop, x: TensorType) -> Op:
        starts, shape = with_item(self.starts, crop.axis, 0), with_item(self.shape, crop.axis, crop.length)
        return replace(self, starts=starts, shape=shape)

    def relayout(self, permutation: Permutation, x: TensorType) -> Relayout:
        starts, shape, steps = (
            each and tuple(each[axis] for axis in permutation) for each in (self.starts, self.shape, self.steps)
        )
        return Relayout(Slice(starts=starts, shape=shape, steps=steps), (permutation,), (permutation,))


@dataclass(frozen=True, kw_only=True)
class Concat(Movement):
    """Joins tensors along `axis`."""

    name = "concat"
    carries_stored_values = True
    axis: int = -1

    @requires("Operands have at most one scale along `axis`.")
    def _has_one_scale(self, *operands: TensorType) -> bool:
        return all(x.quant is None or x.quant.axis not in (self.axis, self.axis + x.rank) for x in operands)

    @requires("The parts have the same type and quantization, and the same shape apart from `axis`.")
    def _parts_agree(self, *parts: TensorType) -> bool:
        if not parts or not all(-part.rank <= self.axis < part.rank for part in parts):
            return False
        return len({self._with_length(part, 1) for part in parts}) == 1

    def infer(self, *parts: TensorType) -> TensorType:
        return self._with_length(parts[0], sum(part.shape[self.axis] for part in parts))

    def evaluate(self, *parts: Value) -> Array:
        return np.concatenate([part.data for part in parts], self.axis)

    def rows_needed(self, *parts: TensorType) -> tuple[RowSpans, ...]:
        output, axis = self.infer(*parts).shape, self.axis % parts[0].rank
        if axis >= row_axes(output):
            return (RowSpans.same(row_count(output)),) * len(parts)
        owners = [np.full(part.shape[: row_axes(output)], index) for index, part in enumerate(parts)]
        taken = [np.concatenate(owners, axis).ravel() == index for index in range(len(parts))]
        return tuple(RowSpans(np.cumsum(is_taken) - is_taken, np.cumsum(is_taken)) for is_taken in taken)

    def reach_along(self, axis: int, *parts: TensorType) -> Reaches | None:
        return None if axis == self.axis % parts[0].rank else (Reach(axis),) * len(parts)

    def value_range(self, *parts: Range) -> Range:
        output = self.infer(*(part.type for part in parts))
        lows, highs = [part.low for part in parts], [part.high for part in parts]
        if self.axis % output.rank == output.rank - 1:
            return Range.between(output, np.concatenate(lows), np.concatenate(highs))
        return Range.between(output, np.min(lows, 0), np.max(highs, 0))

    def relayout(self, permutation: Permutation, *parts: TensorType) -> Relayout:
        moved = Concat(axis=permutation.index(self.axis % len(permutation)))
        return Relayout(moved, (permutation,) * len(parts), (permutation,))

    def source_axes(self, rank: int) -> Permutation:
        return tuple(range(rank))

    def _with_length(self, part: TensorType, length: int) -> TensorType:
        shape = list(part.shape)
        shape[self.axis] = length
        return part.with_shape(shape)
