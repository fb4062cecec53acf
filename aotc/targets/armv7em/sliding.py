"""The micro-kernel of a 3x3 depthwise convolution: one channel's taps stay in registers, and slide along a row.

Each column of three inputs is loaded once, and goes into the sums of all the windows that cover it.
"""

from dataclasses import dataclass

from aotc.kernels.code import Definition
from aotc.kernels.requantize.rungs import Rung
from aotc.targets.armv7em.frames import (
    SUFFIXES,
    add_constant,
    branch_unless_at,
    caller_slots,
    hashed_name,
    load_words,
    new_slot,
)
from aotc.targets.armv7em.products import NIBBLE_BITS, extend_nibbles
from aotc.targets.armv7em.requantize import EpilogueShape
from aotc.targets.assembly import Address, Function, Register
from aotc.targets.thumb import THUMB2, at

SIZE = 3
PARAMETERS = (
    "const int8_t *upper",
    "const int8_t *middle",
    "const int8_t *lower",
    "int8_t *out",
    "const int32_t *weights",
    "const int32_t *weights_end",
)
_UNROLLED_COLUMNS = 13
_COLUMN_BYTES = 52


def scale_bits(has_nibbles: bool) -> int:
    """Of the weights, unless the method is the fixed one. Double rounding wants the sums doubled."""
    return NIBBLE_BITS if has_nibbles else 1


@dataclass(frozen=True)
class Slide:
    """A channel's constants are a word for each column of the upper two taps, the lower taps, then its epilogue's.

    The third lower tap is in the low half of a word. With the fixed method that whole word is also the bias, which
    otherwise follows it. Nibbles put the first four words into one.
    """

    width: int
    out_width: int
    pixel_bytes: int
    stride: int
    pad_left: int
    padding: int  # the value
    epilogue: EpilogueShape
    has_nibbles: bool

    @property
    def is_fused(self) -> bool:
        return self.epilogue.rung is Rung.FIXED_LINE

    @property
    def columns(self) -> range:
        """That the windows cover, padding included."""
        return range(-self.pad_left, (self.out_width - 1) * self.stride - self.pad_left + SIZE)

    @property
    def looped(self) -> tuple[range, int]:
        """The columns that a loop takes, and how many in each round: a split that leaves few to be written out."""
        first, end = max(0, SIZE - 1 - self.pad_left), min(self.width, self.columns.stop - 2)
        if self.columns.stop <= _UNROLLED_COLUMNS or end - first < 8:
            return range(0), 0
        period = min(range(8, 3, -self.stride), key=lambda each: (each + (end - first) % each) + 20 / each)
        return range(first, end - (end - first) % period), period

    @property
    def written_columns(self) -> int:
        looped, period = self.looped
        return len(self.columns) - len(looped) + period

    @property
    def code_bytes(self) -> int:
        return 80 + _COLUMN_BYTES * self.written_columns

    @property
    def cycles(self) -> float:
        """For one row."""
        looped, period = self.looped
        output = 10 + self.epilogue.cycles + 2 * (not self.is_fused)
        columns = 5 * min(self.width, self.columns.stop) + (10 * len(looped) / period + 5 if looped else 0)
        return 30 + self.pixel_bytes / self.epilogue.dtype.size * (26 + columns + self.out_width * output)

    def definition(self) -> Definition:
        return _Writer(self).definition()


