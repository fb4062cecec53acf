"""Drives a micro-kernel that adds one row of two int8 tensors by a plane, in 32-bit arithmetic."""

from dataclasses import dataclass

from aotc.kernels.code import Call, Definition, Struct, define
from aotc.kernels.contract import Job, require
from aotc.kernels.portable.add import PortableAdd
from aotc.kernels.streamed.base import HERE

FINE_BITS = 16


@dataclass(frozen=True, kw_only=True, eq=False)
class RowSum(Struct):
    """A wide plane's terms are cut in two. The fine total, shifted right by `FINE_BITS`, joins the other."""

    length: int
    shift: int
    low: int
    high: int
    of_a: int
    of_b: int
    addend: int
    fine_of_a: int = 0
    fine_of_b: int = 0
    fine_addend: int = 0


MICRO_PARAMETERS = (f"const {RowSum.definition()} *p", "const int8_t *a", "const int8_t *b", "int8_t *out")


class StreamedAdd(PortableAdd):
    """The micro-kernel takes `MICRO_PARAMETERS`, and must work in place."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        addition, self.is_wide = self.addition, self.adder.is_wide
        plane = addition.narrow_plane or addition.wide_plane
        assert plane
        terms = {"of_a": plane.of_a, "of_b": plane.of_b, "addend": plane.addend}
        if self.is_wide:
            require(plane.shift >= FINE_BITS, "The output's scale is not far finer than an input's.")
            fine = {f"fine_{name}": value % (1 << FINE_BITS) for name, value in terms.items()}
            terms = {name: value >> FINE_BITS for name, value in terms.items()} | fine
        self.terms = list(terms)
        shift = plane.shift - FINE_BITS * self.is_wide
        self.parameters = RowSum(length=self.row_length, shift=shift, low=addition.low, high=addition.high, **terms)

    def micro_kernel(self) -> Definition:
        raise NotImplementedError

    def emit(self) -> Call:
        add_row = self.micro_kernel()
        driver = define(HERE / "add.c.j2", "aotc_add", frame_bytes=64, is_specialised=True, Sum=RowSum, add_row=add_row)
        return Call(driver, self.parameters)
