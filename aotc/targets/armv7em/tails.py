"""Requantization in three to six instructions, from the high word of one product. Clamps are left to `clamp`."""

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from aotc.ir import Array
from aotc.kernels.congruence import first_in_window
from aotc.kernels.staircase import Staircase
from aotc.ops.fixed_point import Rounding
from aotc.targets.assembly import Function, Register

GREATEST_SHIFT = 22  # of a high word, which leaves room for the output's bits above it
_INT32 = range(-(2**31), 2**31)


class Formula(StrEnum):
    LINE = "line"  # one rounding: (high(x * multiplier) + control) >> control's low byte
    DOUBLE = "double"  # TFLite's two roundings; control holds a shift, and above it twice the zero point plus one


@dataclass(frozen=True, eq=False)
class Tail:
    """A channel's accumulator holds `(sum << scale_bits) + offset`, with the bias in the sum."""

    formula: Formula
    offsets: Array
    multipliers: Array
    controls: Array

    @property
    def constants(self) -> Array:
        """`[channel, 2]`, as `requantize` takes them."""
        return np.stack([self.multipliers, self.controls], axis=1)

    @property
    def cycles(self) -> int:
        return 3 if self.formula is Formula.LINE else 6


class Residue(NamedTuple):
    """A word whose low bits are taken, to carry something else."""

    value: int = 0
    bits: int = 0


class HighLine(NamedTuple):
    """`(high(((sum << scale_bits) + offset) * multiplier) + addend) >> shift`, zero point included."""

    offset: int
    multiplier: int
    addend: int


def requantize(
    asm: Function, formula: Formula, total: Register, multiplier: Register, control: Register, scale_bits: int = 0
) -> None:
    if formula is Formula.LINE:
        asm("smmla", total, total, multiplier, control)
        asm("asr", total, total, control)
        asm("ssat", total, 8, total)
        return
    if scale_bits != 1:
        asm("asr" if scale_bits else "lsl", total, total, abs(scale_bits - 1), note="twice the sum")
    asm("smmulr", total, total, multiplier)
    asm("add", total, total, total, "asr #31", note="ties go away from zero")
    asm("asr", total, total, control)
    asm("add", total, total, control, "asr #8")
    asm("ssat", total, 8, total, "asr #1")


def cheapest_tail(stairs: Staircase, scale_bits: Array) -> Tail | None:
    return line_tail(stairs, scale_bits) or double_tail(stairs, scale_bits)


def line_tail(stairs: Staircase, scale_bits: Array) -> Tail | None:
    if not stairs.is_provable:
        return None
    shifts = np.minimum(scale_bits - 1 - stairs.exponent, GREATEST_SHIFT)
    shifts = np.where(is_constant(stairs), 8, shifts)
    any_offset, shift_in_addend = [Residue()] * len(shifts), [Residue(shift, 8) for shift in shifts.tolist()]
    lines = fit_high_lines(stairs, scale_bits, shifts, any_offset, shift_in_addend) if shifts.min() >= 0 else None
    return Tail(Formula.LINE, *np.array(lines).T) if lines else None


def double_tail(stairs: Staircase, scale_bits: Array) -> Tail | None:
    if stairs.rounding is not Rounding.DOUBLE or not stairs.is_provable:
        return None
    reach = np.maximum(-stairs.least_sum, stairs.greatest_sum) << np.maximum(scale_bits, 1)
    is_regular = (stairs.exponent < 0) & (reach < 2**31)
    if not (is_regular | is_constant(stairs)).all():
        return None
    zero_points = np.where(is_regular, stairs.zero_point, _ends(stairs)[:, 0])
    controls = (2 * zero_points + 1) * 256 + np.where(is_regular, -stairs.exponent - 1, 0)
    return Tail(Formula.DOUBLE, np.zeros_like(controls), stairs.mantissa * is_regular, controls)


def is_constant(stairs: Staircase) -> Array:
    return np.asarray(np.ptp(_ends(stairs), axis=1) == 0)


def _ends(stairs: Staircase) -> Array:
    return stairs.evaluate(np.stack([stairs.least_sum, stairs.greatest_sum], axis=1))


def fit_high_lines(
    stairs: Staircase, scale_bits: Array, shifts: Array, offsets: list[Residue], addends: list[Residue]
) -> list[HighLine] | None:
    """For each channel an exact line with this shift, whose offset and addend end in the given bits.

    `smmla` adds only to the product's high word. The low word of the rounding constant is made by the offset instead:
    some multiple of the multiplier lands among the constants that the staircase allows.
    """
    exact_shifts = 32 + shifts - scale_bits
    dropped_bits = np.where(is_constant(stairs), 32, 31 - stairs.exponent - exact_shifts)
    if dropped_bits.min() < 0:
        return None
    multipliers = (stairs.mantissa + ((1 << dropped_bits) >> 1)) >> dropped_bits
    least, greatest = stairs.fit(multipliers, exact_shifts)
    least = np.where(is_constant(stairs), _ends(stairs)[:, 0] - stairs.zero_point << exact_shifts, least)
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
