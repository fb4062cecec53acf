"""The product of two matrices that are both computed at run time. With constant weights it is `dense`."""

import itertools
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from aotc.ir import Array, DType, Reach, Reaches, Relayout, RowSpans, Shape, TensorType, Value, requires, row_count
from aotc.ir.rows import row_axes
from aotc.ops.elementwise import broadcasts
from aotc.ops.fixed_point import Multiplier, Rounding, wrap_int32
from aotc.ops.float_error import magnitudes, sum_error
from aotc.ops.linear import exact_matmul
from aotc.ops.rearrangement import strides
from aotc.ops.rescaling import BYTES, Rescaling, is_narrow, numbers


class Strided(NamedTuple):
    """An array whose element at an index is element `start + dot(index, steps)` of a flattened tensor."""

    shape: Shape
    start: int
    steps: Shape

    @property
    def last(self) -> int:
        return self.start + sum((length - 1) * step for length, step in zip(self.shape, self.steps, strict=True))

    def of(self, data: Array) -> Array:
        """A view. Axes along which it repeats have a length of 1, and so broadcast."""
        flat = np.ascontiguousarray(data).ravel()[self.start :]
        shape = [length if step else 1 for length, step in zip(self.shape, self.steps, strict=True)]
        return np.lib.stride_tricks.as_strided(flat, shape, [step * flat.itemsize for step in self.steps])


