"""Requantization in two to ten instructions, from the high word of one product. Clamps are left to `clamp`."""

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple, Self

import numpy as np

from aotc.ir import Array, DType
from aotc.kernels.requantize.congruence import first_in_window
from aotc.kernels.requantize.staircase import Staircase
from aotc.ops.fixed_point import Multiplier, Rounding
from aotc.targets.armv7em.frames import SUFFIXES
from aotc.targets.assembly import Function, Register

_GREATEST_SHIFT = 22  # of a high word, which leaves room for the output's bits above it
_INT32 = range(1 - 2**31, 2**31)  # symmetric, so that a sum may be negated


class Method(StrEnum):
    LINE = "line"  # one rounding: (high(x * multiplier) + control) >> control's low byte
    FIXED = "fixed"  # the same, with one shift for all channels, which the saturation makes
    DOUBLE = "double"  # TFLite's two roundings
    RISING = "rising"  # the same, where some multiplier is a half or more
    REDUCED = "reduced"  # the one rounding of TFLite's 16x8 kernels


@dataclass(frozen=True)
class Formula:
    method: Method
    dtype: DType
    is_rectified: bool  # it saturates at 0, not at the type's least value
    shift: int = 0  # of the fixed method

    @classmethod
    def of(cls, method: Method, stairs: Staircase, shift: int = 0) -> Self:
        return cls(method, stairs.dtype, is_rectified(stairs), shift)

    def __str__(self) -> str:
        return "_".join([self.method, *[self.dtype] * (self.dtype is not DType.INT8), *["relu"] * self.is_rectified])

    @property
    def cycles(self) -> int:
        return {Method.LINE: 3, Method.FIXED: 2, Method.DOUBLE: 6, Method.RISING: 10, Method.REDUCED: 4}[self.method]

    @property
    def store(self) -> str:
        return f"str{SUFFIXES[self.dtype.size]}"

    def requantize(
        self,
        asm: Function,
        total: Register,
        multiplier: Register,
        control: Register,
        scale_bits: int,
        high: Register | None = None,
    ) -> None:
        """In place, leaving the flags alone. `high` is the upper word of a 64-bit sum."""
        if self.method in (Method.LINE, Method.FIXED):
            asm("smmla", total, total, multiplier, control)
            if self.method is Method.LINE:
                asm("asr", total, total, control)
            self._saturate(asm, total, self.shift)
            return
        if high:
            with asm.scope():
                asm("umull", asm.take("unwanted"), total, total, multiplier)
            asm("mla", total, high, multiplier, total)
        elif self.method is Method.REDUCED:
            asm("smmul", total, total, multiplier)
        elif self.method is Method.RISING:
            if scale_bits:
                asm("asr", total, total, scale_bits)
            asm("ror", control, control, 8)
            asm("lsl", total, total, control)
            asm("ror", control, control, 24)
            asm("smmulr", total, total, multiplier)
            asm("lsl", total, total, 1, note="so that a right shift of 0 needs no case of its own")
            asm("add", total, total, total, "asr #31", note="ties go away from zero")
        else:
            if scale_bits != 1:
                asm("asr" if scale_bits else "lsl", total, total, abs(scale_bits - 1), note="twice the sum")
            asm("smmulr", total, total, multiplier)
            asm("add", total, total, total, "asr #31", note="ties go away from zero")
        asm("asr", total, total, control)
        asm("add", total, total, control, "asr #16" if self.method is Method.RISING else "asr #8")
        self._saturate(asm, total, 1)

    def _saturate(self, asm: Function, total: Register, shift: int) -> None:
        bits = 8 * self.dtype.size - self.is_rectified
        asm("usat" if self.is_rectified else "ssat", total, bits, total, *[f"asr #{shift}"] * bool(shift))


@dataclass(frozen=True, eq=False)
class Tail:
    """A channel's accumulator holds `sign * ((sum << scale_bits) + offset)`, with the bias in the sum."""

    formula: Formula
    scale_bits: Array
    offsets: Array
    multipliers: Array
    controls: Array
    signs: Array | int = 1

    @property
    def constants(self) -> Array:
        """`[channel, 2]`, as `requantize` takes them."""
        return np.stack([self.signs * self.multipliers, self.controls], axis=1)


