"""A line or two for each channel, with a channel in each lane. Its constants stay in registers down the row."""

from functools import cache

from aotc.asm import Function, Register, Routine, at
from aotc.asm.rv32im import ZERO
from aotc.asm.zve32x import ZVE32X, RoundingMode, Vectors
from aotc.kernels.contract import Job, require
from aotc.kernels.elementwise.lines import LINE_BITS, Form
from aotc.kernels.elementwise.tiles import UNARY_PARAMETERS, LinesMicroKernel, LinesTile
from aotc.kernels.tiles import Tile

_MOST_CONSTANT_WORDS = 64  # which leaves half the registers


class VectorLines(LinesMicroKernel):
    def __init__(self, job: Job, tile: Tile) -> None:
        super().__init__(job, tile)
        words = tile.channels * sum(form.constants for form in self.lines.forms)
        require(words <= _MOST_CONSTANT_WORDS, "The constants fit the registers.")

    def generate(self) -> Routine:
        return _lines(self.lines.forms, self.period, self.repeats, self.tile.channels)


@cache
def _lines(forms: tuple[Form, ...], period: int, repeats: int, lanes: int) -> Routine:
    asm = Function(ZVE32X, "aotc_vector_lines_row", UNARY_PARAMETERS, f"Lines for a row of {repeats} by {period}.")
    (constants, source, out), size, vectors = asm.arguments, 1 + forms[0].is_wide, Vectors(asm, lanes)
    bends = [None if form.bend is None else asm.constant("minus_bend", -form.bend) for form in forms]
    bounds = (("vmax.vx", forms[-1].low, -128), ("vmin.vx", forms[-1].high, 127))
    clamps = [(mnemonic, asm.constant("bound", bound)) for mnemonic, bound, limit in bounds if bound != limit]
    vectors.rounding(RoundingMode.DOWN)
    vectors.set_length(ZERO, asm.constant("lanes", lanes), 32)
    with asm.repeated(period // lanes), asm.stepping(source, size * lanes), asm.stepping(out, lanes):
        vectors.elements(32)
        lines = [vectors.groups("constant", form.constants, 32) for form in forms]
        for group in (each for line in lines for each in line):
            asm("vle32.v", group, at(constants))
            asm.advance(constants, 4 * lanes)
        for line in (line for line, bend in zip(lines, bends, strict=True) if bend):
            for upper, lower in zip(line[:2], line[2:], strict=True):
                asm("vsub.vv", lower, upper, lower, note="which a sign of -1 multiplies")
        with asm.repeated(repeats):
            stored, values = vectors.group("stored", 16), vectors.group("values", 32)
            for index, (form, line, bend) in enumerate(zip(forms, lines, bends, strict=True)):
                vectors.elements(32)
                if not index:
                    asm(f"vle{8 * size}.v", stored, at(source))
                asm(f"vsext.vf{4 // size}", values, stored)
                _apply(vectors, form, values, line, bend)
                vectors.elements(16)
                asm("vnclip.wi", values, values, form.shift)
                vectors.elements(8)
                asm("vnclip.wi", stored, values, 0)
            for mnemonic, bound in clamps:
                asm(mnemonic, stored, stored, bound)
            asm("vse8.v", stored, at(out))
            asm.advance(source, size * period)
            asm.advance(out, period)
    return asm.finish()


def _apply(vectors: Vectors, form: Form, values: Register, line: list[Register], bend: Register | None) -> None:
    asm = vectors.asm
    with asm.scope():
        second, signs = vectors.groups("term", 2, 32)
        if len(line) > 2:
            asm("vmul.vv", second, values, line[2])
            asm("vadd.vv", second, second, line[3])
        if bend:
            asm("vadd.vx", signs, values, bend)
            asm("vsra.vi", signs, signs, 31)
        asm("vmadd.vv", values, *line[:2])
        if bend:
            asm("vmacc.vv", values, signs, second)
        elif form.is_wide:
            asm("vsra.vi", second, second, LINE_BITS)
            asm("vadd.vv", values, values, second)


TILES = [LinesTile(isa=ZVE32X, generator=VectorLines, channels=lanes) for lanes in (16, 8, 4)]
