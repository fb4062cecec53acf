"""Recurrent cells, four units at a time, with gathers from the table. The core masks the last trip by itself."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from aotc.asm import Register, indexed
from aotc.asm.helium import HELIUM, LOADS, STORES, hardware_loop, vector
from aotc.asm.thumb import LOW
from aotc.ir import DType
from aotc.kernels.recurrent.cell_tiles import recurrent_tiles
from aotc.kernels.recurrent.lanes import SAMPLE_BYTES, Lanes, Ties

_LANES = 4


class HeliumLanes(Lanes):
    """Where either pipe could do a step, it goes to the multiplier, which is the less busy."""

    isa, widths, spare_registers = HELIUM, (_LANES,), 5

    @property
    def pointer_registers(self) -> Sequence[str]:
        return LOW

    def hoist(self, value: int) -> Register:
        return self.asm.constant("constant", value, among=["r8", "r9", "r10", "r11", "r12"])

    def take(self, role: str) -> Register:
        return vector(self.asm, role)

    @contextmanager
    def each(self, count: int) -> Iterator[None]:
        with hardware_loop(self.asm, count, _LANES):
            yield

    def load_mnemonic(self, dtype: DType) -> str:
        return LOADS[dtype.size][_LANES]

    def store_mnemonic(self, dtype: DType) -> str:
        return STORES[dtype.size][_LANES]

    def add(self, x: Register, y: Register) -> None:
        self.asm("vadd.i32", x, x, y)

    def subtract(self, x: Register, y: Register) -> None:
        self.asm("vsub.i32", x, x, y)

    def multiply(self, x: Register, y: Register) -> None:
        self.asm("vmul.i32", x, x, y)

    def _with_scalar(self, mnemonic: str, x: Register, y: Register, value: int) -> None:
        with self.constant(value) as scalar:
            self.asm(mnemonic, x, y, scalar)

    def add_constant(self, x: Register, value: int) -> None:
        self._with_scalar("vadd.i32", x, x, value)

    def triple(self, x: Register) -> None:
        self._with_scalar("vmul.i32", x, x, 3)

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
        for mnemonic, bound in (("vmax.s32", low), ("vmin.s32", high)):
            with self.constant(bound) as scalar:
                self.asm("vdup.32", limit := self.take("bound"), scalar)
                self.asm(mnemonic, x, x, limit)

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


TILES = recurrent_tiles(HeliumLanes)
