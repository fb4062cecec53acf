"""Requantization in vector lanes: the cheapest instructions that are exact for a layer, and their constants."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np

from aotc.asm import Function, Register
from aotc.asm.helium import LOAD_WORDS, LOADS, vector
from aotc.ir import Array, DType
from aotc.kernels.contract import Job, NotApplicableError, require, required
from aotc.kernels.linear import linear_layer
from aotc.kernels.packing import as_bytes
from aotc.kernels.requantize.ladder import Datapath, Ladder, first_exact
from aotc.kernels.requantize.lines import scaled_lines
from aotc.kernels.requantize.rungs import Rung
from aotc.kernels.requantize.staircase import Staircase
from aotc.ops.fixed_point import Rounding

SUM_LANES = 4
_SCALE_BITS = (10, 9)  # of the sums under a line
_MOST_NARROWING_SHIFT = 16

# Each multiplies for a high word, and shifts that right with ties up.
_ROUNDED, _TRUNCATED = Datapath(), Datapath(least_shift=1)
_LADDERS: dict[Rounding, Ladder] = {
    Rounding.DOUBLE: {Rung.TWICE_UP: _ROUNDED, Rung.TWICE_AWAY: _ROUNDED, Rung.DOUBLE: _ROUNDED},
    Rounding.EVEN: {Rung.ONCE: _TRUNCATED, Rung.EVEN: _TRUNCATED},
    Rounding.REDUCED: {Rung.ONCE: _TRUNCATED},
}


@dataclass(frozen=True)
class Form:
    """All that the code from sums to outputs depends on."""

    rung: Rung
    fraction_bits: int  # of the bias, which a sum gains first
    left_shift: str | None  # the instruction, if some multiplier is too large to do without
    is_scalar: bool  # one multiplier for all channels, kept in general registers
    size: int  # of an output
    low: int
    high: int
    scale_bits: int = 0  # by which a line's sums are shifted as they gain their bias
    shift: int = 0  # of a line, as its results are narrowed

    @property
    def is_line(self) -> bool:
        return self.rung is Rung.FIXED_LINE

    @property
    def temporaries(self) -> int:
        """The vectors that it needs beside the sums."""
        return 3 if self.rung is Rung.EVEN else 1 + (self.rung is Rung.DOUBLE)


class Epilogue:
    """A staircase as a left shift, a multiplier and a right shift for each channel."""

    def __init__(self, stairs: Staircase) -> None:
        found = required(first_exact(stairs.finer, _LADDERS[stairs.rounding]), "No scaled sum wraps around.")
        self.stairs, self.rung = stairs, found.rung
        self.left, self.multiplier, self.right = found.left, found.multiplier, found.right

    def form(self, may_be_scalar: bool) -> Form:
        stairs = self.stairs
        # Double rounding's left shift wraps around in the reference too.
        mnemonic = "vshl.s32" if stairs.rounding is Rounding.DOUBLE else "vqshl.s32"
        left_shift = mnemonic if self.left.any() else None
        is_plain = not left_shift and self.rung not in (Rung.DOUBLE, Rung.EVEN)
        is_scalar = may_be_scalar and is_plain and stairs.is_per_tensor
        return Form(self.rung, stairs.fraction_bits, left_shift, is_scalar, stairs.dtype.size, stairs.low, stairs.high)

    def header(self, form: Form) -> Array:
        """What an `EpilogueWriter` reads when it is made."""
        scalars = [self.multiplier[0], -self.right[0]] if form.is_scalar else []
        return as_bytes(np.array([self.stairs.zero_point] * (form.size == 1) + scalars, np.int64), np.int32)

    def biases(self, bias: Array) -> Array:
        """What `EpilogueWriter.biased` reads, for each channel."""
        return bias.astype(np.int32)

    def lanes(self, form: Form, channels: Array) -> list[Array]:
        """What `EpilogueWriter.scale` reads, as bytes `[tile, :]`, for the `channels[tile, lane]` of its sums."""
        fraction = [as_bytes(np.take(self.stairs.fraction, channels), np.int32)] if form.fraction_bits else []
        left = [as_bytes(self.left[channels], np.int8)] if form.left_shift else []
        rest = [as_bytes(self.multiplier[channels], np.int32), as_bytes(-self.right[channels], np.int8)]
        return [] if form.is_scalar else fraction + left + rest

    def uniform_constants(self, form: Form) -> Array:
        """The header and one vector's constants, for a staircase of one channel that stands for all."""
        return np.concatenate([self.header(form), *self.lanes(form, np.zeros(SUM_LANES, int))])


