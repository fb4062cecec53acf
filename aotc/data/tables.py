"""Reads a table of numbers, as numpy, pandas and spreadsheets save one."""

import csv
import re
from bisect import bisect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from aotc.errors import InputError
from aotc.ir import Array

_NUMBER = re.compile(r"[-+]?(?:(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:e[-+]?\d+)?|nan|inf)", re.IGNORECASE | re.ASCII)
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_LONE_EMPTY_CELL = '""'  # as CSV writers tell it from an empty line
# What pandas, R, spreadsheets, databases and loggers write where they have no number.
_MISSING = re.compile(
    r"[<#]?n[./]?[av][.>]?|nan|nat|null|none|nil|missing|undefined|unknown|invalid|err(or)?(:\d+)?|ovf|\\n"
    rf"|{_LONE_EMPTY_CELL}"
    r"|#\S*[!?]|##+|[-?.*_\N{EN DASH}\N{EM DASH}\N{REPLACEMENT CHARACTER}]{1,3}",
    re.IGNORECASE,
)
_MARKED_NUMBER = re.compile(r"\W*\d[\W\d]*")  # such as 50%, $3 or (1.5)
# Not #DIV/0!, #N/A or ####, which stand where a spreadsheet had a number.
_COMMENT = re.compile(r"\s*#(?![^\s,;]*[!?]|N/?[AV]\b|#+[,;\t])")
_DELIMITERS = ";\t|,"  # a comma is last, since beside any other it is a decimal point


class Row(NamedTuple):
    line: int
    cells: list[str]  # less the empty ones at the end
    width: int  # with those
    is_comment: bool


@dataclass(frozen=True)
class Table:
    rows: Sequence[Row]  # of numbers
    values: Array  # float64, rows by columns
    heading: tuple[str, ...]  # a name for each column, or empty
    empty_columns: int  # at the sides, which `values` leaves out
    names_empty_column: bool
    gaps: dict[int, int]  # for the line of each row with no values, how many rows of numbers are above it
    notes: tuple[str, ...]


def read_table(text: str) -> Table:
    """Titles, a heading, comments and pandas' column of row names are passed over."""
    lines = text.replace("\N{MINUS SIGN}", "-").replace("\r\r\n", "\n").rstrip("\x1a").splitlines()
    delimiter = _delimiter([line for line in lines if not _COMMENT.match(line)])
    every_row = list(_rows(lines, delimiter))
    filled = [row for row in every_row if row.cells]
    above = list(takewhile(lambda row: row.is_comment or _is_words(row.cells), filled))
    if not (rows := [row for row in filled[len(above) :] if not row.is_comment]):
        raise InputError("It holds no numbers.")
    margin, columns, width = min(map(_margin, rows)), len(rows[0].cells), rows[0].width
    values, titles = _numbers(rows, margin), [row for row in above if not row.is_comment]
    _refuse_missing_values(titles, columns, width)
    fitting = [row for row in above if len(row.cells) == columns or columns < len(row.cells) <= row.width == width]
    headings = [row for row in fitting if not row.is_comment] or [row for row in fitting if row is above[-1]]
    if titles and not headings:
        _refuse_unnamed_index(titles[-1], values)
        width = max(width, len(titles[-1].cells)) if delimiter else width
    # Names differ from each other, as units need not.
    heading = max(reversed(headings), key=lambda row: len(set(row.cells))).cells[margin:columns] if headings else []
    notes = [f"line {row.line} holds no numbers, and was passed over." for row in headings[1:]]
    empty_columns = width - values.shape[1]
    names_empty_column = any(len(row.cells) > columns or _margin(row) < margin for row in headings)
    if heading[:1] in ([""], ["Unnamed: 0"]) and len(heading) > 1:
        values, heading = values[:, 1:], heading[1:]
    gaps = _gaps(every_row, rows, headings[-1].line if headings else 0)
    return Table(rows, values, tuple(heading), empty_columns, names_empty_column, gaps, tuple(notes))


def counts_up(cells: Sequence[str]) -> bool:
    """As pandas names columns that have no names."""
    return all(cell == str(index) for index, cell in enumerate(cells))