@dataclass(frozen=True, kw_only=True)
class MatrixProduct(Rescaling):
    rounding: Rounding = Rounding.DOUBLE

    @requires("Both operands are float32, or both have 8 or 16 bits and one scale.")
    def _types_agree(self, a: TensorType, b: TensorType) -> bool:
        return a.dtype is b.dtype is DType.FLOAT32 or (is_narrow(a) and is_narrow(b))

    def _shapes_agree(self, a: TensorType, b: TensorType) -> bool:
        """Each operator has its own restriction, which takes this place in their order."""
        raise NotImplementedError

    @requires("int16 takes reduced rounding and zero points of 0, and the product of the scales is under 2**7 outputs.")
    def _sum_fits(self, a: TensorType, b: TensorType) -> bool:
        if self.rounding is not Rounding.REDUCED:
            return DType.INT16 not in (a.dtype, b.dtype)
        is_centered = all(each.dtype in BYTES or each.zero_point == 0 for each in (a, b))
        return is_centered and a.scale * b.scale < 2**7 * self.result_scale(a)

    @requires("The depth is less than 32,768, and the product of the scales is less than 2**30 times the output's.")
    def _depth_fits(self, a: TensorType, b: TensorType) -> bool:
        return self.depth_of(a, b) < 2**15 and a.scale * b.scale < 2**30 * self.result_scale(a)

    def factors(self, a: TensorType, b: TensorType) -> tuple[Strided, Strided]:
        """For each vector of the output, a vector `[..., depth]` of `a` and a matrix `[..., depth, column]` of `b`."""
        raise NotImplementedError

    def multiplier(self, a: TensorType, b: TensorType) -> Multiplier:
        return Multiplier.of(a.scale * b.scale / self.result_scale(a))

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        *vectors, _, columns = self.factors(a, b)[1].shape
        return self.result_type(a, (*vectors, columns))

    def evaluate(self, a: Value, b: Value) -> Array:
        total = self._sums(a, b)
        if not a.type.quant:
            return total
        total = total if self.rounding is Rounding.REDUCED else wrap_int32(total)
        return self.stored(self.multiplier(a.type, b.type).apply(total, self.rounding), a.type)

    def is_exact(self, a: TensorType, b: TensorType) -> bool:
        return a.dtype is not DType.FLOAT32

    def rounding_error(self, a: Value, b: Value) -> Array:
        return sum_error(self.evaluate(magnitudes(a), magnitudes(b)), self.depth_of(a.type, b.type))

    def rows_of_a(self, a: TensorType, b: TensorType) -> Strided | None:
        """The row of `a` that each row of the output reads, if that is only one and they come in order."""
        vectors, length = self.factors(a, b)[0], a.elements // row_count(a.shape)
        shape, start, steps = vectors
        axes = row_axes(shape)
        in_row = Strided(shape[axes:], start % length, steps[axes:])
        if in_row.last >= length or any(step % length and n > 1 for n, step in zip(shape, steps[:axes], strict=False)):
            return None
        rows = Strided(shape[:axes], start // length, tuple(step // length for step in steps[:axes]))
        return rows if (np.diff(_indices(rows)) >= 0).all() else None

    def rows_needed(self, a: TensorType, b: TensorType) -> tuple[RowSpans, ...]:
        count = row_count(self.infer(a, b).shape)
        all_of_a, all_of_b = (RowSpans.every(count, row_count(each.shape)) for each in (a, b))
        rows = self.rows_of_a(a, b)
        return RowSpans(_indices(rows), _indices(rows) + 1) if rows else all_of_a, all_of_b

    def multiplications(self, a: TensorType, b: TensorType) -> int:
        return self.infer(a, b).elements * self.depth_of(a, b)

    def depth_of(self, a: TensorType, b: TensorType) -> int:
        return self.factors(a, b)[0].shape[-1]

    def _sums(self, a: Value, b: Value) -> Array:
        raise NotImplementedError


def _indices(rows: Strided) -> Array:
    return np.broadcast_to(rows.of(np.arange(rows.last + 1)), rows.shape).ravel()


@dataclass(frozen=True, kw_only=True)
class MatMul(MatrixProduct):
    """Multiplies the matrices in the last two axes, each transposed first if asked. The other axes broadcast.

    Quantized sums are exact and then requantized. Floats may be added up in any order.
    """

    name = "matmul"
    multiplies_matrices = True
    transpose_a: bool = False
    transpose_b: bool = False

    @requires("Both operands are at least matrices, their depths agree, and their other axes broadcast.")
    def _shapes_agree(self, a: TensorType, b: TensorType) -> bool:
        if min(a.rank, b.rank) < 2:
            return False
        depths = a.shape[-2 if self.transpose_a else -1], b.shape[-1 if self.transpose_b else -2]
        return depths[0] == depths[1] and broadcasts(a.shape[:-2], b.shape[:-2])

    def factors(self, a: TensorType, b: TensorType) -> tuple[Strided, Strided]:
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        left, (shape, _, steps) = _matrices(a, batch, self.transpose_a), _matrices(b, batch, self.transpose_b)
        return left, Strided((*left.shape, shape[-1]), 0, (*steps[:-2], 0, *steps[-2:]))

    def reach_along(self, axis: int, a: TensorType, b: TensorType) -> Reaches | None:
        """Only where `b` is one matrix."""
        is_free = not self.transpose_a and axis < a.rank - 1 and b.rank <= a.rank and set(b.shape[:-2]) <= {1}
        return (Reach(axis), None) if is_free else None

    def operand_orders(self, a: TensorType, b: TensorType) -> tuple[Relayout, ...]:
        swaps = [(None, (*range(x.rank - 2), x.rank - 1, x.rank - 2)) for x in (a, b)]
        return tuple(
            Relayout(
                replace(self, transpose_a=self.transpose_a ^ bool(first), transpose_b=self.transpose_b ^ bool(second)),
                (first, second),
                (None,),
            )
            for first, second in itertools.product(*swaps)
        )

    def _sums(self, a: Value, b: Value) -> Array:
        left, right = numbers(a), numbers(b)
        return exact_matmul(left.mT if self.transpose_a else left, right.mT if self.transpose_b else right)


def _matrices(x: TensorType, batch: Shape, is_transposed: bool) -> Strided:
    shape = (1,) * (len(batch) + 2 - x.rank) + x.shape
    steps, order = [step * (n > 1) for n, step in zip(shape, strides(shape), strict=True)], -1 if is_transposed else 1
    return Strided((*batch, *shape[-2:][::order]), 0, (*steps[:-2], *steps[-2:][::order]))


@dataclass(frozen=True, kw_only=True)
class StridedMatMul(MatrixProduct):
    """A `matmul` that finds its factors anywhere in its operands, so that no slice or transpose need be copied.

    The output has `shape`. Its element `[*i, j]` is the sum, over k below `depth`, of element
    `a_start + dot([*i, k], a_steps)` of the flattened `a` times element `b_start + dot([*i, k, j], b_steps)` of `b`.
    """

    name = "strided_matmul"
    shape: Shape
    depth: int
    a_steps: Shape
    b_steps: Shape
    a_start: int = 0
    b_start: int = 0

    @requires("There is a step for each index, no start or step is negative, and all elements are in the operands.")
    def _shapes_agree(self, a: TensorType, b: TensorType) -> bool:
        if not self.shape or min(*self.shape, self.depth) < 1:
            return False
        return all(
            len(each.steps) == len(each.shape) and min(each.start, *each.steps) >= 0 and each.last < x.elements
            for each, x in zip(self.factors(a, b), (a, b), strict=True)
        )

    def factors(self, a: TensorType, b: TensorType) -> tuple[Strided, Strided]:
        shape = (*self.shape[:-1], self.depth)
        return Strided(shape, self.a_start, self.a_steps), Strided((*shape, self.shape[-1]), self.b_start, self.b_steps)

    def _sums(self, a: Value, b: Value) -> Array:
        left, right = (each.of(numbers(x)) for each, x in zip(self.factors(a.type, b.type), (a, b), strict=True))
        left = np.broadcast_to(left, (*left.shape[:-1], self.depth))
        right = np.broadcast_to(right, (*right.shape[:-2], self.depth, right.shape[-1]))
        return np.broadcast_to(exact_matmul(left[..., None, :], right)[..., 0, :], self.shape).copy()
