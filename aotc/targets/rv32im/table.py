"""Tables of bytes."""

import math

from aotc.asm import Function, Routine, at
from aotc.asm.rv32im import RV32IM
from aotc.kernels.elementwise.tiles import TABLE_PARAMETERS, RowMicroKernel, TableTile
from aotc.kernels.rows import row_bytes


class ScalarLookUp(RowMicroKernel):
    def generate(self) -> Routine:
        length = row_bytes(self.job.node.output)
        unrolled = math.gcd(length, self.tile.channels)
        asm = Function(RV32IM, "aotc_look_up", TABLE_PARAMETERS, f"Looks up {unrolled} bytes at a time.")
        table, source, out, count = asm.arguments
        with asm.counted(count, trips=length // unrolled, step=unrolled):
            values = asm.take_many("value", unrolled)
            for value in values:
                asm.stream("lbu", value, source)
            for value in values:
                asm("add", value, value, table)
                asm("lbu", value, at(value))
            for value in values:
                asm.stream("sb", value, out)
        return asm.finish()


TILES = [TableTile(isa=RV32IM, generator=ScalarLookUp, channels=8)]