def _rows(lines: Sequence[str], delimiter: str | None) -> Iterator[Row]:
    uncommented = ("" if _COMMENT.match(line) else line for line in lines)
    reader = csv.reader(uncommented, delimiter=delimiter or ";", skipinitialspace=True)
    try:
        for cells in reader:
            line = lines[reader.line_num - 1]
            if is_comment := bool(_COMMENT.match(line)):  # which is how numpy.savetxt writes a heading
                cells = line.lstrip(" #").split(delimiter)
            if line == _LONE_EMPTY_CELL:
                cells = [line]
            if delimiter:
                cells = [cell.strip() for cell in cells]
            else:
                cells = " ".join(cells).split() or [""] * len(line.split(" "))
            width = len(cells)
            while cells and not cells[-1]:
                cells.pop()
            yield Row(reader.line_num, cells, width, is_comment)
    except csv.Error as error:
        raise InputError(f"Line {reader.line_num} is not CSV: {error}.") from None


def _delimiter(lines: Sequence[str]) -> str | None:
    """That of the last row of numbers, since titles and headings are above it. None stands for runs of spaces."""
    last = next((line for line in reversed(lines) if re.search(r"\d", line)), "")
    if len(last.split()) == 1:  # white space beside one word is padding, unless it parts columns elsewhere
        if "\t" in last and (any("\t" in line.strip() for line in lines) or not re.search("[;|,]", last)):
            return "\t"
        if last.endswith(" ") and not re.search("[;|,]", last):
            return " "
    return next((each for each in _DELIMITERS if each in last.strip()), None)


def _is_words(cells: Sequence[str]) -> bool:
    """A row of numbers with one mistake in it must not pass for a heading."""
    numbers = list(filter(_NUMBER.fullmatch, cells))
    if not numbers or list(cells) == ["", "0"]:
        return True
    is_damaged = not all(cells[1:]) or any(map(_MISSING.fullmatch, cells))
    return 1 < len(numbers) < len(cells) and counts_up(numbers) and not is_damaged


def _margin(row: Row) -> int:
    return next(index for index, cell in enumerate(row.cells) if cell)


def _refuse_missing_values(above: Sequence[Row], columns: int, width: int) -> None:
    for line, cells, own_width, _ in above:
        is_missing = (len(cells) == columns or own_width == width) and all(map(_MISSING.fullmatch, filter(None, cells)))
        is_marked = len(cells) == columns and all(map(_MARKED_NUMBER.fullmatch, cells))
        if is_missing or is_marked:
            raise InputError(f"Line {line} holds {cells[-1][:40]!r} in place of numbers. Mend the row, or delete it.")


def _refuse_unnamed_index(row: Row, values: Array) -> None:
    """R's write.table leaves the column of row numbers out of the heading."""
    is_index = values[0, 0] in (0, 1) and (np.diff(values[:, 0]) == 1).all()
    if is_index and 1 < len(row.cells) == values.shape[1] - 1 and len(values) > 1:
        raise InputError(
            f"Line {row.line} names one column too few, and the first counts the rows. Delete that column, or name it."
        )


def _gaps(every_row: Sequence[Row], rows: Sequence[Row], heading_line: int) -> dict[int, int]:
    """A line with no delimiter is a row only in a table of one column, where nothing else could stand for one."""
    lines, is_one_column = [row.line for row in rows], len(rows[0].cells) == 1
    return {
        row.line: bisect(lines, row.line)
        for row in every_row
        if not (row.cells or row.is_comment) and heading_line < row.line < lines[-1]
        if row.width > 1 or (is_one_column and (heading_line or row.line > lines[0]))
    }


def _numbers(rows: Sequence[Row], margin: int) -> Array:
    first = rows[0]
    for line, cells, *_ in rows:
        for column, cell in enumerate(cells[margin:], 1 + margin):
            if not _NUMBER.fullmatch(cell):
                raise InputError(
                    f"Line {line}, column {column} holds {repr(cell[:40]) if cell else 'nothing'}. "
                    "Keep only plain numbers below the heading."
                )
        if len(cells) != len(first.cells):
            raise InputError(
                f"Line {line} has {len(cells) - margin} numbers, and line {first.line} has "
                f"{len(first.cells) - margin}. Fill in what is missing, or delete the row."
            )
    with_comma = [(row.line, cell) for row in rows for cell in row.cells if "," in cell]
    if with_comma and (
        all(_THOUSANDS.fullmatch(cell) for _, cell in with_comma) or any("." in "".join(row.cells) for row in rows)
    ):
        line, cell = with_comma[0]
        raise InputError(
            f"In {cell!r} on line {line}, the comma could mark decimals or thousands. "
            "Save the numbers with a decimal point, and nothing between thousands."
        )
    return np.array([[float(cell.replace(",", ".")) for cell in row.cells[margin:]] for row in rows])
