"""Addition of two int8 tensors of one shape, by a plane that rounds once."""

from aotc.ir import Tensor
from aotc.kernels.code import Call, Definition, Struct, define
from aotc.kernels.contract import Job, require
from aotc.kernels.elementwise.portable.add import AddParams, PortableAdd
from aotc.targets.armv7em.linear import HERE, Entry
from aotc.targets.assembly import Function, Register
from aotc.targets.thumb import THUMB2, at, post_increment

_ROUND = 8  # elements in a round of the loop
_BATCH = 3  # whose loads the spare registers hold


class DspAdd(PortableAdd):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        require(self.addition.narrow_plane, "A plane in 32 bits gives the addition's results.")
        self.entry = Entry(self.addition.output, (self.addition.low, self.addition.high))

    @property
    def operands(self) -> tuple[Tensor, ...]:
        return self.addition.a, self.addition.output, self.addition.b

    def cycles(self, rows: int) -> float:
        return self.entry.cycles(rows) + rows * (50 + 7.3 * self.row_length)

    def emit(self) -> Call:
        parameters = AddParams(sum=self.adder.parameters, row_length=self.row_length)
        return call_on_rows(self.entry, _add_row(self.row_length, parameters.sum.shift), parameters)


def call_on_rows(entry: Entry, add_row: Definition, parameters: Struct) -> Call:
    """`tensors` is an operand, the output, then the other operand."""
    driver = define(HERE / "add_rows.c.j2", f"{add_row}_rows", frame_bytes=16, Params=type(parameters), add_row=add_row)
    return entry.call(driver, [], parameters)


def _add_row(length: int, shift: int) -> Definition:
    has_rounds, rest = length >= _ROUND, length % _ROUND
    name = f"aotc_add_{f'{_ROUND}n_plus_' * has_rounds}{rest}_shift_{shift}"
    parameters = ("const int8_t *a", "const int8_t *b", "int8_t *out", f"const {AddParams.definition()} *p")
    asm = Function(THUMB2, name, parameters, "Adds two rows.")
    *rows, p = asm.arguments
    plane = [asm.take(field) for field in ("of_a", "of_b", "addend_low")]
    for register in plane:
        asm("ldr", register, at(p, AddParams.offset_of(f"sum.{register.role}")))
    if has_rounds:
        asm("ldr", left := asm.reuse(p, "left"), at(p, AddParams.offset_of("row_length")))
        asm("bic", left, left, _ROUND - 1)
        with asm.loop() as top:
            _add_elements(asm, rows, plane, shift, _ROUND)
            for source in rows[:2]:
                asm("add", source, source, _ROUND)
            asm("subs", left, left, _ROUND)
            asm("bne", top)
    _add_elements(asm, rows, plane, shift, rest)
    return asm.definition([AddParams.definition()])


def _add_elements(asm: Function, rows: list[Register], plane: list[Register], shift: int, count: int) -> None:
    (*sources, out), (of_a, of_b, addend) = rows, plane
    for first in range(0, count, _BATCH):
        with asm.scope():
            pairs = [(asm.take("a_value"), asm.take("b_value")) for _ in range(min(_BATCH, count - first))]
            for index, pair in enumerate(pairs, first):
                for value, source in zip(pair, sources, strict=True):
                    asm("ldrsb", value, at(source, index))
            for a, b in pairs:
                asm("mla", a, a, of_a, addend)
                asm("mla", a, b, of_b, a)
                asm("ssat", a, 8, a, f"asr #{shift}")
                asm("strb", a, post_increment(out, 1))


KERNELS = [DspAdd]
