"""The rungs that round once, by whatever addend makes them exact, from the upper word of a 64-bit product.

Only that word is added to. The lower word of the rounding constant is made by an offset to the sum, which goes into the
bias: some multiple of the multiplier lands among the constants that the staircase allows.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np

from aotc.ir import Array
from aotc.kernels.requantize.congruence import first_in_window
from aotc.kernels.requantize.staircase import Bounds, Staircase

FINE_BITS = 8  # at its best slope, a line has room of about 1/255 of a sum or more between the steps of a byte
_MOST_ADDENDS = 32
_FARTHEST = 1023  # from the model's multiplier, that a better one is looked for
_LARGEST_SHIFT = 22  # of the upper word, which leaves room for the output's bits above it
_INT32 = range(1 - 2**31, 2**31)  # symmetric, so that a sum may be negated
_NUDGES = (0, *(sign * size for size in (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64, 128, 512) for sign in (1, -1)))


@dataclass(frozen=True, eq=False)
class Lines:
    """For each channel, `(((sum << scale_bits) + offset) * multiplier >> 32) + addend >> shift`, within 32 bits."""

    scale_bits: Array
    offset: Array
    multiplier: Array
    addend: Array  # zero point included
    shift: Array


class ScaledLines(NamedTuple):
    """`((sum << scale_bits) + offset) * multiplier >> 31`, shifted with ties up. The offset is all of the constant."""

    scale_bits: int
    offset: Array
    multiplier: Array
    shift: int


class OffsetLines(NamedTuple):
    """`(((sum << scale_bits) + offset) * multiplier >> 32 >> shift) + zero point + 1`.

    So the offset makes a sum negative just if its output is the zero point or less.
    """

    offset: Array
    multiplier: Array


class Residue(NamedTuple):
    """A word whose low bits are taken, to carry something else."""

    value: int = 0
    bits: int = 0


class _Channel(NamedTuple):
    multiplier: int
    window: range  # of the constants that make its line exact
    sums: Bounds


def fitted_lines(stairs: Staircase, scale_bits: Array, shift_bits: int, zero_bits: int = 0) -> Lines | None:
    """For sums that come shifted left by `scale_bits`. The low `shift_bits` of each addend are its shift.

    The low `zero_bits` of each offset are 0.
    """
    if not stairs.is_provable:
        return None
    shifts = np.where(stairs.is_constant, shift_bits, np.minimum(scale_bits - 1 - stairs.exponent, _LARGEST_SHIFT))
    if shifts.min() < 0:
        return None
    addends = [Residue(shift, shift_bits) for shift in shifts.tolist()]
    return _fit(stairs, scale_bits, shifts, [Residue(0, zero_bits)] * len(shifts), addends)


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


def level_lines(stairs: Staircase, scale_bits: Array, shift: int) -> Lines | None:
    """Each has this shift plus its `scale_bits`, so the multipliers of small scales lose low bits.

    A sum with `FINE_BITS` has so fine an offset that it can do with the addend of the channel before it.
    """
    shifts = shift + scale_bits
    if not stairs.is_provable or shifts.max() > _LARGEST_SHIFT:
        return None
    if not (channels := _channels(stairs, scale_bits, shifts, seeks_room=True)):
        return None
    groups = np.split(np.arange(len(channels)), np.flatnonzero(scale_bits < FINE_BITS)[1:])
    found = [_share_addend([channels[index] for index in group]) for group in groups]
    return _lines(scale_bits, shifts, channels, list(chain(*filter(None, found)))) if all(found) else None


def whole_level_lines(stairs: Staircase, scale_bits: int, shift: int) -> Lines | None:
    """Like `level_lines`, but each offset is a whole number of sums, and so each channel has its own addend."""
    scales = np.full(len(stairs.mantissa), scale_bits)
    if not stairs.is_provable or shift + scale_bits > _LARGEST_SHIFT:
        return None
    if not (channels := _channels(stairs, scales, shift + scales, seeks_room=True)):
        return None
    pairs = [_fit_channel(*each, Residue(0, scale_bits), Residue()) for each in channels]
    return _lines(scales, shift + scales, channels, pairs)


def _share_addend(channels: list[_Channel]) -> list[tuple[int, int]] | None:
    """Tries the first one's least addends on the others."""
    least_offset = 0
    for _ in range(_MOST_ADDENDS):
        if not (first := _fit_channel(*channels[0], Residue(), Residue(), least_offset)):
            return None
        others = [_fit_channel(*each, Residue(), Residue(first[1], 32)) for each in channels[1:]]
        if all(others):
            return [first, *filter(None, others)]
        least_offset = first[0] + 1
    return None


def _roomiest(stairs: Staircase, multipliers: Array, shifts: Array) -> Array:
    """The multipliers nearby that leave the addend most room. That is concave, so its peak is found by bisection."""

    def room(tried: Array) -> Array:
        least, greatest = stairs.fit(tried, shifts)
        return np.asarray(greatest.astype(object) - least)

    low, high = np.maximum(multipliers - _FARTHEST, 0), np.minimum(multipliers + _FARTHEST, _INT32[-1])
    while (low < high).any():
        middle = (low + high) // 2
        rises = (room(middle + 1) > room(middle)) & (low < high)
        low, high = np.where(rises, middle + 1, low), np.where(rises, high, middle)
    return np.where(stairs.is_constant, 0, low)


