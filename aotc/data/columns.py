"""Decides which rows and columns of a table are an input's values. A table with two readings is refused."""

import math
import re
from dataclasses import replace

import numpy as np

from aotc.data.tables import Table, counts_up
from aotc.errors import InputError
from aotc.ir import Array, Tensor

LABEL_KEYS = ("labels", "label", "y")

_LABEL_COLUMNS = (*LABEL_KEYS, "class", "target")
_COUNTER_COLUMNS = ("index", "id", "time", "timestamp")


def labels_in(table: Table) -> Array:
    """The column of labels, or else the whole table."""
    column = _label_column(table.heading)
    return table.values if column is None else table.values[:, column]


def cases_in(table: Table, tensor: Tensor) -> tuple[Array, Array | None, tuple[str, ...]]:
    """The values, the labels, and what the user should know of how the table was read.

    A row is a whole case, or one step along the outer axes of one, such as a time step or a line of pixels.
    """
    elements, labels = tensor.type.elements, None
    widths = {math.prod(tensor.shape[axis:]) for axis in range(len(tensor.shape) + 1)}
    column = _label_column(table.heading)
    if column is not None and len(table.heading) == elements + 1:
        labels, heading = table.values[:, column], table.heading[:column] + table.heading[column + 1 :]
        table = replace(table, values=np.delete(table.values, column, axis=1), heading=heading)
    _refuse_other_columns(table, tensor)
    columns = table.values.shape[1]
    could_be_wider = any(columns < width <= columns + table.empty_columns for width in widths)
    if could_be_wider or (table.names_empty_column and columns < elements):
        raise InputError(
            f"Only {columns} of its {columns + table.empty_columns} columns hold numbers, and {tensor.name!r} has the "
            f"shape {list(tensor.shape)}. Fill in the empty columns, or delete them."
        )
    table = _less_numbered_heading(table, elements)
    notes = _skipped_gaps(table, elements)
    if table.values.size % elements or columns not in widths:
        raise InputError(
            f"It has {len(table.values):,} rows of {columns:,} numbers, and {tensor.name!r} has the shape "
            f"{list(tensor.shape)}. Give a row of {elements:,} for each case. A further column may be headed 'label'."
        )
    return table.values, labels, table.notes + notes


def _label_column(heading: tuple[str, ...]) -> int | None:
    """Beside x, a y is a coordinate, unless those two are all."""
    names = [name.lower() for name in heading]
    is_coordinate = "z" in names or ("x" in names and len(names) > 2)
    found = [
        index for index, name in enumerate(names) if name in _LABEL_COLUMNS and not (name == "y" and is_coordinate)
    ]
    return found[-1] if found else None


def _refuse_other_columns(table: Table, tensor: Tensor) -> None:
    """A file that lacks a feature has the right width if its labels or its row numbers are counted."""
    names = [name.lower() for name in table.heading]
    is_plain = names in (["y"], ["x", "y"]) or (len(names) == tensor.type.elements == 1)
    suspects = [] if is_plain or (label := _label_column(table.heading)) is None else [label]
    for column, name in enumerate(names):
        if name in _COUNTER_COLUMNS and len(names) > 1 and (np.diff(table.values[:, column]) > 0).all():
            suspects.append(column)
    if suspects:
        raise InputError(
            f"The column {table.heading[suspects[0]]!r} is not named like a feature. {tensor.name!r} has the shape "
            f"{list(tensor.shape)}, so give {tensor.type.elements:,} columns of features, and at most one of labels. "
            "If it is a feature, rename it."
        )


def _less_numbered_heading(table: Table, elements: int) -> Table:
    """pandas heads unnamed columns 0, 1, 2..., which may as well be values."""
    first, *others = table.rows
    if table.heading or not others or not counts_up(first.cells):
        return table
    columns = len(first.cells)
    fits_with, fits_without = table.values.size % elements == 0, (table.values.size - columns) % elements == 0
    has_point = [bool(re.search(r"\D", cell.lstrip("+-"))) for row in others for cell in row.cells]
    is_whole = (table.values[1:] == np.rint(table.values[1:])).ravel()
    if not (fits_with and fits_without):
        is_heading = fits_without
    elif (is_whole & has_point).any() or (columns > 1 and all(has_point)):  # pandas writes every float with a point
        is_heading = True
    elif columns == 1 and any(has_point) and not all(has_point):
        is_heading = False
    else:
        raise InputError(
            f"Line {first.line} holds {', '.join(first.cells[:3])}{'...' * (columns > 3)}, which could be values, or "
            "the heading that pandas gives to unnamed columns. Start the file with a heading in words, in its place "
            "or above it."
        )
    if not is_heading:
        return table
    note = f"line {first.line} counts from 0, and was read as a heading."
    gaps = {line: max(above - 1, 0) for line, above in table.gaps.items()}
    return replace(table, rows=others, values=table.values[1:], gaps=gaps, notes=(*table.notes, note))


def _skipped_gaps(table: Table, elements: int) -> tuple[str, ...]:
    """An empty row may stand between two cases. Inside one, the rows below it would take the wrong places."""
    for line, above in table.gaps.items():
        if above * table.values.shape[1] % elements:
            raise InputError(f"Line {line} is empty, in the middle of a case. Fill the row in, or delete it.")
    if not table.gaps:
        return ()
    return (f"line {min(table.gaps)} is empty, and makes no case ({len(table.gaps)} such in all).",)
