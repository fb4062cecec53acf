"""Softmax and standardization, with a vector's elements in the lanes. Exponentials are gathered."""

from collections.abc import Iterator
from contextlib import contextmanager

from aotc.asm import Function, Register, indexed
from aotc.asm.helium import EVEN, HELIUM, LOADS, ODD, STORES, VECTOR_BYTES, hardware_loop, splat, vector
from aotc.kernels.norms.tiles import GUARD_BITS, Moments, NormTile, Shares, SoftmaxMicroKernel, StandardizeMicroKernel
from aotc.ops.softmax import SUM_BITS, Softmax
from aotc.ops.standardization import Standardize
from aotc.targets.armv7em.reciprocals import gain_of, settle_tie, standardizer, table_for
from aotc.targets.helium.requantize import SUM_LANES, lower_even_ties


@contextmanager
def _each(asm: Function, source: Register, depth: int, lanes: int, moves_on: bool = False) -> Iterator[Register]:
    with asm.stepping(source, depth * moves_on), hardware_loop(asm, depth, masked_lanes=lanes):
        asm.stream(LOADS[1][lanes], values := vector(asm, "values"), source)
        yield values


class HeliumSoftmax(SoftmaxMicroKernel):
    @staticmethod
    def write(asm: Function, shares: Shares) -> None:
        (table, source, out, vectors), depth = asm.arguments, shares.depth
        zero_point, ceiling = splat(asm, "zero_point", shares.zero_point), splat(asm, "ceiling", 127)

        def exponentials(values: Register) -> Register:
            asm("vldrw.u32.gather", found := vector(asm, "exponentials"), indexed(entries, values, "uxtw #2"))
            return found

        with asm.counted(vectors, "vectors"):
            greatest = asm.constant("greatest", 0x80)
            with _each(asm, source, depth, VECTOR_BYTES) as values:
                asm("vmaxv.s8", greatest, values)
            entries = table_for(asm, table, greatest)
            total = [asm.constant("total", 0, among) for among in (EVEN, ODD)[: 1 + shares.is_even]]
            with _each(asm, source, depth, SUM_LANES) as values:
                terms = exponentials(values)
                if not shares.is_even:
                    asm("vrshr.s32", terms, terms, SUM_BITS)
                asm("vaddlva.u32" if shares.is_even else "vaddva.s32", *total, terms)
            gain, shift = gain_of(asm, shares, total)
            if shift:
                asm("rsb", shift, shift, 0)
            with asm.stepping(out, depth), _each(asm, source, depth, SUM_LANES, moves_on=True) as values:
                results = exponentials(values)
                asm("vqrdmulh.s32" if shift else "vqdmulh.s32", results, results, gain)
                asm(*(("vrshl.s32", results, shift) if shift else ("vrshr.s32", results, results, shares.shift)))
                asm("vadd.i32", results, results, zero_point)
                asm("vmin.s32", results, results, ceiling)
                asm.stream(STORES[1][SUM_LANES], results, out)
            if shares.is_even:
                settle_tie(asm, shares, gain, out)


class HeliumStandardize(StandardizeMicroKernel):
    @staticmethod
    def write(asm: Function, moments: Moments) -> None:
        (unused, source, out, vectors), depth = asm.arguments, moments.depth
        asm.release(unused)
        with asm.counted(vectors, "vectors"):
            total, squares = asm.constant("total", 0, EVEN), asm.constant("squares", 0, EVEN)
            with _each(asm, source, depth, VECTOR_BYTES) as values:
                asm("vaddva.s8", total, values)
                asm("vmladava.s8", squares, values, values)
            slope, intercept, mantissa = standardizer(asm, moments, total, squares)
            asm("vdup.32", slopes := vector(asm, "slopes"), slope)
            with asm.stepping(out, 2 * depth), _each(asm, source, depth, SUM_LANES, moves_on=True) as values:
                below, floor = vector(asm, "low_word"), vector(asm, "floor")
                asm("vmlas.s32", values, slopes, intercept)
                asm("vmul.i32", below, values, mantissa)
                asm("vqdmulh.s32", values, values, mantissa)
                asm("vshr.s32", floor, values, GUARD_BITS + 1)
                lower_even_ties(asm, values, below, floor)
                asm("vrshr.s32", values, values, GUARD_BITS + 1)
                asm.stream(STORES[2][SUM_LANES], values, out)


TILES = [
    NormTile(isa=HELIUM, generator=HeliumSoftmax, computes=(Softmax,), channels=SUM_LANES),
    NormTile(isa=HELIUM, generator=HeliumStandardize, computes=(Standardize,), channels=SUM_LANES),
]
