"""Any chain of elementwise operators, broadcasting, as one loop."""

import itertools
import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from aotc.ir import Shape, Tensor, row_count
from aotc.ir.rows import row_axes
from aotc.kernels.code import C_FRAME_BYTES, LIBM_STACK_BYTES, Call, c_type, define
from aotc.kernels.contract import Job, Kernel, require
from aotc.kernels.elementwise.formulas import Formula, Read
from aotc.kernels.elementwise.formulas.formula import register_type
from aotc.ops.elementwise import Elementwise as ElementwiseOp
from aotc.ops.tail import BiasAdd

HERE = Path(__file__).parent
HOT_ELEMENTS = 1024  # from which a layer is worth code of its own
BRIEF_CYCLES = 16  # of an element, up to which its loop is then unrolled


@dataclass(frozen=True)
class _Cursor:
    """How the innermost loop gets an array's elements."""

    name: str
    element_t: str
    register_t: str
    base: str
    offset: str
    advances: bool


class Elementwise(Kernel):
    computes = (ElementwiseOp, BiasAdd)
    lead = 0

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        is_elementwise = all(stage.op.elementwise or isinstance(stage.op, BiasAdd) for stage in job.stages)
        require(is_elementwise and len(job.node.outputs) == 1, "Every stage is elementwise.")
        self.output = output = job.node.output
        require(all(stage.output.shape == output.shape for stage in job.stages), "All stages give the same shape.")
        self.is_hot = output.type.elements >= HOT_ELEMENTS
        self.formula = Formula(job, self.is_hot)
        self.in_place = tuple(
            x for x in self.operands[:-1] if x.shape == output.shape and x.type.nbytes == output.type.nbytes
        )
        self.loops = self._loops()
        self.unrolling = math.gcd(self.loops[-1][0], 4) if self.is_hot and self.formula.cycles <= BRIEF_CYCLES else 1

    @property
    def operands(self) -> tuple[Tensor, ...]:
        return (*dict.fromkeys(read.tensor for read in self.formula.reads if read.tensor), self.output)

    def cycles(self, rows: int) -> float:
        *outer, inner = (length for length, _ in self.loops)
        per_element = self.formula.cycles + 2 * len(self.formula.reads) + 4 / self.unrolling + (0 if self.is_hot else 4)
        return 60 + rows * (15 * len(self.operands) + math.prod(outer) * (10 + inner * per_element))

    def emit(self) -> Call:
        formula = Formula(self.job, self.is_hot)
        counts = [formula.number("count", length) for length, _ in self.loops]
        cursors = [self._cursor(formula, index, counts) for index in range(len(formula.reads))]
        parameters = formula.parameters()
        function = define(
            HERE / "chain.c.j2",
            "aotc_" + "_".join(stage.op.name for stage in self.job.stages[:3]),
            frame_bytes=C_FRAME_BYTES + 8 * formula.parameter_words + LIBM_STACK_BYTES * formula.calls_libm,
            is_specialised=True,
            Params=type(parameters),
            unrolling=self.unrolling,
            formula=formula,
            helpers=formula.definitions,
            counts=counts,
            cursors=cursors,
            output_index=len(self.operands) - 1,
            output_t=c_type(self.output.type.dtype),
        )
        return Call(function, parameters)

    def _aligned(self, read: Read) -> Shape:
        shape = (1,) * self.output.type.rank + read.shape
        return shape[len(shape) - self.output.type.rank :]

    def _loops(self) -> list[tuple[int, tuple[bool, ...]]]:
        """Within a row, outermost first: each loop's length, and for each array whether it moves along."""
        shape, reads = self.output.shape, [self._aligned(read) for read in self.formula.reads]
        axes = [axis for axis in range(row_axes(shape), len(shape)) if shape[axis] > 1]
        runs = itertools.groupby(axes, key=lambda axis: tuple(read[axis] > 1 for read in reads))
        return [(math.prod(shape[axis] for axis in run), moves) for moves, run in runs] or [(1, (False,) * len(reads))]

    def _cursor(self, formula: Formula, index: int, counts: list[str]) -> _Cursor:
        read, shape = formula.reads[index], self.output.shape
        element_t, offset = c_type(read.dtype), ""
        own, axes = self._aligned(read), row_axes(shape)
        if read.tensor and read.shape == read.tensor.shape and self._has_same_rows(read.tensor):
            base = f"aotc_row(&tensors[{self.operands.index(read.tensor)}], y)"
        else:
            base = f"aotc_row(&tensors[{self.operands.index(read.tensor)}], 0)" if read.tensor else f"p->{read.name}"
            if math.prod(own[:axes]) == row_count(shape) > 1:
                offset = "y"
            elif math.prod(own[:axes]) > 1:
                offset = f"(y {'/' if own[0] > 1 else '%'} {formula.number('height', shape[1])})"
        for depth, (count, (_, moves)) in enumerate(zip(counts, self.loops, strict=True)):
            terms = [f"{offset} * {count}"] * bool(offset) + [f"i{depth}"] * (depth < len(counts) - 1)
            offset = (f"({' + '.join(terms)})" if len(terms) > 1 else "".join(terms)) if moves[index] else offset
        return _Cursor(read.name, element_t, register_type(read.dtype), base, offset, self.loops[-1][1][index])

    def _has_same_rows(self, x: Tensor) -> bool:
        """If not, the row rule has asked for all of it, and it is contiguous."""
        shape = self.output.shape
        return x.type.rank == len(shape) and np.array_equal(x.shape[: row_axes(shape)], shape[: row_axes(shape)])


KERNELS = [Elementwise]
