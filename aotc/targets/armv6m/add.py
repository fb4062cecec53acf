"""Addition of two int8 tensors of one shape, alone or on each finished row of the layer before it."""

from dataclasses import dataclass
from pathlib import Path

from aotc.ir import Tensor, row_count
from aotc.kernels.code import Call, Definition, Struct, define
from aotc.kernels.contract import Job, Kernel, require, required
from aotc.kernels.elementwise.addition import Addition, lone_addition
from aotc.ops.binary import Add
from aotc.targets.armv6m.requantize import clamp_from_zero
from aotc.targets.armv6m.thumb1 import Thumb1
from aotc.targets.assembly import Register
from aotc.targets.thumb import at

HERE = Path(__file__).parent
_HALF = 16


@dataclass(frozen=True, kw_only=True, eq=False)
class AddRow(Struct):
    """A plane. The low halves of a wide one's terms are apart, as `fine_*`."""

    length: int
    shift: int
    of_a: int
    of_b: int
    addend: int
    fine_of_a: int = 0
    fine_of_b: int = 0
    fine_addend: int = 0


class RowAdder:
    """`void function(const aotc_add_row *p, const int8_t *a, const int8_t *b, int8_t *out)`, which works in place."""

    def __init__(self, addition: Addition) -> None:
        self.low, self.high, self.is_wide = addition.low, addition.high, addition.narrow_plane is None
        plane = required(addition.narrow_plane or addition.wide_plane, "A single rounding gives the sum's results.")
        length = addition.output.type.elements // row_count(addition.output.shape)
        terms = {"of_a": plane.of_a, "of_b": plane.of_b, "addend": plane.addend}
        if self.is_wide:
            require(plane.shift >= _HALF, "The output is not far finer than the inputs.")
            coarse = {name: value >> _HALF for name, value in terms.items()}
            terms = coarse | {f"fine_{name}": value % (1 << _HALF) for name, value in terms.items()}
        self.parameters = AddRow(length=length, shift=plane.shift - _HALF * self.is_wide, **terms)
        self.cycles = 80 + length * (31 if self.is_wide else 21)
        clamp = "" if (self.low, self.high) == (-128, 127) else f"_{self.low & 255:02x}{self.high & 255:02x}"
        self.name = f"add_{'wide' if self.is_wide else 'narrow'}{clamp}"

    def function(self) -> Definition:
        parameters = (f"const {AddRow.definition()} *p", "const int8_t *a", "const int8_t *b", "int8_t *out")
        asm = Thumb1(f"aotc_{self.name}_row", parameters, "Adds two rows, from their ends.")
        p, a, b, out = asm.arguments
        asm.copy_to_slots(p, AddRow)
        names = ["addend", *(("of_a", "of_b", "fine_of_a", "fine_of_b", "fine_addend") if self.is_wide else ["shift"])]
        terms = {name: asm.fetch_high(name) for name in names}
        terms |= {} if self.is_wide else {name: asm.fetch(name) for name in ("of_a", "of_b")}
        index = asm.fetch("length", "index")
        asm("subs", index, 1)
        with asm.loop() as top:
            x, y = asm.take("a"), asm.take("b")
            asm("ldrsb", x, at(a, index))
            asm("ldrsb", y, at(b, index))
            (_wide_plane if self.is_wide else _narrow_plane)(asm, x, y, terms)
            asm.release(y)
            asm("adds" if self.low < 0 else "subs", x, abs(self.low))
            clamp_from_zero(asm, x, self.high - self.low)
            asm("adds", x, self.low & 255)
            asm("strb", x, at(out, index))
            asm("subs", index, 1)
            asm("bpl", top)
        return asm.definition([AddRow.definition()])


def _narrow_plane(asm: Thumb1, x: Register, y: Register, terms: dict[str, Register]) -> None:
    asm("muls", x, terms["of_a"])
    asm("muls", y, terms["of_b"])
    asm("adds", x, x, y)
    asm("add", x, terms["addend"])
    asm("mov", y, terms["shift"])
    asm("asrs", x, y)


def _wide_plane(asm: Thumb1, x: Register, y: Register, terms: dict[str, Register]) -> None:
    with asm.scope():
        fine, factor = asm.take("fine"), asm.take("factor")
        for product, value, term in ((fine, x, "fine_of_a"), (factor, y, "fine_of_b")):
            asm("mov", product, terms[term])
            asm("muls", product, value)
        asm("adds", fine, fine, factor)
        asm("add", fine, terms["fine_addend"])
        asm("asrs", fine, fine, _HALF)
        for value, term in ((x, "of_a"), (y, "of_b")):
            asm("mov", factor, terms[term])
            asm("muls", value, factor)
        asm("adds", x, x, y)
        asm("adds", x, x, fine)
        asm("add", x, terms["addend"])
    with asm.scope():
        asm("asrs", x, asm.fetch("shift"))


class RowAdd(Kernel):
    computes = (Add,)
    lead = 0

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.addition = job.shared(lone_addition)
        self.adder = RowAdder(self.addition)
        self.in_place = self.addition.a, self.addition.b

    @property
    def operands(self) -> tuple[Tensor, ...]:
        return self.addition.a, self.addition.b, self.addition.output

    def cycles(self, rows: int) -> float:
        return 90 + rows * (45 + self.adder.cycles)

    def emit(self) -> Call:
        name, add_row = f"aotc_{self.adder.name}_rows", self.adder.function()
        return Call(
            define(HERE / "add.c.j2", name, frame_bytes=64, Params=AddRow, add_row=add_row), self.adder.parameters
        )


KERNELS = [RowAdd]
