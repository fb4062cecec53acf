"""The product of two matrices that are both computed at run time. With constant weights it is `dense`."""

import itertools
from dataclasses import dataclass, replace

import numpy as np

from aotc.ir import Array, DType, Reach, Reaches, Relayout, RowSpans, Shape, TensorType, Value, requires, row_count
from aotc.ops.elementwise import broadcasts
from aotc.ops.fixed_point import Multiplier, Rounding, wrap_int32
from aotc.ops.float_error import magnitudes, sum_error
from aotc.ops.linear import exact_matmul
from aotc.ops.rescaling import BYTES, Rescaling, is_narrow, numbers


@dataclass(frozen=True, kw_only=True)
class MatMul(Rescaling):
    """Multiplies the matrices in the last two axes, each transposed first if asked. The other axes broadcast.

    Quantized sums are exact and then requantized. Floats may be added up in any order.
    """

    name = "matmul"
    multiplies_matrices = True
    transpose_a: bool = False
    transpose_b: bool = False
    rounding: Rounding = Rounding.DOUBLE

    @requires("Both operands are float32, or both have 8 or 16 bits and one scale.")
    def _types_agree(self, a: TensorType, b: TensorType) -> bool:
        return a.dtype is b.dtype is DType.FLOAT32 or (is_narrow(a) and is_narrow(b))

    @requires("Both operands are at least matrices, their depths agree, and their other axes broadcast.")
    def _shapes_agree(self, a: TensorType, b: TensorType) -> bool:
        if min(a.rank, b.rank) < 2:
            return False
        return self.depth(a) == b.shape[-1 if self.transpose_b else -2] and broadcasts(a.shape[:-2], b.shape[:-2])

    @requires("int16 takes reduced rounding and zero points of 0, and the product of the scales is under 2**7 outputs.")
    def _sum_fits(self, a: TensorType, b: TensorType) -> bool:
        if self.rounding is not Rounding.REDUCED:
            return DType.INT16 not in (a.dtype, b.dtype)
        is_centered = all(each.dtype in BYTES or each.zero_point == 0 for each in (a, b))
        return is_centered and a.scale * b.scale < 2**7 * self.result_scale(a)

    @requires("The depth is less than 32,768, and the product of the scales is less than 2**30 times the output's.")
    def _depth_fits(self, a: TensorType, b: TensorType) -> bool:
        return self.depth(a) < 2**15 and a.scale * b.scale < 2**30 * self.result_scale(a)

    def depth(self, a: TensorType) -> int:
        return a.shape[-2 if self.transpose_a else -1]

    def multiplier(self, a: TensorType, b: TensorType) -> Multiplier:
        return Multiplier.of(a.scale * b.scale / self.result_scale(a))

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        matrix: Shape = a.shape[-1 if self.transpose_a else -2], b.shape[-2 if self.transpose_b else -1]
        return self.result_type(a, np.broadcast_shapes(a.shape[:-2], b.shape[:-2]) + matrix)

    def evaluate(self, a: Value, b: Value) -> Array:
        left, right = numbers(a), numbers(b)
        left, right = left.mT if self.transpose_a else left, right.mT if self.transpose_b else right
        total = exact_matmul(left, right)
        if not a.type.quant:
            return total
        total = total if self.rounding is Rounding.REDUCED else wrap_int32(total)
        return self.stored(self.multiplier(a.type, b.type).apply(total, self.rounding), a.type)

    def is_exact(self, a: TensorType, b: TensorType) -> bool:
        return a.dtype is not DType.FLOAT32

    def rounding_error(self, a: Value, b: Value) -> Array:
        return sum_error(self.evaluate(magnitudes(a), magnitudes(b)), self.depth(a.type))

    def rows_needed(self, a: TensorType, b: TensorType) -> tuple[RowSpans, ...] | None:
        output = self.infer(a, b)
        if self.transpose_a or a.shape[:-1] != output.shape[:-1]:
            return None
        rows = row_count(output.shape)
        return RowSpans.same(rows), RowSpans.every(rows, row_count(b.shape))

    def reach_along(self, axis: int, a: TensorType, b: TensorType) -> Reaches | None:
        """Only where `b` is one matrix."""
        is_free = not self.transpose_a and axis < a.rank - 1 and b.rank <= a.rank and set(b.shape[:-2]) <= {1}
        return (Reach(axis), None) if is_free else None

    def multiplications(self, a: TensorType, b: TensorType) -> int:
        return self.infer(a, b).elements * self.depth(a)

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
