"""Softmax and standardization, a batch of elements at a time so that no load is waited for."""

import math
from collections.abc import Callable
from functools import partial

from aotc.asm import Function, Register, at
from aotc.asm.rv32im import RV32IM, ZERO
from aotc.kernels.contract import Job, require
from aotc.kernels.norms.tiles import (
    GUARD_BITS,
    TOP_OF_TABLE,
    Moments,
    NormTile,
    Shares,
    SoftmaxMicroKernel,
    StandardizeMicroKernel,
)
from aotc.kernels.tiles import Tile
from aotc.ops.fixed_point import Rounding
from aotc.ops.softmax import SUM_BITS, Softmax
from aotc.ops.standardization import Standardize
from aotc.targets.rv32im.reciprocals import Wide, quotient, reciprocal, standardizer
from aotc.targets.rv32im.requantize import limit

_BATCH = 4
_DEEPEST = 511  # softmax with double rounding whose shift stays under 32


def _each(asm: Function, source: Register, count: int, *steps: Callable[[Register], None]) -> None:
    """Loads so many bytes, and takes each batch through one step after another."""

    def batch(size: int) -> None:
        values = asm.take_many("value", size)
        for value in values:
            asm.stream("lb", value, source)
        for step in steps:
            for value in values:
                step(value)

    asm.in_batches(count, _BATCH, batch)


class ScalarSoftmax(SoftmaxMicroKernel):
    def __init__(self, job: Job, tile: Tile) -> None:
        super().__init__(job, tile)
        is_even = job.sole_op(Softmax).rounding is Rounding.EVEN
        require(is_even or self.depth <= _DEEPEST, f"With double rounding, a vector has at most {_DEEPEST} elements.")

    @staticmethod
    def write(asm: Function, shares: Shares) -> None:
        table, source, out, vectors = asm.arguments
        asm.advance(table, TOP_OF_TABLE)
        high = asm.constant("high", 127)
        with asm.counted(vectors, "vectors"):
            with asm.stepping(source, 0):
                entries = asm.reuse(_greatest(asm, source, shares.depth), "entries")
            asm("slli", entries, entries, 2)
            asm("sub", entries, table, entries)

            def look_up(value: Register) -> None:
                asm("slli", value, value, 2)
                asm("add", value, value, entries)
                asm("lw", value, at(value))

            with asm.stepping(source, 0):
                gain, shift = _gain(asm, shares, partial(_each, asm, source, shares.depth, look_up))
            asm("slli", doubled := asm.take("doubled"), gain, 1)

            def share(value: Register) -> None:
                if shift:  # the product has one more bit, with which it is first rounded
                    asm("slli", value, value, 1)
                    asm("mulhu", value, value, doubled)
                    asm("addi", value, value, 1)
                    asm("srl", value, value, shift)
                else:
                    asm("mulhu", value, value, doubled)
                    asm("srli", value, value, shares.shift - 1)
                asm("addi", value, value, 2 * shares.zero_point + 1)
                asm("srai", value, value, 1)
                limit(asm, value, "bgt", high)

            _each(asm, source, shares.depth, look_up, share, lambda value: asm.stream("sb", value, out))
            if shares.is_even:
                _settle_tie(asm, shares, gain, out)


def _greatest(asm: Function, source: Register, depth: int) -> Register:
    """The mean odds that one of n values is the greatest so far are about log(n) / n."""
    asm.stream("lb", greatest := asm.take("greatest"), source)
    _each(asm, source, depth - 1, lambda value: limit(asm, greatest, "blt", value, math.log(depth) / depth))
    return greatest


def _gain(
    asm: Function, shares: Shares, each_exponential: Callable[[Callable[[Register], None]], None]
) -> tuple[Register, Register | None]:
    """With the right shift that leaves halves of a step of its product, unless that is constant."""
    if shares.is_even:
        wide = Wide.constant(asm, "total", 0)
        each_exponential(lambda value: wide.add_word(asm, value))
        return quotient(asm, shares, wide), None
    total, half = asm.constant("total", 0), asm.constant("half", 1 << SUM_BITS - 1)

    def add(value: Register) -> None:
        asm("add", value, value, half)
        asm("srli", value, value, SUM_BITS)
        asm("add", total, total, value)

    each_exponential(add)
    return reciprocal(asm, total, shares.depth)


def _settle_tie(asm: Function, shares: Shares, gain: Register, out: Register) -> None:
    """Lowers the greatest shares of the vector that ends at `out`, if they were a tie that should have gone down."""
    with asm.scope():
        asm("slli", ceiling := asm.take("ceiling"), gain, 30 - shares.shift)
        with asm.detour_if("beq", ceiling, asm.constant("tie", 1 << 30)):
            asm("srli", ceiling, gain, shares.shift + 1)
            asm.advance(ceiling, shares.zero_point)
            asm.add_constant(place := asm.take("place"), out, -shares.depth)
            with asm.until(place, out, shares.depth):
                asm("lb", share := asm.take("share"), at(place))
                with asm.skipped_if("ble", share, ceiling, taken=1):
                    asm("sb", ceiling, at(place))
                asm.advance(place, 1)


class ScalarStandardize(StandardizeMicroKernel):
    @staticmethod
    def write(asm: Function, moments: Moments) -> None:
        unused, source, out, vectors = asm.arguments
        asm.set(half := asm.reuse(unused, "half"), 1 << GUARD_BITS - 1)
        with asm.counted(vectors, "vectors"):
            total, squares = asm.constant("total", 0), asm.constant("squares", 0)

            def add(value: Register) -> None:
                asm("add", total, total, value)
                asm("mul", value, value, value)
                asm("add", squares, squares, value)

            with asm.stepping(source, 0):
                _each(asm, source, moments.depth, add)
            slope, intercept, mantissa = standardizer(asm, moments, total, squares)
            deviation, low = asm.take("deviation"), asm.take("low")

            def scale(result: Register) -> None:
                asm("mul", deviation, result, slope)
                asm("add", deviation, deviation, intercept)
                asm("mulh", result, deviation, mantissa)
                asm("add", result, result, half)
                asm("slli", low, result, 32 - GUARD_BITS)
                asm("srai", result, result, GUARD_BITS)
                with asm.detour_if("beqz", low):  # a tie, if the low word is zero too
                    asm("mul", low, deviation, mantissa)
                    asm("sltu", low, ZERO, low)
                    asm("addi", low, low, -2)
                    asm("and", result, result, low)

            _each(asm, source, moments.depth, scale, lambda value: asm.stream("sh", value, out))


TILES = [
    NormTile(isa=RV32IM, generator=ScalarSoftmax, computes=(Softmax,), channels=_BATCH),
    NormTile(isa=RV32IM, generator=ScalarStandardize, computes=(Standardize,), channels=_BATCH),
]
