"""From a sum to a stored byte. Each filter's constants come from the stream that also holds the weights."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from aotc.ir import Array
from aotc.kernels.contract import Job, require, required
from aotc.kernels.linear import linear_layer
from aotc.kernels.requantize.division import RECIPROCAL_BITS, find_division
from aotc.kernels.requantize.ladder import Datapath, first_exact
from aotc.kernels.requantize.rungs import Rung
from aotc.kernels.requantize.staircase import Staircase
from aotc.ops.fixed_point import Rounding
from aotc.targets.armv6m.thumb1 import Thumb1
from aotc.targets.assembly import Address, Label, Register
from aotc.targets.thumb import at

# The largest sum keeps the middle partial products within 32 bits.
_PRODUCT_OF_HALVES = Datapath(least_shift=2, largest_sum=2**30 - 2**17)


class Scalars(NamedTuple):
    """What an epilogue finds in the frame's slots of these names."""

    rounding: int = 0
    mantissa: int = 0
    shifts: int = 0


class Epilogue:
    """The constructor raises `NotApplicableError` unless the epilogue is exact for the layer."""

    kind: str
    cycles: int  # for one output
    record_words: int
    extra_bytes = 0  # for one filter, beyond what the smallest epilogue stores
    scalars = Scalars()

    def __init__(self, job: Job) -> None:
        self.stairs = _staircase(job)

    @property
    def name(self) -> str:
        """Epilogues of one name have the same code."""
        low, high = self.stairs.low & 255, self.stairs.high & 255
        return self.kind if self.stairs.clamps_to_type else f"{self.kind}_{low:02x}{high:02x}"

    def records(self, bias: Array) -> Array:
        """Words `[filter, i]`."""
        raise NotImplementedError

    def emit_all(self, asm: Thumb1, totals: list[Register], stream: Register, out: Register) -> None:
        """The totals are in high registers, and lack the bias. Six low registers must be free."""
        for index, total in enumerate(totals):
            self.emit(asm, total, stream, at(out, index))

    def emit(self, asm: Thumb1, total: Register, stream: Register, destination: Address) -> None:
        raise NotImplementedError


class DivisionEpilogue(Epilogue):
    """Two narrow products, and none for a sum beyond the clamps."""

    kind, cycles, record_words, extra_bytes = Rung.DIVISION, 19, 5, 8

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        geometry = job.shared(linear_layer).geometry
        require(geometry.out_height * geometry.out_width > 1, "Several pixels share the larger records.")
        self.division = required(find_division(self.stairs), "A division gives the layer's results.")

    def records(self, bias: Array) -> Array:
        each = self.division
        return np.stack([bias - each.first_step, each.span, each.reciprocal, each.divisor, each.edge], axis=1)

    def emit(self, asm: Thumb1, total: Register, stream: Register, destination: Address) -> None:
        with asm.scope():
            x, span, level, remainder, edge = map(asm.take, ("sum", "span", "level", "remainder", "edge"))
            saturates, done = asm.label(), asm.label()
            asm.load_next(stream, x, span, level, remainder, edge)
            asm("add", x, total)
            asm("cmp", x, span)
            asm("bhs", saturates)
            asm("muls", level, x)
            asm("lsrs", level, level, RECIPROCAL_BITS, note="the level, or one less")
            asm("muls", remainder, level)
            asm("adds", remainder, remainder, edge)
            asm("lsls", x, edge)
            asm("subs", remainder, remainder, x)
            asm("lsrs", remainder, remainder, 31)
            asm("adds", level, level, remainder)
            asm.place(done)
            asm("adds", level, self.stairs.low + 1 & 255)
            asm("strb", level, destination)
            asm.defer(partial(self._saturate, asm, x, level, saturates, done))

    def _saturate(self, asm: Thumb1, x: Register, level: Register, entry: Label, done: Label) -> None:
        asm.place(entry)
        asm("asrs", x, x, 31)
        asm("movs", level, self.stairs.high - self.stairs.low - 1)
        asm("orrs", level, x, note="the highest level, or -1")
        asm("b", done)


