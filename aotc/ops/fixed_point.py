"""Multiplying integers by a real number, in each of the ways that runtimes round."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Self

import numpy as np

from aotc.ir import Array, DType


class Rounding(StrEnum):
    DOUBLE = "double"  # TFLite: to the high word with ties up, then by the shift with ties away from zero
    EVEN = "even"  # ONNX: once, with ties to even
    REDUCED = "reduced"  # TFLite's 16x8 kernels: once, with ties up, by a multiplier cut to 15 bits


@dataclass(frozen=True, eq=False)
class Multiplier:
    """`mantissa * 2**(exponent - 31)`, with a mantissa of 0 or from 2**30 up to 2**31. Both are int64 arrays."""

    mantissa: Array
    exponent: Array

    @classmethod
    def of(cls, real: Array | float) -> Self:
        """Anything under 2**-32 becomes zero."""
        fraction, exponent = np.frexp(np.asarray(real, np.float64))
        mantissa = np.floor(fraction * 2.0**31 + 0.5).astype(np.int64)
        carry = mantissa >> 31
        mantissa, exponent = mantissa >> carry, exponent + carry
        vanishes = exponent < -31
        return cls(np.where(vanishes, 0, mantissa), np.where(vanishes, 0, exponent))

    @property
    def reduced_mantissa(self) -> Array:
        return np.asarray(np.minimum((self.mantissa + (1 << 15)) >> 16, 0x7FFF))

    def may_wrap(self, magnitude: int) -> bool:
        """Whether double rounding overflows for some input of up to this size."""
        return bool(magnitude * 2.0 ** self.exponent.max() >= 2**31)

    def apply(self, x: Array, rounding: Rounding) -> Array:
        """`x` is within int32, or within 48 bits for reduced rounding."""
        x = np.asarray(x, np.int64)
        if rounding is Rounding.EVEN:
            return shift_right_to_even(x * self.mantissa, 31 - self.exponent)
        if rounding is Rounding.REDUCED:
            shift = 15 - self.exponent
            return wrap_int32((x * self.reduced_mantissa + (1 << (shift - 1))) >> shift)
        high = doubling_high_multiply(wrap_int32(x << np.maximum(self.exponent, 0)), self.mantissa)
        return shift_right_away(high, np.maximum(-self.exponent, 0))


def wrap_int32(x: Array) -> Array:
    return np.asarray(x).astype(np.int32).astype(np.int64)


def leading_zeros(x: Array) -> Array:
    """Of an unsigned 32-bit word."""
    return np.asarray(32 - np.frexp(x)[1].astype(np.int64))


def round_away(x: Array) -> Array:
    """The nearest whole float, with ties away from zero."""
    whole = np.trunc(x)
    return np.asarray(whole + np.trunc(2 * np.nan_to_num(x - whole)))


def saturate(x: Array, dtype: DType) -> Array:
    return np.asarray(np.clip(x, *dtype.limits))


def doubling_high_multiply(a: Array | int, b: Array | int) -> Array:
    """The product of two Q31 numbers, with ties up, saturating."""
    return saturate((np.asarray(a, np.int64) * b + (1 << 30)) >> 31, DType.INT32)


def shift_right_away(x: Array, bits: Array | int) -> Array:
    """`x / 2**bits`, with ties away from zero."""
    return np.asarray(np.sign(x) * ((np.abs(x) + ((np.int64(1) << bits) >> 1)) >> bits))


def shift_right_to_even(x: Array, bits: Array | int) -> Array:
    """`x / 2**bits`, with ties to even."""
    return divide_to_even(x, np.int64(1) << np.asarray(bits))


def divide_to_even(x: Array, divisor: Array | int) -> Array:
    quotient: Array = x // divisor
    remainder = x - quotient * divisor  # far sooner than by np.divmod
    return np.asarray(quotient + (remainder + (quotient & 1) > divisor - remainder))


def divide_away(x: Array, divisor: Array | int) -> Array:
    return np.asarray(np.sign(x) * ((np.abs(x) + divisor // 2) // divisor))
