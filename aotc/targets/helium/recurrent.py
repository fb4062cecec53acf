"""Recurrent cells and SVDF, four units at a time, with gathers from the table.

The core masks the last trip by itself.
"""

from contextlib import AbstractContextManager

from aotc.asm import Lane, Register, at, indexed
from aotc.asm.helium import HELIUM, LOADS, STORES, hardware_loop, vector
from aotc.asm.thumb import LOW
from aotc.ir import DType
from aotc.kernels.recurrent.cells import cell_tiles
from aotc.kernels.recurrent.lanes import SAMPLE_BYTES, FixedLanes, Lanes, Steps, Ties
from aotc.kernels.recurrent.svdf import svdf_tiles

_LANES = 4


class VectorLanes(Lanes):
    """All but the arithmetic, which floats do not share."""

    widths, spare_registers, pointer_registers = (_LANES,), 5, LOW

    def hoist(self, value: int) -> Register:
        return self.asm.constant("constant", value, among=["r8", "r9", "r10", "r11", "r12"])

    def take(self, role: str) -> Register:
        return vector(self.asm, role)

    def loop(self, count: int, steps: Steps) -> AbstractContextManager[None]:
        return hardware_loop(self.asm, count, _LANES)

    def spacing(self, nbytes: int) -> Register:
        asm, offsets = self.asm, self.take("offsets")
        for low, high in ((0, 2), (1, 3)):
            with asm.scope():
                values = [asm.constant("offset", lane * nbytes) for lane in (low, high)]
                asm("vmov", Lane(offsets, high), Lane(offsets, low), *values)
        return offsets

    def load(
        self, role: str, pointer: Register, offset: int, dtype: DType, spacing: Register | None = None
    ) -> Register:
        if not spacing:
            return super().load(role, pointer, offset, dtype)
        self.reach(pointer, offset, range(1))
        self.asm(f"{self.load_mnemonic(dtype)}.gather", x := self.take(role), at(pointer, spacing))
        return x

    def load_mnemonic(self, dtype: DType) -> str:
        return LOADS[dtype.size][_LANES]

    def store_mnemonic(self, dtype: DType) -> str:
        return STORES[dtype.size][_LANES]

    def _with_scalar(self, mnemonic: str, x: Register, y: Register, value: int) -> None:
        with self.constant(value) as scalar:
            self.asm(mnemonic, x, y, scalar)

    def _with_uniform(self, mnemonic: str, x: Register, value: int) -> None:
        """For an instruction that takes only vectors."""
        with self.constant(value) as scalar:
            self.asm("vdup.32", uniform := self.take("uniform"), scalar)
            self.asm(mnemonic, x, x, uniform)


class HeliumLanes(VectorLanes, FixedLanes):
    """Where either pipe could do a step, it goes to the multiplier, which is the less busy."""

    isa = HELIUM

    def add(self, x: Register, y: Register) -> None:
        self.asm("vadd.i32", x, x, y)

    def subtract(self, x: Register, y: Register) -> None:
        self.asm("vsub.i32", x, x, y)

    def multiply(self, x: Register, y: Register) -> None:
        self.asm("vmul.i32", x, x, y)

    def add_constant(self, x: Register, value: int) -> None:
        self._with_scalar("vadd.i32", x, x, value)

    def triple(self, x: Register) -> None:
        self._with_scalar("vmul.i32", x, x, 3)

    def keep_low(self, x: Register, bits: int) -> None:
        self._with_uniform("vand", x, (1 << bits) - 1)

    def shift_left(self, x: Register, bits: int) -> None:
        self.asm("vshl.i32", x, x, bits)

    def shift_right(self, x: Register, bits: int, ties: Ties, plus: int = 0) -> None:
        if ties is Ties.AWAY:
            self._with_scalar("vqdmlah.s32", x, x, 1)  # one less, if negative
        self.asm("vrshr.s32", x, x, bits)
        if plus:
            self.add_constant(x, plus)

    def saturate(self, x: Register, bits: int, shift: int = 0) -> None:
        with self.constant(32 - bits + shift) as to_top:
            self.asm("vqshl.s32", x, to_top)
        self.asm("vshr.s32", x, x, 32 - bits)

    def clamp(self, x: Register, low: int, high: int) -> None:
        self._with_uniform("vmax.s32", x, low)
        self._with_uniform("vmin.s32", x, high)

    def high_product(self, x: Register, mantissa: int) -> None:
        self._with_scalar("vqrdmulh.s32", x, x, mantissa)

    def interpolate(self, x: Register, samples: Register, bits: int) -> None:
        asm = self.asm
        with asm.scope():
            index, below, slope = map(self.take, ("index", "below", "slope"))
            asm("vshr.s32", index, x, bits)
            asm("vldrh.s32.gather", below, indexed(samples, index, "uxtw #1"))
            with asm.scope():
                asm.add_constant(following := asm.take("following"), samples, SAMPLE_BYTES)
                asm("vldrh.s32.gather", slope, indexed(following, index, "uxtw #1"))
            self._with_scalar("vmla.s32", x, index, -1 << bits)
            self.subtract(slope, below)
            self.multiply(x, slope)
            self._with_scalar("vmla.s32", x, below, 1 << bits)


TILES = [*cell_tiles(HeliumLanes), *svdf_tiles(HeliumLanes)]
