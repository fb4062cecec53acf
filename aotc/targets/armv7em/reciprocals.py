"""What a softmax or a standardization computes once for each vector, in scalar code that Helium's tiles use too.

Each follows the reference's own steps, in which `smmulr` of a doubled operand is the product of two Q31 numbers.
"""

import math

from aotc.asm import Function, Register, at
from aotc.kernels.norms.tiles import GUARD_BITS, TOP_OF_TABLE, Moments, Shares, Standardizer
from aotc.ops.fixed_math import fixed
from aotc.ops.softmax import SUM_BITS
from aotc.ops.standardization import ROOT_BITS


def table_for(asm: Function, table: Register, greatest: Register) -> Register:
    """Turns the greatest input into the address from which each input, times 4, finds its exponential."""
    entries = asm.reuse(greatest, "entries")
    asm("sub", entries, table, entries, "lsl #2")
    asm.add_constant(entries, entries, TOP_OF_TABLE)
    return entries


def gain_of(asm: Function, shares: Shares, total: list[Register]) -> tuple[Register, Register | None]:
    """A softmax's gain, from the words of its total, and the right shift after its product unless that is constant."""
    return (_quotient(asm, shares, *total), None) if shares.is_even else _reciprocal(asm, *total)


def _reciprocal(asm: Function, total: Register) -> tuple[Register, Register]:
    """A softmax's gain with double rounding, in the register of the total, and the right shift after its product."""
    asm("clz", shift := asm.take("shift"), total)
    asm("lsl", total, total, shift)
    asm("bic", total, total, 1, note="twice half the denominator, less 2**32")
    asm("rsb", shift, shift, 31 + SUM_BITS - 8)
    with asm.scope():
        slope = fixed(-32 / 17, 29)
        estimate, error = asm.constant("estimate", fixed(48 / 17, 29) + slope), asm.constant("error", slope)
        asm("smmlar", estimate, total, error, estimate)
        for _ in range(3):
            asm("smmlar", error, total, estimate, estimate)
            asm("rsb", error, error, fixed(1, 29))
            asm("add", error, error, error)
            asm("smmulr", error, estimate, error)
            asm("add", estimate, estimate, error, "lsl #2")
        asm("qadd", gain := asm.reuse(total, "gain"), estimate, estimate)
    return gain, shift


def _quotient(asm: Function, shares: Shares, low: Register, high: Register) -> Register:
    """The gain with even rounding, from a total of two words. `aotc_share_gain` explains the method."""
    gain = asm.take("gain")
    with asm.scope():
        divisor, shift, part = asm.take("divisor"), asm.take("shift"), asm.take("part")
        asm("lsr", divisor, low, 15)
        asm("add", divisor, divisor, high, "lsl #17")
        asm("clz", part, divisor)
        asm("rsb", shift, part, 16, note="beyond the first 15 bits that the total loses")
        asm("lsr", divisor, divisor, shift)
        asm("add", divisor, 1)
        asm("sub", part, 2)
        asm.set(gain, 2 * shares.mantissa)
        asm("udiv", gain, gain, divisor)
        asm("lsl", gain, gain, part)
        flipped = ~(shares.mantissa << 30)  # the remainder with each bit flipped, so that products are added to it
        rest_low, rest_high = asm.constant("rest_low", flipped), asm.constant("rest_high", flipped >> 32)

        def take_off(times: Register) -> None:
            asm("umlal", rest_low, rest_high, times, low)
            asm("mla", rest_high, times, high, rest_high)

        take_off(gain)
        asm("add", part, 3)
        asm("lsl", part, rest_high, part)
        asm("add", shift, 15)
        asm("lsr", shift, rest_low, shift)
        asm("add", part, shift)
        asm("mvn", part, part)
        asm("udiv", part, part, divisor)
        take_off(part)
        asm("add", gain, part)
        with asm.loop(1.5) as top:
            asm("add", gain, 1)
            asm("adds", rest_low, low)
            asm("adcs.w", rest_high, rest_high, high)
            asm("blo", top)
        asm("sub", gain, 1)
    asm.release(low, high)
    return gain


