"""Reductions over any axes."""

import itertools
import math
from dataclasses import dataclass
from pathlib import Path

from aotc.ir import DType, Node, row_count
from aotc.ir.rows import row_axes
from aotc.kernels.code import Call, Struct, c_type, define
from aotc.kernels.contract import Job, Kernel, Operators, Stages, Traversal, require
from aotc.kernels.elementwise.formulas.formula import register_type
from aotc.kernels.requantize.rescaler import Rescale, Rescaler
from aotc.ops.fixed_point import Rounding
from aotc.ops.pool import AveragePool
from aotc.ops.reduction import (
    ArgMax,
    ArgMin,
    Extreme,
    Mean,
    ReduceMax,
    ReduceMin,
    Reduction,
    Sum,
    Summing,
)

HERE = Path(__file__).parent
_LANES = 4
_HOT_ELEMENTS, _LONGEST_UNROLLED = 512, 24  # from so many inputs on, a run of up to so many has no loop


@dataclass(frozen=True, kw_only=True, eq=False)
class ReductionParams(Struct):
    # An input row is [outer, blocks, middle, count, inner]. The blocks and the count are reduced.
    outer: int
    blocks: int
    middle: int
    count: int
    inner: int
    height: int  # rows for each index of the first axis
    steps: int  # rows that make each result
    start: int  # of a sum: it takes off all the zero points
    elements: int  # that make each result
    rescale: Rescale


def _as_reduction(stages: Stages) -> tuple[Reduction, Node]:
    """An average pool of real numbers that covers its whole input is a mean."""
    if not (stage := stages.take(AveragePool)):
        return stages.expect(Sum, Mean, ReduceMax, ReduceMin, ArgMax, ArgMin)
    (pool, node), shape = stage, stage[1].inputs[0].shape
    is_global = pool.size == pool.layout.spatial(shape) and not any(map(any, pool.padding))
    is_real = pool.rounding is Rounding.EVEN if node.inputs[0].type.quant else node.output.type.dtype is DType.FLOAT32
    require(is_global and is_real, "The pool is global, and of floats or with even rounding.")
    axes = pool.layout.spatial(tuple(range(len(shape))))
    return Mean(axes=axes, keep_dims=True, scale=pool.scale, zero_point=pool.zero_point, rounding=pool.rounding), node


class Reduce(Kernel):
    """Where rows are reduced, it takes its input a band at a time and carries its accumulators in scratch."""

    computes: Operators = (Reduction, AveragePool)

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        stages = Stages(job)
        self.op, node = _as_reduction(stages)
        self.input, self.output = x, output = node.inputs[0].type, node.output.type
        require(not node.inputs[0].is_constant, "The input is computed at run time.")
        self.rescaler = None
        if isinstance(self.op, Summing) and x.quant:
            least, greatest = ((limit - x.zero_point) * self.op.count(x) for limit in x.dtype.limits)
            clamp = stages.take_clamps(node.output)
            self.rescaler = Rescaler(self.op.multiplier(x), self.op.rounding, (least, greatest), output, clamp)
        stages.expect_end()
        reduced, leading = self.op.reduced(x), row_axes(x.shape)
        self.steps = math.prod(x.shape[axis] for axis in reduced if axis < leading)
        self.sizes = self._row_sizes(reduced)
        self.results = math.prod(self.sizes[::2])  # of each input row
        self.lanes = _LANES if self.sizes[-1] % _LANES == 0 and not self.op.gives_position else 1
        count, is_hot = self.sizes[3], self.lanes == 1 and x.elements >= _HOT_ELEMENTS
        is_short = is_hot and count <= _LONGEST_UNROLLED
        self.unrolling = count if is_short else next(each for each in (7, 5, 4, 3, 2, 1) if count % each == 0)
        self.interleaves = 1 < self.steps < row_count(x.shape) and 0 in reduced and x.shape[0] > 1
        if self.steps == 1 and row_count(output.shape) == row_count(x.shape):
            self.lead = 0
        else:
            self.traversal = Traversal.INPUT_ROWS
        if self.steps > 1:
            state_bytes = max(x.dtype.size, 4) * (2 if self.op.gives_position else 1)
            self.scratch_bytes = state_bytes * (output.elements if self.interleaves else self.results)

    def cycles(self, rows: int) -> float:
        per_result = math.prod(self.sizes[1::2]) * (2 + 4 / self.lanes / self.unrolling) + 6 + 20 / self.steps
        return 50 + rows * (40 + self.results * per_result)

    def emit(self) -> Call:
        op, x, rows = self.op, self.input, row_count(self.input.shape)
        outer, blocks, middle, count, inner = self.sizes
        is_sum = isinstance(op, Summing)
        function = define(
            HERE / "reduction.c.j2",
            f"aotc_{op.name}",
            is_specialised=True,
            Params=ReductionParams,
            Rescale=Rescale,
            input_t=c_type(x.dtype),
            output_t=c_type(self.output.dtype),
            total_t="uint32_t" if is_sum and x.dtype is not DType.FLOAT32 else register_type(x.dtype),
            beats=(">" if op.is_maximum else "<") if isinstance(op, Extreme) else None,
            gives_position=op.gives_position,
            divides=op.is_average and not x.quant,
            rescale=self.rescaler.function if self.rescaler else None,
            has_blocks=blocks > 1,
            lanes=self.lanes,
            unrolling=self.unrolling,
            inner=inner,
            count=count,
            carries=self.steps > 1,
            is_global=self.steps == rows,
            interleaves=self.interleaves,
            keeps_rows=self.traversal is Traversal.OUTPUT_ROWS,
        )
        parameters = ReductionParams(
            outer=outer,
            blocks=blocks,
            middle=middle,
            count=count,
            inner=inner,
            height=rows // x.shape[0],
            steps=self.steps,
            start=-x.zero_point * op.count(x) if is_sum else 0,
            elements=op.count(x),
            rescale=self.rescaler.parameters if self.rescaler else Rescale(low=0, high=0),
        )
        return Call(function, parameters)

    def _row_sizes(self, reduced: tuple[int, ...]) -> list[int]:
        """The lengths of the alternate runs of kept and reduced axes within a row."""
        shape = self.input.shape
        axes = [axis for axis in reversed(range(row_axes(shape), len(shape))) if shape[axis] > 1]
        runs = [math.prod(shape[axis] for axis in run) for _, run in itertools.groupby(axes, reduced.__contains__)]
        runs = [1, *runs] if axes and axes[0] in reduced else runs
        require(len(runs) <= 5, "The reduced axes within a row form at most two runs.")
        return [*runs, *[1] * 5][4::-1]


KERNELS = [Reduce]
