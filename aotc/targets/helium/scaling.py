"""Requantization in vector lanes: the cheapest instructions that are exact for a layer, and their constants."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

import numpy as np

from aotc.ir import Array, DType
from aotc.kernels.contract import Job, require, required
from aotc.kernels.linear import linear_layer
from aotc.kernels.requantize.staircase import Staircase
from aotc.ops.fixed_point import Multiplier, Rounding
from aotc.targets.assembly import Register
from aotc.targets.helium.builder import BYTES, WORD, WORDS, Builder

SUM_LANES = 4


class Method(Enum):
    """Each multiplies for a high word, and shifts that right with ties up. The last two need no proof."""

    TIES_UP = auto()  # rounds the high word: double rounding, if negative ties are clamped away
    TIES_AWAY = auto()  # and takes one off if it is negative: double rounding, if every channel shifts right
    ONCE = auto()  # truncates the high word: reduced rounding, or even if no sum lands on a tie
    ANY_DOUBLE = auto()
    ANY_EVEN = auto()


@dataclass(frozen=True)
class Tail:
    """All that the code from sums to outputs depends on."""

    method: Method
    left_shift: str | None  # the instruction, if some multiplier is too large to do without
    is_scalar: bool  # one multiplier for all channels, kept in general registers
    size: int  # of an output
    low: int
    high: int

    @property
    def temporaries(self) -> int:
        """The vectors that it needs beside the sums."""
        return 3 if self.method is Method.ANY_EVEN else 1 + (self.method is Method.ANY_DOUBLE)


class Scaling:
    """A staircase as a left shift, a multiplier and a right shift for each channel."""

    def __init__(self, stairs: Staircase) -> None:
        self.stairs, self.is_double = stairs, stairs.rounding is Rounding.DOUBLE
        self.right = np.maximum(-stairs.exponent, 0 if self.is_double else 1)
        self.left, self.mantissa = stairs.exponent + self.right, stairs.mantissa
        if stairs.rounding is Rounding.REDUCED:
            multiplier = Multiplier(stairs.mantissa, stairs.exponent)
            reach = max(-stairs.least_sum.min(), stairs.greatest_sum.max())
            require(not multiplier.may_wrap(reach), "No scaled sum wraps around.")
            self.mantissa = multiplier.reduced_mantissa << 16

    @cached_property
    def method(self) -> Method:
        if self.stairs.rounding is Rounding.REDUCED:
            return Method.ONCE
        shortcuts = (Method.TIES_UP, Method.TIES_AWAY) if self.is_double else (Method.ONCE,)
        return next(filter(self._is_exact, shortcuts), Method.ANY_DOUBLE if self.is_double else Method.ANY_EVEN)

    def tail(self, may_be_scalar: bool) -> Tail:
        # Double rounding's left shift wraps around in the reference too.
        left_shift = ("vshl.s32" if self.is_double else "vqshl.s32") if self.left.any() else None
        is_plain = not left_shift and self.method not in (Method.ANY_DOUBLE, Method.ANY_EVEN)
        is_scalar = may_be_scalar and is_plain and self.stairs.is_per_tensor
        return Tail(self.method, left_shift, is_scalar, self.stairs.dtype.size, self.stairs.low, self.stairs.high)

    def header(self, tail: Tail) -> Array:
        """What a `Finisher` reads when it is made."""
        scalars = [self.mantissa[0], -self.right[0]] if tail.is_scalar else []
        return as_bytes(np.array([self.stairs.zero_point] * (tail.size == 1) + scalars, np.int64), np.int32)

    def lanes(self, tail: Tail, channels: Array) -> list[Array]:
        """What `Finisher.scale` reads, as bytes `[tile, :]`, for the `channels[tile, lane]` of its sums."""
        left = [as_bytes(self.left[channels], np.int8)] if tail.left_shift else []
        rest = [as_bytes(self.mantissa[channels], np.int32), as_bytes(-self.right[channels], np.int8)]
        return [] if tail.is_scalar else left + rest

    def uniform_constants(self, tail: Tail) -> Array:
        """The header and one vector's constants, for a staircase of one channel that stands for all."""
        return np.concatenate([self.header(tail), *self.lanes(tail, np.zeros(SUM_LANES, int))])

    def _is_exact(self, method: Method) -> bool:
        left, mantissa, right = (each[:, None] for each in (self.left, self.mantissa, self.right))

        def formula(sums: Array) -> Array:
            product = np.clip(sums << left, -(2**31), 2**31 - 1) * mantissa
            high = (product + (0 if method is Method.ONCE else 1 << 30)) >> 31
            high -= (high < 0) & (method is Method.TIES_AWAY)
            return np.asarray(((high + (1 << right >> 1)) >> right) + self.stairs.zero_point)

        return self.stairs.is_exactly(formula)


def scaling_of(job: Job) -> Scaling:
    """For `Job.shared`."""
    layer = job.shared(linear_layer)
    x, y, sums = layer.input.type, layer.output.type, layer.sum_range
    require(not layer.residual, "The layer ends with its activation.")
    require(
        all(each.dtype is DType.INT8 or (each.dtype is DType.INT16 and not each.zero_point) for each in (x, y)),
        "The input and the output are int8, or int16 with a zero point of 0.",
    )
    fits = sums.low.min() >= -(2**31) and sums.high.max() < 2**31
    require(layer.accumulator is DType.INT32 or fits, "The sums fit 32 bits.")
    return Scaling(required(layer.staircase, "The sums are requantized."))


