"""The tiles of maximum and average pools over a sliding window."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from aotc.ir import DType, TensorType
from aotc.kernels.contract import Job, Stages, require
from aotc.kernels.geometry import Geometry
from aotc.kernels.requantize.averages import Average, pool_average
from aotc.kernels.requantize.staircase import Bounds
from aotc.kernels.windows import Slide, WindowKernel, WindowMicroKernel, Windows, WindowTile
from aotc.ops.pool import AveragePool, MaxPool, Pool


@dataclass(frozen=True, eq=False)
class PoolLayer:
    op: Pool
    input: TensorType
    output: TensorType
    geometry: Geometry
    clamp: Bounds  # of integers
    float_bounds: tuple[float, float]

    @cached_property
    def has_one_divisor(self) -> bool:
        """Whether every window of an average divides by its full size."""
        op = self.op
        assert isinstance(op, AveragePool)
        return all((count == size).all() for count, size in zip(op.counts(self.input), op.size, strict=True))

    @property
    def counts_padding(self) -> bool:
        return isinstance(self.op, AveragePool) and bool(np.any(self.op.counted_padding))

    @cached_property
    def average(self) -> Average:
        assert isinstance(self.op, AveragePool)
        require(self.has_one_divisor, "Every window divides by its full size.")
        return pool_average(self.op, self.input, self.output, self.geometry.taps, self.clamp)

    @cached_property
    def plain_average(self) -> Average:
        """Of a whole window, where one that an edge cuts divides by what is left of it."""
        op = self.op
        plain = AveragePool(size=op.size, strides=op.strides, padding=op.padding, layout=op.layout)
        require(op == plain, "An average is of stored values, with ties away.")
        return pool_average(plain, self.input, self.output, self.geometry.taps, self.clamp)

    @property
    def padding(self) -> float:
        """A value that changes no result: for an average whose divisors differ, one that changes no sum."""
        if self.input.dtype is DType.FLOAT32:
            return 0 if self.op.is_average else -math.inf
        if not self.op.is_average:
            return self.input.dtype.limits[0]
        return self.average.origin if self.geometry.is_padded and self.has_one_divisor else 0


def pool_layer(job: Job) -> PoolLayer:
    """For `Job.shared`: a pool, and any clamps after it."""
    stages = Stages(job)
    op, node = stages.expect(MaxPool, AveragePool)
    x, y, is_float = node.inputs[0].type, node.output.type, node.output.type.dtype is DType.FLOAT32
    clamp = (0, 0) if is_float else stages.take_clamps(node.output)
    float_bounds = stages.take_float_clamps(node.output) if is_float else (-math.inf, math.inf)
    stages.expect_end()
    return PoolLayer(op, x, y, Geometry.of_window(op.window, op.layout, x.shape, y.shape), clamp, float_bounds)


class TiledPool(WindowKernel):
    def accept(self, tile: WindowTile) -> Slide:
        layer = self.job.shared(pool_layer)
        tile.require_activations(layer.input, layer.output)
        require(not layer.geometry.is_global, "The window is not the whole input.")
        return Slide(layer.geometry, layer.input.dtype, layer.output.dtype, layer.padding, is_by_channel=True)


@dataclass(frozen=True, kw_only=True)
class PoolTile(WindowTile):
    """Its generator is a `PoolMicroKernel`."""

    family = TiledPool


class PoolMicroKernel(WindowMicroKernel):
    def __init__(self, job: Job, tile: WindowTile, windows: Windows) -> None:
        super().__init__(job, tile, windows)
        self.layer = job.shared(pool_layer)
