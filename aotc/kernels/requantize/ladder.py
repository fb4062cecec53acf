"""The rungs that keep the model's multiplier: a left shift, a product with a Q31 number, and a right shift.

Each is exact by identity for some roundings, which takes only the range of the sums, and so serves outputs of any
width and any number of channels. Failing that it may still be right at every step of a staircase that `is_provable`.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from aotc.ir import Array
from aotc.kernels.requantize.rungs import Rung
from aotc.kernels.requantize.staircase import Staircase
from aotc.ops.fixed_point import Multiplier, Rounding


class LeftShift(Enum):
    """How sums can be shifted, for a multiplier that is too large for the least right shift."""

    NONE = auto()
    SHARED = auto()  # all channels by as much
    PER_CHANNEL = auto()


@dataclass(frozen=True, kw_only=True)
class Datapath:
    """The limits of one spelling of a rung, on sums of 32 bits."""

    left_shift: LeftShift = LeftShift.PER_CHANNEL
    least_shift: int = 0  # to the right
    largest_shift: int = 31  # the multiplier loses low bits to make up the rest
    # In magnitude, after the left shift. None if that shift saturates, or overflows only where the model's does.
    largest_sum: int | None = None
    # Whether each channel has its own, so that one with a constant output needs no multiplier.
    has_zero_points: bool = False


Ladder = Mapping[Rung, Datapath]  # what an instruction set can spell, cheapest first


@dataclass(frozen=True, eq=False)
class Requantizer:
    """A rung with its constants: for each channel, `(sum << left) * multiplier >> 31 + right`, rounded in its way."""

    stairs: Staircase
    rung: Rung
    left: Array
    multiplier: Array
    right: Array
    zero_point: Array

    def evaluate(self, sums: Array) -> Array:
        """`sums[channel, i]` before the clamp, in arithmetic that does not overflow."""
        left, multiplier, right = self.left[:, None], self.multiplier[:, None], self.right[:, None]
        match self.rung:
            case Rung.ONCE:
                scaled = _shift_ties_up(sums * multiplier, 31 - left + right)
            case Rung.TWICE_UP:
                scaled = _shift_ties_up(_shift_ties_up(sums * multiplier, 31 - left), right)
            case Rung.TWICE_AWAY:
                high = _shift_ties_up(sums * multiplier, 31 - left)
                scaled = _shift_ties_up(high - (high < 0), right)
            case Rung.NEARLY_EVEN:
                high = sums * multiplier >> 30 - left
                scaled = _shift_ties_up(high - 1 + (high >> right + 1 & 1), right + 1)
            case _:
                scaled = Multiplier(multiplier, left - right).apply(sums, Rounding(self.rung))
        return np.asarray(scaled + self.zero_point[:, None])

    @property
    def is_exact(self) -> bool:
        return bool(self.identical_channels.all() or self.stairs.exact_channels(self.evaluate).all())

    @property
    def identical_channels(self) -> Array:
        """Those in which the rung is the model's own arithmetic, over the range of the sums."""
        stairs = self.stairs
        if stairs.fraction_bits or (stairs.may_wrap and self.rung is not Rung.DOUBLE):
            return np.zeros(len(self.multiplier), bool)
        is_kept = (self.multiplier == stairs.multiplier) & (self.left - self.right == stairs.exponent)
        if stairs.rounding is not Rounding.DOUBLE:  # a single rounding does not mind where the point is
            is_kept = self.multiplier * 2.0 ** (self.left - self.right) == stairs.multiplier * 2.0**stairs.exponent
        is_flat = self.multiplier == 0
        if is_flat.any():
            is_flat &= (stairs.multiplier == 0) | stairs.is_constant
            is_flat &= stairs.ends[:, 0] == stairs.clamp(self.zero_point)
        return np.asarray(is_kept & self._rounds_alike() | is_flat)

    def _rounds_alike(self) -> Array | bool:
        stairs = self.stairs
        is_double, is_even = stairs.rounding is Rounding.DOUBLE, stairs.rounding is Rounding.EVEN
        # Ties up and ties away differ only in results that are not positive.
        hides_negatives = (stairs.least_sum >= 0) | (stairs.low >= stairs.zero_point)
        splits_alike = is_double & (self.left == 0) & (self.right > 0)
        match self.rung:
            case Rung.ONCE:
                return stairs.rounds_once
            case Rung.TWICE_UP:
                return np.asarray(splits_alike & hides_negatives | (self.right == 0) & stairs.rounds_once)
            case Rung.TWICE_AWAY:
                return np.asarray(splits_alike | (self.right == 0) & stairs.rounds_once & hides_negatives)
            case Rung.NEARLY_EVEN:
                return np.asarray(is_even & ((self.multiplier << self.left) % 2**30 == 0))
            case _:
                return stairs.rounding is Rounding(self.rung)


def first_exact(stairs: Staircase, ladder: Ladder, scale_bits: Array | int = 0) -> Requantizer | None:
    """The cheapest rung that gives the model's results. The sums come shifted left by `scale_bits`."""
    if not stairs.fits_int32:
        return None
    for rung, datapath in ladder.items():
        candidate = place(stairs, rung, datapath, scale_bits)
        overflows = _overflows(stairs, datapath, candidate.left, scale_bits)
        if datapath.has_zero_points:
            overflows &= candidate.multiplier != 0
        if not overflows.any() and candidate.is_exact:
            return candidate
    return None


def place(stairs: Staircase, rung: Rung, datapath: Datapath, scale_bits: Array | int = 0) -> Requantizer:
    """The constants that come nearest to the model's multipliers on this datapath. They may not be exact."""
    least, multiplier = datapath.least_shift, stairs.multiplier
    exponent, zero_point = (
        np.where(multiplier == 0, -least, stairs.exponent),
        np.full(len(multiplier), stairs.zero_point),
    )
    if datapath.has_zero_points:
        is_beyond = (exponent > -least) | _overflows(stairs, datapath, 0, scale_bits)
        if is_beyond.any():
            is_flat = is_beyond & stairs.is_constant
            multiplier, exponent = np.where(is_flat, 0, multiplier), np.where(is_flat, -least, exponent)
            zero_point = np.where(is_flat, stairs.ends[:, 0], zero_point)
    left = np.maximum(exponent + least, 0)
    if datapath.left_shift is not LeftShift.PER_CHANNEL:
        left[:] = left.max() if datapath.left_shift is LeftShift.SHARED else 0
    right = np.maximum(left - exponent, least)
    excess = np.maximum(right - datapath.largest_shift, 0)
    return Requantizer(stairs, rung, left, multiplier >> excess, right - excess, zero_point)


def _overflows(stairs: Staircase, datapath: Datapath, left: Array | int, scale_bits: Array | int) -> Array:
    if datapath.largest_sum is None:
        return np.zeros(len(stairs.mantissa), bool)
    return np.asarray((stairs.reach(left) > datapath.largest_sum) | (stairs.reach(scale_bits) >= 2**31))


def _shift_ties_up(x: Array, bits: Array) -> Array:
    return np.asarray(x + (1 << bits >> 1) >> bits)