def as_bytes(values: Array, dtype: type[np.integer]) -> Array:
    """Wraps the values into the type, and spreads its bytes along the last axis."""
    return np.ascontiguousarray(values.astype(np.dtype(dtype).newbyteorder("<"))).view(np.int8)


class Finisher:
    """Emits a tail. It reads its constants through the same pointer as the weights."""

    def __init__(self, asm: Builder, tail: Tail, constants: Register) -> None:
        self.asm, self.tail, self.constants = asm, tail, constants
        roles = ["zero_point"] * (tail.size == 1) + ["multiplier", "shift"] * tail.is_scalar
        self.scalars = {role: asm.take(role) for role in roles}
        for register in self.scalars.values():
            asm.load(WORD, constants, register)
        if tail.method is Method.TIES_AWAY:
            self.scalars["one"] = asm.constant("one", 1)
        bounds = (("vmax.s16", tail.low, -(2**15)), ("vmin.s16", tail.high, 2**15 - 1)) if tail.size == 2 else ()
        self._bounds = {name: asm.constant("bound", bound & 0xFFFF) for name, bound, limit in bounds if bound != limit}

    def scale(self, *sums: Register) -> None:
        """In place, on vectors of the same four channels."""
        asm, method = self.asm, self.tail.method
        if self.tail.left_shift:
            self._apply(self.tail.left_shift, sums, "left_shift")
        if method is Method.ANY_EVEN:
            for each in sums:
                with asm.scope(), nullcontext() if each == sums[-1] else asm.stepping(self.constants, 0):
                    self._scale_to_even(each)
            return
        self._apply("vqdmulh.s32" if method is Method.ONCE else "vqrdmulh.s32", sums, "multiplier")
        with asm.scope():
            shift = self._next("shift")
            for each in sums:
                self._shift_right(each, shift)

    def to_elements(self, even: Register, odd: Register | None = None) -> None:
        """Interleaves scaled sums into the halfwords of `even`, as finished outputs."""
        self.to_halfwords(even, odd)
        if self.tail.size == 1:
            self.to_bytes(even)
        for mnemonic, bound in self._bounds.items():
            with self.asm.scope():
                self.asm("vdup.16", bounds := self.asm.vector("bound"), bound)
                self.asm(mnemonic, even, even, bounds)

    def to_halfwords(self, even: Register, odd: Register | None = None) -> None:
        """Interleaves scaled sums into `even`, and adds the zero point."""
        self._interleave(32, even, odd)
        if self.tail.size == 1:
            self.asm("vqadd.s16", even, even, self.scalars["zero_point"])

    def to_bytes(self, even: Register, odd: Register | None = None) -> None:
        """Interleaves halfwords into `even`, and clamps them."""
        self._interleave(16, even, odd)
        clamp_bytes(self.asm, even, self.tail.low, self.tail.high)

    def _apply(self, mnemonic: str, sums: Sequence[Register], role: str) -> None:
        with self.asm.scope():
            operand = self._next(role)
            for each in sums:
                self.asm(mnemonic, each, each, operand)

    def _shift_right(self, sums: Register, shift: Register) -> None:
        asm = self.asm
        if self.tail.method is Method.TIES_AWAY:
            asm("vqdmlah.s32", sums, sums, self.scalars["one"], note="one less, if negative")
        elif self.tail.method is Method.ANY_DOUBLE:
            with asm.scope():
                asm("vand", sign := asm.vector("sign"), sums, shift)
                asm("vshr.s32", sign, sign, 31)
                asm("vqadd.s32", sums, sums, sign)
        asm("vrshl.s32", sums, *([] if self.tail.is_scalar else [sums]), shift)

    def _interleave(self, bits: int, even: Register, odd: Register | None) -> None:
        self.asm(f"vqmovnb.s{bits}", even, even)
        if odd:
            self.asm(f"vqmovnt.s{bits}", even, odd)

    def _next(self, role: str) -> Register:
        if role in self.scalars:
            return self.scalars[role]
        vector = self.asm.vector(role)
        self.asm.load(WORDS if role == "multiplier" else BYTES[SUM_LANES], self.constants, vector)
        return vector

    def _scale_to_even(self, sums: Register) -> None:
        """Takes one off the high word if the low word is zero and the result would be even, so that a tie goes down."""
        asm, below = self.asm, self.asm.vector("low_word")
        with asm.scope():
            multiplier = self._next("multiplier")
            asm("vmul.i32", below, sums, multiplier)
            asm("vqdmulh.s32", sums, sums, multiplier)
        shift, floor = self._next("shift"), asm.vector("floor")
        asm("vshl.s32", floor, sums, shift)
        asm("vsli.32", below, floor, 31)
        asm("vclz.i32", below, below)
        asm("vshr.u32", below, below, 5)
        asm("vqsub.s32", sums, sums, below)
        asm("vrshl.s32", sums, sums, shift)


def clamp_bytes(asm: Builder, values: Register, low: int, high: int) -> None:
    """Any bytes between the lanes may hold anything."""
    bounds: Sequence[tuple[str, int, int]] = (("vmax.s8", low, -128), ("vmin.s8", high, 127))
    for mnemonic, bound, limit in bounds:
        if bound != limit:
            with asm.scope():
                asm("vmov.i8", vector := asm.vector("bound"), bound & 0xFF)
                asm(mnemonic, values, values, vector)
