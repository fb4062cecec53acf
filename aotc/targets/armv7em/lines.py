"""A line or two for each channel. Its constants stay in registers while it goes down the row."""

from functools import cache

from aotc.asm import Function, Register, Routine
from aotc.asm.armv7em import ARMV7EM
from aotc.asm.thumb import SUFFIXES
from aotc.kernels.contract import Job
from aotc.kernels.elementwise.lines import LINE_BITS, Form
from aotc.kernels.elementwise.tiles import UNARY_PARAMETERS, LinesMicroKernel, LinesTile
from aotc.kernels.tiles import Tile
from aotc.targets.armv7em.clamp import clamp_to

_SPARE_REGISTERS = 9  # beside the pointers and the counters


class DspLines(LinesMicroKernel):
    def __init__(self, job: Job, tile: Tile) -> None:
        super().__init__(job, tile)
        last = self.lines.forms[-1]
        self.clamp = clamp_to((last.low, last.high), self.lines.output)

    def generate(self) -> Routine:
        return _lines(self.lines.forms, self.period, self.repeats)


@cache
def _lines(forms: tuple[Form, ...], period: int, repeats: int) -> Routine:
    asm = Function(ARMV7EM, "aotc_lines_row", UNARY_PARAMETERS, f"Lines for a row of {repeats} by {period}.")
    (constants, source, out), size = asm.arguments, 1 + forms[0].is_wide
    with asm.repeated(period), asm.stepping(source, size), asm.stepping(out, 1):
        lines = [asm.take_many("constant", form.constants) for form in forms]
        for register in (each for line in lines for each in line):
            asm.stream("ldr", register, constants)

        def batch(count: int) -> None:
            values = asm.take_many("value", count)
            for value in values:
                with asm.stepping(source, size * period):
                    asm.stream(f"ldrs{SUFFIXES[size]}", value, source)
            for value in values:
                for form, line in zip(forms, lines, strict=True):
                    _apply(asm, form, value, line)
                with asm.stepping(out, period):
                    asm.stream("strb", value, out)

        asm.in_batches(repeats, _SPARE_REGISTERS - sum(map(len, lines)) - forms[0].is_wide, batch)
    return asm.finish()


def _apply(asm: Function, form: Form, value: Register, line: list[Register]) -> None:
    if form.is_wide:
        with asm.scope():
            asm("mla", lower := asm.take("lower"), value, *line[2:])
            asm("mla", value, value, *line[:2])
            asm("add", value, value, lower, f"asr #{LINE_BITS}")
    elif form.bend is None:
        asm("mla", value, value, *line)
    else:
        asm("cmp", value, form.bend)
        asm("ite", "ge")
        asm("mlage", value, value, *line[:2])
        asm("mlalt", value, value, *line[2:])
    asm("ssat", value, 8, value, f"asr #{form.shift}")


TILES = [LinesTile(isa=ARMV7EM, generator=DspLines)]
