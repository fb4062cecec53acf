"""Rows: the unit in which tensors are computed and stored."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from aotc.ir.types import Array, Shape


def row_axes(shape: Shape) -> int:
    """How many leading axes count rows: N and H of an image, N and T of a sequence, M of a matrix."""
    return max(0, min(2, len(shape) - 1))


def row_count(shape: Shape) -> int:
    return math.prod(shape[: row_axes(shape)])


@dataclass(frozen=True, eq=False)
class RowSpans:
    """For each output row y, the rows `first[y]` up to but excluding `end[y]` of one operand."""

    first: Array
    end: Array

    @classmethod
    def same(cls, rows: int) -> Self:
        """Output row y needs row y."""
        return cls(np.arange(rows), np.arange(rows) + 1)

    @classmethod
    def every(cls, rows: int, operand_rows: int) -> Self:
        """Each of the `rows` output rows needs the whole operand."""
        return cls(np.zeros(rows, np.int64), np.full(rows, operand_rows))
