"""What the operators from samples to a spectrum have in common."""

import math
from dataclasses import dataclass
from typing import ClassVar

from aotc.ir import DType, Op, Reach, Reaches, RowSpans, Shape, TensorType, requires, row_count

MAX_RANK = 3  # beyond which a row would hold several frames


def is_plain(x: TensorType, *dtypes: DType) -> bool:
    return x.dtype in dtypes and x.quant is None


def with_frames_of(x: TensorType, length: int, dtype: DType | None = None) -> TensorType:
    """As many frames as `x` has, of another length."""
    return TensorType((*x.shape[:-1], length), dtype or x.dtype)


def frames_as_rows(shape: Shape) -> Shape:
    """Any shape with the axes that count frames joined, as far as it takes for each frame to be a row."""
    return shape if len(shape) <= MAX_RANK else (shape[0], math.prod(shape[1:-1]), shape[-1])


@dataclass(frozen=True, kw_only=True)
class FrameByFrame(Op):
    """Each frame of the outputs comes from that of each of the first `framed_operands`, and from all of any other."""

    framed_operands: ClassVar[int] = 1

    @requires("The input's last axis is a frame, and at most two axes come before it.")
    def _has_frames_for_rows(self, x: TensorType, *_: TensorType) -> bool:
        return 1 <= x.rank <= MAX_RANK

    def rows_needed(self, x: TensorType, *others: TensorType) -> tuple[RowSpans, ...]:
        frames, whole = row_count(x.shape), others[self.framed_operands - 1 :]
        return (RowSpans.same(frames),) * self.framed_operands + tuple(
            RowSpans.every(frames, row_count(each.shape)) for each in whole
        )

    def reach_along(self, axis: int, x: TensorType, *others: TensorType) -> Reaches | None:
        reaches = (Reach(axis),) * self.framed_operands + (None,) * (1 + len(others) - self.framed_operands)
        return reaches if axis < x.rank - 1 else None
