"""The single-precision unit of the Cortex-M4, M7 and M33, timed for the M4."""

from collections.abc import Iterator, Set

from aotc.asm.armv7em import ARMV7EM, Armv7EM
from aotc.asm.instruction_set import FLOAT, WORD, Frame
from aotc.asm.instructions import MEMORY, Opcode, Pipe, Table, Timing, rows
from aotc.asm.thumb import FLAGS, listed, one_more_than_listed

_STATUS = ("fpscr",)  # its flags


def _float_rows() -> Iterator[Opcode]:
    load, plain = ARMV7EM.table.find("ldr", 2).timing, Timing(Pipe.ALU)
    access = {"access_bytes": WORD, "offsets": range(-1020, 1024, WORD), "takes_index": False}
    yield from rows("vldr", "wa", load, reads=(MEMORY,), **access)
    yield from rows("vstr", "ra", Timing(Pipe.STORE), writes=(MEMORY,), **access)
    yield from rows("vadd.f32 vmul.f32", "wrr", Timing(Pipe.ALU, latency=2))
    yield from rows("vfma.f32", "mrr", Timing(Pipe.ALU, issue=3, latency=4))
    yield from rows("vcmp.f32", "rr", plain, writes=_STATUS)
    yield from rows("vmrs", "", plain, reads=_STATUS, writes=FLAGS, spelling="vmrs APSR_nzcv, fpscr")
    yield from rows("it", "i", plain, size=2, reads=FLAGS, governs=1)
    yield from rows("vmovgt.f32", "mr", plain, reads=FLAGS)
    yield from rows("vpop", "w", Timing(Pipe.STORE, one_more_than_listed), reads=(MEMORY, "sp"), writes=("sp",))
    yield from rows("vpush", "r", Timing(Pipe.STORE, one_more_than_listed), reads=("sp",), writes=(MEMORY, "sp"))


class Vfp(Armv7EM):
    name, table = "vfp", Table(ARMV7EM.table, _float_rows())
    files = Armv7EM.files | {FLOAT: tuple(f"s{number}" for number in range(32))}

    def other_saves(self, written: Set[str]) -> Frame:
        """s16 to s31 are the caller's."""
        end = max((number + 1 for number in range(16, 32) if f"s{number}" in written), default=16)
        saved = listed(f"s{number}" for number in range(16, end))
        return Frame([("vpush", saved)], [("vpop", saved)], WORD * (end - 16)) if end > 16 else Frame([], [], 0)


VFP = Vfp()
