"""Recurrent cells, with a lane for each unit and indexed loads from the table."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

from aotc.asm import Register, at
from aotc.asm.rv32im import ZERO
from aotc.asm.zve32x import ZVE32X, RoundingMode, Vectors
from aotc.ir import DType
from aotc.kernels.recurrent.cell_tiles import recurrent_tiles
from aotc.kernels.recurrent.lanes import SAMPLE_BYTES, TRIPS, Lanes, Ties


class VectorLanes(Lanes):
    """Elements have 32 bits between operations."""

    isa, widths, spare_registers = ZVE32X, (8, 16), 12

    @cached_property
    def vectors(self) -> Vectors:
        return Vectors(self.asm, self.width)

    def take(self, role: str) -> Register:
        return self.vectors.group(role, 32)

    @contextmanager
    def each(self, count: int) -> Iterator[None]:
        asm, self._moving = self.asm, dict[Register, int]()
        self.vectors.rounding(RoundingMode.NEAREST_UP)
        with asm.until(left := asm.constant("left", count), ZERO, TRIPS):
            self.vectors.set_length(granted := asm.take("count"), left, 32)
            yield
            for size in sorted(set(self._moving.values())):
                self.vectors.skip(granted, size, *(each for each in self._moving if self._moving[each] == size))
            asm("sub", left, left, granted)

    def load(self, role: str, pointer: Register, offset: int = 0, dtype: DType = DType.INT16) -> Register:
        x, self._moving[pointer] = self.take(role), dtype.size
        with self.asm.scope():
            self.asm.add_constant(address := self.asm.take("address") if offset else pointer, pointer, offset)
            self.vectors.load_as(32, x, address, 8 * dtype.size)
        return x

    def store(self, x: Register, pointer: Register, dtype: DType = DType.INT16) -> None:
        self._moving[pointer] = dtype.size
        with self.asm.scope():
            narrow = self.vectors.group("narrow", 16)
            for bits in (16, 8)[: (4 // dtype.size).bit_length() - 1]:
                self.vectors.elements(bits)
                self.asm("vnclip.wi", narrow, x, 0)
                x = narrow
            self.asm(f"vse{8 * dtype.size}.v", x, at(pointer))
        self.vectors.elements(32)

    def add(self, x: Register, y: Register) -> None:
        self.asm("vadd.vv", x, x, y)

    def subtract(self, x: Register, y: Register) -> None:
        self.asm("vsub.vv", x, x, y)

    def multiply(self, x: Register, y: Register) -> None:
        self.asm("vmul.vv", x, x, y)

    def _with_scalar(self, mnemonic: str, x: Register, value: int) -> None:
        with self.constant(value) as scalar:
            self.asm(mnemonic, x, x, scalar)

    def add_constant(self, x: Register, value: int) -> None:
        self._with_scalar("vadd.vx", x, value)

    def triple(self, x: Register) -> None:
        self._with_scalar("vmul.vx", x, 3)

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
            self._with_scalar("vand.vx", x, (1 << bits) - 1)
            asm("vmadd.vv", x, slope, start)


TILES = recurrent_tiles(VectorLanes)
