"""Drives a micro-kernel that adds one row of two int8 tensors by a plane, in 32-bit arithmetic."""

from dataclasses import dataclass

from aotc.kernels.code import Call, Definition, Struct, define
from aotc.kernels.contract import Job, required
from aotc.kernels.portable.add import PortableAdd
from aotc.kernels.streamed.base import HERE


@dataclass(frozen=True, kw_only=True, eq=False)
class RowSum(Struct):
    length: int
    low: int
    high: int
    of_a: int
    of_b: int
    addend: int
    shift: int


MICRO_PARAMETERS = (f"const {RowSum.definition()} *p", "const int8_t *a", "const int8_t *b", "int8_t *out")


class StreamedAdd(PortableAdd):
    """The micro-kernel takes `MICRO_PARAMETERS`, and must work in place."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        addition = self.addition
        plane = required(addition.narrow_plane, "One rounding of a 32-bit total gives the addition's results.")
        self.parameters = RowSum(length=self.row_length, low=addition.low, high=addition.high, **plane._asdict())

    def micro_kernel(self) -> Definition:
        raise NotImplementedError

    def emit(self) -> Call:
        add_row = self.micro_kernel()
        driver = define(HERE / "add.c.j2", "aotc_add", frame_bytes=64, is_specialised=True, Sum=RowSum, add_row=add_row)
        return Call(driver, self.parameters)
