"""Lays out columns of input as the 16-bit values of patches. A column is one pixel from each row of a window."""

from dataclasses import dataclass

import numpy as np

from aotc.ir import Array, DType
from aotc.kernels.code import Definition
from aotc.targets.armv7em.frames import SUFFIXES, add_constant, counted_loop, hashed_name, load_words
from aotc.targets.assembly import Address, Function, Register
from aotc.targets.thumb import THUMB2, at

PARAMETERS = ("const void *rows", "int offset", "void *column", "int count")
ENTRY_BYTES = 8  # in a list of rows: a pointer, then 1 if the offset applies to it or 0 if it is padding
_ROUND_WORDS = 4
_UNROLLED_LOADS = 11


@dataclass(frozen=True)
class Column:
    """The order of a column's values: by groups of rows, and in each the whole words before what is left over."""

    dtype: DType
    rows: int
    depth: int

    @property
    def length(self) -> int:
        return -(-self.rows * self.depth // 2) * 2

    @property
    def group_rows(self) -> int:
        """So many give whole pairs of values."""
        return min(self.rows, 1 + self.depth % 2)

    @property
    def words(self) -> int:
        """Of input, in one row."""
        return self.depth * self.dtype.size // 4

    @property
    def loose_values(self) -> int:
        return self.depth % (4 // self.dtype.size)

    def ordered(self, weights: Array) -> Array:
        """From `[..., row, channel]` to `[..., value]`, with a zero at the end if that completes a pair."""
        order, whole = [], self.depth - self.loose_values
        places = np.arange(self.rows * self.depth).reshape(self.rows, self.depth)
        for group in np.split(places, range(self.group_rows, self.rows, self.group_rows)):
            words = group[:, :whole]
            order += [words.reshape(-1, 4)[:, [0, 2, 1, 3]] if self.dtype is DType.INT8 else words, group[:, whole:]]
        values = weights.reshape(*weights.shape[:-2], -1)[..., np.concatenate([each.ravel() for each in order])]
        return np.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, self.length - places.size)])


@dataclass(frozen=True)
class Widen:
    """Takes `count` columns, the first of them `offset` bytes into the rows."""

    column: Column
    is_listed: bool  # if not, `rows` is the only row itself
    pixels: int  # whose values are interleaved by the word
    in_step: int  # from one column to the next
    out_step: int

    @property
    def rounds(self) -> int:
        """Of a loop over one row's words."""
        return self.column.words // _ROUND_WORDS if self.column.words >= 2 * _ROUND_WORDS else 0

    @property
    def looped_groups(self) -> int:
        column = self.column
        groups = column.rows // column.group_rows
        return groups if groups > 1 and column.rows * (column.words + column.loose_values) > _UNROLLED_LOADS else 0

    @property
    def cycles(self) -> float:
        """For one column."""
        column = self.column
        word = (5.25 if column.dtype is DType.INT8 else 2.25) + 1.1 * bool(column.loose_values)
        row = (4 if self.is_listed else 1) + word * column.words + 6 * self.rounds + 2.4 * column.loose_values
        return 6 + column.rows * row + 6 * self.looped_groups

    def definition(self) -> Definition:
        return _Writer(self).definition()


class _Writer:
    def __init__(self, shape: Widen) -> None:
        self.shape, self.layout = shape, shape.column
        name = hashed_name(f"aotc_widen_{shape.column.rows}x{shape.column.depth}", shape)
        self.asm = Function(THUMB2, name, PARAMETERS, "Lays out columns of input as 16-bit values.")
        self.rows, self.offset, self.column, self.count = self.asm.arguments
        self.values = 0  # that have been stored beyond where the column's pointer stands
        self.passed = 0  # values by which that has moved

    def definition(self) -> Definition:
        asm, shape, group = self.asm, self.shape, self.layout.group_rows
        looped = shape.looped_groups * group
        with counted_loop(asm, self.count):
            if looped:
                self._loop_over_groups()
            for first in range(0, self.layout.rows - looped, group):
                self._group(range(first, min(first + group, self.layout.rows - looped)))
            add_constant(asm, self.rows, -looped * ENTRY_BYTES)
            add_constant(asm, self.offset, shape.in_step)
            add_constant(asm, self.column, shape.out_step - 2 * shape.pixels * self.passed)
        return asm.definition()

    def _loop_over_groups(self) -> None:
        asm, groups = self.asm, self.shape.looped_groups
        with asm.scope():
            asm("movw", left := asm.take("groups"), groups)
            with counted_loop(asm, left):
                self._group(range(self.layout.group_rows))
                self._advance()
                asm("add", self.rows, self.rows, self.layout.group_rows * ENTRY_BYTES)
        self.passed *= groups

    def _advance(self) -> None:
        add_constant(self.asm, self.column, 2 * self.shape.pixels * self.values)
        self.passed, self.values = self.passed + self.values, 0

    def _group(self, rows: range) -> None:
        asm, layout = self.asm, self.layout
        words = layout.words - self.shape.rounds * _ROUND_WORDS
        with asm.scope():
            runs = self._find(rows)
            for run in runs:
                if self.shape.rounds:
                    self._loop_over_words(run)
                self._words(run, words)
            places = [at(run, 4 * words + i * layout.dtype.size) for run in runs for i in range(layout.loose_values)]
            values = asm.take_many("value", len(places))
            for value, place in zip(values, places, strict=True):
                asm(f"ldrs{SUFFIXES[layout.dtype.size]}", value, place)
            for value in values:
                asm("strh", value, self._next_place(1))

    def _find(self, rows: range) -> list[Register]:
        asm = self.asm
        runs = asm.take_many("run", len(rows))
        if not self.shape.is_listed:
            asm("add", runs[0], self.rows, self.offset)
            return runs
        with asm.scope():
            factors = asm.take_many("is_inside", len(rows))
            for row, run, factor in zip(rows, runs, factors, strict=True):
                load_words(asm, [run, factor], self.rows, row * ENTRY_BYTES)
            for run, factor in zip(runs, factors, strict=True):
                asm("mla", run, factor, self.offset, run)
        return runs

    def _loop_over_words(self, run: Register) -> None:
        asm = self.asm
        self._advance()
        before = self.passed
        with asm.scope():
            asm("movw", left := asm.take("rounds"), self.shape.rounds)
            with counted_loop(asm, left):
                self._words(run, _ROUND_WORDS)
                asm("add", run, run, 4 * _ROUND_WORDS)
                self._advance()
        self.passed = before + (self.passed - before) * self.shape.rounds

    def _words(self, run: Register, count: int) -> None:
        asm = self.asm
        for first in range(0, count, _ROUND_WORDS):
            with asm.scope():
                words = asm.take_many("word", min(_ROUND_WORDS, count - first))
                load_words(asm, words, run, 4 * first)
                for word in words:
                    if self.layout.dtype is DType.INT8:
                        asm("sxtb16", even := asm.take("even"), word)
                        asm("sxtb16", word, word, "ror #8")
                        asm("str", even, self._next_place(2))
                        asm.release(even)
                    asm("str", word, self._next_place(2))

    def _next_place(self, values: int) -> Address:
        pair, half = divmod(self.values, 2)
        self.values += values
        return at(self.column, 4 * self.shape.pixels * pair + 2 * half)
