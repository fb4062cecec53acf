"""Products of two float activations: a lane for each column, which is gathered unless the rows of `b` are runs."""

from functools import cache

import numpy as np

from aotc.asm import Function, Register, Routine, indexed
from aotc.asm.helium import HELIUM_FLOAT, LOAD_WORDS, STORE_WORDS, hardware_loop, mask, stream, vector
from aotc.ir import Array, DType
from aotc.kernels.matmul.tiles import PARAMETERS, ProductMicroKernel, ProductTile, Walk
from aotc.kernels.packing import as_bytes

_LANES = _SIZE = 4


class HeliumFloatProducts(ProductMicroKernel):
    scratch_bytes = 0

    def generate(self) -> Routine:
        return _routine(self.walk, self.tile.channels)

    def constants(self) -> Array:
        """The offsets of four columns and of the last few, whose other lanes read the first again."""
        lanes = np.arange(_LANES)
        return as_bytes(
            np.append(lanes, lanes * (lanes < self.walk.columns % _LANES)) * self.walk.column_step, np.int32
        )


@cache
def _routine(walk: Walk, most: int) -> Routine:
    asm = Function(HELIUM_FLOAT, "aotc_multiply_floats", PARAMETERS, walk.summary)
    constants, a, b, out = asm.arguments
    offsets = [vector(asm, role) for role in ("offsets", "last_offsets") if walk.column_step > 1]
    for each in offsets:
        asm.stream(LOAD_WORDS, each, constants)
    asm.forget(constants)
    if walk.columns % _LANES:
        with asm.scope():
            mask(asm, _LANES, asm.constant("count", walk.columns % _LANES))

    def add_products(total: Register, value: Register, is_short: bool) -> None:
        with asm.scope(), asm.stepping(b, _SIZE * _LANES * walk.column_step):
            if offsets:
                asm("vldrw.u32.gather", row := vector(asm, "row"), indexed(b, offsets[is_short], "uxtw #2"))
            else:
                stream(asm, LOAD_WORDS, row := vector(asm, "row"), b, is_masked=is_short)
            asm("vfma.f32", total, row, value)

    def tile(columns: int) -> None:
        sums = [(vector(asm, "sums"), min(_LANES, columns - first)) for first in range(0, columns, _LANES)]
        for total, _ in sums:
            asm("vmov.i32", total, 0)
        with asm.stepping(a, 0), hardware_loop(asm, walk.depth), asm.stepping(b, _SIZE * walk.depth_step):
            asm.stream("ldr", value := asm.take("value"), a)
            for total, lanes in sums:
                add_products(total, value, lanes < _LANES)
        for total, lanes in sums:
            with asm.stepping(out, _SIZE * lanes):
                stream(asm, STORE_WORDS, total, out, is_masked=lanes < _LANES)

    with asm.repeated(walk.vectors), asm.stepping(b, _SIZE * walk.b_step):
        for columns, count in walk.runs(most):
            with asm.repeated(count), asm.stepping(b, _SIZE * columns * walk.column_step):
                tile(columns)
        asm.skip(a, _SIZE * walk.a_step)
    return asm.finish()


TILES = [ProductTile(isa=HELIUM_FLOAT, generator=HeliumFloatProducts, channels=16, activations=(DType.FLOAT32,))]
