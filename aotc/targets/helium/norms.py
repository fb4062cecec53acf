"""Softmax and standardization, with a vector's elements in the lanes. Exponentials are gathered."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from aotc.asm import Function, Register, at, indexed
from aotc.asm.helium import EVEN, HELIUM, LOADS, ODD, STORES, VECTOR_BYTES, hardware_loop, splat, vector
from aotc.asm.thumb import LOW
from aotc.ir import Array, DType
from aotc.kernels.contract import Job, require
from aotc.kernels.norms.tiles import (
    GUARD_BITS,
    Moments,
    NormMicroKernel,
    NormTile,
    Shares,
    SoftmaxMicroKernel,
    StandardizeMicroKernel,
)
from aotc.kernels.packing import joined
from aotc.kernels.requantize.staircase import uniform_staircase
from aotc.kernels.tiles import Tile
from aotc.ops.fixed_point import Rounding
from aotc.ops.softmax import SUM_BITS, Softmax
from aotc.ops.standardization import Standardize
from aotc.targets.armv7em.reciprocals import gain_of, settle_tie, standardizer, table_for
from aotc.targets.helium.requantize import SUM_LANES, Epilogue, EpilogueWriter, Form, lower_even_ties

_LAST_PLACE, _GAP_BITS = 0xFFFF, 7  # of a table of int16 samples, and between two of them
_TABLE_BYTES = 2 * ((_LAST_PLACE >> _GAP_BITS) + 2)


@contextmanager
def _each(
    asm: Function, source: Register, depth: int, lanes: int, moves_on: bool = False, size: int = 1
) -> Iterator[Register]:
    with asm.stepping(source, size * depth * moves_on), hardware_loop(asm, depth, masked_lanes=lanes):
        asm.stream(LOADS[size][lanes], values := vector(asm, "values"), source)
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


class _WideShares(NamedTuple):
    depth: int
    epilogue: Form


class HeliumWideSoftmax(NormMicroKernel):
    """Of int16, with the exponentials kept in the output. The constants are the samples, and then an epilogue's."""

    def __init__(self, job: Job, tile: Tile) -> None:
        op, x = job.sole_op(Softmax), job.node.inputs[0].type
        super().__init__(job, tile, x.shape[-1])
        require(op.rows_needed(x), "The axis is the last.")
        to_places, limits = op.int16_multiplier(x), DType.INT16.limits
        epilogue = Epilogue(uniform_staircase(to_places, Rounding.DOUBLE, (-_LAST_PLACE, 0), 0, limits, DType.INT16))
        self.form = _WideShares(self.depth, form := epilogue.form(may_be_scalar=True))
        self._constants = joined(np.concatenate(op.int16_samples()).astype(np.int16), epilogue.uniform_constants(form))

    def constants(self) -> Array:
        return self._constants

    @staticmethod
    def write(asm: Function, shares: _WideShares) -> None:
        (samples, source, out, vectors), depth = asm.arguments, shares.depth
        asm.add_constant(constants := asm.take("constants", among=LOW), samples, 2 * _TABLE_BYTES)
        writer, sign = EpilogueWriter(asm, shares.epilogue, constants), asm.constant("sign", 0x8000)
        least, fraction_mask = splat(asm, "least", -_LAST_PLACE), splat(asm, "fraction_mask", (1 << _GAP_BITS) - 1)
        asm.add_constant(next_samples := asm.take("next_samples"), samples, 2)
        with asm.counted(vectors, "vectors"):
            greatest, total = asm.constant("greatest", 0), asm.constant("total", 0, EVEN)
            with _each(asm, source, depth, 2 * SUM_LANES, size=2) as values:
                asm("vadd.i16", values, values, sign)
                asm("vmaxv.u16", greatest, values)
            asm("sub", greatest, greatest, sign)
            with asm.stepping(out, 0), _each(asm, source, depth, SUM_LANES, moves_on=True, size=2) as places:
                asm("vsub.i32", places, places, greatest)
                with asm.stepping(constants, 0):
                    writer.scale(places)
                asm("vmax.s32", places, places, least)
                asm("vsub.i32", places, places, least)
                indices, below, rise = (vector(asm, role) for role in ("indices", "below", "rise"))
                asm("vshr.u32", indices, places, _GAP_BITS)
                asm("vldrh.s32.gather", below, indexed(samples, indices, "uxtw #1"))
                asm("vand", places, places, fraction_mask)
                asm("vldrh.s32.gather", rise, indexed(next_samples, indices, "uxtw #1"))
                asm("vsub.i32", rise, rise, below)
                asm("vmul.i32", rise, rise, places)
                asm("vrshr.s32", rise, rise, _GAP_BITS)
                asm("vadd.i32", below, below, rise)
                asm("vaddva.s32", total, below)
                asm.stream(STORES[2][SUM_LANES], below, out)
            _invert(asm, samples, total, shift := asm.reuse(greatest, "shift"))
            with asm.stepping(out, 2 * depth), hardware_loop(asm, depth, masked_lanes=SUM_LANES):
                asm(LOADS[2][SUM_LANES], results := vector(asm, "results"), at(out))
                asm("vmul.i32", results, results, total)
                asm("vrshl.s32", results, shift)
                asm("vqmovnb.s32", results, results)
                asm.stream(STORES[2][SUM_LANES], results, out)


def _invert(asm: Function, samples: Register, total: Register, shift: Register) -> None:
    """Turns the total into a gain, by the second table. A product with that is then shifted left by `shift`."""
    asm("clz", shift, total)
    asm("lsl", total, total, shift)
    asm("sub", shift, shift, 31)
    asm("lsr", total, total, 14)
    asm.add_constant(total, total, 1 - (1 << 17))
    asm("usat", total, 16, total, "asr #1")
    with asm.scope():
        below, rise = asm.take("below"), asm.take("rise")
        asm("lsr", rise, total, _GAP_BITS)
        asm("add", rise, samples, rise, "lsl #1")
        asm("ldrsh", below, at(rise, _TABLE_BYTES))
        asm("ldrsh", rise, at(rise, _TABLE_BYTES + 2))
        asm("sub", rise, rise, below)
        asm("and", total, total, (1 << _GAP_BITS) - 1)
        asm("mul", total, total, rise)
        asm("add", total, total, 1 << _GAP_BITS - 1)
        asm("add", total, below, total, f"asr #{_GAP_BITS}")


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
    NormTile(
        isa=HELIUM, generator=HeliumWideSoftmax, computes=(Softmax,), channels=SUM_LANES, activations=(DType.INT16,)
    ),
]
