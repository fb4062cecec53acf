"""What operators that work element by element have in common."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from aotc.ir import Array, Op, Permutation, Range, Relayout, RowSpans, Shape, TensorType, Value, requires, row_count
from aotc.ir.rows import row_axes
from aotc.ops.rescaling import BYTES


@dataclass(frozen=True, kw_only=True)
class Elementwise(Op):
    """Operands broadcast as in numpy; the row and layout rules follow from that."""

    elementwise = True

    @requires("The operands' shapes broadcast.")
    def _shapes_broadcast(self, *operands: TensorType) -> bool:
        return broadcasts(*(operand.shape for operand in operands))

    def rows_needed(self, *operands: TensorType) -> tuple[RowSpans, ...]:
        output = self.output_type(*operands)
        return tuple(_broadcast_rows(operand, output) for operand in operands)

    def relayout(self, permutation: Permutation, *operands: TensorType) -> Relayout | None:
        if len(permutation) != self.output_type(*operands).rank:
            return None
        return Relayout(self, (permutation,) * len(operands), (permutation,))


def broadcasts(*shapes: Shape) -> bool:
    lengths_by_axis = itertools.zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1)
    return all(len({*lengths, 1}) <= 2 for lengths in lengths_by_axis)


def broadcast_shape(*operands: TensorType) -> Shape:
    return np.broadcast_shapes(*(operand.shape for operand in operands))


def _broadcast_rows(operand: TensorType, output: TensorType) -> RowSpans:
    rows, axes = row_count(output.shape), row_axes(output.shape)
    if operand.rank == output.rank and operand.shape[:axes] == output.shape[:axes]:
        return RowSpans.same(rows)
    return RowSpans.every(rows, row_count(operand.shape))


def monotonic_range(op: Op, *operands: Range) -> Range:
    """The range of an elementwise operator that only rises or only falls with one operand while the others are fixed.

    Its extremes are then among its values at the bounds.
    """

    def at(bounds: tuple[Array, ...]) -> Any:
        types = [_one_pixel(operand.type) for operand in operands]
        values = [Value(type, bound.reshape(type.shape)) for type, bound in zip(types, bounds, strict=True)]
        return np.ravel(op.evaluate(*values))

    output = op.output_type(*(operand.type for operand in operands))
    if any(each.type.quant and each.type.quant.axis not in (None, each.type.rank - 1) for each in operands):
        return Range.full(output)
    corners = [at(corner) for corner in itertools.product(*((each.low, each.high) for each in operands))]
    return Range.between(output, np.min(corners, 0), np.max(corners, 0))


def every_byte(x: TensorType) -> Value:
    """The 256 values of an 8-bit type, least first."""
    least, greatest = x.dtype.limits
    return Value(x.with_shape((256,)), np.arange(least, greatest + 1).astype(x.dtype.numpy))


def tabulated_range(op: Op, x: Range) -> Range | None:
    """The range of an elementwise operator of one operand, by trying every value if there are only 256."""
    output = op.output_type(x.type)
    if x.type.dtype not in BYTES or x.type.scales.size > 1 or not output.dtype.is_integer:
        return None
    inputs = every_byte(x.type)
    results = np.asarray(op.evaluate(inputs), np.int64)
    is_from = inputs.data >= inputs.data[:, None]  # each row starts at another value
    lows = np.minimum.accumulate(np.where(is_from, results, results.max()), axis=1)
    highs = np.maximum.accumulate(np.where(is_from, results, results.min()), axis=1)
    ends = tuple(each.astype(np.int64) - x.type.dtype.limits[0] for each in (x.low, x.high))
    return Range.between(output, lows[ends], highs[ends])


def _one_pixel(type: TensorType) -> TensorType:
    return type.with_shape((1,) * (type.rank - 1) + type.shape[-1:])
