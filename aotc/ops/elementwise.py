"""What operators that work element by element have in common."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from aotc.ir import Array, Op, Permutation, Range, Relayout, RowSpans, TensorType, Value, row_count
from aotc.ir.rows import row_axes


@dataclass(frozen=True, kw_only=True)
class Elementwise(Op):
    """Operands broadcast as in numpy; the row and layout rules follow from that."""

    elementwise = True

    def rows_needed(self, *operands: TensorType) -> tuple[RowSpans, ...]:
        output = self.output_type(*operands)
        return tuple(_broadcast_rows(operand, output) for operand in operands)

    def relayout(self, permutation: Permutation, *operands: TensorType) -> Relayout | None:
        if len(permutation) != self.output_type(*operands).rank:
            return None
        return Relayout(self, (permutation,) * len(operands), (permutation,))


def _broadcast_rows(operand: TensorType, output: TensorType) -> RowSpans:
    rows, axes = row_count(output.shape), row_axes(output.shape)
    if operand.rank == output.rank and operand.shape[:axes] == output.shape[:axes]:
        return RowSpans.same(rows)
    return RowSpans.every(rows, row_count(operand.shape))


def monotonic_range(op: Op, *operands: Range) -> Range:
    """The range of an elementwise operator that never falls as an operand rises: its values at the bounds."""

    def at(bounds: list[Array]) -> Any:
        types = [_one_pixel(operand.type) for operand in operands]
        values = [Value(type, bound.reshape(type.shape)) for type, bound in zip(types, bounds, strict=True)]
        return np.ravel(op.evaluate(*values))

    output = op.output_type(*(operand.type for operand in operands))
    if any(each.type.quant and each.type.quant.axis not in (None, each.type.rank - 1) for each in operands):
        return Range.full(output)
    return Range.between(output, at([each.low for each in operands]), at([each.high for each in operands]))


def _one_pixel(type: TensorType) -> TensorType:
    return type.with_shape((1,) * (type.rank - 1) + type.shape[-1:])
