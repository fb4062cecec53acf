"""Recurrent cells and SVDF, a unit at a time. A word holds a sample and its slope, for one dual product."""

import numpy as np

from aotc.asm import Register, indexed
from aotc.asm.armv7em import ARMV7EM
from aotc.asm.thumb import SUFFIXES
from aotc.ir import Array, DType
from aotc.kernels.recurrent.cells import cell_tiles
from aotc.kernels.recurrent.lanes import FixedLanes, Ties
from aotc.kernels.recurrent.svdf import svdf_tiles


class DspLanes(FixedLanes):
    isa, spare_registers = ARMV7EM, 3

    def load_mnemonic(self, dtype: DType) -> str:
        return "ldr" if dtype is DType.INT32 else f"ldrs{SUFFIXES[dtype.size]}"

    def store_mnemonic(self, dtype: DType) -> str:
        return f"str{SUFFIXES[dtype.size]}"

    def add(self, x: Register, y: Register) -> None:
        self.asm("add", x, y)

    def subtract(self, x: Register, y: Register) -> None:
        self.asm("sub", x, x, y)

    def multiply(self, x: Register, y: Register) -> None:
        self.asm("mul", x, x, y)

    def add_product(self, total: Register, x: Register, y: Register) -> None:
        self.asm("mla", total, x, y, total)

    def add_constant(self, x: Register, value: int) -> None:
        if len(self.isa.add(x, x, value, lambda: x)) == 1:
            self.asm.add_constant(x, x, value)
            return
        with self.constant(value) as addend:
            self.add(x, addend)

    def triple(self, x: Register) -> None:
        self.asm("add", x, x, x, "lsl #1")

    def keep_low(self, x: Register, bits: int) -> None:
        self.asm("ubfx", x, x, 0, bits)

    def shift_left(self, x: Register, bits: int) -> None:
        self.asm("lsl", x, x, bits)

    def shift_right(self, x: Register, bits: int, ties: Ties, plus: int = 0) -> None:
        if ties is Ties.AWAY:
            self.asm("add", x, x, x, "asr #31", note="ties go away from zero")
        self.add_constant(x, 2 * plus + 1 << bits - 1)
        self.asm("asr", x, x, bits)

    def saturate(self, x: Register, bits: int, shift: int = 0) -> None:
        self.asm("ssat", x, bits, x, *[f"lsl #{shift}"] * bool(shift))

    def clamp(self, x: Register, low: int, high: int) -> None:
        for branch, bound in (("blt", low), ("bgt", high)):
            with self.constant(bound) as limit:
                self.asm("cmp", x, limit)
                with self.asm.detour_if(branch):
                    self.asm.move(x, limit)

    def high_product(self, x: Register, mantissa: int) -> None:
        with self.constant(2 * mantissa - 2**32) as less_one:
            self.asm("smmlar", x, x, less_one, x)

    @staticmethod
    def table(samples: Array) -> Array:
        return np.stack([np.diff(samples), samples[:-1]], axis=1)

    def activate(self, x: Register, samples: Register, bits: int, shift: int, plus: int = 0) -> None:
        asm = self.asm
        with asm.scope():
            asm("asr", entry := self.take("entry"), x, bits)
            asm("ldr", entry, indexed(samples, entry, "lsl #2"))
            with self.constant(1 << 16) as one:
                asm("bfi", x, one, bits, 32 - bits, note="the fraction below, and the spacing above")
            start = self.take("start")
            with self.constant(2 * plus + 1 << shift - 1, into=start) as half:
                asm("add", start, half, entry, "asr #31", note="ties go away from zero")
            asm("smlad", x, x, entry, start)
        asm("asr", x, x, shift)


TILES = [*cell_tiles(DspLanes), *svdf_tiles(DspLanes)]
