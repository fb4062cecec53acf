"""Reductions along the last axis: a segmenter's labels, or a layer norm or a softmax that a converter took apart."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from aotc.ir import Array, row_count
from aotc.kernels.code import Call
from aotc.kernels.contract import Job, KernelFactory, Stages, require
from aotc.kernels.drivers import ROW_INSTRUCTIONS, call_on_each_row, row_of
from aotc.kernels.packing import joined
from aotc.kernels.requantize.averages import sum_bounds
from aotc.kernels.requantize.staircase import uniform_staircase
from aotc.kernels.tiles import MicroKernel, Tile, TiledKernel
from aotc.ops.reduction import Mean, Reduction, Sum, Summing

PARAMETERS = ("const void *constants", "const int8_t *in", "void *out")


@dataclass(frozen=True, kw_only=True)
class VectorTile(Tile):
    """Its generator is a `VectorMicroKernel`."""

    def kernels(self) -> Iterator[KernelFactory]:
        yield partial(TiledVectors, tile=self)


class VectorMicroKernel(MicroKernel):
    """Its routine takes `PARAMETERS`, and a row of so many `vectors` of this `length`."""

    def __init__(self, job: Job, tile: Tile) -> None:
        node = job.stages[0]
        assert isinstance(node.op, Reduction)
        x, y = node.inputs[0].type, node.output.type
        tile.require_activations(x)
        require(not node.inputs[0].is_constant, "The input is computed at run time.")
        keeps_rows = node.op.reduced(x) == (x.rank - 1,) and row_count(x.shape) == row_count(y.shape)
        require(keeps_rows, "Only the last axis is reduced, and each row gives one row.")
        self.length, self.vectors = x.shape[-1], y.elements // row_count(y.shape)

    def constants(self) -> Array:
        raise NotImplementedError


class VectorSumMicroKernel(VectorMicroKernel):
    """Each sum begins at `start`."""

    def __init__(self, job: Job, tile: Tile) -> None:
        super().__init__(job, tile)
        stages = Stages(job)
        op: Summing
        op, node = stages.expect(Sum, Mean)
        x, y = node.inputs[0].type, node.output.type
        tile.require_activations(y)
        clamp = stages.take_clamps(node.output)
        stages.expect_end()
        require(x.quant, "The input is quantized.")
        self.start, sums = -x.zero_point * self.length, sum_bounds(self.length, x.zero_point, x.dtype)
        self.stairs = uniform_staircase(op.multiplier(x), op.rounding, sums, y.zero_point, clamp)
        require(not self.stairs.may_wrap, "Requantization does not overflow.")


class TiledVectors(TiledKernel):
    micro: VectorMicroKernel
    lead = 0

    def __init__(self, job: Job, tile: Tile) -> None:
        super().__init__(job, tile)
        self.micro = tile.generator(job, tile)

    def band_cycles(self, rows: int) -> float:
        return rows * (self.tile.in_c(2 * ROW_INSTRUCTIONS) + self.tile.cycles(self.micro.routine))

    def call(self) -> Call:
        return call_on_each_row(self.micro.routine, joined(self.micro.constants()), [row_of(0), row_of(1)])
