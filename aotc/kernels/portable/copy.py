"""Strided copies, of any element type. Each is a function of its own, whose sizes the C compiler can see."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from aotc.ir import Tensor, row_count
from aotc.kernels.code import Call, c_type, define
from aotc.kernels.contract import Job, Kernel, Operators, Traversal, is_one_of, require
from aotc.kernels.copies import (
    Copy,
    CopyPlan,
    Fill,
    Loop,
    plan_channels,
    plan_concat,
    plan_rearrangement,
    plan_reshape,
    walk,
)
from aotc.kernels.literals import literal
from aotc.kernels.rows import row_bytes
from aotc.ops.indexing import DepthToSpace, Gather, MirrorPad, Repeat, SpaceToDepth, Tile
from aotc.ops.movement import Concat, Pad, Reinterpret, Reshape, Slice, Transpose
from aotc.ops.rearrangement import Rearrangement
from aotc.ops.signal.framing import Frame

HERE = Path(__file__).parent
_SHORT_RUN = 8  # elements, below which assignments beat a call of memcpy


class CopyKernel(Kernel):
    lead: int | None = 0

    @property
    def operands(self) -> tuple[Tensor, ...]:
        return (*self.job.node.inputs, self.job.node.output)

    def moves_words(self, unit: int) -> bool:
        """Whether runs that start and end at multiples of so many elements are all aligned words."""
        tensors = [tensor for tensor in self.operands if tensor.type.dtype is self.job.node.output.type.dtype]
        return math.gcd(unit * tensors[0].type.dtype.size, *map(row_bytes, tensors)) % 4 == 0

    def run_cycles(self, count: int) -> float:
        return 4 * count if count < _SHORT_RUN else 25 + count * self.job.node.output.type.dtype.size


class PlannedCopy(CopyKernel):
    plan: CopyPlan
    fill: float = 0

    def cycles(self, rows: int) -> float:
        steps = walk(self.plan.branches[-1].steps)
        return 30 + rows * (20 + sum(n * (4 + self.run_cycles(s.count)) for s, n in steps if not isinstance(s, Loop)))

    def emit(self) -> Call:
        dtype = self.job.node.output.type.dtype
        fill = np.array([self.fill]).astype(dtype.numpy)
        function = define(
            HERE / "strided_copy.c.j2",
            f"aotc_{self.job.node.op.name}",
            is_specialised=True,
            plan=self.plan,
            tables={name: (np.min_scalar_type(table.max()).name, table) for name, table in self.plan.tables.items()},
            element_t=c_type(dtype),
            output=len(self.operands) - 1,
            fill_value=literal(fill.item()),
            fill_bytes=list(fill.tobytes()),
            by_words=self.moves_words(self.plan.unit),
            element_bytes=dtype.size,
            SHORT_RUN=_SHORT_RUN,
            is_copy=lambda step: isinstance(step, Copy),
            is_fill=lambda step: isinstance(step, Fill),
        )
        return Call(function)


class StridedCopy(PlannedCopy):
    computes: Operators = (Concat, Rearrangement, Reshape)

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        op, types = job.node.op, job.node.input_types
        if is_one_of(op, Concat):
            self.plan = plan_concat(op, types)
        elif is_one_of(op, Transpose, Pad, MirrorPad, Slice, Tile, Repeat, DepthToSpace, SpaceToDepth, Frame):
            self.plan, self.fill = plan_rearrangement(op, types[0]), op.fill(types[0])
        else:  # a reshape that cannot be a view
            job.sole_op(Reshape, Reinterpret)
            self.plan, self.traversal, self.lead = plan_reshape(job.node.output.type), Traversal.WHOLE, None


class ChosenChannels(PlannedCopy):
    """A gather of constant indices along the last axis, as in a channel shuffle."""

    computes = (Gather,)

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        op, (x, indices) = job.sole_op(Gather), job.node.inputs
        require(indices.is_constant and not x.is_constant, "Only the indices are constant.")
        is_last = op.axis % x.type.rank == x.type.rank - 1
        require(is_last and op.keeps_rows(x.type, indices.type), "The axis is the last, and lies within a row.")
        self.plan = plan_channels(op.places(x.type, indices.value).ravel(), x.type)

    @property
    def operands(self) -> tuple[Tensor, ...]:
        return self.job.node.inputs[0], self.job.node.output


class Take(CopyKernel):
    """A gather."""

    computes = (Gather,)

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        op, (x, indices), output = job.sole_op(Gather), job.node.input_types, job.node.output.type
        axis, self.row_length = op.axis % x.rank, output.elements // row_count(output.shape)
        self.length, self.inner = x.shape[axis], math.prod(x.shape[axis + 1 :])
        self.run, self.keeps_rows = min(self.inner, self.row_length), op.keeps_rows(x, indices)

    def cycles(self, rows: int) -> float:
        return 30 + rows * self.row_length / self.run * (25 + self.run_cycles(self.run))

    def emit(self) -> Call:
        x, indices = self.job.node.input_types
        types: dict[str, Any] = {"element_t": c_type(x.dtype), "index_t": c_type(indices.dtype)}
        return Call(
            define(
                HERE / "take.c.j2",
                "aotc_take",
                is_specialised=True,
                k=self,
                by_words=self.moves_words(self.run),
                element_bytes=x.dtype.size,
                count=indices.elements,
                **types,
            )
        )


KERNELS = [StridedCopy, ChosenChannels, Take]