class Residue(NamedTuple):
    """A word whose low bits are taken, to carry something else."""

    value: int = 0
    bits: int = 0


class HighLine(NamedTuple):
    """`(high(((sum << scale_bits) + offset) * multiplier) + addend) >> shift`, zero point included."""

    offset: int
    multiplier: int
    addend: int


def control_word(zero_point: Array | int, shift: Array) -> Array:
    """For the double and the reduced method. The shift leaves twice the result."""
    return np.asarray((2 * zero_point + 1) * 256 + shift)


def is_rectified(stairs: Staircase) -> bool:
    return (stairs.low, stairs.high) == (0, stairs.dtype.limits[1])


def cheapest_tail(stairs: Staircase, scale_bits: Array) -> Tail | None:
    """For sums of 32 bits."""
    return _line_tail(stairs, scale_bits) or _literal_tail(stairs, scale_bits)


def shared_tail(stairs: Staircase, scale_bits: Array) -> Tail | None:
    """One whose constants are the same for all channels."""
    tail = _literal_tail(stairs, scale_bits)
    return tail if tail and not np.ptp(tail.constants, axis=0).any() else None


def wide_tail(stairs: Staircase, scale_bits: Array) -> Tail | None:
    """For sums of 64 bits."""
    return _reduced_tail(stairs, scale_bits) if stairs.rounding is Rounding.REDUCED and not stairs.may_wrap else None


def fixed_tail(stairs: Staircase, most_bits: int, low_halves: Array) -> Tail | None:
    """Scaling each channel's sum by up to `most_bits` lets all share one shift.

    Each offset ends in the 16 bits of `low_halves`, once those are scaled like the sum.
    """
    if not stairs.is_provable:
        return None
    varies = ~_is_constant(stairs)
    shift = min(most_bits - 1 - int(stairs.exponent[varies].max(initial=-31)), _GREATEST_SHIFT)
    if shift < 1:
        return None
    scale_bits = np.clip(shift + 1 + stairs.exponent, 0, most_bits) * varies
    offsets = [Residue(value, 16) for value in (low_halves << scale_bits).tolist()]
    lines = _fit_high_lines(stairs, scale_bits, np.full(len(offsets), shift), offsets, [Residue()] * len(offsets))
    return Tail(Formula.of(Method.FIXED, stairs, shift), scale_bits, *np.array(lines).T) if lines else None


def _line_tail(stairs: Staircase, scale_bits: Array) -> Tail | None:
    if not stairs.is_provable:
        return None
    shifts = np.minimum(scale_bits - 1 - stairs.exponent, _GREATEST_SHIFT)
    shifts = np.where(_is_constant(stairs), 8, shifts)
    any_offset, shift_in_addend = [Residue()] * len(shifts), [Residue(shift, 8) for shift in shifts.tolist()]
    lines = _fit_high_lines(stairs, scale_bits, shifts, any_offset, shift_in_addend) if shifts.min() >= 0 else None
    return Tail(Formula.of(Method.LINE, stairs), scale_bits, *np.array(lines).T) if lines else None


def _literal_tail(stairs: Staircase, scale_bits: Array) -> Tail | None:
    """One that rounds just as the model does, and so needs no proof beyond the range of the sums."""
    if stairs.may_wrap or stairs.rounding is Rounding.EVEN:
        return None
    if stairs.rounding is Rounding.REDUCED:
        return _reduced_tail(stairs, scale_bits) if (_reach(stairs, scale_bits) < 2**31).all() else None
    is_regular = (stairs.exponent < 0) & (_reach(stairs, np.maximum(scale_bits, 1)) < 2**31)
    if not (is_regular | _is_constant(stairs)).all():
        return _rising_tail(stairs, scale_bits)
    zero_points = np.where(is_regular, stairs.zero_point, _ends(stairs)[:, 0])
    controls = control_word(zero_points, np.where(is_regular, -stairs.exponent - 1, 0))
    formula = Formula.of(Method.DOUBLE, stairs)
    return Tail(formula, scale_bits, np.zeros_like(controls), stairs.mantissa * is_regular, controls)


