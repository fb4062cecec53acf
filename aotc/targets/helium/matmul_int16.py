"""Products of two int16 activations: dot products into 64-bit sums. A column that is no run of elements is gathered."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from aotc.asm import Function, Register, Routine, at, indexed
from aotc.asm.helium import EVEN, HELIUM, LOADS, hardware_loop, mask, stream, vector
from aotc.ir import Array, DType
from aotc.kernels.contract import Job, require
from aotc.kernels.matmul.tiles import PARAMETERS, ProductTile, Walk
from aotc.kernels.packing import as_bytes, joined
from aotc.kernels.tiles import Tile
from aotc.targets.armv7em.matmul_int16 import SIZE, Sum, WideProducts, WideWriter
from aotc.targets.armv7em.requantize import Form

_LANES = 8
_LOAD = LOADS[SIZE][_LANES]
_ODD = tuple(f"r{number}" for number in range(1, 12, 2))  # for the high word of a sum
_OFFSETS_PLACE = 8  # in the constants, after the epilogue's


class HeliumWideDots(WideProducts):
    def __init__(self, job: Job, tile: Tile) -> None:
        super().__init__(job, tile)
        require((_LANES - 1) * self.walk.depth_step < 2**16, "A gather's offsets fit 16 bits.")

    def generate(self) -> Routine:
        return _routine(self.walk, self.tile.channels, self.epilogue.shape)

    def constants(self) -> Array:
        """The offsets of a whole vector and of a last short one, whose other lanes read its first element again."""
        lanes = np.arange(_LANES * (self.walk.depth_step > 1))
        offsets = np.concatenate([lanes, lanes * (lanes < self.walk.depth % _LANES)]) * self.walk.depth_step
        return joined(super().constants(), as_bytes(offsets, np.uint16))


@cache
def _routine(walk: Walk, columns: int, form: Form) -> Routine:
    return _Writer(walk).write(columns, form)


class _Writer(WideWriter):
    def __init__(self, walk: Walk) -> None:
        super().__init__(asm := Function(HELIUM, "aotc_multiply_halfwords", PARAMETERS, walk.summary), walk)
        self.offsets = [vector(asm, role) for role in ("offsets", "last_offsets") if walk.depth_step > 1]
        for index, offsets in enumerate(self.offsets):
            asm(_LOAD, offsets, at(self.constants, _OFFSETS_PLACE + SIZE * _LANES * index))
        if walk.depth % _LANES:
            with asm.scope():
                mask(asm, _LANES, asm.constant("count", walk.depth % _LANES))

    def take_sum(self) -> Sum:
        return self.asm.take("low", among=EVEN), self.asm.take("high", among=_ODD)

    def multiply(self, sums: Sequence[Sum]) -> None:
        whole, last = divmod(self.walk.depth, _LANES)
        if whole:
            with hardware_loop(self.asm, whole):
                self._vector(sums, is_short=False)
        if last:
            self._vector(sums, is_short=True)

    def _vector(self, sums: Sequence[Sum], is_short: bool) -> None:
        asm, walk = self.asm, self.walk
        stream(asm, _LOAD, values := vector(asm, "values"), self.a, is_masked=is_short)
        with asm.stepping(self.b, SIZE * _LANES * walk.depth_step):
            for total in sums:
                with asm.scope(), asm.stepping(self.b, SIZE * walk.column_step):
                    self._load_column(column := vector(asm, "column"), is_short)
                    asm("vmlaldava.s16", *total, values, column)

    def _load_column(self, column: Register, is_short: bool) -> None:
        if self.offsets:
            self.asm("vldrh.u16.gather", column, indexed(self.b, self.offsets[is_short], "uxtw #1"))
        else:
            stream(self.asm, _LOAD, column, self.b, is_masked=is_short)


TILES = [ProductTile(isa=HELIUM, generator=HeliumWideDots, channels=3, activations=(DType.INT16,))]
