"""Recurrent cells and SVDF, a unit at a time. The pointers that are used least are in high registers."""

from collections.abc import Iterator
from contextlib import contextmanager

from aotc.asm import Register, at
from aotc.asm.armv6m import ARMV6M, far_branch, to_high
from aotc.asm.thumb import LOW, SUFFIXES
from aotc.ir import DType
from aotc.kernels.recurrent.cells import cell_tiles
from aotc.kernels.recurrent.lanes import SAMPLE_BYTES, FixedLanes, Steps, Ties
from aotc.kernels.recurrent.svdf import svdf_tiles

_LOW_POINTERS = 3
_SMALL = range(256)  # the numbers that one instruction gives


class ThumbLanes(FixedLanes):
    isa, spare_registers, abreast = ARMV6M, 1, 1

    def take_arguments(self) -> list[Register]:
        asm = self.asm
        high = [to_high(asm, each) for each in asm.arguments[_LOW_POINTERS:]]
        high += [to_high(asm, asm.load("pointer", slot)) for slot in asm.stack_arguments]
        return [*asm.arguments[:_LOW_POINTERS], *high]

    @contextmanager
    def loop(self, count: int, steps: Steps) -> Iterator[None]:
        asm, (pointer, step) = self.asm, next(iter(steps.items()))
        asm.add_constant(end := asm.take("end"), pointer, count * step)
        end = to_high(asm, end)
        with asm.loop(count) as top:
            yield
            asm("cmp", pointer, end)
            far_branch(asm, "ne", top)

    def advance(self, pointer: Register, nbytes: int) -> None:
        if pointer.physical in LOW:
            self.asm.advance(pointer, nbytes)
            return
        with self.constant(nbytes) as step:
            self.asm("add", pointer, step)

    def load(
        self, role: str, pointer: Register, offset: int, dtype: DType, spacing: Register | None = None
    ) -> Register:
        asm, x, suffix = self.asm, self.take(role), SUFFIXES[dtype.size]
        if pointer.physical in LOW:
            asm.set(x, self.reach(pointer, offset, _SMALL))
            asm(f"ldrs{suffix}" if suffix else "ldr", x, at(pointer, x))
        else:
            asm.emit([("mov", x, pointer), (f"ldr{suffix}", x, at(x, offset)), (f"sxt{suffix}", x, x)])
        return x

    def store(self, x: Register, pointer: Register, dtype: DType) -> None:
        with self.asm.scope():
            if pointer.physical not in LOW:
                self.asm.move(low := self.take("address"), pointer)
                pointer = low
            self.asm(f"str{SUFFIXES[dtype.size]}", x, at(pointer))

    def add(self, x: Register, y: Register) -> None:
        self.asm("adds", x, x, y)

    def subtract(self, x: Register, y: Register) -> None:
        self.asm("subs", x, x, y)

    def multiply(self, x: Register, y: Register) -> None:
        self.asm("muls", x, y)

    def add_constant(self, x: Register, value: int) -> None:
        if abs(value) in _SMALL:
            self.asm.add_constant(x, x, value)
            return
        with self.constant(value) as addend:
            self.add(x, addend)

    def triple(self, x: Register) -> None:
        with self.constant(3) as three:
            self.multiply(x, three)

    def keep_low(self, x: Register, bits: int) -> None:
        self.asm(f"uxt{SUFFIXES[bits // 8]}", x, x)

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
            asm.emit([("sxth", low, x), ("movs", factor, 0), ("asrs", x, x, 16), ("adcs", x, factor)])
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


TILES = [*cell_tiles(ThumbLanes), *svdf_tiles(ThumbLanes)]
