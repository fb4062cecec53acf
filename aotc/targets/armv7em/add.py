"""Addition of two int8 tensors of one shape, by a plane that rounds once."""

from aotc.ir import DType
from aotc.kernels.code import Call, Definition, define
from aotc.kernels.portable.add import AddParams, PortableAdd
from aotc.targets.armv7em import clamp
from aotc.targets.armv7em.linear import HERE
from aotc.targets.assembly import Function, Register
from aotc.targets.thumb import THUMB2, at, post_increment

_ROUND = 8  # elements


class DspAdd(PortableAdd):
    @property
    def clamps(self) -> bool:
        return (self.addition.low, self.addition.high) != DType.INT8.limits

    def cycles(self, rows: int) -> float:
        element = (12.5 if self.adder.is_wide else 7.3) + self.clamps * clamp.CYCLES_PER_BYTE
        return 40 + rows * (40 + self.row_length * element)

    def emit(self) -> Call:
        function = define(
            HERE / "add.c.j2",
            "aotc_dsp_add",
            frame_bytes=64,
            is_specialised=True,
            Params=AddParams,
            add_row=_RowAdder(self.adder.parameters.shift, self.adder.is_wide).definition(self.row_length),
            clamp=clamp.clamp_row() if self.clamps else None,
        )
        return Call(function, AddParams(sum=self.adder.parameters, row_length=self.row_length))


class _RowAdder:
    def __init__(self, shift: int, is_wide: bool) -> None:
        self.shift, self.is_wide = shift, is_wide

    def definition(self, length: int) -> Definition:
        has_rounds, rest = length >= _ROUND, length % _ROUND
        name = f"aotc_add_row_{'wide' if self.is_wide else 'narrow'}{self.shift}_{'8n_' * has_rounds}{rest}"
        parameters = ("const int8_t *a", "const int8_t *b", "int8_t *out", f"const {AddParams.definition()} *p")
        asm = Function(THUMB2, name, parameters, "Adds two rows.")
        *rows, p = asm.arguments
        fields = ["of_a", "of_b", "addend_low", *["addend_high"] * self.is_wide]
        constants = [asm.take(field) for field in fields]
        for register, field in zip(constants, fields, strict=True):
            asm("ldr", register, at(p, AddParams.offset_of(f"sum.{field}")))
        if has_rounds:
            asm("ldr", left := asm.reuse(p, "left"), at(p, AddParams.offset_of("row_length")))
            asm("sub", left, left, rest)
            with asm.loop() as top:
                self._elements(asm, rows, constants, _ROUND)
                for source in rows[:2]:
                    asm("add", source, source, _ROUND)
                asm("subs", left, left, _ROUND)
                asm("bne", top)
        self._elements(asm, rows, constants, rest)
        return asm.definition([AddParams.definition()])

    def _elements(self, asm: Function, rows: list[Register], constants: list[Register], count: int) -> None:
        *sources, out = rows
        batch = 2 if self.is_wide else 3
        for first in range(0, count, batch):
            with asm.scope():
                pairs = [(asm.take("a_value"), asm.take("b_value")) for _ in range(min(batch, count - first))]
                for index, pair in enumerate(pairs, first):
                    for value, source in zip(pair, sources, strict=True):
                        asm("ldrsb", value, at(source, index))
                for a, b in pairs:
                    (self._wide if self.is_wide else self._narrow)(asm, a, b, constants)
                    asm("strb", a, post_increment(out, 1))

    def _narrow(self, asm: Function, a: Register, b: Register, constants: list[Register]) -> None:
        of_a, of_b, addend = constants
        asm("mla", a, a, of_a, addend)
        asm("mla", a, b, of_b, a)
        asm("ssat", a, 8, a, f"asr #{self.shift}")

    def _wide(self, asm: Function, a: Register, b: Register, constants: list[Register]) -> None:
        of_a, of_b, addend_low, addend_high = constants
        with asm.scope():
            low, high = asm.take("total_low"), asm.take("total_high")
            asm("mov", low, addend_low)
            asm("mov", high, addend_high)
            asm("smlal", low, high, a, of_a)
            asm("smlal", low, high, b, of_b)
            if self.shift < 32:
                asm("lsr", low, low, self.shift)
                asm("orr", high, low, high, f"lsl #{32 - self.shift}")
            asm("ssat", a, 8, high)


KERNELS = [DspAdd]
