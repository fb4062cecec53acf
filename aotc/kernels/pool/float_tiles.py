"""The float tiles of sliding pools."""

from functools import partial

import numpy as np

from aotc.ir import Array, DType
from aotc.kernels.contract import Job, require
from aotc.kernels.depthwise.float_tiles import FloatDepthwise, Fold
from aotc.kernels.float_tiles import FloatUnit
from aotc.kernels.pool.tiles import PoolTile, pool_layer
from aotc.kernels.windows import Indirection, WindowTile
from aotc.ops.pool import AveragePool, MaxPool


class _FloatPool(FloatDepthwise):
    @property
    def bounds(self) -> tuple[float, float]:
        return self.job.shared(pool_layer).float_bounds

    @property
    def table(self) -> Array:
        return np.full((self.geometry.channels, 1), self.windows.slide.padding)


class FloatMaxPool(_FloatPool):
    fold = Fold.MAXIMUM


class FloatAveragePool(_FloatPool):
    fold = Fold.AVERAGE

    def __init__(self, job: Job, tile: WindowTile, windows: Indirection, unit: FloatUnit) -> None:
        require(job.shared(pool_layer).has_one_divisor, "Every window divides by its full size.")
        super().__init__(job, tile, windows, unit)


def pool_tiles(unit: FloatUnit, channels: int) -> list[PoolTile]:
    tile = partial(PoolTile, isa=unit.isa, channels=channels, activations=(DType.FLOAT32,), windows=(Indirection,))
    return [
        tile(generator=partial(FloatMaxPool, unit=unit), computes=(MaxPool,)),
        tile(generator=partial(FloatAveragePool, unit=unit), computes=(AveragePool,)),
    ]
