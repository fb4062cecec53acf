"""Long tensors go round rings, and need no table entry for each row: one period of it will do, or a formula."""

from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import numpy as np

from aotc.ir import Array
from aotc.kernels.code import Definition, define
from aotc.plan import TABLE_PERIODS

FORMULA_CODE_BYTES = 32  # wherever a row is looked up, in a model that has a formula
_ROW_TEMPLATE = Path(__file__).parent / "templates" / "ring_row.c.j2"


class Period(NamedTuple):
    """The offsets repeat after so many rows."""

    rows: int


class Formula(NamedTuple):
    """The fields of an aotc_ring that starts at the lowest offset."""

    slots: int
    first: int
    reciprocal: int
    shift: int


def find_ring(offsets: Array, row_bytes: int) -> Period | Formula | None:
    """For rows that do not lie end to end. A table is quicker to read, so a period comes first."""
    for period in TABLE_PERIODS:
        if period < len(offsets) and np.array_equal(offsets[period:], offsets[:-period]):
            return Period(period)
    found = (offsets - offsets.min()) // row_bytes
    slots, first, rows = int(found.max()) + 1, int(found[0]), len(offsets)
    if not np.array_equal(offsets, offsets.min() + (first + np.arange(rows)) % slots * row_bytes):
        return None
    shift = max(shift for shift in range(32) if (first + rows) * ((1 << shift) // slots) < 1 << 32)
    return Formula(slots, first, (1 << shift) // slots, shift)


def has_formulas(rings: Collection[Period | Formula]) -> bool:
    return any(isinstance(ring, Formula) for ring in rings)


def row_function(rings: Collection[Period | Formula]) -> list[Definition]:
    """An `aotc_row` that knows these rings, if there are any. It is a little slower for every tensor."""
    return [define(_ROW_TEMPLATE, "aotc_row", frame_bytes=0, has_formulas=has_formulas(rings))] if rings else []
