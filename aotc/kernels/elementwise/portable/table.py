"""Any function of one 8-bit element, as a table."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from aotc.ir import Array, DType, Tensor, row_count
from aotc.kernels.code import Call, Struct, Untyped, c_type, define
from aotc.kernels.contract import Job, Kernel, require, required
from aotc.ops.elementwise import every_byte
from aotc.ops.table import Table, can_index, tabulated
from aotc.ops.tail import Clamping

HERE = Path(__file__).parent


@dataclass(frozen=True, kw_only=True, eq=False)
class TableParams(Struct):
    entries: Untyped  # indexed by the input's byte, read as unsigned
    row_length: int


def table_entries(job: Job) -> Array:
    """For `Job.shared`: the result for each byte of the job's one operand, read as unsigned."""
    sources = {x for x in job.node.inputs if not x.is_constant}
    require(len(sources) == 1 and can_index(x := sources.pop()), "The node has one run-time operand, of 8 bits.")
    known = {x: every_byte(x.type)}
    for stage in job.stages:
        known[stage.outputs[0]] = required(tabulated(stage, known), "Every stage is a function of one element.")
    entries = np.roll(known[job.node.output].data, x.type.dtype.limits[0])
    return entries.view(np.uint8) if entries.itemsize == 1 else entries


class TableKernel(Kernel):
    """The base of table kernels, for any core. `tensors` is the input and the output."""

    computes = (Table,)
    lead = 0

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.entries = job.shared(table_entries)
        ops = [stage.op for stage in job.stages]
        is_worth_its_flash = self.entries.itemsize == 1 and not all(isinstance(op, Clamping) for op in ops)
        require(is_worth_its_flash or any(isinstance(op, Table) for op in ops), "Computing it would take longer.")
        self.row_length = job.node.output.type.elements // row_count(job.node.output.shape)
        self.in_place = self.operands[:1] if self.entries.itemsize == 1 else ()

    @property
    def operands(self) -> tuple[Tensor, ...]:
        return next(x for x in self.job.node.inputs if not x.is_constant), self.job.node.output


class LookUp(TableKernel):
    def cycles(self, rows: int) -> float:
        return 30 + rows * (25 + 5 * self.row_length)

    def emit(self) -> Call:
        dtype = DType(self.entries.dtype.name)
        function = define(HERE / "table.c.j2", f"aotc_table_{dtype}", Params=TableParams, entry_t=c_type(dtype))
        return Call(function, TableParams(entries=self.entries, row_length=self.row_length))


class FlipSign(TableKernel):
    """Between int8 and uint8, which needs no table."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        flipped = np.arange(256, dtype=np.uint8) ^ 0x80
        require(self.entries.tobytes() == flipped.tobytes(), "The function only flips the top bit.")

    def cycles(self, rows: int) -> float:
        return 25 + rows * (25 + (2 if self.row_length % 4 == 0 else 4.9) * self.row_length)

    def emit(self) -> Call:
        width = 4 if self.row_length % 4 == 0 else 1
        function = define(HERE / "flip_sign.c.j2", f"aotc_flip_sign_{width}", Params=TableParams, width=width)
        return Call(function, TableParams(entries=None, row_length=self.row_length))


KERNELS = [LookUp, FlipSign]
