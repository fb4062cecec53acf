"""Fills and copies with aligned words. The C library's may go byte by byte."""

import math
from functools import cache

from aotc.asm import Function, Register, Routine, at
from aotc.asm.rv32im import LOADS, RV32IM, STORES
from aotc.kernels.windows import COPY_PARAMETERS, FILL_PARAMETERS, Cells, Mover

_FILLED = 16  # bytes in a loop's body
_UNROLLED = 16  # loads in one
_IN_FLIGHT = 4  # loads before their stores


@cache
def _fill() -> Routine:
    asm = Function(RV32IM, "aotc_fill", FILL_PARAMETERS, f"Fills {_FILLED} bytes at a time.")
    to, word, end = asm.arguments
    asm("add", end, end, to)
    asm("andi", to, to, -4)
    with asm.running(1 / _FILLED), asm.loop("bytes") as top:
        for offset in range(0, _FILLED, 4):
            asm.store(word, at(to, offset))
        asm.advance(to, _FILLED)
        asm("bltu", to, end, top)
    return asm.finish()


@cache
def _copy(cells: Cells) -> Routine:
    assert cells.repeats == 1
    asm = Function(RV32IM, "aotc_copy", COPY_PARAMETERS, f"Copies cells of {cells.nbytes} bytes.")
    source, to, count = asm.arguments
    unit = math.gcd(4, cells.nbytes, cells.from_step, cells.to_step)
    turns = (cells.nbytes // unit - 1) // _UNROLLED
    with asm.counted(count, "cells"), asm.stepping(source, cells.from_step), asm.stepping(to, cells.to_step):
        if turns:
            with asm.repeated(turns):
                _move(asm, to, source, _UNROLLED, unit)
        _move(asm, to, source, cells.nbytes // unit - turns * _UNROLLED, unit)
    return asm.finish()


def _move(asm: Function, to: Register, source: Register, count: int, unit: int) -> None:
    for start in range(0, count, _IN_FLIGHT):
        with asm.scope():
            values = asm.take_many("value", min(_IN_FLIGHT, count - start))
            for mnemonic, pointer in ((LOADS[unit], source), (STORES[unit], to)):
                for value in values:
                    asm.stream(mnemonic, value, pointer)


MOVER = Mover(_fill, _copy, overrun=_FILLED)