def scaled_lines(stairs: Staircase, scale_bits: int, most_shift: int) -> ScaledLines | None:
    """At some slope a line has room of 1/255 of a sum between its steps. That is looked for near the model's own."""
    if not stairs.is_provable or stairs.reach(scale_bits).max() >= 2**31:
        return None
    shift = min(scale_bits - int(stairs.exponent.max()), most_shift)
    if shift < 1:
        return None
    exact_shifts = np.full(len(stairs.mantissa), 31 + shift - scale_bits)
    nearest = stairs.multiplier >> np.minimum(31 - stairs.exponent - exact_shifts, 31)
    origin = (stairs.zero_point << 31 + shift) - (1 << 30 + shift)
    found = _fit_offsets(stairs, scale_bits, exact_shifts, nearest, origin)
    return found and ScaledLines(scale_bits, *found, shift)


def offset_lines(stairs: Staircase, scale_bits: int, shift_bits: int) -> OffsetLines | None:
    """Each channel has its own shift, in the low `shift_bits` of its multiplier."""
    if not stairs.is_provable or stairs.reach(scale_bits).max() >= 2**31 or stairs.exponent.max() >= scale_bits:
        return None
    shifts, step = np.minimum(scale_bits - 1 - stairs.exponent, _LARGEST_SHIFT), 1 << shift_bits
    exact_shifts = 32 + shifts - scale_bits
    nearest = stairs.multiplier >> np.minimum(31 - stairs.exponent - exact_shifts, 31)
    found = _fit_offsets(stairs, scale_bits, exact_shifts, nearest - nearest % step + shifts, -1 << 32 + shifts, step)
    return found and OffsetLines(*found)


def _fit_offsets(
    stairs: Staircase, scale_bits: int, exact_shifts: Array, nearest: Array, origin: Array | int, step: int = 1
) -> tuple[Array, Array] | None:
    """The smallest offsets whose products are exact constants plus `origin`, with multipliers so many steps away."""
    multipliers, offsets, is_found = nearest, np.zeros_like(nearest), np.zeros(len(nearest), bool)
    for nudge in _NUDGES:
        tried = nearest + step * nudge
        tried = np.where((tried > 0) & (tried <= _INT32[-1]), tried, np.where(nearest, nearest, step))
        least, greatest = (
            (np.clip(each, -(2**61 >> scale_bits), 2**61 >> scale_bits) << scale_bits) + origin
            for each in stairs.fit(tried, exact_shifts)
        )
        first = np.maximum(-(-least // tried), _INT32.start - (stairs.least_sum << scale_bits))
        last = np.minimum(greatest // tried, _INT32[-1] - (stairs.greatest_sum << scale_bits))
        fits = first <= last
        if stairs.is_per_tensor:  # and it stays so
            fits &= fits.all()
        multipliers, offsets = np.where(fits, tried, multipliers), np.where(fits, np.clip(0, first, last), offsets)
        if (is_found := is_found | fits).all():
            return offsets, multipliers
    return None


def _fit(
    stairs: Staircase, scale_bits: Array, shifts: Array, offsets: list[Residue], addends: list[Residue]
) -> Lines | None:
    """For each channel an exact line with this shift, whose offset and addend end in the given bits."""
    if not (channels := _channels(stairs, scale_bits, shifts)):
        return None
    pairs = [
        _fit_channel(*each, offset, addend) for each, offset, addend in zip(channels, offsets, addends, strict=True)
    ]
    return _lines(scale_bits, shifts, channels, pairs)


def _lines(
    scale_bits: Array, shifts: Array, channels: list[_Channel], pairs: Sequence[tuple[int, int] | None]
) -> Lines | None:
    if not all(pairs):
        return None
    offsets, addends = np.array(pairs).T
    return Lines(scale_bits, offsets, np.array([each.multiplier for each in channels]), addends, shifts)


def _channels(stairs: Staircase, scale_bits: Array, shifts: Array, seeks_room: bool = False) -> list[_Channel] | None:
    exact_shifts = 32 + shifts - scale_bits
    dropped_bits = np.where(stairs.is_constant, 32, 31 - stairs.exponent - exact_shifts)
    if dropped_bits.min() < 0:
        return None
    multipliers = (stairs.mantissa + ((1 << dropped_bits) >> 1)) >> dropped_bits
    if seeks_room:
        multipliers = _roomiest(stairs, multipliers, exact_shifts)
    least, greatest = stairs.fit(multipliers, exact_shifts)
    least = np.where(stairs.is_constant, stairs.ends[:, 0] - stairs.zero_point << exact_shifts, least)
    if (least > greatest).any():
        return None
    columns = multipliers, scale_bits, exact_shifts, least, greatest, stairs.least_sum, stairs.greatest_sum
    found = []
    for multiplier, bits, shift, first, last, least_sum, greatest_sum in np.stack(columns, axis=1).tolist():
        zero = stairs.zero_point << shift
        window = range(first + zero << bits, last + zero + 1 << bits)
        found.append(_Channel(multiplier, window, (least_sum << bits, greatest_sum << bits)))
    return found


def _fit_channel(
    multiplier: int, window: range, sums: Bounds, offset: Residue, addend: Residue, least_offset: int | None = None
) -> tuple[int, int] | None:
    """An offset and an addend with `offset * multiplier + (addend << 32) in window`, and no overflow for the sums."""
    step, modulus = 1 << offset.bits, 1 << 32 + addend.bits
    first = _INT32.start - sums[0] if least_offset is None else least_offset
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
