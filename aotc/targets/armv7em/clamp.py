"""Clamps a row in place, four bytes at a time, for the layers whose saturation is not all the clamping they need."""

from aotc.kernels.code import Definition
from aotc.targets.assembly import Function, Register
from aotc.targets.thumb import THUMB2, at, post_increment

CYCLES_PER_BYTE = 2.8


def clamp_row() -> Definition:
    asm = Function(THUMB2, "aotc_clamp_row", ("int8_t *row", "int length", "int low", "int high"), "Clamps in place.")
    row, length, low, high = asm.arguments
    for bound in (low, high):
        spread_byte(asm, bound)
    value = asm.take("value")
    for width, suffix in ((4, ""), (1, "b")):
        test = asm.label()
        asm("b", test)
        with asm.loop() as top:
            asm(f"ldr{suffix}", value, at(row))
            clamp_bytes(asm, value, low, high)
            asm(f"str{suffix}", value, post_increment(row, width))
            asm.place(test)
            asm("subs", length, length, width)
            asm("bge", top)
        asm("add", length, length, width)
    return asm.definition()


def spread_byte(asm: Function, register: Register) -> None:
    asm("bfi", register, register, 8, 8)
    asm("bfi", register, register, 16, 16)


def clamp_bytes(asm: Function, values: Register, low: Register, high: Register) -> None:
    with asm.scope():
        difference = asm.take("difference")
        asm("ssub8", difference, values, low)
        asm("sel", values, values, low)
        asm("ssub8", difference, values, high)
        asm("sel", values, high, values)
