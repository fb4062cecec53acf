"""Winograd's transform of two input rows, with four of its tiles in three words."""

from collections.abc import Callable
from functools import cache, partial

from aotc.asm import Function, Register, Routine, at
from aotc.asm.armv6m import ARMV6M, HIGH, far_branch, load_next, to_high
from aotc.asm.instruction_set import WORD
from aotc.kernels.gemm.spread_winograd import COLUMNS, GAP, SPREAD_BYTES, TRANSFORM_PARAMETERS, WORDS
from aotc.targets.armv6m.frames import add_slot, clear, fetch_high


@cache
def transform(adds: bool) -> Routine:
    return _Transform(adds).write()


class _Transform:
    """One index, which steps from column to column, serves all six pointers. The last tile goes first, and is kept."""

    def __init__(self, adds: bool) -> None:
        summary = f"Transforms the {'sum' if adds else 'difference'} of two rows."
        self.asm = Function(ARMV6M, "aotc_winograd_inputs", TRANSFORM_PARAMETERS, summary)
        self.combine = "adds" if adds else "subs"

    def write(self) -> Routine:
        asm = self.asm
        *self.rows, self.records, channels = asm.arguments
        self.index = asm.constant("index", COLUMNS + 1)
        asm("muls", self.index, channels)
        for row in self.rows:
            with asm.scope():
                load_next(asm, row, *(pointers := [asm.take(f"{row.role}_{x}") for x in ("first", "middle", "last")]))
                asm("subs", row, pointers[1], channels)
                asm("subs", pointers[2], pointers[2], self.index)
                asm.save(*pointers[::2])
        with asm.scope():
            asm("muls", pitch := asm.constant("pitch", SPREAD_BYTES), channels)
            asm("adds", self.index, self.records, pitch)
            asm.store(self.index, asm.slot("records_end"))
            asm.save(pitch)
            asm.set(self.index, COLUMNS - 2)
            asm("muls", self.index, channels)
            asm.store(self.index, asm.slot("to_last_tile"))
        self.step, self.pitch = to_high(asm, channels), fetch_high(asm, "pitch")
        self.kept = asm.take_many("last_tile", 4, HIGH)
        clear(asm, "channel")
        with asm.loop("channels") as top:
            self._channel()
            asm("cmp", self.records, asm.fetch("records_end"))
            far_branch(asm, "ne", top)
        return asm.finish()

    def _channel(self) -> None:
        asm, last = self.asm, COLUMNS - 2
        asm.save(self.records)
        asm("ldr", self.index, asm.slot("channel"))
        add_slot(asm, self.index, "to_last_tile")
        with asm.scope():
            self._tile(last, self._column(last), self._column(last + 1), lambda j, value: asm.move(self.kept[j], value))
        with asm.scope():
            asm("adds", self.index, channel := asm.fetch("channel"), 0)
            asm("adds", channel, 1)
            asm.save(channel)
        with asm.scope():
            columns = self._column(0), self._column(1)
            for word in range(WORDS):
                columns = self._tile(2 * word, *columns, partial(self._store, word))
        asm("adds", self.records, SPREAD_BYTES)

    def _column(self, x: int) -> Register:
        asm, edge = self.asm, {0: "first", COLUMNS + 1: "last"}.get(x)
        values = [asm.fetch(f"{row.role}_{edge}", f"d{x}") if edge else asm.take(f"d{x}") for row in self.rows]
        for value, row in zip(values, self.rows, strict=True):
            asm("ldrsb", value, at(value if edge else row, self.index))
        asm(self.combine, values[0], *values)
        asm("add", self.index, self.step)
        asm.release(values[1])
        return values[0]

    def _tile(
        self, x: int, d0: Register, d1: Register, put: Callable[[int, Register], None]
    ) -> tuple[Register, Register]:
        """Trades its first two columns for the other two."""
        asm, d2 = self.asm, self._column(x + 2)
        for position, (mnemonic, a, b) in enumerate((("subs", d0, d2), ("adds", d1, d2), ("subs", d2, d1))):
            asm(mnemonic, d0, a, b)
            put(position, d0)
        asm.release(d0)
        asm("subs", d1, d1, d3 := self._column(x + 3))
        put(3, d1)
        asm.release(d1)
        return d2, d3

    def _store(self, word: int, position: int, value: Register) -> None:
        asm = self.asm
        with asm.scope():
            asm.move(shifted := asm.take("shifted"), self.kept[position])
            asm("lsls", shifted, shifted, GAP * (WORDS - word))
            asm("adds", value, value, shifted)
        asm.store(value, at(self.records, WORD * word))
        if position < 3:
            asm("add", self.records, self.pitch)
        else:
            asm.restore(self.records)
