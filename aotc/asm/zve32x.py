"""The embedded subset of RISC-V's vector extension, timed for a unit as wide as one register.

Groups are sized for the least VLEN, and no code depends on where a lane is in its group, so any VLEN is right.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from functools import partial
from typing import NamedTuple, cast

from aotc.asm.function import Function
from aotc.asm.instruction_set import VECTOR
from aotc.asm.instructions import MEMORY, Instruction, Opcode, Pipe, Table, Timing, rows
from aotc.asm.operands import Register, at
from aotc.asm.rv32im import ZERO, Rv32im, scalar_rows

LEAST_VLEN, REGISTERS = 128, 32
_TYPE = ("vl", "vtype")
_ROUNDED = (*_TYPE, "vxrm")


class VectorType(NamedTuple):
    """The builder's mode."""

    lanes: int
    bits: int

    @property
    def registers(self) -> float:
        return self.lanes * self.bits / LEAST_VLEN

    def __str__(self) -> str:
        multiplier = f"mf{1 / self.registers:.0f}" if self.registers < 1 else f"m{self.registers:.0f}"
        return f"e{self.bits}, {multiplier}, ta, ma"


def _group_cycles(instruction: Instruction, widening: int = 1) -> float:
    return max(1, widening * cast(VectorType, instruction.mode).registers)


def _access_cycles(instruction: Instruction, bits: int) -> float:
    """A strided or indexed access takes as long as if each element filled a register."""
    return max(1, cast(VectorType, instruction.mode).lanes * bits / LEAST_VLEN)


def _vector_rows() -> Iterator[Opcode]:
    plain, wide = Timing(Pipe.VECTOR_ALU, _group_cycles), Timing(Pipe.VECTOR_ALU, partial(_group_cycles, widening=2))
    yield from rows("vsetvli", "wri", Timing(Pipe.ALU), reads=_TYPE, writes=_TYPE)
    yield from rows("csrwi", "ii", Timing(Pipe.ALU), writes=("vxrm",))
    yield from rows("vadd.vv vadd.vx vsub.vv vmul.vx vsadd.vx vmax.vv vmax.vx vmin.vx", "wrr", plain, reads=_TYPE)
    yield from rows("vsll.vi vsra.vi", "wri", plain, reads=_TYPE)
    yield from rows("vsmul.vv vsmul.vx vssra.vx", "wrr", plain, reads=_ROUNDED)
    yield from rows("vssra.vi", "wri", plain, reads=_ROUNDED)
    yield from rows("vmul.vv vand.vx", "wrr", plain, reads=_TYPE)
    yield from rows("vmacc.vx vmacc.vv vmadd.vv", "mrr", plain, reads=_TYPE)
    yield from rows("vmv.v.x vsext.vf2 vsext.vf4 vzext.vf2", "wr", plain, reads=_TYPE)
    yield from rows("vwadd.wv vwsub.wv vwadd.vx vwsub.vx vwsub.vv vwmul.vv vwmul.vx", "wrr", wide, reads=_TYPE)
    yield from rows("vwmacc.vv vwmacc.vx", "mrr", wide, reads=_TYPE)
    yield from rows("vnclip.wv vnclip.wx", "wrr", wide, reads=_ROUNDED)
    yield from rows("vnclip.wi", "wri", wide, reads=_ROUNDED)
    yield from rows("vnsra.wi", "wri", wide, reads=_TYPE)
    load, store = {"reads": (MEMORY, *_TYPE)}, {"reads": _TYPE, "writes": (MEMORY,)}
    scattered = partial(_access_cycles, bits=LEAST_VLEN)
    for bits in (8, 16, 32):
        yield from rows(f"vle{bits}.v", "wa", Timing(Pipe.LOAD, partial(_access_cycles, bits=bits)), **load)
        yield from rows(f"vse{bits}.v", "ra", Timing(Pipe.STORE, partial(_access_cycles, bits=bits)), **store)
        yield from rows(f"vlse{bits}.v vluxei{bits}.v", "war", Timing(Pipe.LOAD, scattered), **load)
        yield from rows(f"vsse{bits}.v", "rar", Timing(Pipe.STORE, scattered), **store)


class Zve32x(Rv32im):
    """No vector register is the caller's."""

    name, table = "zve32x", Table(scalar_rows(), _vector_rows())
    files = Rv32im.files | {VECTOR: tuple(f"v{number}" for number in range(REGISTERS))}
    products_per_cycle = 8


ZVE32X = Zve32x()


class RoundingMode(IntEnum):
    """The values of vxrm."""

    NEAREST_UP = 0
    NEAREST_EVEN = 1
    DOWN = 2
    ODD = 3


@dataclass(frozen=True)
class Vectors:
    """Register groups and element widths, for a function that works on at most so many lanes."""

    asm: Function
    lanes: int

    def group(self, role: str, bits: int) -> Register:
        return self.asm.take_group(role, max(1, int(VectorType(self.lanes, bits).registers)), VECTOR)

    def groups(self, role: str, count: int, bits: int) -> list[Register]:
        return [self.group(f"{role}{index}", bits) for index in range(count)]

    def upper_half(self, group: Register) -> Register:
        first, *others = group.physicals[len(group.physicals) // 2 :]
        return Register(first, group.role, tuple(others))

    def set_length(self, granted: Register, wanted: Register, bits: int) -> None:
        mode = VectorType(self.lanes, bits)
        self.asm.set_mode(mode, ("vsetvli", granted, wanted, str(mode)), is_forced=True)

    def take_block(self, left: Register) -> Register:
        """Sets the vector length to the lanes, or to what is left if that is less, and takes it off `left`."""
        count = self.asm.constant("count", self.lanes)
        with self.asm.skipped_if("bge", left, count, taken=1):
            self.asm.move(count, left)
        self.set_length(ZERO, count, 8)
        self.asm("sub", left, left, count)
        return count

    def elements(self, bits: int) -> None:
        """Sets the element width, and keeps the vector length."""
        mode = VectorType(self.lanes, bits)
        self.asm.set_mode(mode, ("vsetvli", ZERO, ZERO, str(mode)))

    def load_as(self, bits: int, group: Register, pointer: Register, stored_bits: int) -> None:
        """Signed elements, extended to the width that is in force."""
        with self.asm.scope():
            stored = group if bits == stored_bits else self.group("stored", stored_bits)
            self.asm(f"vle{stored_bits}.v", stored, at(pointer))
            if bits != stored_bits:
                self.asm(f"vsext.vf{bits // stored_bits}", group, stored)

    def skip(self, count: Register, size: int, *pointers: Register) -> None:
        """Moves pointers past so many elements of this size."""
        with self.asm.scope():
            nbytes = self.asm.take("nbytes") if size > 1 else count
            if size > 1:
                self.asm("slli", nbytes, count, size.bit_length() - 1)
            for pointer in pointers:
                self.asm("add", pointer, pointer, nbytes)

    def rounding(self, mode: RoundingMode) -> None:
        self.asm("csrwi", "vxrm", int(mode), note=f"round {mode.name.lower().replace('_', ' ')}")
