"""Requantization as a division, which needs no product wider than 32 bits.

The steps of a staircase lie evenly, so the level of a sum is a quotient. A short reciprocal gives that level or the one
below. What the reciprocal lacks adds up to about as much at each step as at the last, so that guess corrects it.

Where two roundings take ties away from zero, the steps below the zero point lie a little later than the others would
have them. Such a division is *bent*.
"""

import itertools
from dataclasses import dataclass

import numpy as np

from aotc.ir import Array
from aotc.kernels.requantize.ladder import Datapath, first_exact
from aotc.kernels.requantize.rungs import Rung
from aotc.kernels.requantize.staircase import Staircase
from aotc.ops.fixed_point import Rounding

RECIPROCAL_BITS = 24
FINE_BITS = 7  # that a correction has below the product's
BEND_SHIFT = 9  # takes a negative guess to what its correction loses, and any other to 0
_SHIFT_MASK = 255  # the bits of an edge that are a shift too
_WIDEST_STEP = 1 << 15  # in sums: beyond it the reciprocal is too coarse
_RECIPROCALS = 3  # to try, from the nearest down
_ERROR_NUDGES = (0, 1, -1, 2, -2, 3, -3, 5, -5, 8, -8, 13, -13, 21, -21, 34, -34)


@dataclass(frozen=True, eq=False)
class Division:
    """For each channel, with `x = sum - first_step`. Under 0 the output is the lowest, and from `span` the highest.

    Between, it is `low + 1 + (product + correction >> 24)`, in unsigned words:

        product = x * reciprocal
        guess = product >> 24
        correction = guess * error + edge >> 7

    With a `bend`, the guess has that taken off, and `correction = guess * error + edge - (guess >> 9) >> (edge & 255)`.
    """

    first_step: Array
    span: Array
    reciprocal: Array
    error: Array
    edge: Array
    bend: int | None


def find_division(stairs: Staircase) -> Division | None:
    """One that is exact for every sum of every channel."""
    if not stairs.is_provable or stairs.high - stairs.low < 2:
        return None
    rungs = (Rung.TWICE_UP, Rung.TWICE_AWAY) if stairs.rounding is Rounding.DOUBLE else (Rung.ONCE,)
    if not (found := first_exact(stairs.finer, dict.fromkeys(rungs, Datapath()))):
        return None
    bend = stairs.zero_point - stairs.low - 1 if found.rung is Rung.TWICE_AWAY else None
    is_stuck_low, is_stuck_high = stairs.ends[:, 1] == stairs.low, stairs.ends[:, 0] == stairs.high
    varies = ~is_stuck_low & ~is_stuck_high
    first_step = np.where(is_stuck_low, stairs.greatest_sum + 1, stairs.least_sum)
    rest = np.zeros((4, len(varies)), np.int64)
    if varies.any():
        multiplier, shift = stairs.multiplier[varies], 31 - stairs.exponent[varies]
        width = 2.0**shift / np.maximum(multiplier, 2.0**-31)
        if width.max() > _WIDEST_STEP or (bend is not None and shift.min() <= 31):
            return None
        addend = (1 << shift - 1) + ((shift > 31) & (found.rung is not Rung.ONCE)) * 2**30
        addend += (stairs.fraction * stairs.multiplier >> stairs.fraction_bits)[varies]
        addends = addend[:, None] - ((bend is not None) & (stairs.levels <= 0)) * 2**31
        steps = -((addends - (stairs.levels << shift[:, None])) // multiplier[:, None])
        fine_bits = np.full_like(shift, FINE_BITS) if bend is None else shift - 32
        if (fitted := _fit(steps - steps[:, :1], width, fine_bits, bend)) is None:
            return None
        first_step[varies], rest[:, varies] = steps[:, 0], fitted
    stays_signed = max((stairs.greatest_sum - first_step).max(), (first_step - stairs.least_sum).max()) < 2**31
    span, reciprocal, error, edge = rest
    return Division(first_step, span, reciprocal, error, edge, bend) if stays_signed else None


def _fit(steps: Array, width: Array, fine_bits: Array, bend: int | None) -> Array | None:
    """The span, reciprocal, error and edge for steps that start at 0 and lie about `width` apart.

    The formula never falls as a sum rises, so it is held to the first and the last sum of each level.
    """
    firsts, lasts, levels = steps[:, :-1], steps[:, 1:] - 1, np.arange(steps.shape[1] - 1)
    has_sums, unsolved, fitted = firsts <= lasts, np.arange(len(width)), np.zeros((3, len(width)), np.int64)
    for less, nudge in itertools.product(range(_RECIPROCALS), _ERROR_NUDGES):
        bits, valid = fine_bits[unsolved], has_sums[unsolved]
        reciprocal = (2**RECIPROCAL_BITS / width[unsolved]).astype(np.int64) - less
        lack = (2**RECIPROCAL_BITS - width[unsolved] * reciprocal) * 2.0**bits
        error = np.maximum(np.round(lack).astype(np.int64) + nudge, 0)
        products = np.stack([firsts[unsolved], lasts[unsolved]]) * reciprocal[:, None]
        guesses = (products >> RECIPROCAL_BITS) - (bend or 0)
        terms = guesses * error[:, None] - (guesses % 2**32 >> BEND_SHIFT)
        # The edges from which each first sum reaches its level, and each last sum the next.
        reaching = ((np.stack([levels, levels + 1])[:, None] << RECIPROCAL_BITS) - products << bits[:, None]) - terms
        least = np.maximum(reaching[0], -terms[0]).max(axis=1, where=valid, initial=-(2**62))
        beyond = np.minimum(reaching[1], 2**32 - terms[1]).min(axis=1, where=valid, initial=2**62)
        edge = least if bend is None else least + (bits - least & _SHIFT_MASK)
        fitted[:, unsolved], is_exact = (reciprocal, error, edge), edge < beyond
        if not len(unsolved := unsolved[~is_exact]):
            return np.stack([steps[:, -1], *fitted])
    return None
