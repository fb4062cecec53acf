"""Products of two activations as outer products: a lane for each column, and an element of `a` as the scalar.

Each element is centred as it is loaded, so there is no scratch. Where the columns of `b` are the runs of bytes, the
loads are strided, and each brings a word if that is aligned.
"""

import math
from collections.abc import Sequence
from functools import cache

from aotc.asm import Function, Register, Routine, at
from aotc.asm.rv32im import ZERO
from aotc.asm.zve32x import ZVE32X, Vectors
from aotc.ir import Array
from aotc.kernels.contract import Job, require
from aotc.kernels.matmul.tiles import PARAMETERS, ProductMicroKernel, ProductTile, Walk
from aotc.kernels.tiles import Tile
from aotc.targets.rv32im.matmul import along_depth, load_offsets
from aotc.targets.zve32x.requantize import Epilogue, EpilogueWriter, Form

_UNROLLED = 4  # the bytes of a word


class VectorProducts(ProductMicroKernel):
    def __init__(self, job: Job, tile: Tile) -> None:
        super().__init__(job, tile)
        walk, each = self.walk, self.product
        require(2 * walk.columns > tile.channels or tile.channels <= 8, "The columns fill half the lanes.")
        self.epilogue, self.scratch_bytes = Epilogue(self.stairs), 0
        steps = [step for step, n in zip(each.matrices.steps[:-2], each.matrices.shape, strict=False) if n > 1]
        alignment = math.gcd(each.b.type.nbytes, each.matrices.start, walk.depth, walk.column_step, *steps)
        self.reads_words = walk.depth_step == 1 and alignment % 4 == 0

    def generate(self) -> Routine:
        return _routine(self.walk, self.tile.channels, self.reads_words, self.epilogue.form)

    def epilogue_constants(self) -> Array:
        return self.epilogue.header()


@cache
def _routine(walk: Walk, lanes: int, reads_words: bool, form: Form) -> Routine:
    return _Writer(walk, lanes, reads_words).write(form)


class _Writer:
    def __init__(self, walk: Walk, lanes: int, reads_words: bool) -> None:
        self.walk, self.reads_words = walk, reads_words
        self.asm = Function(ZVE32X, "aotc_multiply_vectors", PARAMETERS, walk.summary)
        self.vectors = Vectors(self.asm, lanes)
        self.constants, self.a, self.b, self.out, _ = self.asm.arguments

    def write(self, form: Form) -> Routine:
        asm, walk = self.asm, self.walk
        self.a_offset, self.b_offset = load_offsets(asm, self.constants)
        self.epilogue = EpilogueWriter(self.vectors, form, self.constants)
        self.stride = asm.constant("stride", walk.column_step) if walk.column_step > 1 else None
        with asm.repeated(walk.vectors), asm.stepping(self.b, walk.b_step):
            for columns, count in walk.runs(self.vectors.lanes):
                with asm.repeated(count), asm.stepping(self.b, columns * walk.column_step):
                    self._tile(columns)
            asm.skip(self.a, walk.a_step)
        return asm.finish()

    def _tile(self, columns: int) -> None:
        asm, vectors = self.asm, self.vectors
        vectors.set_length(ZERO, asm.constant("count", columns), 32)
        asm("vmv.v.x", sums := vectors.group("sums", 32), ZERO)
        vectors.elements(16)
        total = asm.constant("total", 0)
        with asm.stepping(self.a, 0):
            along_depth(asm, self.walk.depth, _UNROLLED, lambda count: self._multiply(sums, total, count))
        asm("mul", total, total, self.b_offset)
        vectors.elements(32)
        asm("vadd.vx", sums, sums, total)
        self.epilogue.multiply([sums], self.epilogue.fields["multiplier"])
        self.epilogue.narrow([sums], self.epilogue.fields["shift"])
        asm("vse8.v", sums, at(self.out))
        asm.advance(self.out, columns)

    def _multiply(self, sums: Register, total: Register, count: int) -> None:
        asm, vectors = self.asm, self.vectors
        for value in (values := asm.take_many("value", count)):
            asm.stream("lb", value, self.a)
        for value in values:
            asm("add", value, value, self.a_offset)
            asm("add", total, total, value)
        if self.reads_words:
            self._multiply_words(sums, values)
            return
        stored, row = vectors.group("stored", 8), vectors.group("row", 16)
        for value in values:
            asm(*(("vlse8.v", stored, at(self.b), self.stride) if self.stride else ("vle8.v", stored, at(self.b))))
            asm.advance(self.b, self.walk.depth_step)
            asm("vsext.vf2", row, stored)
            asm("vwmacc.vx", sums, value, row)

    def _multiply_words(self, sums: Register, values: Sequence[Register]) -> None:
        asm, vectors = self.asm, self.vectors
        assert self.stride
        words, halves, row = vectors.group("words", 32), vectors.group("halves", 16), vectors.group("row", 16)
        asm("vlse32.v", words, at(self.b), self.stride)
        asm.advance(self.b, len(values))
        for half in range(2):
            asm("vnsra.wi", halves, words, 16 * half)
            asm("vsll.vi", row, halves, 8)
            for value, source in zip(values[2 * half :], (row, halves), strict=False):
                asm("vsra.vi", row, source, 8)
                asm("vwmacc.vx", sums, value, row)


TILES = [ProductTile(isa=ZVE32X, generator=VectorProducts, channels=lanes) for lanes in (8, 16, 32)]
