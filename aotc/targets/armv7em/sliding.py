"""The micro-kernel of a 3x3 depthwise convolution: one channel's taps stay in registers, and slide along a row.

Each column of three inputs is loaded once, and goes into the sums of all the windows that cover it.
"""

from dataclasses import dataclass, replace
from functools import cache

from aotc.asm import Address, Function, Register, Routine, at
from aotc.asm.armv7em import ARMV7EM
from aotc.asm.thumb import LOW, SUFFIXES
from aotc.kernels.requantize.rungs import Rung
from aotc.kernels.windows import RowList
from aotc.targets.armv7em.gemm_products import NIBBLE_BITS, extend_nibbles
from aotc.targets.armv7em.loads import load_words
from aotc.targets.armv7em.requantize import Form

SIZE = 3
_MOST_COLUMNS = 17  # that are written out: they take about 1 KB
_ROUND_CYCLES = 10  # of the loop over columns
_COLUMN_CYCLES = 400  # what the code of a column must save in an inference


def scale_bits(has_nibbles: bool) -> int:
    """Of the weights, unless the method is the fixed one. Double rounding wants the sums doubled."""
    return NIBBLE_BITS if has_nibbles else 1


def in_both_halves(byte: int) -> tuple[str, str]:
    """The one instruction that makes it so, and its immediate."""
    return "mvn" if byte < 0 else "mov", f"#{max(byte, ~byte) * 0x10001:#010x}"


@dataclass(frozen=True)
class Sliding:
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
    epilogue: Form
    has_nibbles: bool
    period: int = 0  # the columns in a round of the loop, if there is one

    @property
    def is_fused(self) -> bool:
        return self.epilogue.rung is Rung.FIXED_LINE

    @property
    def columns(self) -> range:
        """That the windows cover, padding included."""
        return range(-self.pad_left, (self.out_width - 1) * self.stride - self.pad_left + SIZE)

    def windows(self, column: int) -> dict[int, int]:
        """The output whose window has this column under each tap, the oldest first."""
        places = {tap: divmod(column + self.pad_left - tap, self.stride) for tap in reversed(range(SIZE))}
        return {tap: x for tap, (x, between) in places.items() if not between and 0 <= x < self.out_width}

    @property
    def looped(self) -> range:
        """The columns that the loop takes."""
        first, end = max(0, SIZE - 1 - self.pad_left), min(self.width, self.columns.stop - 2)
        rounds = (end - first) // self.period if self.period else 0
        return range(first, first + rounds * self.period) if rounds > 1 else range(0)

    @property
    def written_columns(self) -> int:
        return len(self.columns) - len(self.looped) + self.period * bool(self.looped)

    def with_period(self, rows: int) -> "Sliding":
        """The one that best weighs code against cycles, where a channel's row is computed so many times."""

        def cost(shape: Sliding) -> tuple[int, int]:
            rounds = len(shape.looped) // (shape.period or 1)
            cycles = rows * rounds * _ROUND_CYCLES + shape.written_columns * _COLUMN_CYCLES
            return max(shape.written_columns, _MOST_COLUMNS), cycles

        return min((replace(self, period=period) for period in range(0, _MOST_COLUMNS, self.stride)), key=cost)

    @property
    def tap_words(self) -> int:
        """Of a channel's constants, the first so many stay in registers."""
        return 2 if self.has_nibbles else 5


@cache
def slide(shape: Sliding) -> Routine:
    return _Writer(shape).write()


