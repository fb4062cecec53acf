"""Fills and copies with aligned words. The C library's may go byte by byte."""

import math
from functools import cache

from aotc.asm import Function, Routine, at
from aotc.asm.rv32im import LOADS, RV32IM, STORES
from aotc.kernels.windows import FILL_PARAMETERS, Cells, Mover
from aotc.kernels.windows.movers import scalar_copy

_FILLED = 16  # bytes in a loop's body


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


def _copy(cells: Cells) -> Routine:
    unit = math.gcd(4, cells.nbytes, cells.from_step, cells.to_step)
    return scalar_copy(RV32IM, LOADS[unit], STORES[unit], cells)


MOVER = Mover(_fill, _copy, overrun=_FILLED)
