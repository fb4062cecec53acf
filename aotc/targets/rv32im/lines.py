"""A line or two for each channel. Its constants stay in registers while it goes down the row."""

from functools import cache

from aotc.asm import Function, Register, Routine
from aotc.asm.rv32im import LOADS, RV32IM
from aotc.kernels.elementwise.lines import LINE_BITS, Form
from aotc.kernels.elementwise.tiles import UNARY_PARAMETERS, LinesMicroKernel, LinesTile
from aotc.targets.rv32im.requantize import limit

_BATCH = 4  # elements whose loads follow each other


class ScalarLines(LinesMicroKernel):
    def generate(self) -> Routine:
        return _lines(self.lines.forms, self.period, self.repeats)


@cache
def _lines(forms: tuple[Form, ...], period: int, repeats: int) -> Routine:
    asm = Function(RV32IM, "aotc_lines_row", UNARY_PARAMETERS, f"Lines for a row of {repeats} by {period}.")
    (constants, source, out), size = asm.arguments, 1 + forms[0].is_wide
    numbers = dict.fromkeys(each for form in forms for each in (form.bend, form.low, form.high) if each is not None)
    held = {number: asm.constant("number", number) for number in numbers}
    with asm.repeated(period), asm.stepping(source, size), asm.stepping(out, 1):
        lines = [asm.take_many("constant", form.constants) for form in forms]
        for register in (each for line in lines for each in line):
            asm.stream("lw", register, constants)

        def batch(count: int) -> None:
            """The stores come last, since a branch between two would make each step the pointer."""
            values = asm.take_many("value", count)
            for value in values:
                with asm.stepping(source, size * period):
                    asm.stream(LOADS[size], value, source)
            for value in values:
                for form, line in zip(forms, lines, strict=True):
                    _apply(asm, form, value, line, held)
            for value in values:
                with asm.stepping(out, period):
                    asm.stream("sb", value, out)

        asm.in_batches(repeats, _BATCH, batch)
    return asm.finish()


def _apply(asm: Function, form: Form, value: Register, line: list[Register], held: dict[int, Register]) -> None:
    def evaluate(slope: Register, intercept: Register, total: Register) -> None:
        asm("mul", total, value, slope)
        asm("add", total, total, intercept)

    with asm.scope():
        evaluate(line[0], line[1], total := asm.take("total"))
        if form.is_wide:
            evaluate(line[2], line[3], value)
            asm("srai", value, value, LINE_BITS)
            asm("add", total, total, value)
        elif form.bend is not None:
            with asm.skipped_if("bge", value, held[form.bend], taken=0.5):
                evaluate(line[2], line[3], total)
        asm("srai", value, total, form.shift)
    limit(asm, value, "blt", held[form.low])
    limit(asm, value, "bgt", held[form.high])


TILES = [LinesTile(isa=RV32IM, generator=ScalarLines)]