class _Writer:
    def __init__(self, shape: Slide) -> None:
        self.shape, self.size = shape, shape.epilogue.dtype.size
        name = hashed_name(f"aotc_slide_{shape.width}x{shape.pixel_bytes // self.size}", shape)
        self.asm = asm = Function(THUMB2, name, PARAMETERS, "One row of a 3x3 depthwise convolution.")
        *self.rows, self.out = asm.arguments
        self.weights, self.weights_end = caller_slots(asm)
        self.constants = [new_slot(asm) for _ in range(2 if shape.is_fused else 3)]
        self.end = new_slot(asm)
        high = ("r8", "r9", "r10", "r11", "r12")
        self.upper_taps = asm.take_many("upper_taps", SIZE, among=high)
        self.lower_taps = asm.take_many("lower_taps", 2, among=high)
        self.partial = asm.take_many("partial", 2, among=("r7", "lr"))  # of windows with one column, and with two
        self.row_position = self.out_position = 0  # the columns at which the pointers stand

    def definition(self) -> Definition:
        asm, shape = self.asm, self.shape
        looped, period = shape.looped
        with asm.loop() as next_channel:
            self._load_channel()
            for column in shape.columns:
                if column not in looped:
                    self._column(column)
                elif column == looped.start:
                    self._loop(looped, period)
            for row in self.rows:
                add_constant(asm, row, self.size - self.row_position * shape.pixel_bytes)
            add_constant(asm, self.out, self.size - self.out_position * shape.pixel_bytes)
            asm("ldr", weights := asm.take("weights"), self.weights)
            branch_unless_at(asm, weights, self.weights_end, next_channel)
        return asm.definition()

    def _load_channel(self) -> None:
        asm = self.asm
        with asm.scope():
            weights, spare = asm.take("weights"), [*asm.take_many("constant", 2), *self.partial]
            passing = spare[: len(self.constants)]
            taps = [*self.upper_taps, self.lower_taps[0]]
            registers = [*taps[: 1 if self.shape.has_nibbles else None], self.lower_taps[1], *passing]
            asm("ldr", weights, self.weights)
            load_words(asm, registers, weights)
            for register, slot in zip(passing, self.constants, strict=True):
                asm("str", register, slot)
            asm("add", weights, weights, 4 * len(registers))
            asm("str", weights, self.weights)
            for index in (3, 1, 2, 0) * self.shape.has_nibbles:
                extend_nibbles(asm, taps[0], index, taps[index])

    def _loop(self, columns: range, period: int) -> None:
        asm, shape = self.asm, self.shape
        with asm.scope():
            asm("mov", end := asm.take("end"), self.rows[0])
            add_constant(asm, end, len(columns) * shape.pixel_bytes)
            asm("str", end, self.end)
        with asm.loop() as top:
            for column in columns[:period]:
                self._column(column)
            for row in self.rows:
                add_constant(asm, row, period * shape.pixel_bytes)
            add_constant(asm, self.out, period // shape.stride * shape.pixel_bytes)
            branch_unless_at(asm, self.rows[0], self.end, top)
        self.row_position, self.out_position = len(columns), len(columns) // shape.stride

    def _column(self, column: int) -> None:
        """Completes the oldest window first, so that each partial sum can move up a place."""
        asm, shape = self.asm, self.shape
        windows = {tap: divmod(column + shape.pad_left - tap, shape.stride) for tap in range(SIZE)}
        outputs = {tap: x for tap, (x, between) in windows.items() if not between and 0 <= x < shape.out_width}
        if not outputs:
            return
        with asm.scope():
            pair, single = self._load_column(column)
            total = asm.take("total")
            sums = [self._bias(), *self.partial, total]
            for tap in sorted(outputs, reverse=True):
                if tap == 0:
                    self._load_bias()
                asm("smlad", sums[tap + 1], pair, self.upper_taps[tap], sums[tap])
                asm(f"smlab{'bt'[tap % 2]}", sums[tap + 1], single, self.lower_taps[tap // 2], sums[tap + 1])
            asm.release(*dict.fromkeys([pair, single]))
            if SIZE - 1 in outputs:
                self._store(total, at(self.out, (outputs[SIZE - 1] - self.out_position) * shape.pixel_bytes))

    def _bias(self) -> Register:
        return self.lower_taps[1] if self.shape.is_fused else self.partial[0]

    def _load_bias(self) -> None:
        if not self.shape.is_fused:
            self.asm("ldr", self._bias(), self.constants[0], note="bias")

    def _load_column(self, column: int) -> tuple[Register, Register]:
        """The upper two values as halves of a word, and the lower one."""
        asm, shape = self.asm, self.shape
        if not 0 <= column < shape.width:
            asm("movw", padding := asm.take("padding"), shape.padding & 0xFFFF)
            asm("movt", padding, shape.padding & 0xFFFF)
            return padding, padding
        upper, middle, lower = values = asm.take_many("value", SIZE)
        for value, row in zip(values, self.rows, strict=True):
            asm(f"ldrs{SUFFIXES[self.size]}", value, at(row, (column - self.row_position) * shape.pixel_bytes))
        asm("pkhbt", upper, upper, middle, "lsl #16")
        asm.release(middle)
        return upper, lower

    def _store(self, total: Register, address: Address) -> None:
        asm, epilogue = self.asm, self.shape.epilogue
        multiplier, control = asm.take("multiplier"), asm.take("control")
        asm("ldr", multiplier, self.constants[-2])
        asm("ldr", control, self.constants[-1])
        epilogue.requantize(asm, total, multiplier, control, scale_bits(self.shape.has_nibbles))
        asm(epilogue.store, total, address)
