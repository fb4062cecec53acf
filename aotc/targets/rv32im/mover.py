"""Fills and copies with aligned words. The C library's may go byte by byte."""

import math
from functools import cache

from aotc.asm import Function, Routine, at
from aotc.asm.rv32im import LOADS, RV32IM, STORES
from aotc.kernels.windows import COPY_PARAMETERS, FILL_PARAMETERS, Cells, Mover
from aotc.kernels.windows.movers import scalar_copy

_FILLED = 16  # bytes in a loop's body
_SHORT_CELL = 4  # loads
_LONE_CELL = 16  # loads
_BATCH = 12  # cells: a list of pixels covers a multiple, and the few that its last window adds
_IN_FLIGHT = 2  # the fewest loads before their stores, so that none is waited for
_LEFT_OVER = 2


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
    if cells.most == 1 and cells.nbytes // unit <= _LONE_CELL:
        return _copy_cell(cells.nbytes, unit)
    if cells.nbytes // unit < _SHORT_CELL:
        return _copy_short_cells(cells, unit)
    return scalar_copy(RV32IM, LOADS[unit], STORES[unit], cells)


@cache
def _copy_cell(nbytes: int, unit: int) -> Routine:
    asm = Function(RV32IM, "aotc_copy", COPY_PARAMETERS, f"Copies one cell of {nbytes} bytes.")
    source, to, unused = asm.arguments
    asm.release(unused)
    for start in range(0, nbytes, _SHORT_CELL * unit):
        with asm.scope():
            values = asm.take_many("value", min(_SHORT_CELL, (nbytes - start) // unit))
            for mnemonic, pointer in ((LOADS[unit], source), (STORES[unit], to)):
                for value in values:
                    asm.stream(mnemonic, value, pointer)
    return asm.finish()


@cache
def _copy_short_cells(cells: Cells, unit: int) -> Routine:
    """The loop would take as long as the copy, so it goes by batches, and then by what is left."""
    assert cells.repeats == 1
    batch, units = min(_BATCH, cells.most or _BATCH), cells.nbytes // unit
    asm = Function(RV32IM, "aotc_copy", COPY_PARAMETERS, f"Copies cells of {cells.nbytes} bytes, {batch} at a time.")
    source, to, left = asm.arguments

    def move(count: int) -> None:
        together = -(-_IN_FLIGHT // units)
        for start in range(0, count, together):
            with asm.scope():
                held = [asm.take_many("value", units) for _ in range(min(together, count - start))]
                for mnemonic, pointer, step in (
                    (LOADS[unit], source, cells.from_step),
                    (STORES[unit], to, cells.to_step),
                ):
                    for values in held:
                        with asm.stepping(pointer, step):
                            for value in values:
                                asm.stream(mnemonic, value, pointer)

    asm("addi", left, left, -batch)
    with asm.skipped_if("bltz", left, taken=0), asm.running(1 / batch), asm.loop("cells") as top:
        move(batch)
        asm("addi", left, left, -batch)
        asm("bgez", left, top)
    asm("addi", left, left, batch)
    with asm.skipped_if("beqz", left, taken=float(batch == cells.most)), asm.counted(left, _LEFT_OVER):
        move(1)
    return asm.finish()


MOVER = Mover(_fill, _copy, overrun=_FILLED)
