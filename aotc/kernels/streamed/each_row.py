"""Drives a micro-kernel that computes one row of an elementwise layer."""

from collections.abc import Sequence

from aotc.kernels.code import Call, Definition, Struct, define
from aotc.kernels.contract import Job, require
from aotc.kernels.elementwise.portable.table import TableKernel, TableParams
from aotc.kernels.streamed.base import HERE

TABLE_PARAMETERS = ("const int8_t *in", "int8_t *out", "int count", "const void *table")


def row_of(operand: int, y: str = "y") -> str:
    return f"aotc_row(&tensors[{operand}], {y})"


def call_on_each_row(routine: Definition, parameters: Struct, arguments: Sequence[str]) -> Call:
    """The arguments are C expressions, which may use the parameters `p` and the row `y`."""
    context = {"Params": type(parameters), "routine": routine, "arguments": arguments}
    driver = define(HERE / "each_row.c.j2", "aotc_each_row", frame_bytes=64, is_specialised=True, **context)
    return Call(driver, parameters)


class StreamedLookUp(TableKernel):
    """The micro-kernel takes `TABLE_PARAMETERS`, reads each byte as unsigned, and must work in place."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        require(self.entries.itemsize == 1, "The entries are bytes.")

    def micro_kernel(self) -> Definition:
        raise NotImplementedError

    def emit(self) -> Call:
        parameters = TableParams(entries=self.entries, row_length=self.row_length)
        return call_on_each_row(self.micro_kernel(), parameters, [row_of(0), row_of(1), "p->row_length", "p->entries"])
