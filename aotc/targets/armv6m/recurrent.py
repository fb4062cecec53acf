"""Recurrent cells, a unit at a time from the last. The rows' pointers are in high registers, and share one index."""

from collections.abc import Iterator
from contextlib import contextmanager

from aotc.asm import Register, at
from aotc.asm.armv6m import ARMV6M, far_branch, to_high
from aotc.asm.instruction_set import Line
from aotc.asm.thumb import SUFFIXES
from aotc.ir import DType
from aotc.kernels.recurrent.cell_tiles import recurrent_tiles
from aotc.kernels.recurrent.lanes import SAMPLE_BYTES, TRIPS, Lanes, Ties

_INDEXED_BYTES = 2  # the index counts halfwords' bytes


class ThumbLanes(Lanes):
    isa, spare_registers = ARMV6M, 2

    def take_arguments(self) -> list[Register]:
        asm, (constants, *rows) = self.asm, self.asm.arguments
        rows = [to_high(asm, each) for each in rows]
        return [constants, *rows, *(to_high(asm, asm.load("pointer", slot)) for slot in asm.stack_arguments)]

    @contextmanager
    def each(self, count: int) -> Iterator[None]:
        self._index = self.asm.constant("index", _INDEXED_BYTES * (count - 1))
        with self.asm.loop(TRIPS) as top:
            yield
            self.asm("subs", self._index, _INDEXED_BYTES)
            far_branch(self.asm, "pl", top)

    def _locate(self, base: Register, pointer: Register, offset: int, dtype: DType) -> None:
        """Sets the base to which the index is added."""
        asm = self.asm
        if dtype.size == _INDEXED_BYTES and not offset:
            asm.move(base, pointer)
            return
        if dtype.size == _INDEXED_BYTES:
            asm.set(base, offset)
        else:
            halved: list[Line] = [("lsrs", base, self._index, 1), ("negs", base, base)]
            asm.emit(halved if dtype.size == 1 else [("movs", base, self._index)])
            asm.add_constant(base, base, offset)
        asm("add", base, pointer)

    def load(self, role: str, pointer: Register, offset: int = 0, dtype: DType = DType.INT16) -> Register:
        self._locate(x := self.take(role), pointer, offset, dtype)
        self.asm("ldr" if dtype is DType.INT32 else f"ldrs{SUFFIXES[dtype.size]}", x, at(x, self._index))
        return x

    def store(self, x: Register, pointer: Register, dtype: DType = DType.INT16) -> None:
        with self.asm.scope():
            self._locate(base := self.take("address"), pointer, 0, dtype)
            self.asm(f"str{SUFFIXES[dtype.size]}", x, at(base, self._index))

    def add(self, x: Register, y: Register) -> None:
        self.asm("adds", x, x, y)

    def subtract(self, x: Register, y: Register) -> None:
        self.asm("subs", x, x, y)

    def multiply(self, x: Register, y: Register) -> None:
        self.asm("muls", x, y)

    def add_constant(self, x: Register, value: int) -> None:
        if abs(value) < 256:
            self.asm.add_constant(x, x, value)
            return
        with self.constant(value) as addend:
            self.add(x, addend)

    def triple(self, x: Register) -> None:
        with self.constant(3) as three:
            self.multiply(x, three)

    def shift_left(self, x: Register, bits: int) -> None:
        self.asm("lsls", x, x, bits)

    def shift_right(self, x: Register, bits: int, ties: Ties, plus: int = 0) -> None:
        asm = self.asm
        if ties is Ties.AWAY:
            with asm.scope():
                asm("asrs", sign := self.take("sign"), x, 31)
                self.add(x, sign)
        with self.constant(plus) as addend:
            asm("asrs", x, x, bits)
            asm("adcs", x, addend, note="with the last bit that was shifted out")

    def saturate(self, x: Register, bits: int, shift: int = 0) -> None:
        asm = self.asm
        if shift:
            self.shift_left(x, shift)
        with asm.scope():
            wrapped = self.take("wrapped")
            if bits in (8, 16):
                asm(f"sxt{SUFFIXES[bits // 8]}", wrapped, x)
            else:
                asm.emit([("lsls", wrapped, x, 32 - bits), ("asrs", wrapped, wrapped, 32 - bits)])
            asm("cmp", wrapped, x)
            with asm.skipped_if("beq", taken=1):
                asm.set(wrapped, -1 << bits - 1)
                asm.emit([("asrs", x, x, 31), ("eors", x, wrapped), ("mvns", x, x)])

    def clamp(self, x: Register, low: int, high: int) -> None:
        for branch, bound in (("bge", low), ("ble", high)):
            with self.constant(bound) as limit:
                self.asm("cmp", x, limit)
                with self.asm.skipped_if(branch, taken=1):
                    self.asm.move(x, limit)

    def high_product(self, x: Register, mantissa: int) -> None:
        """From four products of signed halves, of which the middle two fit a word together."""
        asm, upper = self.asm, mantissa + (1 << 15) >> 16
        with asm.scope():
            low, middle, factor = map(self.take, ("low", "middle", "factor"))
            asm.emit([("sxth", low, x), ("subs", x, x, low), ("asrs", x, x, 16)])
            asm.set(factor, mantissa - (upper << 16))
            asm.emit([("movs", middle, low), ("muls", middle, factor), ("asrs", middle, middle, 16)])
            asm.emit([("muls", factor, x), ("adds", middle, middle, factor)])
            asm.set(factor, upper)
            asm.emit([("muls", low, factor), ("adds", middle, middle, low), ("muls", x, factor), ("lsls", x, x, 1)])
            asm.emit([("asrs", middle, middle, 15), ("adcs", x, middle)])

    def interpolate(self, x: Register, samples: Register, bits: int) -> None:
        asm = self.asm
        with asm.scope():
            slope, below = self.take("slope"), self.take("below")
            asm.emit([("asrs", slope, x, bits), ("lsls", below, slope, bits), ("subs", x, x, below)])
            self.shift_left(slope, 1)
            asm("ldrsh", below, at(samples, slope))
            asm("adds", slope, SAMPLE_BYTES)
            asm("ldrsh", slope, at(samples, slope))
            self.subtract(slope, below)
            self.multiply(x, slope)
            self.shift_left(below, bits)
            self.add(x, below)


TILES = recurrent_tiles(ThumbLanes)
