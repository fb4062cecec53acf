"""Requantization as a staircase, against which any cheaper formula can be proved exact."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from aotc.ir import Array, DType
from aotc.ops.fixed_point import Multiplier, Rounding

_MOST_CHANNELS = 1 << 14  # a proof holds some 50 KB for each


@dataclass(frozen=True, eq=False)
class Line:
    """For each channel, `clamp(((x * multiplier + addend) >> shift) + zero point)` in exact arithmetic."""

    multiplier: Array
    addend: Array
    shift: Array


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

    @property
    def is_per_tensor(self) -> bool:
        return not np.ptp(self.mantissa) and not np.ptp(self.exponent)

    @property
    def clamps_to_type(self) -> bool:
        """Whether saturating is all the clamping that it needs."""
        return (self.low, self.high) == self.dtype.limits

    @property
    def is_provable(self) -> bool:
        fits_int32 = self.least_sum.min() >= -(2**31) and self.greatest_sum.max() < 2**31
        return bool(self.dtype.size == 1 and len(self.mantissa) <= _MOST_CHANNELS and not self.may_wrap and fits_int32)

    def evaluate(self, sums: Array) -> Array:
        """`sums[channel, i]`, as the reference computes it."""
        scaled = Multiplier(self.mantissa[:, None], self.exponent[:, None]).apply(sums, self.rounding)
        return self.clamp(scaled + self.zero_point)

    def clamp(self, values: Array) -> Array:
        return np.asarray(np.clip(values, self.low, self.high))

    @cached_property
    def corners(self) -> tuple[Array, Array]:
        """Sums `[channel, i]` on both sides of every step and at both ends of the range, and their outputs."""
        assert self.is_provable
        least, greatest = self.least_sum[:, None], self.greatest_sum[:, None]
        levels = np.arange(self.low + 1, self.high + 1)
        real = np.maximum(self.mantissa * 2.0 ** (self.exponent - 31.0), 2.0**-40)[:, None]
        # Rounding moves each step by under two sums from where real arithmetic puts it; a 15-bit multiplier by more.
        guess = np.ceil((levels - self.zero_point - 0.5) / real).astype(np.int64)
        slack = 2 + (np.abs(guess) >> 14 if self.rounding is Rounding.REDUCED else 0)
        below, above = np.clip(guess - slack, least - 1, greatest), np.clip(guess + slack, least, greatest + 1)
        while (is_open := above - below > 1).any():
            middle = (below + above) >> 1
            reaches = self.evaluate(middle) >= levels
            below, above = np.where(is_open & ~reaches, middle, below), np.where(is_open & reaches, middle, above)
        sums = np.clip(np.concatenate([least, below, above, greatest], axis=1), least, greatest)
        return sums, self.evaluate(sums)

    def exact_channels(self, formula: Callable[[Array], Array]) -> Array:
        """For which channels `clamp(formula(sums))` is right at every possible sum.

        The formula gets int64 `sums[channel, i]`, and adds the zero point itself. The proof needs it never to fall
        as a sum rises, so it must not overflow between `least_sum` and `greatest_sum`.
        """
        if not self.is_provable:
            return np.zeros(len(self.mantissa), bool)
        sums, outputs = self.corners
        return np.asarray((self.clamp(formula(sums)) == outputs).all(axis=1))

    def is_exactly(self, formula: Callable[[Array], Array]) -> bool:
        return bool(self.exact_channels(formula).all())

    def fit(self, multiplier: Array, shift: Array) -> tuple[Array, Array]:
        """For each channel, the least and the greatest addend that make a `Line` exact. None does if they cross.

        Multipliers are under 2**31, and shifts at most 54.
        """
        sums, outputs = self.corners
        gaps = ((outputs - self.zero_point) << shift[:, None]) - sums * multiplier[:, None]
        least = np.where(outputs > self.low, gaps, -(2**62)).max(axis=1)
        return least, np.where(outputs < self.high, gaps + (1 << shift[:, None]) - 1, 2**62).min(axis=1)

    @cached_property
    def one_step(self) -> Line | None:
        """The model's own multipliers with a single rounding, if that is exact.

        It is for double rounding before a ReLU, and for even rounding unless a sum can land on a tie.
        """
        shift = 31 - self.exponent
        rounds_twice = (self.exponent < 0) & (self.rounding is Rounding.DOUBLE)
        line = Line(self.mantissa, (1 << (shift - 1)) + np.where(rounds_twice, 1 << 30, 0), shift)
        multiplier, addend, shift = (each[:, None] for each in (line.multiplier, line.addend, line.shift))
        return line if self.is_exactly(lambda x: ((x * multiplier + addend) >> shift) + self.zero_point) else None
