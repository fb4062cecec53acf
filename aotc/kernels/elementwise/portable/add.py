"""Addition of two int8 tensors of one shape."""

from dataclasses import dataclass
from pathlib import Path

from aotc.ir import Tensor, row_count
from aotc.kernels.code import Call, Definition, Struct, define
from aotc.kernels.contract import Job, Kernel, required
from aotc.kernels.elementwise.addition import Addition, lone_addition
from aotc.ops.binary import Add

HERE = Path(__file__).parent


@dataclass(frozen=True, kw_only=True, eq=False)
class Sum(Struct):
    of_a: int
    of_b: int
    addend_low: int
    addend_high: int
    shift: int
    low: int
    high: int


@dataclass(frozen=True, kw_only=True, eq=False)
class AddParams(Struct):
    sum: Sum
    row_length: int


class PairAdder:
    """Adds one pair of elements by a plane: `int8_t function(const aotc_sum *p, int32_t a, int32_t b)`."""

    def __init__(self, addition: Addition) -> None:
        self.is_wide = addition.narrow_plane is None
        plane = required(
            addition.narrow_plane or addition.wide_plane, "A single rounding gives the addition's results."
        )
        self.parameters = Sum(
            of_a=plane.of_a,
            of_b=plane.of_b,
            addend_low=(plane.addend + 2**31) % 2**32 - 2**31,
            addend_high=plane.addend >> 32,
            shift=plane.shift,
            low=addition.low,
            high=addition.high,
        )
        self.width = "wide" if self.is_wide else "narrow"
        self.cycles = 18 if self.is_wide else 9

    @property
    def function(self) -> Definition:
        return define(
            HERE / "add_pair.c.j2", f"aotc_add_pair_{self.width}", frame_bytes=0, Sum=Sum, is_wide=self.is_wide
        )


class PortableAdd(Kernel):
    computes = (Add,)
    lead = 0

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.addition = job.shared(lone_addition)
        self.adder = PairAdder(self.addition)
        self.in_place = self.addition.a, self.addition.b
        self.row_length = job.node.output.type.elements // row_count(job.node.output.shape)

    @property
    def operands(self) -> tuple[Tensor, ...]:
        return self.addition.a, self.addition.b, self.addition.output

    def cycles(self, rows: int) -> float:
        return 40 + rows * (25 + self.row_length * (self.adder.cycles + 8))

    def emit(self) -> Call:
        name = f"aotc_add_{self.adder.width}"
        function = define(HERE / "add.c.j2", name, Params=AddParams, Sum=Sum, add_pair=self.adder.function)
        return Call(function, AddParams(sum=self.adder.parameters, row_length=self.row_length))


KERNELS = [PortableAdd]