def settle_tie(asm: Function, shares: Shares, gain: Register, out: Register) -> None:
    """Lowers the greatest shares of the vector that ends at `out`, if they were a tie that should have gone down."""
    with asm.scope():
        asm("lsl", ceiling := asm.take("ceiling"), gain, 30 - shares.shift)
        asm("cmp", ceiling, 1 << 30)
        with asm.detour_if("beq"):
            asm("lsr", ceiling, gain, shares.shift + 1)
            asm.add_constant(ceiling, ceiling, shares.zero_point)
            asm.add_constant(place := asm.take("place"), out, -shares.depth)
            with asm.until(place, out, shares.depth):
                asm("ldrsb", share := asm.take("share"), at(place))
                asm("cmp", share, ceiling)
                with asm.skipped_if("ble", taken=1):
                    asm("strb", ceiling, at(place))
                asm("add", place, 1)


def standardizer(asm: Function, moments: Moments, total: Register, squares: Register) -> Standardizer:
    """From the sums of the stored values and of their squares, whose registers it takes."""
    slope = asm.take("slope")
    with asm.scope():
        low, high = asm.constant("low", moments.epsilon), asm.constant("high", moments.epsilon >> 32)
        if moments.origin is None:
            asm("lsl", slope, total, 2 * ROOT_BITS)
            asm("rsb", total, total, 0)
            asm("smlal", low, high, slope, total)
        else:
            asm.set(slope, -2 * moments.origin)
            asm("mla", squares, total, slope, squares)
            asm.add_constant(squares, squares, moments.depth * moments.origin**2)
            asm.set(total, -moments.depth * moments.origin)
        asm.set(slope, moments.depth << 2 * ROOT_BITS)
        asm("umlal", low, high, slope, squares)
        shift = _normalise(asm, low, high)
        _inverse_sqrt(asm, mantissa := asm.reuse(squares, "mantissa"), high)
        asm.add_constant(shift, shift, GUARD_BITS + ROOT_BITS + moments.fraction_bits - 29)
        asm.set(slope, moments.depth)
        for each in (slope, total):
            asm("lsl", each, each, shift)
    return Standardizer(slope, asm.reuse(total, "intercept"), mantissa)


def _normalise(asm: Function, low: Register, high: Register) -> Register:
    """Leaves in `high` the number times `4**(n - 17)`, from 2**27 up to 2**29, and gives n."""
    zeros = asm.constant("zeros", 0)
    asm("cmp", high, 0)
    with asm.skipped_if("bne", taken=0.5):
        asm.move(high, low)
        asm.set(low, 0)
        asm.set(zeros, 32)
    with asm.scope():
        asm("clz", bits := asm.take("bits"), high)
        asm("add", zeros, bits)
        asm("lsl", high, high, bits)
        asm("rsb", bits, bits, 32)
        asm("lsr", low, low, bits)
        asm("add", high, low)
        asm("and", bits, zeros, 1)
        asm("rsb", bits, bits, 4)
        asm("lsr", high, high, bits)
    asm("sub", zeros, 1)
    asm("asr", zeros, zeros, 1)
    return zeros


def _inverse_sqrt(asm: Function, estimate: Register, normal: Register) -> None:
    """Four times the mantissa of `inverse_sqrt`. From 1, five steps stay too far below 2 for a cube to saturate."""
    asm("add", normal, 2)
    asm("lsr", normal, normal, 2)
    asm("add", normal, normal, normal)
    asm.set(estimate, fixed(1, 28))
    with asm.scope():
        three, cube, twice = asm.constant("three", fixed(3, 28)), asm.take("cube"), asm.take("twice")
        with asm.repeated(5):
            asm("add", twice, estimate, estimate)
            asm("smmulr", cube, twice, estimate)
            asm("smmulr", cube, twice, cube)
            asm("lsl", cube, cube, 6)
            asm("smmulr", cube, normal, cube)
            asm("smmulr", estimate, three, estimate)
            asm("sub", estimate, cube)
            asm("lsl", estimate, estimate, 3)
        asm.set(cube, fixed(math.sqrt(0.5)))
        asm("add", estimate, estimate, estimate)
        asm("smmulr", estimate, estimate, cube)
        asm("lsl", estimate, estimate, 2)
