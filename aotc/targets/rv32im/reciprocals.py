"""What a softmax or a standardization computes once for each vector. Each follows the reference's own steps."""

import math
from typing import NamedTuple

from aotc.asm import Function, Register
from aotc.asm.rv32im import ZERO
from aotc.kernels.norms.tiles import GUARD_BITS, Moments, Shares, Standardizer
from aotc.ops.fixed_math import ONE, fixed
from aotc.ops.softmax import SUM_BITS
from aotc.ops.standardization import ROOT_BITS

_LEAST_TOTAL_BIT = 31 - SUM_BITS  # with double rounding: that of the greatest input's exponential


class Wide(NamedTuple):
    """A number of 64 bits."""

    low: Register
    high: Register

    @classmethod
    def constant(cls, asm: Function, role: str, value: int) -> "Wide":
        return cls(asm.constant(f"{role}_low", value), asm.constant(f"{role}_high", value >> 32))

    def add_word(self, asm: Function, word: Register) -> None:
        """Spoils the word, which is unsigned."""
        asm("add", self.low, self.low, word)
        asm("sltu", word, self.low, word)
        asm("add", self.high, self.high, word)

    def add_product(self, asm: Function, multiply_high: str, a: Register, b: Register) -> None:
        with asm.scope():
            asm("mul", part := asm.take("part"), a, b)
            self.add_word(asm, part)
            asm(multiply_high, part, a, b)
            asm("add", self.high, self.high, part)


def _rounded_high(asm: Function, result: Register, a: Register, b: Register) -> None:
    """With one operand doubled, this is the product of two Q31 numbers."""
    with asm.scope():
        asm("mul", low := asm.take("low"), a, b)
        asm("mulh", result, a, b)
        asm("srli", low, low, 31)
        asm("add", result, result, low)


def _highest_bit(asm: Function, value: Register, least: int, greatest: int) -> Register:
    """Its index less the `least` that it can be, by bisection."""
    index = asm.constant("highest_bit", 0)
    with asm.scope():
        rest, upper = asm.take("rest"), asm.take("upper")
        asm("srli", rest, value, least)
        for power in reversed(range((greatest - least).bit_length())):
            asm("srli", upper, rest, 1 << power)
            with asm.skipped_if("beqz", upper, taken=0.5):
                asm.move(rest, upper)
                asm.advance(index, 1 << power)
    return index


def _subtract_from(asm: Function, minuend: int, value: Register, role: str) -> Register:
    result = asm.constant(role, minuend)
    asm("sub", result, result, value)
    return result


def reciprocal(asm: Function, total: Register, depth: int) -> tuple[Register, Register]:
    """A softmax's gain with double rounding, and the right shift that leaves halves of a step of a Q32 product."""
    shift = _highest_bit(asm, total, _LEAST_TOTAL_BIT, _LEAST_TOTAL_BIT + depth.bit_length() - 1)
    slope = fixed(-32 / 17, 29)
    estimate = asm.constant("gain", fixed(48 / 17, 29) + slope)
    with asm.scope():
        asm("sll", total, total, _subtract_from(asm, SUM_BITS, shift, "zeros"), note="twice a half, less 2**32")
        error, one = asm.constant("error", slope), asm.constant("one", fixed(1, 29))
        _rounded_high(asm, error, total, error)
        asm("add", estimate, estimate, error)
        with asm.repeated(3):
            _rounded_high(asm, error, total, estimate)
            asm("add", error, error, estimate)
            asm("sub", error, one, error)
            asm("slli", error, error, 1)
            _rounded_high(asm, error, estimate, error)
            asm("slli", error, error, 2)
            asm("add", estimate, estimate, error)
    asm("slli", estimate, estimate, 1)
    with asm.detour_if("bltz", estimate):
        asm.set(estimate, ONE)
    asm.advance(shift, 31 - 8)
    asm.release(total)
    return estimate, shift


