"""A line or two for each channel, with a channel in each lane. Its constants stay in registers down the row."""

from functools import cache

from aotc.asm import Function, Register, Routine
from aotc.asm.helium import HELIUM, LOAD_WORDS, LOADS, STORES, hardware_loop, vector
from aotc.kernels.elementwise.lines import LINE_BITS, Form
from aotc.kernels.elementwise.tiles import UNARY_PARAMETERS, LinesMicroKernel, LinesTile
from aotc.targets.helium.requantize import SUM_LANES, clamp_bytes

_LEAST_PAIRED = 8  # pixels in a row, which repay the code


class HeliumLines(LinesMicroKernel):
    def generate(self) -> Routine:
        return _lines(self.lines.forms, self.period, self.repeats)


@cache
def _lines(forms: tuple[Form, ...], period: int, repeats: int) -> Routine:
    asm = Function(HELIUM, "aotc_lines_row", UNARY_PARAMETERS, f"Lines for a row of {repeats} by {period}.")
    (constants, source, out), size = asm.arguments, 1 + forms[0].is_wide
    to_top, from_top = asm.constant("to_top_byte", 24 - forms[0].shift), asm.constant("from_top_byte", 2**7)
    bends = [None if form.bend is None else asm.constant("bend", form.bend) for form in forms]
    with asm.repeated(period // SUM_LANES), asm.stepping(source, size * SUM_LANES), asm.stepping(out, SUM_LANES):
        lines = [[vector(asm, "constant") for _ in range(form.constants)] for form in forms]
        for register in (each for line in lines for each in line):
            asm.stream(LOAD_WORDS, register, constants)

        def pixels(count: int) -> None:
            batch = [vector(asm, "values") for _ in range(count)]
            for values in batch:
                with asm.stepping(source, size * period):
                    asm.stream(LOADS[size][SUM_LANES], values, source)
            for line, bend in zip(lines, bends, strict=True):
                for values in batch:
                    with asm.scope():
                        _apply_wide(asm, values, line) if forms[0].is_wide else _apply(asm, values, line, bend)
                    asm("vqshl.s32", values, to_top, note="saturating")
                    asm("vqdmulh.s32", values, values, from_top)
            for values in batch:
                clamp_bytes(asm, values, forms[-1].low, forms[-1].high)
                with asm.stepping(out, period):
                    asm.stream(STORES[1][SUM_LANES], values, out)

        # Each step waits for the last, so it takes a second pixel to keep both pipes busy.
        abreast = 2 if repeats >= _LEAST_PAIRED and sum(map(len, lines)) <= 4 else 1
        for trips, count in (repeats // abreast, abreast), (repeats % abreast, 1):
            if trips:
                with hardware_loop(asm, trips):
                    pixels(count)
    return asm.finish()


def _apply(asm: Function, values: Register, line: list[Register], bend: Register | None) -> None:
    if bend:
        asm("vcmpge.s32", values, bend)
    for mnemonic, choices in ("vmul.i32", line[::2]), ("vadd.i32", line[1::2]):
        with asm.scope():
            chosen = vector(asm, "chosen") if bend else choices[0]
            if bend:
                asm("vpsel", chosen, *choices)
            asm(mnemonic, values, values, chosen)


def _apply_wide(asm: Function, values: Register, line: list[Register]) -> None:
    lower = vector(asm, "lower")
    for total, (slope, intercept) in (lower, line[2:]), (values, line[:2]):
        asm("vmul.i32", total, values, slope)
        asm("vadd.i32", total, total, intercept)
    asm("vshr.s32", lower, lower, LINE_BITS)
    asm("vadd.i32", values, values, lower)


TILES = [LinesTile(isa=HELIUM, generator=HeliumLines, channels=SUM_LANES)]
