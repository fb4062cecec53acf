"""Fills and copies with aligned words. The C library's may go byte by byte."""

from aotc.kernels.code import Definition
from aotc.kernels.streamed.base import FILL_GRAIN
from aotc.targets.assembly import Register
from aotc.targets.riscv import ZERO, Routine, at

FILL_PARAMETERS = ("int8_t *to", "const int8_t *end", "int value")
COPY_PARAMETERS = ("int8_t *to", "const int8_t *from", "int count", "int to_step", "int from_step")
_UNROLLED = 16  # loads in a loop's body
_IN_FLIGHT = 4  # loads before their stores


class ScalarMover:
    def fill(self) -> Definition:
        asm = Routine("aotc_fill", FILL_PARAMETERS, f"Fills {FILL_GRAIN} bytes at a time.")
        to, end, value = asm.arguments
        asm("andi", value, value, 0xFF)
        asm("mul", value, value, asm.constant("ones", 0x01010101))
        with asm.loop() as top:
            for offset in range(0, FILL_GRAIN, 4):
                asm("sw", value, at(to, offset))
            asm.advance(to, FILL_GRAIN)
            asm("bltu", to, end, top)
        return asm.definition()

    def copy(self, length: int, is_aligned: bool) -> Definition:
        asm = Routine("aotc_copy", COPY_PARAMETERS, f"Copies runs of {length} bytes.")
        to, source, count, to_step, source_step = asm.arguments
        unit = 4 if is_aligned else 1
        turns = (length // unit - 1) // _UNROLLED
        looped = turns * _UNROLLED * unit
        asm.advance(to_step, -looped)
        asm.advance(source_step, -looped)
        with asm.until(count, ZERO):
            if turns:
                with asm.repeated(turns):
                    _move(asm, to, source, _UNROLLED * unit, unit)
                    asm.advance(to, _UNROLLED * unit)
                    asm.advance(source, _UNROLLED * unit)
            _move(asm, to, source, length - looped, unit)
            asm("addi", count, count, -1)
            asm("add", to, to, to_step)
            asm("add", source, source, source_step)
        return asm.definition()

    def copy_cycles(self, length: int, is_aligned: bool) -> float:
        return 6 + 2.2 * length / (4 if is_aligned else 1)


def _move(asm: Routine, to: Register, source: Register, nbytes: int, unit: int) -> None:
    load, store = ("lw", "sw") if unit == 4 else ("lb", "sb")
    for start in range(0, nbytes, _IN_FLIGHT * unit):
        offsets = range(start, nbytes, unit)[:_IN_FLIGHT]
        with asm.scope():
            values = asm.take_many("value", len(offsets))
            for mnemonic, pointer in ((load, source), (store, to)):
                for value, offset in zip(values, offsets, strict=True):
                    asm(mnemonic, value, at(pointer, offset))
