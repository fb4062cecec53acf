"""Requantization as a staircase, against which any cheaper formula can be proved exact."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from aotc.ir import Array, DType
from aotc.ops.fixed_point import Multiplier, Rounding

Bounds = tuple[int, int]
_MOST_CHANNELS = 1 << 14  # a proof holds some 15 KB for each


@dataclass(frozen=True, eq=False)
class Staircase:
    """From a channel's sum, bias included, to its output. Arrays are int64, with one entry for each channel."""

    mantissa: Array
    exponent: Array
    rounding: Rounding
    dtype: DType
    zero_point: int
    low: int
    high: int
    least_sum: Array
    greatest_sum: Array
    may_wrap: bool  # if so it is no staircase, and nothing can be proved
    # What a bias has beyond whole sums, and is added to them after a left shift. Only with even rounding.
    fraction: Array | int = 0
    fraction_bits: int = 0

    @cached_property
    def finer(self) -> "Staircase":
        """The same steps, of sums that have been shifted and have their fraction."""
        bits = self.fraction_bits
        least, greatest = ((each << bits) + self.fraction for each in (self.least_sum, self.greatest_sum))
        exponent = self.exponent - bits
        return replace(self, exponent=exponent, least_sum=least, greatest_sum=greatest, fraction=0, fraction_bits=0)

    @cached_property
    def is_per_tensor(self) -> bool:
        return not np.ptp(self.mantissa) and not np.ptp(self.exponent) and not self.fraction_bits

    @property
    def clamps_to_type(self) -> bool:
        """Whether saturating is all the clamping that it needs."""
        return (self.low, self.high) == self.dtype.limits

    @cached_property
    def fits_int32(self) -> bool:
        """Whether every sum does."""
        return bool(self.least_sum.min() >= -(2**31) and self.greatest_sum.max() < 2**31)

    @property
    def is_provable(self) -> bool:
        """Whether its steps are few enough to try a formula at each."""
        are_few = self.dtype.size == 1 and len(self.mantissa) <= _MOST_CHANNELS
        return bool(are_few and not self.may_wrap and self.fits_int32 and self.exponent.max() <= 30)

    @cached_property
    def multiplier(self) -> Array:
        """As much of the mantissa as the rounding uses, in Q31."""
        if self.rounding is Rounding.REDUCED:
            return Multiplier(self.mantissa, self.exponent).reduced_mantissa << 16
        return self.mantissa

    def reach(self, scale_bits: Array | int = 0) -> Array:
        """The greatest magnitude of each channel's sum once it is shifted left by so many bits, as a float."""
        return np.asarray(np.maximum(-self.least_sum, self.greatest_sum) * 2.0**scale_bits)

    @property
    def rounds_once(self) -> Array:
        """For each channel, whether the rounding comes to a single one with ties up."""
        if self.rounding is Rounding.EVEN:
            # The sums that land on a tie are the odd multiples of this power of two.
            first_tie = 2.0 ** (30 - self.exponent) / np.maximum(self.mantissa & -self.mantissa, 1)
            return np.asarray((self.reach() < first_tie) | (first_tie < 1))
        return np.asarray((self.exponent >= 0) | (self.rounding is Rounding.REDUCED))

    @cached_property
    def ends(self) -> Array:
        """The outputs `[channel, 2]` of the least and the greatest sum."""
        return self.evaluate(np.stack([self.least_sum, self.greatest_sum], axis=1))

    @cached_property
    def is_constant(self) -> Array:
        """For each channel, whether all its sums have one output."""
        return np.asarray((self.ends[:, 0] == self.ends[:, 1]) & (not self.may_wrap))

    def evaluate(self, sums: Array) -> Array:
        """`sums[channel, i]`, as the reference computes it."""
        if self.fraction_bits:
            return self.finer.evaluate((sums << self.fraction_bits) + np.reshape(self.fraction, (-1, 1)))
        scaled = Multiplier(self.mantissa[:, None], self.exponent[:, None]).apply(sums, self.rounding)
        return self.clamp(scaled + self.zero_point)

    def clamp(self, values: Array) -> Array:
        return np.asarray(np.clip(values, self.low, self.high))

    @property
    def levels(self) -> Array:
        """The outputs above the lowest, less the zero point."""
        return np.arange(self.low + 1, self.high + 1) - self.zero_point

    @cached_property
    def steps(self) -> Array:
        """The least sum `[channel, i]` that reaches each level, or one past the greatest if none does."""
        assert self.is_provable
        if self.fraction_bits:
            return np.asarray(-(np.reshape(self.fraction, (-1, 1)) - self.finer.steps >> self.fraction_bits))
        levels, exponent = self.levels, self.exponent[:, None]
        # A product reaches a level from half a level below it. No product is beyond 2**62.
        most_halves = 1 << np.minimum(32 + exponent, 10)
        products = np.clip(2 * levels - 1, -most_halves, most_halves) << 30 - exponent
        if self.rounding is Rounding.EVEN:
            products += levels & 1
        elif self.rounding is Rounding.DOUBLE:
            products -= (exponent < 0) * np.where(levels > 0, 1 << 30, -(1 << 30))
        steps = -(-products // np.maximum(self.multiplier, 1)[:, None])
        steps[self.multiplier == 0] = np.where(levels > 0, 2**31, -(2**31))
        return np.asarray(np.clip(steps, self.least_sum[:, None], self.greatest_sum[:, None] + 1))

    @cached_property
    def _has_sums(self) -> tuple[Array, Array]:
        """Whether any sum is below each step, and whether any is on or above it."""
        return self.steps > self.least_sum[:, None], self.steps <= self.greatest_sum[:, None]

    def exact_channels(self, formula: Callable[[Array], Array]) -> Array:
        """For which channels `clamp(formula(sums))` is right at every possible sum.

        The formula gets int64 `sums[channel, i]`, and adds the zero point itself. It is tried on both sides of each
        step, so it must never fall as a sum rises, nor overflow between `least_sum` and `greatest_sum`.
        """
        if not self.is_provable:
            return np.zeros(len(self.mantissa), bool)
        outputs, (below, above) = self.levels + self.zero_point, self._has_sums
        is_early, is_late = formula(self.steps - 1) >= outputs, formula(self.steps) < outputs
        return np.asarray(~(is_early & below | is_late & above).any(axis=1))

    def fit(self, multiplier: Array, shift: Array) -> tuple[Array, Array]:
        """The least and the greatest addend with which `(sum * multiplier + addend >> shift) + zero point` is exact.

        If they cross, the channel has none. Multipliers are at most 2**31, and shifts at most 54.
        """
        gaps, (below, above) = (self.levels << shift[:, None]) - self.steps * multiplier[:, None], self._has_sums
        least = gaps.max(axis=1, where=above, initial=-(2**62))
        return least, (gaps + (multiplier[:, None] - 1)).min(axis=1, where=below, initial=2**62)


def uniform_staircase(
    multiplier: Multiplier, rounding: Rounding, sums: Bounds, zero_point: int, clamp: Bounds, dtype: DType = DType.INT8
) -> Staircase:
    """Of one channel that stands for all, so that a pool or an elementwise layer can end as a convolution does."""
    mantissa, exponent, least, greatest = (
        np.asarray(each, np.int64).reshape(1) for each in (multiplier.mantissa, multiplier.exponent, *sums)
    )
    may_wrap = rounding is not Rounding.EVEN and multiplier.may_wrap(max(map(abs, sums)))
    return Staircase(mantissa, exponent, rounding, dtype, zero_point, *clamp, least, greatest, may_wrap)
