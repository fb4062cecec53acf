"""Sums along the last axis: one instruction adds up sixteen bytes, and four sums share an epilogue."""

from functools import cache

import numpy as np

from aotc.asm import Function, Lane, Register, Routine
from aotc.asm.helium import EVEN, HELIUM, LOADS, STORES, VECTOR_BYTES, hardware_loop, mask, stream, vector
from aotc.ir import Array
from aotc.kernels.contract import Job
from aotc.kernels.packing import as_bytes, joined
from aotc.kernels.pool.vectors import PARAMETERS, VectorSumMicroKernel, VectorTile
from aotc.kernels.tiles import Tile
from aotc.ops.reduction import Mean, Sum
from aotc.targets.helium.requantize import SUM_LANES, Epilogue, EpilogueWriter, Form

_MOST_UNROLLED = 4  # loads of a vector


class HeliumVectorSums(VectorSumMicroKernel):
    def __init__(self, job: Job, tile: Tile) -> None:
        super().__init__(job, tile)
        self.epilogue = Epilogue(self.stairs)
        self.form = self.epilogue.form(may_be_scalar=True)

    def generate(self) -> Routine:
        return _routine(self.vectors, self.length, self.form)

    def constants(self) -> Array:
        return joined(as_bytes(np.array([self.start]), np.int32), self.epilogue.uniform_constants(self.form))


@cache
def _routine(vectors: int, length: int, form: Form) -> Routine:
    asm = Function(HELIUM, "aotc_sum_vectors", PARAMETERS, f"Adds up each of {vectors} vectors of {length}.")
    constants, source, out = asm.arguments
    sums = asm.take_many("sum", min(vectors, SUM_LANES), among=EVEN)
    asm.stream("ldr", start := asm.take("start"), constants)
    epilogue = EpilogueWriter(asm, form, constants)

    def tile(count: int) -> None:
        _mask(asm, VECTOR_BYTES, length % VECTOR_BYTES)
        for total in sums[:count]:
            _add_up(asm, total, source, length)
        results, lanes = vector(asm, "results"), [*sums, *[start] * SUM_LANES]
        for low in range(min(2, count)):
            asm("vmov", Lane(results, low + 2), Lane(results, low), lanes[low], lanes[low + 2])
        asm("vadd.i32", results, results, start)
        with asm.stepping(constants, 0):
            epilogue.scale(results)
        epilogue.to_elements(results)
        _mask(asm, SUM_LANES, count % SUM_LANES)
        stream(asm, STORES[1][SUM_LANES], results, out, is_masked=count < SUM_LANES)

    whole, rest = divmod(vectors, SUM_LANES)
    if whole:
        with asm.repeated_in_frame("tiles", whole) if _is_looped(length) else hardware_loop(asm, whole):
            tile(SUM_LANES)
    if rest:
        tile(rest)
    return asm.finish()


def _is_looped(length: int) -> bool:
    return length > _MOST_UNROLLED * VECTOR_BYTES


def _mask(asm: Function, lanes: int, count: int) -> None:
    if count:
        with asm.scope():
            mask(asm, lanes, asm.constant("count", count))


def _add_up(asm: Function, total: Register, source: Register, length: int) -> None:
    def add(nbytes: int, is_first: bool = False) -> None:
        with asm.scope(), asm.stepping(source, nbytes):
            stream(asm, LOADS[1][VECTOR_BYTES], values := vector(asm, "values"), source, nbytes < VECTOR_BYTES)
            asm("vaddv.s8" if is_first else "vaddva.s8", total, values)

    rest, first = divmod(length - 1, VECTOR_BYTES)
    add(first + 1, is_first=True)
    if _is_looped(length):
        with hardware_loop(asm, rest):
            add(VECTOR_BYTES)
    else:
        for _ in range(rest):
            add(VECTOR_BYTES)


TILES = [VectorTile(isa=HELIUM, generator=HeliumVectorSums, computes=(Sum, Mean), channels=SUM_LANES)]
