"""The micro-kernel of a 3x3 depthwise convolution whose row is so short that all its sums fit in registers.

A channel goes through the upper two rows, then the lower one, then its epilogue, so each constant is loaded once.
"""

from dataclasses import dataclass
from functools import cache, partial

from aotc.asm import Function, Register, Routine, at
from aotc.asm.armv7em import ARMV7EM
from aotc.kernels.windows import RowList
from aotc.targets.armv7em.loads import load_words
from aotc.targets.armv7em.sliding import SIZE, Sliding, in_both_halves
from aotc.targets.armv7em.straight import Straight, Value

WIDEST = 6  # outputs
_FREE_REGISTERS = 10  # beside the pointers to the rows and the constants
_CONSTANTS = ("upper_taps0", "upper_taps1", "upper_taps2", "lower_taps", "bias", "multiplier", "control")


@dataclass(frozen=True)
class ShortRow:
    """Its constants are those of a `Sliding` that `is_fused`."""

    row: Sliding
    unrolled: int  # channels in a round


@cache
def short_row(shape: ShortRow) -> Routine:
    row, unrolled = shape.row, shape.unrolled
    channels, channel_bytes = row.pixel_bytes, 4 * len(_CONSTANTS)
    name, summary = f"aotc_short_row_{row.width}x{channels}", "One row of a 3x3 depthwise convolution."
    asm = Function(ARMV7EM, name, RowList.PARAMETERS, summary)
    asm.stores_apart = True
    weights, listed, out, unused = asm.arguments
    asm.add_constant(end := asm.reuse(unused, "end"), weights, channels * channel_bytes)
    asm.spill(out, end)
    rows = [asm.take("upper"), asm.take("middle"), asm.reuse(listed, "lower")]
    load_words(asm, rows, listed)

    def move_on(out: Register, end: Register) -> None:
        for pointer in (*rows, out):
            asm("adds", pointer, unrolled)
        asm("adds", weights, unrolled * channel_bytes)
        asm.save(out)
        asm("cmp", weights, end)

    with asm.loop(channels // unrolled) as top:
        code = Straight(asm)
        for channel in range(unrolled):
            pointer = _Channel(code, row, weights, rows, channel).write()
        code.use(move_on, pointer, Value("end", ("ldr", asm.slot("end"))))
        code.write(_FREE_REGISTERS)
        asm("bne", top)
    return asm.finish()


class _Channel:
    def __init__(self, code: Straight, row: Sliding, weights: Register, rows: list[Register], channel: int) -> None:
        self.code, self.row, self.weights, self.rows, self.channel = code, row, weights, rows, channel
        self.sums = dict[int, Value]()

    def write(self) -> Value:
        """Returns the pointer to the outputs."""
        code, row = self.code, self.row
        inside = [column for column in row.columns if 0 <= column < row.width]
        outside = [column for column in row.columns if column not in inside]
        early = [column for column in outside if column < 0]
        self.upper_taps, self.bias = [self._constant(role) for role in _CONSTANTS[:SIZE]], self._constant("bias")
        if early:
            self._upper(early, self._padding())
        for column in inside:
            upper, middle = self._input(0, column), self._input(1, column)
            self._upper([column], code.compute("pair", "pkhbt", upper, middle, "lsl #16"))
        self.lower_taps = self._constant("lower_taps"), self._bias(row.out_width - 1)
        if outside:
            self._upper([column for column in outside if column not in early], padding := self._padding())
            self._lower(outside, padding)
        for column in inside:
            self._lower([column], self._input(2, column))
        multiplier, control = self._constant("multiplier"), self._constant("control")
        out = Value("out", ("ldr", code.asm.slot("out")))
        for x, total in self.sums.items():
            code.use(partial(self._store, x), total, multiplier, control, out)
        return out

    def _constant(self, role: str) -> Value:
        return Value(role, ("ldr", at(self.weights, 4 * (self.channel * len(_CONSTANTS) + _CONSTANTS.index(role)))))

    def _bias(self, x: int) -> Value:
        """Beside the last sum of the widest row, it has no register to stay in."""
        return self._constant("bias") if x == WIDEST - 1 else self.bias

    def _input(self, y: int, column: int) -> Value:
        return Value("value", ("ldrsb", at(self.rows[y], column * self.row.pixel_bytes + self.channel)))

    def _padding(self) -> Value:
        return self.code.compute("padding", *in_both_halves(self.row.padding))

    def _upper(self, columns: list[int], pair: Value) -> None:
        for tap, x in (each for column in columns for each in self.row.windows(column).items()):
            start = self.sums.get(x) or self._bias(x)
            self.sums[x] = self.code.compute("sum", "smlad", pair, self.upper_taps[tap], start)

    def _lower(self, columns: list[int], value: Value) -> None:
        for tap, x in (each for column in columns for each in self.row.windows(column).items()):
            mnemonic = f"smlab{'bt'[tap % 2]}"
            self.sums[x] = self.code.compute("sum", mnemonic, value, self.lower_taps[tap // 2], self.sums[x])

    def _store(self, x: int, total: Register, multiplier: Register, control: Register, out: Register) -> None:
        asm = self.code.asm
        self.row.epilogue.requantize(asm, total, multiplier, control, 0)
        asm("strb", total, at(out, x * self.row.pixel_bytes + self.channel))
