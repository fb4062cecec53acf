"""Fills and copies with vectors."""

from functools import cache

from aotc.asm import Function, Routine, at
from aotc.asm.rv32im import ZERO
from aotc.asm.zve32x import ZVE32X, Vectors
from aotc.kernels.windows import COPY_PARAMETERS, FILL_PARAMETERS, Cells, Mover

_MOST_LANES = 128
_LONGEST_STRIDED = 3  # a strided access takes a cycle for each element, so only the shortest cells gain from it


@cache
def _fill() -> Routine:
    """A start that is not on a word is still on an element, and the word repeats that."""
    asm = Function(ZVE32X, "aotc_vector_fill", FILL_PARAMETERS, "Fills bytes.")
    (to, word, left), words, bytes_ = asm.arguments, Vectors(asm, _MOST_LANES // 4), Vectors(asm, _MOST_LANES)
    count, values = asm.take("count"), bytes_.group("values", 8)
    words.set_length(count, left, 32)
    asm("vmv.v.x", values, word)
    with asm.running(1 / _MOST_LANES), asm.until(left, ZERO, "bytes"):
        bytes_.set_length(count, left, 8)
        asm("vse8.v", values, at(to))
        asm("add", to, to, count)
        asm("sub", left, left, count)
    return asm.finish()


@cache
def _copy(cells: Cells) -> Routine:
    assert cells.repeats == 1
    asm = Function(ZVE32X, "aotc_vector_copy", COPY_PARAMETERS, f"Copies cells of {cells.nbytes} bytes.")
    (_copy_across_cells if cells.nbytes <= _LONGEST_STRIDED else _copy_cell_by_cell)(asm, cells)
    return asm.finish()


def _copy_across_cells(asm: Function, cells: Cells) -> None:
    """A lane for each cell."""
    (source, to, left), vectors = asm.arguments, Vectors(asm, _MOST_LANES)
    source_step, to_step = asm.constant("from_step", cells.from_step), asm.constant("to_step", cells.to_step)
    count, distance, values = asm.take("count"), asm.take("distance"), vectors.group("values", 8)
    with asm.until(left, ZERO, 1):
        vectors.set_length(count, left, 8)
        for offset in range(cells.nbytes):
            for mnemonic, pointer, step in (("vlse8.v", source, source_step), ("vsse8.v", to, to_step)):
                if offset:
                    asm.add_constant(distance, pointer, offset)
                with asm.running(1 / _MOST_LANES), asm.running("cells"):
                    asm(mnemonic, values, at(distance if offset else pointer), step)
        for pointer, step in ((source, source_step), (to, to_step)):
            asm("mul", distance, count, step)
            asm("add", pointer, pointer, distance)
        asm("sub", left, left, count)


def _copy_cell_by_cell(asm: Function, cells: Cells) -> None:
    (source, to, left), (turns, rest) = asm.arguments, divmod(cells.nbytes - 1, _MOST_LANES)
    whole, last = Vectors(asm, _MOST_LANES), Vectors(asm, max(16, 1 << rest.bit_length()))
    values, length = whole.group("values", 8), asm.constant("length", rest + 1)

    def move() -> None:
        asm("vle8.v", values, at(source))
        asm("vse8.v", values, at(to))

    if not turns:
        last.set_length(ZERO, length, 8)
    with asm.counted(left, "cells"), asm.stepping(source, cells.from_step), asm.stepping(to, cells.to_step):
        if turns:
            whole.set_length(ZERO, asm.constant("most", _MOST_LANES), 8)
            with asm.repeated(turns):
                move()
                asm.advance(to, _MOST_LANES)
                asm.advance(source, _MOST_LANES)
            last.set_length(ZERO, length, 8)
        move()


MOVER = Mover(_fill, _copy)