def _rising_tail(stairs: Staircase, scale_bits: Array) -> Tail | None:
    """From its low end, a control has a byte for each of the right and the left shift, then the zero point's half."""
    right, left = np.maximum(-stairs.exponent, 0), np.maximum(stairs.exponent, 0) + 1
    if abs(stairs.zero_point) >= 2**14 or (_reach(stairs, np.maximum(scale_bits, left)) >= 2**31).any():
        return None
    controls = ((2 * stairs.zero_point + 1) << 16) + (left << 8) + right
    return Tail(Formula.of(Method.RISING, stairs), scale_bits, np.zeros_like(controls), stairs.mantissa, controls)


def _reduced_tail(stairs: Staircase, scale_bits: Array) -> Tail | None:
    """The multiplier of 15 bits moves left as far as it takes to leave twice the result in the high word."""
    mantissa = Multiplier(stairs.mantissa, stairs.exponent).reduced_mantissa
    shifts = np.where(mantissa == 0, 32, 14 - stairs.exponent + scale_bits)
    multipliers = mantissa << np.maximum(32 - shifts, 0)
    if shifts.min() < 16 or (_reach(stairs, scale_bits) * multipliers).max() >= 2**62:
        return None
    controls = control_word(stairs.zero_point, np.maximum(shifts - 32, 0))
    return Tail(Formula.of(Method.REDUCED, stairs), scale_bits, np.zeros_like(controls), multipliers, controls)


def _reach(stairs: Staircase, scale_bits: Array) -> Array:
    """The greatest magnitude of each channel's scaled sum, as a float."""
    return np.asarray(np.maximum(-stairs.least_sum, stairs.greatest_sum) * 2.0**scale_bits)


def _is_constant(stairs: Staircase) -> Array:
    return np.asarray(np.ptp(_ends(stairs), axis=1) == 0)


def _ends(stairs: Staircase) -> Array:
    return stairs.evaluate(np.stack([stairs.least_sum, stairs.greatest_sum], axis=1))


def _fit_high_lines(
    stairs: Staircase, scale_bits: Array, shifts: Array, offsets: list[Residue], addends: list[Residue]
) -> list[HighLine] | None:
    """For each channel an exact line with this shift, whose offset and addend end in the given bits.

    `smmla` adds only to the product's high word. The low word of the rounding constant is made by the offset instead:
    some multiple of the multiplier lands among the constants that the staircase allows.
    """
    exact_shifts = 32 + shifts - scale_bits
    dropped_bits = np.where(_is_constant(stairs), 32, 31 - stairs.exponent - exact_shifts)
    if dropped_bits.min() < 0:
        return None
    multipliers = (stairs.mantissa + ((1 << dropped_bits) >> 1)) >> dropped_bits
    least, greatest = stairs.fit(multipliers, exact_shifts)
    least = np.where(_is_constant(stairs), _ends(stairs)[:, 0] - stairs.zero_point << exact_shifts, least)
    lines = []
    for channel, multiplier in enumerate(multipliers.tolist()):
        bits, zero = int(scale_bits[channel]), stairs.zero_point << int(exact_shifts[channel])
        window = range(int(least[channel]) + zero << bits, int(greatest[channel]) + zero + 1 << bits)
        sums = int(stairs.least_sum[channel]) << bits, int(stairs.greatest_sum[channel]) << bits
        if not (line := _fit_channel(multiplier, window, sums, offsets[channel], addends[channel])):
            return None
        lines.append(line)
    return lines


def _fit_channel(
    multiplier: int, window: range, sums: tuple[int, int], offset: Residue, addend: Residue
) -> HighLine | None:
    """Solves `offset * multiplier + (addend << 32) in window`, so that nothing overflows between the two sums."""
    step, modulus = 1 << offset.bits, 1 << 32 + addend.bits
    first = _INT32.start - sums[0]
    first += (offset.value - first) % step
    known = first * multiplier + (addend.value << 32) - window.start
    steps = first_in_window(step * multiplier, known, modulus, window.stop - window.start)
    if steps is None:
        return None
    found = first + steps * step
    total = window.start + (known + steps * step * multiplier) % modulus
    fits = sums[1] + found in _INT32 or not multiplier
    if not fits or any((each * multiplier + total) >> 32 not in _INT32 for each in sums):
        return None
    return HighLine(found, multiplier, (total - found * multiplier) >> 32)
