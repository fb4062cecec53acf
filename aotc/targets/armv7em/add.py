"""Addition of two int8 tensors of one shape, by a plane that rounds once."""

from aotc.ir import DType
from aotc.kernels.code import Call, Definition, define
from aotc.kernels.contract import Job, require
from aotc.kernels.portable.add import AddParams, PortableAdd
from aotc.targets.armv7em import clamp
from aotc.targets.armv7em.linear import HERE
from aotc.targets.assembly import Function, Register
from aotc.targets.thumb import THUMB2, at, post_increment

_ROUND = 8  # elements in a round of the loop
_BATCH = 3  # whose loads the spare registers hold


class DspAdd(PortableAdd):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        require(self.addition.narrow_plane, "A plane in 32 bits gives the addition's results.")
        self.clamps = (self.addition.low, self.addition.high) != DType.INT8.limits

    def cycles(self, rows: int) -> float:
        return 40 + rows * (40 + self.row_length * (7.3 + self.clamps * clamp.CYCLES_PER_BYTE))

    def emit(self) -> Call:
        function = define(
            HERE / "add.c.j2",
            "aotc_dsp_add",
            frame_bytes=64,
            is_specialised=True,
            Params=AddParams,
            add_row=_add_row(self.row_length, self.adder.parameters.shift),
            clamp=clamp.clamp_row(DType.INT8) if self.clamps else None,
        )
        return Call(function, AddParams(sum=self.adder.parameters, row_length=self.row_length))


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