def quotient(asm: Function, shares: Shares, total: Wide) -> Register:
    """The gain with even rounding. `aotc_share_gain` explains the method."""
    gain = asm.constant("gain", 2 * shares.mantissa)
    with asm.scope():
        divisor, part = asm.take("divisor"), asm.take("part")
        asm("srli", divisor, total.low, 15)
        asm("slli", part, total.high, 17)
        asm("add", divisor, divisor, part)
        shift = _highest_bit(asm, divisor, 15, 14 + shares.depth.bit_length())
        asm("srl", divisor, divisor, shift)
        asm.advance(divisor, 1)
        asm("divu", gain, gain, divisor)
        asm("sll", gain, gain, left := _subtract_from(asm, 14, shift, "left"))
        rest = Wide.constant(asm, "rest", ~(shares.mantissa << 30))  # each bit flipped, so that products are added

        def take_off(times: Register) -> None:
            rest.add_product(asm, "mulhu", times, total.low)
            asm("mul", spare, times, total.high)
            asm("add", rest.high, rest.high, spare)

        spare = asm.take("spare")
        take_off(gain)
        asm.advance(left, 3)
        asm.advance(shift, 15)
        asm("sll", part, rest.high, left)
        asm("srl", spare, rest.low, shift)
        asm("add", part, part, spare)
        asm("xori", part, part, -1)
        asm("divu", part, part, divisor)
        take_off(part)
        asm("add", gain, gain, part)
        with asm.loop(1.5) as top:
            asm.advance(gain, 1)
            asm.move(spare, total.low)
            rest.add_word(asm, spare)
            asm("add", rest.high, rest.high, total.high)
            asm("bltz", rest.high, top)
        asm.advance(gain, -1)
    asm.release(*total)
    return gain


def standardizer(asm: Function, moments: Moments, total: Register, squares: Register) -> Standardizer:
    """From the sums of the stored values and of their squares, whose registers it takes."""
    slope = asm.take("slope")
    with asm.scope():
        variance = Wide.constant(asm, "variance", moments.epsilon)
        if moments.origin is None:
            asm("slli", slope, total, 2 * ROOT_BITS)
            asm("sub", total, ZERO, total)
            variance.add_product(asm, "mulh", slope, total)
        else:
            asm.set(slope, -2 * moments.origin)
            asm("mul", total, total, slope)
            asm("add", squares, squares, total)
            asm.add_constant(squares, squares, moments.depth * moments.origin**2)
            asm.set(total, -moments.depth * moments.origin)
        asm.set(slope, moments.depth << 2 * ROOT_BITS)
        variance.add_product(asm, "mulhu", slope, squares)
        shift = _normalise(asm, variance)
        _inverse_sqrt(asm, mantissa := asm.reuse(squares, "mantissa"), variance.high)
        asm.advance(shift, GUARD_BITS + ROOT_BITS + moments.fraction_bits - 29)
        asm.set(slope, moments.depth)
        for each in (slope, total):
            asm("sll", each, each, shift)
    return Standardizer(slope, asm.reuse(total, "intercept"), mantissa)


def _normalise(asm: Function, number: Wide) -> Register:
    """Leaves in the high word the number times `4**(n - 17)`, from 2**27 up to 2**29, and gives n."""
    zeros, (low, high) = asm.constant("zeros", 0), number
    with asm.skipped_if("bnez", high, taken=0.5):
        asm.move(high, low)
        asm.set(low, 0)
        asm.set(zeros, 32)
    with asm.scope():
        top = _highest_bit(asm, high, 0, 31)
        asm("xori", bits := asm.take("bits"), top, 31)
        asm("add", zeros, zeros, bits)
        asm("sll", high, high, bits)
        asm("srli", low, low, 1)
        asm("srl", low, low, top)
        asm("add", high, high, low)
        asm("andi", bits, zeros, 1)
        asm("srl", high, high, _subtract_from(asm, 4, bits, "surplus"))
    asm.advance(zeros, -1)
    asm("srai", zeros, zeros, 1)
    return zeros


def _inverse_sqrt(asm: Function, estimate: Register, normal: Register) -> None:
    """Four times the mantissa of `inverse_sqrt`. From 1, five steps stay too far below 2 for a cube to saturate."""
    asm.advance(normal, 2)
    asm("srli", normal, normal, 2)
    asm("slli", normal, normal, 1)
    asm.set(estimate, fixed(1, 28))
    with asm.scope():
        three, cube, twice = asm.constant("three", fixed(3, 28)), asm.take("cube"), asm.take("twice")
        with asm.repeated(5):
            asm("slli", twice, estimate, 1)
            _rounded_high(asm, cube, twice, estimate)
            _rounded_high(asm, cube, twice, cube)
            asm("slli", cube, cube, 6)
            _rounded_high(asm, cube, normal, cube)
            _rounded_high(asm, estimate, three, estimate)
            asm("sub", estimate, estimate, cube)
            asm("slli", estimate, estimate, 3)
        asm.set(cube, fixed(math.sqrt(0.5)))
        asm("slli", estimate, estimate, 1)
        _rounded_high(asm, estimate, estimate, cube)
        asm("slli", estimate, estimate, 2)
