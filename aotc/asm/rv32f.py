"""RISC-V's single-precision extension. No cycle model of it is kept, so each instruction counts as one."""

from collections.abc import Iterator

from aotc.asm.instruction_set import FLOAT, WORD
from aotc.asm.instructions import MEMORY, Opcode, Pipe, Table, Timing, rows
from aotc.asm.rv32im import IMMEDIATES, RV32IM, Rv32im, is_narrow_access

_CALLEE_SAVED = tuple(f"fs{number}" for number in range(12))


def _float_rows() -> Iterator[Opcode]:
    access = {"access_bytes": WORD, "offsets": IMMEDIATES, "is_narrow": is_narrow_access}
    yield from rows("flw", "wa", Timing(Pipe.LOAD), reads=(MEMORY,), **access)
    yield from rows("fsw", "ra", Timing(Pipe.STORE), writes=(MEMORY,), **access)
    yield from rows("fmadd.s", "wrrr", Timing(Pipe.ALU))
    yield from rows("flt.s", "wrr", Timing(Pipe.ALU))
    yield from rows("fmv.s", "wr", Timing(Pipe.ALU))


class Rv32f(Rv32im):
    name, table = "rv32f", Table(RV32IM.table, _float_rows())
    files = Rv32im.files | {FLOAT: (*(f"fa{n}" for n in range(8)), *(f"ft{n}" for n in range(12)), *_CALLEE_SAVED)}
    saves = Rv32im.saves | dict.fromkeys(_CALLEE_SAVED, ("fsw", "flw"))


RV32F = Rv32f()
