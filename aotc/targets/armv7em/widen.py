"""Lays out columns of input as the 16-bit values of patches."""

from functools import cache

import numpy as np

from aotc.asm import Address, Function, Register, Routine, at
from aotc.asm.armv7em import ARMV7EM
from aotc.asm.thumb import SUFFIXES
from aotc.ir import Array, DType
from aotc.kernels.gemm.widened import ENTRY_BYTES, WIDEN_PARAMETERS, Columns, Widener
from aotc.targets.armv7em.loads import load_words, misaligned_share

_ROUND_WORDS, _WORDS_AT_ONCE = 8, 4
_MOST_HELD_ROWS = 3  # each takes a register for its pointer, and one for its step
_UNROLLED_LOADS = 11


def in_extended_order(values: Array, dtype: DType) -> Array:
    """Along the last axis, which is whole words: bytes are extended as the even two, and then the odd."""
    return values.reshape(-1, 4)[:, [0, 2, 1, 3]].reshape(values.shape) if dtype is DType.INT8 else values


class Layout:
    """A column goes by groups of rows, and in each the whole words come before what is left over."""

    def __init__(self, columns: Columns) -> None:
        self.columns = columns
        self.group_rows = min(columns.rows, 1 + columns.depth % 2)  # so many give whole pairs of values
        self.words, self.loose_values = divmod(columns.depth, 4 // columns.dtype.size)  # of one row
        self.rounds = self.words // _ROUND_WORDS if self.words >= 2 * _ROUND_WORDS else 0  # of a loop over those
        groups, loads = columns.rows // self.group_rows, columns.rows * (self.words + self.loose_values)
        self.looped_groups = groups if groups > 1 and loads > _UNROLLED_LOADS else 0
        is_straight = not self.looped_groups and not self.rounds
        self.holds_rows = (
            is_straight and columns.rows <= _MOST_HELD_ROWS and (columns.are_many or not columns.is_listed)
        )

    def order(self) -> Array:
        columns, order = self.columns, []
        places, whole = np.arange(columns.rows * columns.depth), columns.depth - self.loose_values
        for group in np.split(places.reshape(columns.rows, -1), range(self.group_rows, columns.rows, self.group_rows)):
            order += [in_extended_order(group[:, :whole], columns.dtype), group[:, whole:]]
        return np.concatenate([each.ravel() for each in order])


@cache
def _widen(columns: Columns) -> Routine:
    return _Writer(columns).write()


class _Writer:
    def __init__(self, shape: Columns) -> None:
        self.shape, self.layout = shape, Layout(shape)
        name = f"aotc_widen_{shape.rows}x{shape.depth}"
        self.asm = Function(ARMV7EM, name, WIDEN_PARAMETERS, "Lays out columns of input as 16-bit values.")
        self.rows, self.offset, self.column, self.count = self.asm.arguments
        self.held = list[Register]()  # pointers that go along the rows
        self.values = 0  # that have been stored beyond where the column's pointer stands
        self.passed = 0  # values by which that has moved

    def write(self) -> Routine:
        asm, shape, group = self.asm, self.shape, self.layout.group_rows
        looped = self.layout.looped_groups * group
        steps = self._hold_rows() if self.layout.holds_rows else []
        with asm.counted(self.count, "columns"):
            if looped:
                self._loop_over_groups()
            for first in range(0, shape.rows - looped, group):
                self._group(range(first, min(first + group, shape.rows - looped)))
            asm.advance(self.rows, -looped * ENTRY_BYTES)
            for run, step in zip(self.held, steps, strict=False):
                asm("add", run, step)
            if not steps:
                asm.advance(self.held[0] if self.held else self.offset, shape.in_step)
            asm.advance(self.column, shape.out_step - 2 * shape.pixels * self.passed)
        return asm.finish()

    def _hold_rows(self) -> list[Register]:
        """Returns the steps of listed rows, which are 0 for padding."""
        asm, shape = self.asm, self.shape
        if not shape.is_listed:
            asm("add", self.rows, self.offset)
            self.held, steps = [asm.reuse(self.rows, "run")], []
        else:
            self.held, steps = asm.take_many("run", shape.rows), asm.take_many("step", shape.rows)
            load_words(asm, [each for entry in zip(self.held, steps, strict=True) for each in entry], self.rows)
            asm.set(self.rows, shape.in_step)
            for run, step in zip(self.held, steps, strict=True):
                asm("mla", run, step, self.offset, run)
                asm("mul", step, step, self.rows)
            asm.release(self.rows)
        asm.release(self.offset)
        return steps

    def _loop_over_groups(self) -> None:
        asm, groups = self.asm, self.layout.looped_groups
        with asm.repeated(groups):
            self._group(range(self.layout.group_rows))
            self._advance()
            asm.advance(self.rows, self.layout.group_rows * ENTRY_BYTES)
        self.passed *= groups

    def _advance(self) -> None:
        self.asm.advance(self.column, 2 * self.shape.pixels * self.values)
        self.passed, self.values = self.passed + self.values, 0

    def _group(self, rows: range) -> None:
        asm, layout, size = self.asm, self.layout, self.shape.dtype.size
        words = layout.words - self.layout.rounds * _ROUND_WORDS
        with asm.scope():
            runs = self.held[rows.start : rows.stop] or self._find(rows)
            for run in runs:
                if self.layout.rounds:
                    self._loop_over_words(run)
                self._words(run, words)
            places = [at(run, 4 * words + i * size) for run in runs for i in range(layout.loose_values)]
            values = asm.take_many("value", len(places))
            for value, place in zip(values, places, strict=True):
                asm(f"ldrs{SUFFIXES[size]}", value, place)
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
        with asm.repeated(self.layout.rounds):
            self._words(run, _ROUND_WORDS)
            asm.advance(run, 4 * _ROUND_WORDS)
            self._advance()
        self.passed = before + (self.passed - before) * self.layout.rounds

    def _words(self, run: Register, count: int) -> None:
        asm, misaligned = self.asm, misaligned_share(self.shape.depth * self.shape.dtype.size)
        for first in range(0, count, _WORDS_AT_ONCE):
            with asm.scope():
                words = asm.take_many("word", min(_WORDS_AT_ONCE, count - first))
                for index, word in enumerate(words, first):
                    asm("ldr", word, at(run, 4 * index, misaligned))
                for word in words:
                    if self.shape.dtype is DType.INT8:
                        asm("sxtb16", even := asm.take("even"), word)
                        asm("sxtb16", word, word, "ror #8")
                        asm("str", even, self._next_place(2))
                        asm.release(even)
                    asm("str", word, self._next_place(2))

    def _next_place(self, values: int) -> Address:
        pair, half = divmod(self.values, 2)
        self.values += values
        return at(self.column, 4 * self.shape.pixels * pair + 2 * half)


WIDENER = Widener(_widen, lambda columns: Layout(columns).order())
