"""Operators whose every output element is a copy of an input element chosen by position, or a fill value.

Saying where the elements come from gives such an operator its row rule, its value range and its kernel.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from aotc.ir import Array, DType, Op, Permutation, Range, RowSpans, Shape, TensorType, row_count

_T = TypeVar("_T")
FILL = -(1 << 40)  # in place of an offset; so far below zero that every sum which includes it is negative


@dataclass(frozen=True, kw_only=True)
class Rearrangement(Op):
    avoids_arithmetic = True
    carries_stored_values = True
    means_real_numbers = True

    def offsets(self, x: TensorType) -> tuple[Array, ...]:
        """For nested loops that visit the output in order, what each step adds to the offset in the flat input."""
        raise NotImplementedError

    def fill(self, x: TensorType) -> float:
        """What the elements that come from nowhere hold. An operator that takes several scales has none."""
        return x.zero_point if x.scales.size == 1 else 0

    def sources(self, x: TensorType) -> Array:
        """For each output element in order, its offset in the flat input, or a negative number for the fill value."""
        return combine(self.offsets(x))

    def rows_needed(self, x: TensorType) -> tuple[RowSpans, ...]:
        rows, input_rows = row_count(self.output_type(x).shape), row_count(x.shape)
        sources = self.sources(x).reshape(rows, -1) // (x.elements // input_rows)
        first, end = np.where(sources < 0, input_rows, sources).min(1), np.maximum(sources.max(1) + 1, 0)
        is_fill, reached = first >= end, np.maximum.accumulate(end)
        return (RowSpans(np.where(is_fill, reached, first), np.where(is_fill, reached, end)),)

    def value_range(self, x: Range) -> Range | None:
        if x.type.dtype is DType.FLOAT32:
            return None
        output = self.output_type(x.type)
        sources = self.sources(x.type).reshape(-1, *output.shape[-1:] or (1,))
        low, high = bounds = [bound[sources % len(bound)] for bound in (x.low, x.high)]
        if sources.min() < 0:
            low, high = (np.where(sources < 0, int(self.fill(x.type)), bound) for bound in bounds)
        return Range.between(output, low.min(0), high.max(0))


@dataclass(frozen=True, kw_only=True)
class Separable(Rearrangement):
    """Chooses along each axis independently."""

    def source_indices(self, x: TensorType) -> tuple[Array, ...]:
        """For each axis, the input index of each output index. One outside the input means the fill value."""
        raise NotImplementedError

    def offsets(self, x: TensorType) -> tuple[Array, ...]:
        return tuple(
            np.where((indices >= 0) & (indices < length), indices * stride, FILL)
            for indices, length, stride in zip(self.source_indices(x), x.shape, strides(x.shape), strict=True)
        )


@dataclass(frozen=True, kw_only=True)
class Permuting(Rearrangement):
    """A transpose, perhaps of a finer division of the input's axes."""

    def as_transpose(self, x: TensorType) -> tuple[Shape, Permutation]:
        raise NotImplementedError

    def offsets(self, x: TensorType) -> tuple[Array, ...]:
        shape, permutation = self.as_transpose(x)
        return tuple(np.arange(shape[axis]) * strides(shape)[axis] for axis in permutation)


def combine(offsets: Sequence[Array]) -> Array:
    """The total at each step of the innermost of nested loops."""
    return np.ravel(functools.reduce(np.add.outer, offsets, np.zeros((), np.int64)))


def strides(shape: Shape) -> Shape:
    """In elements."""
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def find_axis(shape: Shape, outer: int, stride: int) -> tuple[int, int] | None:
    """The axis that lies within `outer` repeats, and how many of its indices span `stride` elements, if any do."""
    for axis, own in enumerate(strides(shape)):
        if shape[axis] > 1 and math.prod(shape[:axis]) == outer and stride % own == 0:
            return axis, stride // own
    return None


def with_item(items: tuple[_T, ...], index: int, item: _T) -> tuple[_T, ...]:
    return (*items[:index], item, *items[index + 1 :])
