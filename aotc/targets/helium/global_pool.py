"""Pools and reductions over a whole image or sequence, which take their input a band at a time."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

from aotc.ir import DType, Node, Op, row_count
from aotc.kernels.code import Call, define
from aotc.kernels.contract import Job, Kernel, Stages, Traversal, require
from aotc.kernels.geometry import Geometry
from aotc.kernels.requantize.averages import Average, pool_average, sum_bounds
from aotc.kernels.requantize.staircase import Bounds, uniform_staircase
from aotc.ops.fixed_point import Multiplier, Rounding
from aotc.ops.pool import AveragePool, MaxPool, Pool
from aotc.ops.reduction import Mean, ReduceMax, Reduction, Sum, Summing
from aotc.targets.helium.builder import BYTES, WORDS, Builder, Routine
from aotc.targets.helium.requantize import SUM_LANES, Epilogue, EpilogueShape, EpilogueWriter
from aotc.targets.helium.windows import ROW_CYCLES, STEP_CYCLES, Constants
from aotc.targets.thumb import VECTOR

_MAX_UNROLLED_PIXELS = 16


class _Fold(NamedTuple):
    mnemonic: str
    start: int
    average: Average


@cache
def start_routine(channels: int, start: int) -> Routine:
    asm = Builder("aotc_start_totals", ["int32_t *totals"], f"Sets {channels} totals to {start}.")
    asm("vdup.32", starts := asm.vector("starts"), asm.constant("start", start))
    with asm.hardware_loop(channels, masked_lanes=SUM_LANES):
        asm.store(WORDS, asm.arguments[0], starts)
    return asm.finish()


@cache
def fold_routine(channels: int, pixels: int, mnemonic: str) -> Routine:
    summary = f"Folds runs of {pixels} pixels into the totals of their {channels} channels."
    asm = Builder("aotc_fold_pixels", ["const int8_t *in", "int32_t *totals", "int runs"], summary)
    source, totals, runs = asm.arguments
    with (
        asm.counted_loop(runs),
        asm.stepping(source, pixels * channels),
        asm.stepping(totals, 0),
        asm.hardware_loop(channels, masked_lanes=SUM_LANES),
        asm.stepping(source, SUM_LANES),
    ):
        with asm.stepping(totals, 0):
            asm.load(WORDS, totals, total := asm.vector("total"))
        for _ in range(pixels):
            with asm.scope(), asm.stepping(source, channels):
                asm.load(BYTES[SUM_LANES], source, values := asm.take("values", VECTOR))
                asm(mnemonic, total, total, values)
        asm.store(WORDS, totals, total)
    return asm.finish()


@cache
def finish_routine(channels: int, epilogue_shape: EpilogueShape) -> Routine:
    parameters = ["const int32_t *totals", "int8_t *out", "const void *constants"]
    asm = Builder("aotc_finish_totals", parameters, f"Requantizes {channels} totals.")
    totals, out, constants = asm.arguments
    writer = EpilogueWriter(asm, epilogue_shape, constants)
    with asm.hardware_loop(channels, masked_lanes=SUM_LANES), asm.stepping(constants, 0):
        asm.load(WORDS, totals, sums := asm.vector("sums"))
        writer.scale(sums)
        writer.to_elements(sums)
        asm.store(BYTES[SUM_LANES], out, sums)
    return asm.finish()


def _covers_all_but_channels(op: Op, node: Node) -> bool:
    x = node.inputs[0].type
    if isinstance(op, Pool):
        return Geometry.of_window(op.window, op.layout, x.shape, node.output.shape).is_global
    kept = [axis for axis in range(x.rank) if isinstance(op, Reduction) and axis not in op.reduced(x)]
    return x.rank - 1 in kept and all(x.shape[axis] == 1 for axis in kept[:-1])


def _fold(op: Op, node: Node, clamp: Bounds) -> _Fold:
    x, output = node.inputs[0].type, node.output.type
    count = x.elements // x.shape[-1]
    if isinstance(op, AveragePool):
        average = pool_average(op, x, output, count, clamp)
    elif isinstance(op, Summing):
        stairs = uniform_staircase(
            op.multiplier(x), op.rounding, sum_bounds(count, x.zero_point), output.zero_point, clamp
        )
        average = Average(x.zero_point, stairs)
    else:
        unchanged = uniform_staircase(Multiplier.of(1), Rounding.DOUBLE, sum_bounds(1, 0), 0, clamp)
        return _Fold("vmax.s32", -128, Average(0, unchanged))
    return _Fold("vadd.i32", -average.origin * count, average)


class HeliumGlobalPool(Kernel):
    """Scratch carries a word for each channel."""

    computes = (Pool, Summing, ReduceMax)
    traversal = Traversal.INPUT_ROWS

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        stages = Stages(job)
        op, node = stages.expect(MaxPool, AveragePool, Sum, Mean, ReduceMax)
        clamp, x = stages.take_clamps(node.output), node.inputs[0].type
        stages.expect_end()
        require(x.dtype is node.output.type.dtype is DType.INT8 and x.quant, "The input and output are quantized int8.")
        require(x.rank > 1 and _covers_all_but_channels(op, node), "Each channel gives one result.")
        self.height, channels = row_count(x.shape), x.shape[-1]
        width = x.elements // (self.height * channels)
        pixels = max(count for count in range(1, _MAX_UNROLLED_PIXELS + 1) if width % count == 0)
        fold = _fold(op, node, clamp)
        self.runs, self.epilogue, self.scratch_bytes = width // pixels, Epilogue(fold.average.stairs), 4 * channels
        self.epilogue_shape = self.epilogue.shape(may_be_scalar=True)
        self.start, self.finish = start_routine(channels, fold.start), finish_routine(channels, self.epilogue_shape)
        self.fold = fold_routine(channels, pixels, fold.mnemonic)

    def cycles(self, rows: int) -> float:
        ends = (self.start.call_cycles + self.finish.call_cycles) / self.height
        return STEP_CYCLES + rows * (ROW_CYCLES + ends + self.fold.call_cycles + self.runs * self.fold.trip_cycles)

    def emit(self) -> Call:
        function = define(
            Path(__file__).with_name("global_pool.c.j2"),
            "aotc_global_pool",
            is_specialised=True,
            Params=Constants,
            start=self.start.definition,
            fold=self.fold.definition,
            finish=self.finish.definition,
            runs=self.runs,
            height=self.height,
        )
        return Call(function, Constants(constants=self.epilogue.uniform_constants(self.epilogue_shape)))


KERNELS = [HeliumGlobalPool]
