"""Clamps a row in place, a word at a time, for the layers whose saturation is not all the clamping they need."""

from functools import cache

from aotc.asm import Function, Register, Routine, at, post_increment
from aotc.asm.armv7em import ARMV7EM
from aotc.asm.thumb import SUFFIXES
from aotc.ir import DType, Tensor
from aotc.kernels.drivers import CLAMP_PARAMETERS, Clamp
from aotc.kernels.requantize.staircase import Bounds


def clamp_to(bounds: Bounds, output: Tensor, operand: int = 1) -> Clamp | None:
    dtype = output.type.dtype
    return None if bounds == dtype.limits else Clamp(_clamp_row(dtype), output, *bounds, operand)


def keep_greater(asm: Function, lane_bits: int, kept: Register, other: Register, spoiled: Register) -> None:
    """In each lane. Lanes of 16 bits also serve for a word that holds no more than that."""
    asm(f"ssub{lane_bits}", spoiled, kept, other)
    asm("sel", kept, kept, other)


def clamp_lanes(asm: Function, lane_bits: int, values: Register, low: Register, high: Register) -> None:
    with asm.scope():
        keep_greater(asm, lane_bits, values, low, difference := asm.take("difference"))
        asm(f"ssub{lane_bits}", difference, values, high)
        asm("sel", values, high, values)


@cache
def _clamp_row(dtype: DType) -> Routine:
    asm = Function(ARMV7EM, f"aotc_clamp_row_{dtype}", CLAMP_PARAMETERS, "Clamps in place.")
    row, left, low, high = asm.arguments
    for bound in (low, high):
        _fill_lanes(asm, bound, 8 * dtype.size)
    values = asm.take("values")
    for width, share in ((4, 1 / 4), (dtype.size, 0)):
        asm("b", test := asm.label())
        with asm.running(share), asm.loop("bytes") as top:
            asm(f"ldr{SUFFIXES[width]}", values, at(row))
            clamp_lanes(asm, 8 * dtype.size, values, low, high)
            asm(f"str{SUFFIXES[width]}", values, post_increment(row, width))
            asm.place(test)
            asm("subs", left, left, width)
            asm("bge", top)
        asm("add", left, left, width)
    return asm.finish()


def _fill_lanes(asm: Function, register: Register, bits: int) -> None:
    while bits < 32:
        asm("bfi", register, register, bits, bits)
        bits *= 2
