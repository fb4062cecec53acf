"""The two routines with which an instruction set lets a strategy lay out windows in scratch."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Annotated

from aotc.asm import Function, InstructionSet, Routine
from aotc.asm.instruction_set import WORD

# Each has one named loop, whose count is its last parameter. That is at least 1.
FILL_PARAMETERS = ("int8_t *to", "int32_t word", "int bytes")
COPY_PARAMETERS = ("const int8_t *from", "int8_t *to", "int cells")
Fill = Annotated[Routine | None, FILL_PARAMETERS]
Copy = Annotated[Routine | None, COPY_PARAMETERS]
_FILLED = 16  # bytes in a loop's body
_UNROLLED = 16  # loads in one
_IN_FLIGHT = 4  # loads before their stores


@dataclass(frozen=True)
class Cells:
    """Runs of bytes at equal steps, such as one input row's part of each column of a strip."""

    nbytes: int
    from_step: int = 0
    to_step: int = 0
    repeats: int = 1  # of each byte, for a depth multiplier
    most: int | None = None  # cells in one call, if that is known

    @property
    def is_aligned(self) -> bool:
        """Whether every run starts and ends on a word."""
        return not (self.nbytes % 4 or self.from_step % 4 or self.to_step % 4)


@dataclass(frozen=True)
class Mover:
    fill: Callable[[], Routine]  # with the element that the word repeats
    copy: Callable[[Cells], Routine] | None = None
    # If not 0, `fill` writes whole words: from the one that holds `to`, and up to so many bytes too far.
    overrun: int = 0


def word_mover(isa: InstructionSet) -> Mover:
    """For elements of a word, on any instruction set."""
    copy = partial(scalar_copy, isa, isa.load_word, isa.store_word)
    return Mover(partial(_fill_words, isa), copy, overrun=_FILLED)


@cache
def scalar_copy(isa: InstructionSet, load: str, store: str, cells: Cells) -> Routine:
    """By this load and this store, whose size divides all of the cells' own."""
    assert cells.repeats == 1
    asm = Function(isa, "aotc_copy", COPY_PARAMETERS, f"Copies cells of {cells.nbytes} bytes.")
    source, to, count = asm.arguments

    def move(units: int) -> None:
        for start in range(0, units, _IN_FLIGHT):
            with asm.scope():
                values = asm.take_many("value", min(_IN_FLIGHT, units - start))
                for mnemonic, pointer in ((load, source), (store, to)):
                    for value in values:
                        asm.stream(mnemonic, value, pointer)

    turns, rest = divmod(cells.nbytes // isa.table.find(load, 2).access_bytes - 1, _UNROLLED)
    with asm.counted(count, "cells"), asm.stepping(source, cells.from_step), asm.stepping(to, cells.to_step):
        if turns:
            with asm.repeated(turns):
                move(_UNROLLED)
        move(rest + 1)
    return asm.finish()


@cache
def _fill_words(isa: InstructionSet) -> Routine:
    asm = Function(isa, "aotc_fill", FILL_PARAMETERS, f"Fills {_FILLED} bytes at a time.")
    to, word, left = asm.arguments
    with asm.running(1 / _FILLED), asm.counted(left, "bytes", step=_FILLED):
        for _ in range(_FILLED // WORD):
            asm.stream(isa.store_word, word, to)
    return asm.finish()
