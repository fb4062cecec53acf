"""Tables of bytes, by gathering."""

from functools import cache

from aotc.kernels.code import Definition
from aotc.kernels.streamed.each_row import TABLE_PARAMETERS, StreamedLookUp
from aotc.targets.helium.builder import BYTES, VECTOR_BYTES, Builder, Routine
from aotc.targets.helium.windows import ROW_CYCLES, STEP_CYCLES
from aotc.targets.thumb import at

_GATHER_CYCLES = 15  # more than a plain load


@cache
def look_up_routine() -> Routine:
    asm = Builder("aotc_look_up", TABLE_PARAMETERS, "Replaces each byte, read as unsigned, with its entry.")
    source, out, count, table = asm.arguments
    with asm.hardware_loop(count, masked_lanes=VECTOR_BYTES):
        asm.load(BYTES[VECTOR_BYTES], source, indices := asm.vector("indices"))
        asm("vldrb.u8", entries := asm.vector("entries"), at(table, indices))
        asm.store(BYTES[VECTOR_BYTES], out, entries)
    return asm.finish()


class HeliumLookUp(StreamedLookUp):
    def cycles(self, rows: int) -> float:
        routine, trips = look_up_routine(), -(-self.row_length // VECTOR_BYTES)
        return STEP_CYCLES + rows * (ROW_CYCLES + routine.call_cycles + trips * (routine.trip_cycles + _GATHER_CYCLES))

    def micro_kernel(self) -> Definition:
        return look_up_routine().definition


KERNELS = [HeliumLookUp]
