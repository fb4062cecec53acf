"""Running totals."""

from dataclasses import dataclass, replace

import numpy as np

from aotc.ir import Array, DType, Op, Permutation, Relayout, RowSpans, TensorType, Value, requires, row_count


@dataclass(frozen=True, kw_only=True)
class CumSum(Op):
    """Each element plus all before it along `axis`, added in order. Integers wrap around.

    `exclusive` leaves the element itself out, and `reverse` starts from the end.
    """

    name = "cumsum"
    means_real_numbers = True
    axis: int = -1
    exclusive: bool = False
    reverse: bool = False

    @requires("The input is float32 or plain int32, and `axis` is one of its axes.")
    def _is_defined(self, x: TensorType) -> bool:
        return x.dtype in (DType.FLOAT32, DType.INT32) and x.quant is None and -x.rank <= self.axis < x.rank

    def infer(self, x: TensorType) -> TensorType:
        return x

    def evaluate(self, x: Value) -> Array:
        step = -1 if self.reverse else 1
        terms = np.moveaxis(x.data, self.axis, 0)[::step]
        with np.errstate(all="ignore"):
            totals = np.cumsum(np.concatenate([np.zeros_like(terms[:1]), terms]), 0, terms.dtype)
        return np.moveaxis((totals[:-1] if self.exclusive else totals[1:])[::step], 0, self.axis)

    def rows_needed(self, x: TensorType) -> tuple[RowSpans, ...] | None:
        return (RowSpans.same(row_count(x.shape)),) if self.axis % x.rank == x.rank - 1 else None

    def relayout(self, permutation: Permutation, x: TensorType) -> Relayout:
        return Relayout(replace(self, axis=permutation.index(self.axis % x.rank)), (permutation,), (permutation,))
