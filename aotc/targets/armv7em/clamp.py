"""Clamps a row in place, a word at a time, for the layers whose saturation is not all the clamping they need."""

from aotc.ir import DType
from aotc.kernels.code import Definition
from aotc.targets.armv7em.frames import SUFFIXES
from aotc.targets.assembly import Function, Register
from aotc.targets.thumb import THUMB2, at, post_increment

CYCLES_PER_BYTE = 2.8


def clamp_row(dtype: DType) -> Definition:
    parameters = ("void *row", "int bytes", "int low", "int high")
    asm = Function(THUMB2, f"aotc_clamp_row_{dtype}", parameters, "Clamps in place.")
    row, left, low, high = asm.arguments
    for bound in (low, high):
        _fill_lanes(asm, bound, 8 * dtype.size)
    values, difference = asm.take("values"), asm.take("difference")
    for width in (4, dtype.size):
        asm("b", test := asm.label())
        with asm.loop() as top:
            asm(f"ldr{SUFFIXES[width]}", values, at(row))
            asm(f"ssub{8 * dtype.size}", difference, values, low)
            asm("sel", values, values, low)
            asm(f"ssub{8 * dtype.size}", difference, values, high)
            asm("sel", values, high, values)
            asm(f"str{SUFFIXES[width]}", values, post_increment(row, width))
            asm.place(test)
            asm("subs", left, left, width)
            asm("bge", top)
        asm("add", left, left, width)
    return asm.definition()


def _fill_lanes(asm: Function, register: Register, bits: int) -> None:
    while bits < 32:
        asm("bfi", register, register, bits, bits)
        bits *= 2
