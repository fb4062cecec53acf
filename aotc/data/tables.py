"""Reads a table of numbers, as numpy, pandas and spreadsheets save one."""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from aotc.errors import InputError
from aotc.ir import Array

_NUMBER = re.compile(r"[-+]?(?:(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:e[-+]?\d+)?|nan|inf)", re.IGNORECASE | re.ASCII)
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
# Not #DIV/0!, #N/A or ####, which stand where a spreadsheet had a number.
_COMMENT = re.compile(r"\s*#(?![^\s,;]*[!?]|N/?[AV]\b|#+[,;\t])")
_DELIMITERS = ";\t|,"  # a comma is last, since beside any other it is a decimal point


@dataclass(frozen=True)
class Table:
    values: Array  # float64, rows by columns
    heading: tuple[str, ...]  # a name for each column, or empty
    notes: tuple[str, ...]


class _Row(NamedTuple):
    line: int
    cells: list[str]


def read_table(text: str) -> Table:
    """Titles, a heading, comments, empty rows and pandas' column of row numbers are passed over."""
    rows = list(_rows(text))
    above = list(takewhile(lambda row: _is_heading(row.cells), rows))
    if not (rows := rows[len(above) :]):
        raise InputError("It holds no numbers.")
    heading = above[-1].cells if above and len(above[-1].cells) == len(rows[0].cells) else []
    values, notes = _numbers(rows), []
    if not heading and len(rows) > 1 and _counts_up(rows[0].cells):
        is_heading = bool((values != np.rint(values)).any())
        values = values[int(is_heading) :]
        notes.append(f"line {rows[0].line} counts 0, 1, 2..., and was read as {'a heading' if is_heading else 'data'}.")
    if heading[:1] in ([""], ["Unnamed: 0"]):
        values, heading = values[:, 1:], heading[1:]
    return Table(values, tuple(heading), tuple(notes))


def _rows(text: str) -> Iterator[_Row]:
    lines = [
        "" if _COMMENT.match(line) else line for line in text.replace("\N{MINUS SIGN}", "-").rstrip("\x1a").splitlines()
    ]
    last = next((line for line in reversed(lines) if re.search(r"\d", line)), "")  # titles and headings are above it
    delimiter = next((each for each in _DELIMITERS if each in last.strip()), None)
    reader = csv.reader(lines, delimiter=delimiter or ";", skipinitialspace=True)
    try:
        for cells in reader:
            cells = [cell.strip() for cell in cells] if delimiter else " ".join(cells).split()
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield _Row(reader.line_num, cells)
    except csv.Error as error:
        raise InputError(f"Line {reader.line_num} is not CSV: {error}.") from None


def _counts_up(cells: Sequence[str]) -> bool:
    """As pandas names columns that have no names."""
    return len(cells) > 1 and all(cell == str(index) for index, cell in enumerate(cells))


def _is_heading(cells: Sequence[str]) -> bool:
    """A row of numbers with one mistake in it must not pass for one."""
    numbers = list(filter(_NUMBER.fullmatch, cells))
    return not numbers or (len(numbers) < len(cells) and _counts_up(numbers))


def _numbers(rows: Sequence[_Row]) -> Array:
    first = rows[0]
    for line, cells in rows:
        for column, cell in enumerate(cells, 1):
            if not _NUMBER.fullmatch(cell):
                raise InputError(
                    f"Line {line}, column {column} holds {cell[:40]!r}. Keep only plain numbers below the heading."
                )
        if len(cells) != len(first.cells):
            raise InputError(f"Line {line} has {len(cells)} numbers, and line {first.line} has {len(first.cells)}.")
    with_comma = [(line, cell) for line, cells in rows for cell in cells if "," in cell]
    if with_comma and (
        all(_THOUSANDS.fullmatch(cell) for _, cell in with_comma) or any("." in "".join(cells) for _, cells in rows)
    ):
        line, cell = with_comma[0]
        raise InputError(
            f"In {cell!r} on line {line}, the comma could mark decimals or thousands. "
            "Save the numbers with a decimal point, and nothing between thousands."
        )
    return np.array([[float(cell.replace(",", ".")) for cell in cells] for _, cells in rows])
