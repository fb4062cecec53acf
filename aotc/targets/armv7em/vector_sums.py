"""Sums along the last axis: a word's bytes are made unsigned, and `usada8` adds them up."""

from functools import cache

import numpy as np

from aotc.asm import Function, Routine, at
from aotc.asm.armv7em import ARMV7EM
from aotc.ir import Array
from aotc.kernels.contract import Job, required
from aotc.kernels.pool.vectors import PARAMETERS, VectorSumMicroKernel, VectorTile
from aotc.kernels.tiles import Tile
from aotc.ops.reduction import Mean, Sum
from aotc.targets.armv7em.clamp import clamp_to
from aotc.targets.armv7em.loads import misaligned_share
from aotc.targets.armv7em.requantize import Form, cheapest_epilogue, is_rectified

_BATCH = 4  # words that are loaded together
_CONSTANTS = ("start", "multiplier", "control")


class DspVectorSums(VectorSumMicroKernel):
    def __init__(self, job: Job, tile: Tile) -> None:
        super().__init__(job, tile)
        stairs = self.stairs
        epilogue = cheapest_epilogue(stairs, np.zeros(1, np.int64))
        self.epilogue = required(epilogue, "A high-word formula gives the results.")
        self.clamp = None if is_rectified(stairs) else clamp_to((stairs.low, stairs.high), job.node.output)

    def generate(self) -> Routine:
        return _routine(self.vectors, self.length, self.epilogue.shape)

    def constants(self) -> Array:
        start = self.start - 128 * (self.length - self.length % 4) + self.epilogue.offsets[0]
        return np.array([start, *self.epilogue.constants[0]]).astype(np.int32)


@cache
def _routine(vectors: int, length: int, form: Form) -> Routine:
    asm = Function(ARMV7EM, "aotc_sum_vectors", PARAMETERS, f"Adds up each of {vectors} vectors of {length}.")
    constants, source, out = asm.arguments
    start, multiplier, control = (asm.load(role, at(constants, 4 * i)) for i, role in enumerate(_CONSTANTS))
    asm.release(constants)
    zero, total = asm.constant("zero", 0), asm.take("total")

    def add_words(count: int) -> None:
        with asm.scope():
            for word in (words := asm.take_many("word", count)):
                asm.stream("ldr", word, source, misaligned=misaligned_share(length))
            for word in words:
                asm("eor", word, word, 0x80808080)
                asm("usada8", total, word, zero, total)

    with asm.repeated(vectors):
        asm.move(total, start)
        batches, words = divmod(length // 4, _BATCH)
        if batches:
            with asm.repeated(batches):
                add_words(_BATCH)
        add_words(words)
        for byte in (bytes_ := asm.take_many("byte", length % 4)):
            asm.stream("ldrsb", byte, source)
        for byte in bytes_:
            asm("add", total, total, byte)
        form.requantize(asm, total, multiplier, control, 0)
        asm.stream("strb", total, out)
    return asm.finish()


TILES = [VectorTile(isa=ARMV7EM, generator=DspVectorSums, computes=(Sum, Mean))]
