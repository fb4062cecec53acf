"""Pools and reductions over a whole image or sequence, which take their input a band at a time."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated

from aotc.asm import Routine
from aotc.ir import Array, Node, Op, row_count
from aotc.ir.rows import row_axes
from aotc.kernels.code import Call, Int8s, Struct
from aotc.kernels.contract import Job, KernelFactory, Operators, Stages, Traversal, require
from aotc.kernels.drivers import ROW_INSTRUCTIONS, drive
from aotc.kernels.geometry import Geometry
from aotc.kernels.packing import joined
from aotc.kernels.requantize.averages import Average, pool_average, sum_bounds
from aotc.kernels.requantize.staircase import Bounds, Staircase, uniform_staircase
from aotc.kernels.tiles import MicroKernel, Tile, TiledKernel
from aotc.ops.fixed_point import Multiplier, Rounding
from aotc.ops.pool import AveragePool, MaxPool, Pool
from aotc.ops.reduction import Mean, ReduceMax, Reduction, Sum, Summing

_OPERATORS = (MaxPool, AveragePool, Sum, Mean, ReduceMax)
FOLD_PARAMETERS = ("const int8_t *row", "int32_t *totals", "int width", "int channels")
FINISH_PARAMETERS = ("const void *constants", "const int32_t *totals", "int8_t *out", "int channels")


@dataclass(frozen=True, eq=False)
class Totals:
    """Each channel's values are folded into a word, which a staircase takes to its output.

    Where only the rows are folded, a whole row counts as the channels of one pixel.
    """

    height: int
    width: int
    channels: int
    is_maximum: bool  # or else a sum
    start: int
    stairs: Staircase


def totals(job: Job) -> Totals:
    """For `Job.shared`."""
    stages = Stages(job)
    op, node = stages.expect(*_OPERATORS)
    clamp, x = stages.take_clamps(node.output), node.inputs[0].type
    stages.expect_end()
    require(x.dtype is node.output.type.dtype and x.quant, "The input and output are quantized, and of one type.")
    require(x.rank > 1 and _covers_all_but_channels(op, node), "It folds all the rows, and keeps only the last axes.")
    height, channels = row_count(x.shape), node.output.type.elements
    shape, count = (height, x.elements // (height * channels), channels), x.elements // channels
    if average := _average(op, node, count, clamp):
        return Totals(*shape, False, -average.origin * count, average.stairs)
    unchanged = uniform_staircase(Multiplier.of(1), Rounding.DOUBLE, x.dtype.limits, 0, clamp, x.dtype)
    return Totals(*shape, True, x.dtype.limits[0], unchanged)


def _covers_all_but_channels(op: Op, node: Node) -> bool:
    x = node.inputs[0].type
    if isinstance(op, Pool):
        return Geometry.of_window(op.window, op.layout, x.shape, node.output.shape).is_global
    assert isinstance(op, Reduction)
    folded = max(row_axes(x.shape), op.reduced(x)[-1] + 1)
    return folded < x.rank and math.prod(x.shape[:folded]) == op.count(x)


def _average(op: Op, node: Node, count: int, clamp: Bounds) -> Average | None:
    x, output = node.inputs[0].type, node.output.type
    if isinstance(op, AveragePool):
        return pool_average(op, x, output, count, clamp)
    if isinstance(op, Summing):
        sums = sum_bounds(count, x.zero_point, x.dtype)
        stairs = uniform_staircase(op.multiplier(x), op.rounding, sums, output.zero_point, clamp, output.dtype)
        return Average(x.zero_point, stairs)
    return None


@dataclass(frozen=True, kw_only=True)
class TotalsTile(Tile):
    """Its generator is a `TotalsMicroKernel`."""

    computes: Operators = _OPERATORS

    def kernels(self) -> Iterator[KernelFactory]:
        yield partial(TiledTotals, tile=self)


class TotalsMicroKernel(MicroKernel):
    """Its routine takes `FOLD_PARAMETERS`, and folds one row into the totals."""

    def __init__(self, job: Job, tile: Tile) -> None:
        self.tile, self.totals = tile, job.shared(totals)

    def finish(self) -> Routine:
        """It takes `FINISH_PARAMETERS`."""
        raise NotImplementedError

    def constants(self) -> Array:
        raise NotImplementedError

    def counts(self) -> dict[str, float]:
        """The trips of both routines' named loops."""
        return {"width": self.totals.width, "tiles": -(-self.totals.channels // self.tile.channels)}


@dataclass(frozen=True, kw_only=True, eq=False)
class TotalsParams(Struct):
    fold: Annotated[Routine, FOLD_PARAMETERS]
    finish: Annotated[Routine, FINISH_PARAMETERS]
    constants: Int8s
    height: int
    width: int
    channels: int
    start: int


class TiledTotals(TiledKernel):
    """Scratch carries the totals."""

    micro: TotalsMicroKernel
    traversal = Traversal.INPUT_ROWS

    def __init__(self, job: Job, tile: Tile) -> None:
        super().__init__(job, tile)
        tile.require_activations(job.stages[0].inputs[0].type)
        self.totals, self.micro = job.shared(totals), tile.generator(job, tile)
        self.scratch_bytes = 4 * self.totals.channels
        if self.totals.height == row_count(job.node.output.shape) == 1:
            self.traversal = Traversal.OUTPUT_ROWS  # the same call, as its portable twin counts it

    def band_cycles(self, rows: int) -> float:
        micro, counts = self.micro, self.micro.counts()
        ends = self.tile.in_c(10 + 3 * self.totals.channels) + self.tile.cycles(micro.finish(), **counts)
        return rows * (
            self.tile.in_c(2 * ROW_INSTRUCTIONS) + self.tile.cycles(micro.routine, **counts) + ends / self.totals.height
        )

    def call(self) -> Call:
        micro, each = self.micro, self.totals
        parameters = TotalsParams(
            fold=micro.routine,
            finish=micro.finish(),
            constants=joined(micro.constants()),
            height=each.height,
            width=each.width,
            channels=each.channels,
            start=each.start,
        )
        return drive(Path(__file__).with_name("totals.c.j2"), parameters, frame_bytes=64, is_specialised=False)
