"""A conversion to or from float that transposes as it goes. The integer side is visited row by row."""

import math
from pathlib import Path

from aotc.ir import DType, row_count
from aotc.ir.rows import row_axes
from aotc.kernels.code import C_FRAME_BYTES, Call, c_type, define
from aotc.kernels.contract import Job, Kernel, Stages, Traversal, require
from aotc.kernels.elementwise.formulas import Formula
from aotc.kernels.elementwise.formulas.formula import register_type
from aotc.kernels.elementwise.portable.chain import BRIEF_CYCLES, HOT_ELEMENTS
from aotc.ops.fused import fuse
from aotc.ops.movement import Transpose
from aotc.ops.rearrangement import strides


class TransposingConversion(Kernel):
    computes = (Transpose,)

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        transpose, moved = Stages(job).expect(Transpose)
        x, y, rest = moved.inputs[0], job.node.output, job.stages[1:]
        require(rest and all(each.op.elementwise for each in rest), "Elementwise stages follow the transpose.")
        self._conversion = Job(fuse(rest), job.ranges)
        formula = Formula(self._conversion)
        require(len(formula.reads) == 1 and not formula.calls_libm, "They read nothing else, and call no library.")
        require(2 <= x.type.rank <= 4 and DType.FLOAT32 in (x.type.dtype, y.type.dtype), "One side is a float image.")
        self._element_cycles, self._scatters = formula.cycles + 8, y.type.dtype is DType.FLOAT32
        if self._scatters:
            self.traversal, self._shape = Traversal.INPUT_ROWS, x.shape
            self._strides = [strides(y.shape)[transpose.permutation.index(axis)] for axis in range(x.type.rank)]
        else:
            (spans,) = transpose.rows_needed(x.type)
            require(not spans.first.any() and (spans.end == row_count(x.shape)).all(), "Each row reads all the input.")
            self._shape, self._strides = y.shape, [strides(x.shape)[axis] for axis in transpose.permutation]

    def cycles(self, rows: int) -> float:
        return 60 + rows * (30 + math.prod(self._shape) / row_count(self._shape) * self._element_cycles)

    def emit(self) -> Call:
        formula, axes, node = Formula(self._conversion), row_axes(self._shape), self.job.node
        parameters, loops = formula.parameters(), list(zip(self._shape, self._strides, strict=True))
        outer, inner = [(1, 0), *loops[:axes]][-2:], [*loops[axes:], (1, 0)][:2]
        is_hot = math.prod(self._shape) >= HOT_ELEMENTS and formula.cycles <= BRIEF_CYCLES
        function = define(
            Path(__file__).with_name("transposing.c.j2"),
            "aotc_transposing_" + "_".join(stage.op.name for stage in self.job.stages[1:3]),
            frame_bytes=C_FRAME_BYTES + 8 * formula.parameter_words,
            is_specialised=True,
            Params=type(parameters),
            formula=formula,
            helpers=formula.definitions,
            loops=[*outer, *inner],
            unrolling=next(each for each in (4, 3, 5, 2, 1) if inner[0][0] % each == 0) if is_hot else 1,
            scatters=self._scatters,
            input_t=c_type(node.inputs[0].type.dtype),
            register_t=register_type(node.inputs[0].type.dtype),
            output_t=c_type(node.output.type.dtype),
        )
        return Call(function, parameters)


KERNELS = [TransposingConversion]
