"""Recurrent cells and SVDF, with a lane for each unit and indexed loads from the table."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

from aotc.asm import Register, at
from aotc.asm.rv32im import ZERO
from aotc.asm.zve32x import ZVE32X, RoundingMode, Vectors
from aotc.ir import DType
from aotc.kernels.recurrent.cells import cell_tiles
from aotc.kernels.recurrent.lanes import SAMPLE_BYTES, FixedLanes, Steps, Ties
from aotc.kernels.recurrent.svdf import svdf_tiles


class VectorLanes(FixedLanes):
    """Elements have 32 bits between operations."""

    isa, widths, spare_registers = ZVE32X, (8, 16), 12

    @cached_property
    def vectors(self) -> Vectors:
        return Vectors(self.asm, self.width)

    def take(self, role: str) -> Register:
        return self.vectors.group(role, 32)

    @contextmanager
    def loop(self, count: int, steps: Steps) -> Iterator[None]:
        self.vectors.rounding(RoundingMode.NEAREST_UP)
        with self.asm.until(left := self.asm.constant("left", count), ZERO, -(-count // self.width)):
            self.asm.release(self.vectors.take_block(left))
            self.vectors.elements(32)
            yield

    def spacing(self, nbytes: int) -> Register:
        return self.asm.constant("spacing", nbytes)

    def load(
        self, role: str, pointer: Register, offset: int, dtype: DType, spacing: Register | None = None
    ) -> Register:
        x, bits = self.take(role), 8 * dtype.size
        self.reach(pointer, offset, range(1))
        self.vectors.elements(32)
        with self.asm.scope():
            if spacing:
                self.asm(f"vlse{bits}.v", stored := self.vectors.group("stored", bits), at(pointer), spacing)
                self.asm(f"vsext.vf{32 // bits}", x, stored)
            else:
                self.vectors.load_as(32, x, pointer, bits)
        return x

    def store(self, x: Register, pointer: Register, dtype: DType) -> None:
        self.vectors.elements(16)
        with self.asm.scope():
            self.asm("vnclip.wi", narrow := self.vectors.group("narrow", 16), x, 0)
            if dtype is DType.INT8:
                self.vectors.elements(8)
                self.asm("vnclip.wi", narrow, narrow, 0)
            self.asm(f"vse{8 * dtype.size}.v", narrow, at(pointer))
        self.vectors.elements(32)

    def store_quantized(self, x: Register, pointer: Register, dtype: DType, zero_point: int) -> None:
        """Narrowing saturates by itself."""
        if zero_point:
            self.add_constant(x, zero_point)
        self.store(x, pointer, dtype)

    def add(self, x: Register, y: Register) -> None:
        self.asm("vadd.vv", x, x, y)

    def subtract(self, x: Register, y: Register) -> None:
        self.asm("vsub.vv", x, x, y)

    def multiply(self, x: Register, y: Register) -> None:
        self.asm("vmul.vv", x, x, y)

    def add_product(self, total: Register, x: Register, y: Register) -> None:
        self.asm("vmacc.vv", total, x, y)

    def _with_scalar(self, mnemonic: str, x: Register, value: int) -> None:
        with self.constant(value) as scalar:
            self.asm(mnemonic, x, x, scalar)

    def add_constant(self, x: Register, value: int) -> None:
        self._with_scalar("vadd.vx", x, value)

    def triple(self, x: Register) -> None:
        self._with_scalar("vmul.vx", x, 3)

    def keep_low(self, x: Register, bits: int) -> None:
        self._with_scalar("vand.vx", x, (1 << bits) - 1)

    def shift_left(self, x: Register, bits: int) -> None:
        self.asm("vsll.vi", x, x, bits)

    def shift_right(self, x: Register, bits: int, ties: Ties, plus: int = 0) -> None:
        if ties is Ties.AWAY:
            with self.asm.scope():
                self.asm("vsra.vi", signs := self.take("signs"), x, 31)
                self.add(x, signs)
        self.asm("vssra.vi", x, x, bits)
        if plus:
            self.add_constant(x, plus)

    def clamp(self, x: Register, low: int, high: int) -> None:
        self._with_scalar("vmax.vx", x, low)
        self._with_scalar("vmin.vx", x, high)

    def high_product(self, x: Register, mantissa: int) -> None:
        self._with_scalar("vsmul.vx", x, mantissa)

    def interpolate(self, x: Register, samples: Register, bits: int) -> None:
        asm, vectors = self.asm, self.vectors
        with asm.scope():
            offsets, start = self.take("offsets"), self.take("start")
            below, above = vectors.groups("sample", 2, 16)
            asm("vsra.vi", offsets, x, bits)
            self.shift_left(offsets, 1)
            vectors.elements(16)
            asm("vluxei32.v", below, at(samples), offsets)
            asm.add_constant(following := asm.take("following"), samples, SAMPLE_BYTES)
            asm("vluxei32.v", above, at(following), offsets)
            asm("vwsub.vv", slope := asm.reuse(offsets, "slope"), above, below)
            with self.constant(1 << bits) as spacing:
                asm("vwmul.vx", start, below, spacing)
            vectors.elements(32)
            self.keep_low(x, bits)
            asm("vmadd.vv", x, slope, start)


TILES = [*cell_tiles(VectorLanes), *svdf_tiles(VectorLanes)]