def epilogue_of(job: Job) -> Epilogue:
    """For `Job.shared`."""
    layer = job.shared(linear_layer)
    x, y = layer.input.type, layer.output.type
    require(all(each.dtype is DType.INT8 or not each.zero_point for each in (x, y)), "int16 has a zero point of 0.")
    stairs = required(layer.staircase, "The sums are requantized.")
    require(stairs.fits_int32, "The sums fit 32 bits.")
    return Epilogue(stairs)


class LineEpilogue:
    """An `Epilogue` for bytes in two instructions fewer: the bias has the zero point, and the narrowing shifts."""

    def __init__(self, stairs: Staircase) -> None:
        fits = (scaled_lines(stairs, bits, _MOST_NARROWING_SHIFT) for bits in _SCALE_BITS)
        self.stairs, self.lines = stairs, required(next(filter(None, fits), None), "A line fits each channel.")

    def form(self, may_be_scalar: bool) -> Form:
        stairs, lines = self.stairs, self.lines
        is_scalar = may_be_scalar and stairs.is_per_tensor
        return Form(Rung.FIXED_LINE, 0, None, is_scalar, 1, stairs.low, stairs.high, lines.scale_bits, lines.shift)

    def header(self, form: Form) -> Array:
        return as_bytes(self.lines.multiplier[: int(form.is_scalar)], np.int32)

    def biases(self, bias: Array) -> Array:
        return np.asarray((bias.astype(np.int64) << self.lines.scale_bits) + self.lines.offset).astype(np.int32)

    def lanes(self, form: Form, channels: Array) -> list[Array]:
        return [] if form.is_scalar else [as_bytes(self.lines.multiplier[channels], np.int32)]


def cheapest_epilogue_of(job: Job) -> Epilogue | LineEpilogue:
    """For `Job.shared`, and for tiles that leave their bias to `EpilogueWriter.biased`."""
    epilogue = job.shared(epilogue_of)
    try:
        return LineEpilogue(epilogue.stairs)
    except NotApplicableError:
        return epilogue