class ProductEpilogue(Epilogue):
    """The high word of a 64-bit product, from four products of halves.

    The sum is first shifted left as far as it takes to bring the multiplier under a quarter. Double rounding is then a
    nudge away from zero before one rounding.
    """

    cycles = 42

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        stairs = self.stairs
        rung = Rung.DOUBLE if stairs.rounding is Rounding.DOUBLE else Rung.ONCE
        found = first_exact(stairs, {rung: _PRODUCT_OF_HALVES})
        found = required(found, "The sums fit 31 bits once they are scaled, and none lands on a tie that goes to even.")
        self.multiplier, left, right = found.multiplier, found.left, found.right - 2
        nudge = np.where((rung is Rung.DOUBLE) & (left < found.right), 1 << 14 + left, 0)
        self.shifts = left | right << 8 | nudge << 16
        self.kind, self.record_words = ("multiply_alike", 1) if stairs.is_per_tensor else ("multiply", 3)
        rounding = 2 * (stairs.zero_point - stairs.low) + 1
        self.scalars = Scalars(rounding, int(self.multiplier[0]), int(self.shifts[:1].astype(np.int32)[0]))

    def records(self, bias: Array) -> Array:
        return np.stack([bias] if self.stairs.is_per_tensor else [bias, self.multiplier, self.shifts], axis=1)

    def emit(self, asm: Thumb1, total: Register, stream: Register, destination: Address) -> None:
        with asm.scope():
            x = asm.take("sum")
            if self.stairs.is_per_tensor:
                asm.load_next(stream, x)
                mantissa, shifts = asm.fetch("mantissa"), asm.fetch("shifts")
            else:
                mantissa, shifts = asm.take("mantissa"), asm.take("shifts")
                asm.load_next(stream, x, mantissa, shifts)
            asm("add", x, total)
            asm("lsls", x, shifts)
            _multiply_high(asm, x, mantissa, shifts)
            asm("lsrs", shifts, shifts, 8)
            asm("asrs", x, shifts)
            asm.add_slot(x, "rounding")
            asm("asrs", x, x, 1, note="above the lowest output")
            clamp_from_zero(asm, x, self.stairs.high - self.stairs.low)
            asm("adds", x, self.stairs.low & 255)
            asm("strb", x, destination)


def _multiply_high(asm: Thumb1, x: Register, mantissa: Register, shifts: Register) -> None:
    """`x = (x * mantissa + nudge * sign(x)) >> 32`, where the nudge is the high half of `shifts`, in place."""
    with asm.scope():
        middle, x_low, part = map(asm.take, ("middle", "sum_low", "part"))
        asm("asrs", part, x, 31)
        asm("lsrs", middle, shifts, 16)
        asm("eors", middle, part)
        asm("subs", middle, middle, part, note="the nudge, away from zero")
        asm("sxth", x_low, x)
        asm("subs", x, x, x_low)
        asm("asrs", x, x, 16)
        asm("uxth", part, mantissa)
        asm("muls", part, x_low)
        asm("asrs", part, part, 16)
        asm("adds", middle, middle, part)
        asm("uxth", part, mantissa)
        asm("muls", part, x)
        asm("adds", middle, middle, part)
        asm("lsrs", mantissa, mantissa, 16)
        asm("muls", x_low, mantissa)
        asm("adds", middle, middle, x_low)
        asm("asrs", middle, middle, 16)
        asm("muls", x, mantissa)
        asm("adds", x, x, middle)


def clamp_from_zero(asm: Thumb1, x: Register, greatest: int) -> None:
    asm("cmp", x, greatest)
    with asm.unless("ls"), asm.scope():
        sign = asm.take("sign")
        asm("asrs", sign, x, 31)
        asm("movs", x, greatest)
        asm("bics", x, sign)


def _staircase(job: Job) -> Staircase:
    layer = job.shared(linear_layer)
    require(layer.is_all_int8, "The input, weights and output are int8.")
    return required(layer.staircase, "The sums are requantized.")


EpilogueFactory = Callable[[Job], Epilogue]
EPILOGUES = (DivisionEpilogue, ProductEpilogue)
