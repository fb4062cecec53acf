"""Requantization as a division, which needs no product wider than 32 bits.

The steps of a staircase lie evenly, so the level of a sum is a quotient. A short reciprocal gives that level or the one
below, and the sign of the remainder tells which. The remainder is small, so the terms that make it may wrap around.
"""

from dataclasses import dataclass

import numpy as np

from aotc.ir import Array
from aotc.kernels.requantize.ladder import Datapath, first_exact
from aotc.kernels.requantize.rungs import Rung
from aotc.kernels.requantize.staircase import Staircase
from aotc.ops.fixed_point import Rounding

RECIPROCAL_BITS = 24
_SHIFT_MASK = 255  # the bits of an edge that are a shift too
_WIDEST_STEP = 1 << 15  # in sums: beyond it the reciprocal is too coarse
_DIVISOR_NUDGES = (0, 1, -1, 2, -2, 3, -3, 5, -5, 8, -8, 13, -13, 21, -21, 34, -34)


@dataclass(frozen=True, eq=False)
class Division:
    """For each channel, with `x = sum - first_step`. Under 0 the output is the lowest, and from `span` the highest.

    Between, `guess = x * reciprocal >> 24`, and the output is `low + 1 + guess`, or one more if
    `guess * divisor + edge - (x << (edge & 255))` is negative.
    """

    first_step: Array
    span: Array
    reciprocal: Array
    divisor: Array
    edge: Array


def find_division(stairs: Staircase) -> Division | None:
    """One that is exact for every sum of every channel."""
    if not stairs.is_provable or stairs.high - stairs.low < 2:
        return None
    rung = Rung.TWICE_UP if stairs.rounding is Rounding.DOUBLE else Rung.ONCE  # either has evenly spaced steps
    if not first_exact(stairs.finer, {rung: Datapath()}):
        return None
    is_stuck_low, is_stuck_high = stairs.ends[:, 1] == stairs.low, stairs.ends[:, 0] == stairs.high
    varies = ~is_stuck_low & ~is_stuck_high
    first_step = np.where(is_stuck_low, stairs.greatest_sum + 1, stairs.least_sum)
    rest = np.zeros((4, len(varies)), np.int64)
    if varies.any():
        multiplier, shift = stairs.multiplier[varies], 31 - stairs.exponent[varies]
        width = 2.0**shift / np.maximum(multiplier, 2.0**-31)
        if width.max() > _WIDEST_STEP:
            return None
        addend = (1 << shift - 1) + ((shift > 31) & (rung is Rung.TWICE_UP)) * 2**30
        addend += (stairs.fraction * stairs.multiplier >> stairs.fraction_bits)[varies]
        steps = -((addend[:, None] - (stairs.levels << shift[:, None])) // multiplier[:, None])
        if (fitted := _fit(steps - steps[:, :1], width)) is None:
            return None
        first_step[varies], rest[:, varies] = steps[:, 0], fitted
    stays_signed = max((stairs.greatest_sum - first_step).max(), (first_step - stairs.least_sum).max()) < 2**31
    return Division(first_step, *rest) if stays_signed else None


def _fit(steps: Array, width: Array) -> Array | None:
    """The span, reciprocal, divisor and edge for steps that start at 0 and lie about `width` apart."""
    starts, ends, levels = steps[:, :-1], steps[:, 1:], np.arange(steps.shape[1] - 1)
    reciprocal = (2**RECIPROCAL_BITS / width).astype(np.int64)
    least_guess, greatest_guess = (each * reciprocal[:, None] >> RECIPROCAL_BITS for each in (starts, ends - 1))
    if (least_guess < levels - 1).any() or (greatest_guess > levels).any():
        return None
    shift = np.log2(2.0**31 / (width + 2)).astype(np.int64)
    divisor, edge = np.round(width * 2.0**shift).astype(np.int64), np.zeros_like(shift)
    unsolved = np.arange(len(shift))
    for nudge in _DIVISOR_NUDGES:
        bits, tried = shift[unsolved], divisor[unsolved] + nudge
        ceilings = (ends[unsolved] << bits[:, None]) - levels * tried[:, None]
        least = ceilings.max(axis=1) - (1 << bits)
        edge[unsolved] = least + (bits - least & _SHIFT_MASK)
        is_exact = edge[unsolved] < ceilings.min(axis=1)
        divisor[unsolved[is_exact]] = tried[is_exact]
        if not len(unsolved := unsolved[~is_exact]):
            return np.stack([steps[:, -1], reciprocal, divisor, edge])
    return None