class _Writer:
    def __init__(self, shape: Sliding) -> None:
        self.shape, self.size = shape, shape.epilogue.dtype.size
        self.channels = shape.pixel_bytes // self.size
        name, summary = f"aotc_slide_{shape.width}x{self.channels}", "One row of a 3x3 depthwise convolution."
        self.asm = asm = Function(ARMV7EM, name, RowList.PARAMETERS, summary)
        asm.stores_apart = True
        weights, rows, self.out, unused = asm.arguments
        self.constants = [asm.slot(name) for name in ("bias", "multiplier", "control")[shape.is_fused :]]
        self.weights, self.weights_end = asm.slot(weights.role), asm.slot("weights_end")
        channel_bytes = 4 * (shape.tap_words + len(self.constants))
        asm.add_constant(end := asm.reuse(unused, "weights_end"), weights, self.channels * channel_bytes)
        asm.spill(end)
        self.rows = [asm.take("upper", among=LOW), asm.take("middle", among=LOW), asm.reuse(rows, "lower")]
        load_words(asm, self.rows, rows)
        high = ("r8", "r9", "r10", "r11", "r12")
        self.upper_taps = asm.take_many("upper_taps", SIZE, among=high)
        self.lower_taps = asm.take_many("lower_taps", 2, among=high)
        self.partial = asm.take_many("partial", 2, among=("r7", "lr"))  # of windows with one column, and with two
        self.constants_register = weights.physical  # which points to them as each channel starts
        asm.release(weights)
        self.last_stored: Register | None = None
        self.row_position = self.out_position = 0  # the columns at which the pointers stand

    def write(self) -> Routine:
        asm, shape = self.asm, self.shape
        looped, period = shape.looped, shape.period
        with asm.loop(self.channels) as next_channel:
            self._load_channel(asm.take("weights", among=[self.constants_register]))
            for column in shape.columns:
                if column not in looped:
                    self._column(column)
                elif column == looped.start:
                    self._loop(looped, period)
            for row in self.rows:
                asm.advance(row, self.size - self.row_position * shape.pixel_bytes)
            asm.advance(self.out, self.size - self.out_position * shape.pixel_bytes)
            asm("ldr", weights := asm.take("weights", among=[self.constants_register]), self.weights)
            asm.branch_unless_at(weights, self.weights_end, next_channel)
        return asm.finish()

    def _load_channel(self, weights: Register) -> None:
        asm = self.asm
        with asm.scope():
            spare = [*asm.take_many("constant", 2), *self.partial]
            passing = spare[: len(self.constants)]
            taps = [*self.upper_taps, self.lower_taps[0]]
            registers = [*taps[: self.shape.tap_words - 1], self.lower_taps[1], *passing]
            load_words(asm, registers, weights)
            for register, slot in zip(passing, self.constants, strict=True):
                asm("str", register, slot)
            asm("adds", weights, 4 * len(registers))
            asm("str", weights, self.weights)
            for index in (3, 1, 2, 0) * self.shape.has_nibbles:
                extend_nibbles(asm, taps[0], index, taps[index])
        asm.release(weights)

    def _loop(self, columns: range, period: int) -> None:
        asm, shape = self.asm, self.shape
        with asm.scope():
            asm.add_constant(end := asm.take("end"), self.rows[0], len(columns) * shape.pixel_bytes)
            asm.save(end)
        with asm.until(self.rows[0], asm.slot("end"), len(columns) // period):
            for column in columns[:period]:
                self._column(column)
            for row in self.rows:
                asm.advance(row, period * shape.pixel_bytes)
            asm.advance(self.out, period // shape.stride * shape.pixel_bytes)
        self.row_position, self.out_position = len(columns), len(columns) // shape.stride

    def _column(self, column: int) -> None:
        """Completes the oldest window first, so that each partial sum can move up a place."""
        asm, shape = self.asm, self.shape
        if not (outputs := shape.windows(column)):
            return
        with asm.scope():
            pair, single = self._load_column(column)
            total = asm.take("total")
            sums = [self._bias(), *self.partial, total]
            for tap in outputs:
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
            padding = asm.take("padding")
            if self.size == 1:
                mnemonic, operand = in_both_halves(shape.padding)
                asm(mnemonic, padding, operand)
            else:
                asm.set(padding, (shape.padding & 0xFFFF) * 0x10001)
            return padding, padding
        upper, middle, lower = values = asm.take_many("value", SIZE)
        if middle == self.last_stored:  # the lower value is wanted last, so it can best wait for that store
            upper, middle, lower = values = [upper, lower, middle]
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
        bits = 0 if self.shape.is_fused else scale_bits(self.shape.has_nibbles)
        epilogue.requantize(asm, total, multiplier, control, bits)
        asm(epilogue.store, total, address)
        self.last_stored = total
