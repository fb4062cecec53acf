"""The micro-kernels of Winograd's F(2x2, 3x3): into the records, and from them to the outputs."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from aotc.asm import Address, Function, Label, Register, Routine, at
from aotc.asm.armv7em import ARMV7EM, REACH
from aotc.ir import Array
from aotc.kernels.gemm.winograd import ABREAST, POSITIONS, SCALE_BITS, TRANSFORM_PARAMETERS, Records, WinogradBlocks
from aotc.targets.armv7em.gemm_products import FILTERS, Accumulation, Block, Packing
from aotc.targets.armv7em.loads import load_words, misaligned_share
from aotc.targets.armv7em.requantize import Form

BLOCK = Block(ABREAST, Packing.HALFWORDS)
_ROUND_BLOCKS = 8
_FILTER_BYTES = 12  # its bias, multiplier and control
# For each position in a row of four: the operation, and the two columns of the tile that it takes.
_COMBINATIONS = (("ssub16", 0, 2), ("sadd16", 1, 2), ("ssub16", 2, 1), ("ssub16", 1, 3))

Halves = list[Register]  # the odd channels of a word, and the even


def in_record_order(weights: Array) -> Array:
    """Along the last axis. A last word that would not be full starts earlier, and has zeros for what it repeats."""
    channels = weights.shape[-1]
    places = np.arange(channels + -channels % 4)
    places[-4:] = np.where(np.arange(4) < -channels % 4, channels, np.arange(channels - 4, channels))
    order = places.reshape(-1, 4)[:, [1, 3, 0, 2]].ravel()[: 2 * _blocks(channels)]
    return np.concatenate([weights, np.zeros_like(weights[..., :1])], axis=-1)[..., order]


def _blocks(channels: int) -> int:
    """The odd channels of a word come first, so that one more channel than whole words costs only one block."""
    return -(-channels // 4) * 2 - (channels % 4 == 1)


@cache
def transform(layout: Records, adds: bool) -> Routine:
    """One row of four positions, from the sum or the difference of two input rows."""
    channels, word = layout.channels, "sum" if adds else "difference"
    summary = f"Transforms the {word} of two rows of six pixels."
    asm = Function(ARMV7EM, f"aotc_winograd_{word}_{channels}", TRANSFORM_PARAMETERS, summary)
    upper, lower, records = asm.arguments
    with asm.counted(words := asm.constant("words", -(-channels // 4)), -(-channels // 4)):
        columns = _two_columns(asm, (upper, lower), 0, channels, adds)
        for tile in range(ABREAST):
            columns += _two_columns(asm, (upper, lower), 2 * tile + 2, channels, adds)
            with asm.scope():
                value = asm.take("value")
                for position, (mnemonic, left, right) in enumerate(_COMBINATIONS):
                    for half in range(2):
                        asm(mnemonic, value, columns[left][half], columns[right][half])
                        asm("str", value, at(records, position * layout.pitch + 4 * (ABREAST * half + tile)))
            asm.release(*columns.pop(0), *columns.pop(0))
        for pointer, step in ((upper, 4), (lower, 4), (records, 8 * ABREAST)):
            asm("add", pointer, pointer, step)
        if channels % 4:
            asm("cmp", words, 2)
            asm("itt", "eq", note="the last word overlaps")
            for row in (upper, lower):
                asm("subeq", row, -channels % 4)
    return asm.finish()


def _two_columns(asm: Function, rows: tuple[Register, Register], first: int, channels: int, adds: bool) -> list[Halves]:
    loaded = [[asm.take("upper_bytes"), asm.take("lower_bytes")] for _ in range(2)]
    for column, registers in enumerate(loaded, first):
        for register, row in zip(registers, rows, strict=True):
            asm("ldr", register, at(row, column * channels, misaligned_share(channels)))
    return [_combine_rows(asm, upper, lower, adds) for upper, lower in loaded]


def _combine_rows(asm: Function, upper: Register, lower: Register, adds: bool) -> Halves:
    asm("sxtb16", even := asm.take("even"), upper)
    asm("sxtb16", odd := asm.reuse(upper, "odd"), upper, "ror #8")
    for half, rotation in ((even, ()), (odd, ("ror #8",))):
        if adds:
            asm("sxtab16", half, half, lower, *rotation)
        else:
            asm("sxtb16", extended := asm.take("extended"), lower, *rotation)
            asm("ssub16", half, half, extended)
            asm.release(extended)
    asm.release(lower)
    return [odd, even]


@dataclass(frozen=True)
class Multiply:
    """The constants are, for each four filters: blocks by position, then each filter's bias, multiplier and control.

    Filters that only fill up the last four have blocks, but none of the rest.
    """

    records: Records
    filters: int
    epilogue: Form

    @property
    def blocks(self) -> int:
        return _blocks(self.records.channels)

    @property
    def rounds(self) -> int:
        """Of an inner loop, which takes all but the first few blocks of a long position."""
        return (self.blocks - 1) // _ROUND_BLOCKS if self.blocks > 2 * _ROUND_BLOCKS else 0

    @property
    def tiles(self) -> int:
        return -(-self.filters // FILTERS)

    @property
    def weight_bytes(self) -> int:
        return self.tiles * POSITIONS * self.blocks * BLOCK.weight_bytes


@cache
def multiply(shape: Multiply) -> Routine:
    return _Writer(shape).write()


class _Writer:
    def __init__(self, shape: Multiply) -> None:
        self.shape, self.pitch, self.sums_bytes = shape, shape.records.pitch, shape.records.sums_bytes
        name = f"aotc_winograd_{shape.records.channels}_to_{shape.filters}_{shape.epilogue}"
        self.asm = asm = Function(ARMV7EM, name, WinogradBlocks.PARAMETERS, "From a block's records to its outputs.")
        self.weights, self.record, *outs = asm.arguments
        asm.spill(*outs)
        self.outs = [asm.slot(each.role) for each in outs]
        self.end, self.round_end, self.weights_end = map(asm.slot, ("end", "round_end", "weights_end"))

    def write(self) -> Routine:
        asm, shape, done = self.asm, self.shape, self.asm.label()
        self._mark_end(self.weights_end, self.weights, shape.weight_bytes + _FILTER_BYTES * shape.filters)
        with asm.until(self.weights, self.weights_end, shape.tiles):
            self._mark_end(self.end, self.record, (POSITIONS - (not shape.rounds)) * self.pitch)
            with asm.loop(POSITIONS) as next_position:
                with asm.scope():
                    self._position()
                if shape.rounds:
                    asm.branch_unless_at(self.record, self.end, next_position)
                else:
                    asm("bne", next_position)
            asm.advance(self.record, -POSITIONS * self.pitch)
            self._finish(done)
        asm.place(done)
        return asm.finish()

    def _mark_end(self, slot: Address, pointer: Register, distance: int) -> None:
        with self.asm.scope():
            self.asm.add_constant(end := self.asm.take("end"), pointer, distance)
            self.asm.store(end, slot)

    def _position(self) -> None:
        asm, shape, sums = self.asm, self.shape, BLOCK.take_sums(self.asm)
        accumulation = Accumulation(asm, BLOCK, sums, self.weights, self.record)
        if shape.rounds:
            self._mark_end(self.round_end, self.record, shape.blocks * BLOCK.patch_bytes)
        passed = self._blocks(accumulation, shape.blocks - shape.rounds * _ROUND_BLOCKS, are_first=True)
        if shape.rounds:
            asm("add", self.record, self.record, passed)
            with asm.until(self.record, self.round_end, shape.rounds):
                asm("add", self.record, self.record, self._blocks(accumulation, _ROUND_BLOCKS))
            passed = 0
        passed += self.pitch - self.sums_bytes - shape.blocks * BLOCK.patch_bytes
        for index, total in enumerate(total for each in sums for total in each):
            asm("str", total, at(self.record, passed + 4 * index))
        asm("add", self.record, self.record, passed + self.sums_bytes)

    def _blocks(self, accumulation: Accumulation, count: int, are_first: bool = False) -> int:
        """Returns the bytes of the record that they have read."""
        for index in range(count):
            if index or not are_first:
                accumulation.emit(index)
            else:
                self._first_block(accumulation.sums)
        self.asm("add", self.weights, self.weights, count * BLOCK.weight_bytes)
        return count * BLOCK.patch_bytes

    def _first_block(self, sums: list[list[Register]]) -> None:
        """The sums' registers are still free, so all its loads are one run, with that for the loop's test."""
        asm = self.asm
        with asm.scope():
            load_words(asm, values := asm.take_many("values", ABREAST), self.record)
            load_words(asm, [totals[-1] for totals in sums], self.weights)
            if not self.shape.rounds:
                asm("cmp", self.record, asm.load("last", self.end))
            for totals in sums:
                for total, pair in zip(totals, values, strict=True):
                    asm("smuad", total, pair, totals[-1])

    def _finish(self, done: Label) -> None:
        asm = self.asm
        self._mark_end(self.end, self.record, self.sums_bytes)
        with asm.scope():
            outs = asm.take_many("out", 2)
            for out, slot in zip(outs, self.outs, strict=True):
                asm("ldr", out, slot)
            with asm.until(self.record, self.end, self.shape.filters / self.shape.tiles):
                multiplier, control = asm.take("multiplier"), asm.take("control")
                load_words(asm, [multiplier, control], self.weights, 4)
                for tile in range(ABREAST):
                    with asm.scope():
                        self._store_tile(tile, self._output_transform(tile), outs, multiplier, control)
                for pointer, step in (
                    (self.weights, _FILTER_BYTES),
                    (self.record, 4 * ABREAST),
                    *((out, 1) for out in outs),
                ):
                    asm("add", pointer, pointer, step)
                if self.shape.filters % FILTERS:
                    asm("ldr", multiplier, self.weights_end)
                    asm("cmp", self.weights, multiplier)
                    asm("beq", done)
            for out, slot in zip(outs, self.outs, strict=True):
                asm("str", out, slot)
        asm("sub", self.record, self.record, self.sums_bytes)

    def _output_transform(self, tile: int) -> list[list[Register]]:
        """The sums of the upper two pixels, and of the lower two."""
        asm = self.asm
        upper, lower = self._row_of_sums(1, tile), self._row_of_sums(2, tile)
        for first, second in zip(upper, lower, strict=True):
            asm("add", first, first, second)
            asm("sub", second, first, second, "lsl #1")
        for row, totals, mnemonic in ((0, upper, "add"), (3, lower, "sub")):
            with asm.scope():
                for total, part in zip(totals, self._row_of_sums(row, tile), strict=True):
                    asm(mnemonic, total, total, part)
        return [upper, lower]

    def _row_of_sums(self, row: int, tile: int) -> list[Register]:
        """Takes four positions to two columns. The bias joins the one position that reaches all outputs."""
        asm = self.asm
        left, right, *rest = asm.take("left"), asm.take("right"), *asm.take_many("sum", 2)
        is_far = 4 * (row + 1) * self.pitch > REACH
        asm.advance(self.record, is_far * 4 * row * self.pitch)
        for column, register in enumerate([left, right, *rest], 0 if is_far else 4 * row):
            asm("ldr", register, at(self.record, (column + 1) * self.pitch - self.sums_bytes + 4 * tile))
        if row == 1:
            asm("ldr", bias := asm.take("bias"), at(self.weights))
            asm("add", right, right, bias)
            asm.release(bias)
        asm.advance(self.record, is_far * -4 * row * self.pitch)
        asm("add", left, left, right)
        asm("add", left, left, rest[0])
        asm("sub", right, right, rest[0])
        asm("sub", right, right, rest[1])
        asm.release(*rest)
        return [left, right]

    def _store_tile(
        self, tile: int, sums: list[list[Register]], outs: list[Register], multiplier: Register, control: Register
    ) -> None:
        """The upper row goes last, so that a band with no lower row can give the same pointer for both."""
        for row in (1, 0):
            for column, total in enumerate(sums[row], 2 * tile):
                self.shape.epilogue.requantize(self.asm, total, multiplier, control, SCALE_BITS)
                self.asm("strb", total, at(outs[row], column * self.shape.filters))
