"""The rungs that round once, by whatever addend makes them exact, from the upper word of a 64-bit product.

Only that word is added to. The lower word of the rounding constant is made by an offset to the sum, which goes into the
bias: some multiple of the multiplier lands among the constants that the staircase allows.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from aotc.ir import Array
from aotc.kernels.requantize.congruence import first_in_window
from aotc.kernels.requantize.staircase import Bounds, Staircase

_LARGEST_SHIFT = 22  # of the upper word, which leaves room for the output's bits above it
_INT32 = range(1 - 2**31, 2**31)  # symmetric, so that a sum may be negated


@dataclass(frozen=True, eq=False)
class Lines:
    """For each channel, `(((sum << scale_bits) + offset) * multiplier >> 32) + addend >> shift`, within 32 bits."""

    scale_bits: Array
    offset: Array
    multiplier: Array
    addend: Array  # zero point included
    shift: Array


class Residue(NamedTuple):
    """A word whose low bits are taken, to carry something else."""

    value: int = 0
    bits: int = 0


def fitted_lines(stairs: Staircase, scale_bits: Array, shift_bits: int) -> Lines | None:
    """For sums that come shifted left by `scale_bits`. The low `shift_bits` of each addend are its shift."""
    if not stairs.is_provable:
        return None
    shifts = np.where(stairs.is_constant, shift_bits, np.minimum(scale_bits - 1 - stairs.exponent, _LARGEST_SHIFT))
    if shifts.min() < 0:
        return None
    addends = [Residue(shift, shift_bits) for shift in shifts.tolist()]
    return _fit(stairs, scale_bits, shifts, [Residue()] * len(shifts), addends)


def fixed_lines(stairs: Staircase, most_bits: int, low_halves: Array) -> Lines | None:
    """Scaling each channel's sum by up to `most_bits` lets all share one shift.

    Each offset ends in the 16 bits of `low_halves`, once those are scaled like the sum.
    """
    if not stairs.is_provable:
        return None
    varies = ~stairs.is_constant
    shift = min(most_bits - 1 - int(stairs.exponent[varies].max(initial=-31)), _LARGEST_SHIFT)
    if shift < 1:
        return None
    scale_bits = np.clip(shift + 1 + stairs.exponent, 0, most_bits) * varies
    offsets = [Residue(value, 16) for value in (low_halves << scale_bits).tolist()]
    return _fit(stairs, scale_bits, np.full(len(offsets), shift), offsets, [Residue()] * len(offsets))


def _fit(
    stairs: Staircase, scale_bits: Array, shifts: Array, offsets: list[Residue], addends: list[Residue]
) -> Lines | None:
    """For each channel an exact line with this shift, whose offset and addend end in the given bits."""
    exact_shifts = 32 + shifts - scale_bits
    dropped_bits = np.where(stairs.is_constant, 32, 31 - stairs.exponent - exact_shifts)
    if dropped_bits.min() < 0:
        return None
    multipliers = (stairs.mantissa + ((1 << dropped_bits) >> 1)) >> dropped_bits
    least, greatest = stairs.fit(multipliers, exact_shifts)
    least = np.where(stairs.is_constant, stairs.ends[:, 0] - stairs.zero_point << exact_shifts, least)
    if (least > greatest).any():
        return None
    columns = multipliers, scale_bits, exact_shifts, least, greatest, stairs.least_sum, stairs.greatest_sum
    found = []
    for row, offset, addend in zip(np.stack(columns, axis=1).tolist(), offsets, addends, strict=True):
        multiplier, bits, shift, first, last, least_sum, greatest_sum = row
        zero = stairs.zero_point << shift
        window = range(first + zero << bits, last + zero + 1 << bits)
        if not (pair := _fit_channel(multiplier, window, (least_sum << bits, greatest_sum << bits), offset, addend)):
            return None
        found.append(pair)
    found_offsets, found_addends = np.array(found).T
    return Lines(scale_bits, found_offsets, multipliers, found_addends, shifts)


def _fit_channel(
    multiplier: int, window: range, sums: Bounds, offset: Residue, addend: Residue
) -> tuple[int, int] | None:
    """An offset and an addend with `offset * multiplier + (addend << 32) in window`, and no overflow for the sums."""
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
    return found, (total - found * multiplier) >> 32
