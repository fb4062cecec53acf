"""Recurrent cells and SVDF, a unit at a time. A value that is out of bounds takes a detour."""

from aotc.asm import Register, at
from aotc.asm.rv32im import IMMEDIATES, LOADS, RV32IM, STORES
from aotc.ir import DType
from aotc.kernels.recurrent.cells import cell_tiles
from aotc.kernels.recurrent.lanes import SAMPLE_BYTES, FixedLanes, Ties
from aotc.kernels.recurrent.svdf import svdf_tiles


class ScalarLanes(FixedLanes):
    isa, spare_registers = RV32IM, 12

    def load_mnemonic(self, dtype: DType) -> str:
        return LOADS[dtype.size]

    def store_mnemonic(self, dtype: DType) -> str:
        return STORES[dtype.size]

    def add(self, x: Register, y: Register) -> None:
        self.asm("add", x, x, y)

    def subtract(self, x: Register, y: Register) -> None:
        self.asm("sub", x, x, y)

    def multiply(self, x: Register, y: Register) -> None:
        self.asm("mul", x, x, y)

    def add_constant(self, x: Register, value: int) -> None:
        if value in IMMEDIATES:
            self.asm("addi", x, x, value)
            return
        with self.constant(value) as addend:
            self.add(x, addend)

    def triple(self, x: Register) -> None:
        with self.constant(3) as three:
            self.multiply(x, three)

    def keep_low(self, x: Register, bits: int) -> None:
        if (mask := (1 << bits) - 1) in IMMEDIATES:
            self.asm("andi", x, x, mask)
            return
        with self.constant(mask) as wide:
            self.asm("and", x, x, wide)

    def shift_left(self, x: Register, bits: int) -> None:
        self.asm("slli", x, x, bits)

    def shift_right(self, x: Register, bits: int, ties: Ties, plus: int = 0) -> None:
        if ties is Ties.AWAY:
            with self.asm.scope():
                self.asm("srai", sign := self.take("sign"), x, 31)
                self.add(x, sign)
        self.add_constant(x, 2 * plus + 1 << bits - 1)
        self.asm("srai", x, x, bits)

    def clamp(self, x: Register, low: int, high: int) -> None:
        for branch, bound in (("blt", low), ("bgt", high)):
            with self.constant(bound) as limit, self.asm.detour_if(branch, x, limit):
                self.asm.move(x, limit)

    def high_product(self, x: Register, mantissa: int) -> None:
        asm = self.asm
        with self.constant(2 * mantissa - 2**32) as doubled:
            asm("mul", half := self.take("half"), x, doubled)
            asm("mulhsu", x, x, doubled)
            asm("srli", half, half, 31)
            self.add(x, half)

    def interpolate(self, x: Register, samples: Register, bits: int) -> None:
        asm = self.asm
        with asm.scope():
            slope, below = self.take("slope"), self.take("below")
            asm("srai", slope, x, bits)
            self.shift_left(slope, 1)
            self.add(slope, samples)
            asm("lh", below, at(slope))
            asm("lh", slope, at(slope, SAMPLE_BYTES))
            self.keep_low(x, bits)
            self.subtract(slope, below)
            self.multiply(x, slope)
            self.shift_left(below, bits)
            self.add(x, below)


TILES = [*cell_tiles(ScalarLanes), *svdf_tiles(ScalarLanes)]