class EpilogueWriter:
    """Emits an epilogue. It reads its constants through the same pointer as the weights."""

    def __init__(self, asm: Function, form: Form, constants: Register) -> None:
        self.asm, self.form, self.constants = asm, form, constants
        roles = ["zero_point"] * (form.size == 1) + ["multiplier", "shift"] * form.is_scalar
        roles = ["multiplier"] * form.is_scalar if form.is_line else roles
        self.scalars = {role: asm.take(role) for role in roles}
        for register in self.scalars.values():
            asm.stream("ldr", register, constants)
        if form.is_line:
            self.scalars["scale"] = asm.constant("scale", 1 << form.scale_bits)
        if form.rung is Rung.TWICE_AWAY:
            self.scalars["one"] = asm.constant("one", 1)
        bounds = (("vmax.s16", form.low, -(2**15)), ("vmin.s16", form.high, 2**15 - 1)) if form.size == 2 else ()
        self._clamps = {mnemonic: bound & 0xFFFF for mnemonic, bound, limit in bounds if bound != limit}
        if self._clamps:  # one register holds both, as it would the zero point of bytes
            self._bounds = asm.constant("bounds", sum(each << 16 * i for i, each in enumerate(self._clamps.values())))

    def biased(self, *sums: Register, into: Sequence[Register] = ()) -> list[Register]:
        """The same four channels of each, with their bias and the form's `scale_bits`. It releases those that move."""
        asm, totals = self.asm, list(into or sums)
        if self.form.is_line:
            for index, each in enumerate(sums):
                totals[index] = into[index] if into else vector(asm, "totals")
                with nullcontext() if each == sums[-1] else asm.stepping(self.constants, 0):
                    asm.stream(LOAD_WORDS, totals[index], self.constants)
                asm("vmla.s32", totals[index], each, self.scalars["scale"])
                asm.release(each)
            return totals
        with asm.scope():
            bias = self._next("bias")
            for total, each in zip(totals, sums, strict=True):
                asm("vadd.i32", total, each, bias)
        asm.release(*sums if into else ())
        return totals

    def scale(self, *sums: Register) -> None:
        """In place, on vectors of the same four channels."""
        asm, rung = self.asm, self.form.rung
        if self.form.is_line:
            self._apply("vqdmulh.s32", sums, "multiplier")
            return
        if self.form.fraction_bits:
            for each in sums:
                asm("vshl.i32", each, each, self.form.fraction_bits)
            self._apply("vadd.i32", sums, "fraction")
        if self.form.left_shift:
            self._apply(self.form.left_shift, sums, "left_shift")
        if rung is Rung.EVEN:
            for each in sums:
                with asm.scope(), nullcontext() if each == sums[-1] else asm.stepping(self.constants, 0):
                    self._scale_to_even(each)
            return
        self._apply("vqdmulh.s32" if rung is Rung.ONCE else "vqrdmulh.s32", sums, "multiplier")
        with asm.scope():
            shift = self._next("shift")
            for each in sums:
                self._shift_right(each, shift)

    def to_elements(self, even: Register, odd: Register | None = None) -> None:
        """Interleaves scaled sums into the halfwords of `even`, as finished outputs."""
        self.to_halfwords(even, odd)
        if self.form.size == 1:
            self.to_bytes(even)
        for mnemonic in self._clamps:
            with self.asm.scope():
                self.asm("vdup.16", bounds := vector(self.asm, "bound"), self._bounds)
                self.asm(mnemonic, even, even, bounds)
            if len(self._clamps) > 1:
                self.asm("ror", self._bounds, self._bounds, 16)

    def to_halfwords(self, even: Register, odd: Register | None = None) -> None:
        """Interleaves scaled sums into `even`, and adds the zero point."""
        if self.form.is_line:
            for side, sums in zip("bt", filter(None, (even, odd)), strict=False):
                self.asm(f"vqrshrn{side}.s32", even, sums, self.form.shift)
            return
        self._interleave(32, even, odd)
        if self.form.size == 1:
            self.asm("vqadd.s16", even, even, self.scalars["zero_point"])

    def to_bytes(self, even: Register, odd: Register | None = None) -> None:
        """Interleaves halfwords into `even`, and clamps them."""
        self._interleave(16, even, odd)
        clamp_bytes(self.asm, even, self.form.low, self.form.high)

    def _apply(self, mnemonic: str, sums: Sequence[Register], role: str) -> None:
        with self.asm.scope():
            operand = self._next(role)
            for each in sums:
                self.asm(mnemonic, each, each, operand)

    def _shift_right(self, sums: Register, shift: Register) -> None:
        asm = self.asm
        if self.form.rung is Rung.TWICE_AWAY:
            asm("vqdmlah.s32", sums, sums, self.scalars["one"], note="one less, if negative")
        elif self.form.rung is Rung.DOUBLE:
            with asm.scope():
                asm("vand", sign := vector(asm, "sign"), sums, shift)
                asm("vshr.s32", sign, sign, 31)
                asm("vqadd.s32", sums, sums, sign)
        asm("vrshl.s32", sums, *([] if self.form.is_scalar else [sums]), shift)

    def _interleave(self, bits: int, even: Register, odd: Register | None) -> None:
        self.asm(f"vqmovnb.s{bits}", even, even)
        if odd:
            self.asm(f"vqmovnt.s{bits}", even, odd)

    def _next(self, role: str) -> Register:
        if role in self.scalars:
            return self.scalars[role]
        load = LOAD_WORDS if role in ("bias", "fraction", "multiplier") else LOADS[1][SUM_LANES]
        self.asm.stream(load, values := vector(self.asm, role), self.constants)
        return values

    def _scale_to_even(self, sums: Register) -> None:
        asm, below = self.asm, vector(self.asm, "low_word")
        with asm.scope():
            multiplier = self._next("multiplier")
            asm("vmul.i32", below, sums, multiplier)
            asm("vqdmulh.s32", sums, sums, multiplier)
        shift, floor = self._next("shift"), vector(asm, "floor")
        asm("vshl.s32", floor, sums, shift)
        lower_even_ties(asm, sums, below, floor)
        asm("vrshl.s32", sums, sums, shift)


def lower_even_ties(asm: Function, high: Register, low: Register, floor: Register) -> None:
    """Takes one off the high word if the low word is zero and the floor is even, so that a tie goes down."""
    asm("vsli.32", low, floor, 31)
    asm("vclz.i32", low, low)
    asm("vshr.u32", low, low, 5)
    asm("vqsub.s32", high, high, low)


def clamp_bytes(asm: Function, values: Register, low: int, high: int) -> None:
    """Any bytes between the lanes may hold anything."""
    bounds: Sequence[tuple[str, int, int]] = (("vmax.s8", low, -128), ("vmin.s8", high, 127))
    for mnemonic, bound, limit in bounds:
        if bound != limit:
            with asm.scope():
                asm("vmov.i8", bound_lanes := vector(asm, "bound"), bound & 0xFF)
                asm(mnemonic, values, values, bound_lanes)
