"""The micro-kernels of Winograd's F(2x2, 3x3), for two tiles side by side: 4x6 inputs give 2x4 outputs.

Scratch has a record for each of the 16 positions: both tiles' transformed channels, then their sums for four filters.
"""

from dataclasses import dataclass

import numpy as np

from aotc.ir import Array
from aotc.kernels.code import Definition
from aotc.kernels.gemm.winograd import POSITIONS, SCALE_BITS
from aotc.targets.armv7em.frames import (
    LOW,
    REACH,
    add_constant,
    branch_unless_at,
    caller_slots,
    counted_loop,
    load_words,
    new_slot,
    spill,
)
from aotc.targets.armv7em.products import FILTERS, Accumulation, Block, Packing, Start
from aotc.targets.armv7em.requantize import EpilogueShape
from aotc.targets.assembly import Address, Function, Label, Register
from aotc.targets.thumb import THUMB2, at

ABREAST = 2
BLOCK = Block(ABREAST, Packing.HALFWORDS)
TRANSFORM_PARAMETERS = ("const int8_t *upper", "const int8_t *lower", "void *records")
MULTIPLY_PARAMETERS = ("const int32_t *weights", "void *records", "int8_t *out0", "int8_t *out1", "const int32_t *end")
_SUMS_BYTES = 4 * FILTERS * ABREAST
_ROUND_BLOCKS = 8
# For each position in a row of four: the operation, and the two columns of the tile that it takes.
_COMBINATIONS = (("ssub16", 0, 2), ("sadd16", 1, 2), ("ssub16", 2, 1), ("ssub16", 1, 3))

Halves = list[Register]  # the odd channels of a word, and the even


def record_bytes(channels: int) -> int:
    return 2 * ABREAST * (channels + -channels % 4) + _SUMS_BYTES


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


def transform(channels: int, adds: bool) -> Definition:
    """One row of four positions, from the sum or the difference of two input rows."""
    word = "sum" if adds else "difference"
    summary = f"Transforms the {word} of two rows of six pixels."
    asm = Function(THUMB2, f"aotc_winograd_{word}_{channels}", TRANSFORM_PARAMETERS, summary)
    upper, lower, records = asm.arguments
    asm("mov", words := asm.take("words"), -(-channels // 4))
    with counted_loop(asm, words):
        columns = _two_columns(asm, (upper, lower), 0, channels, adds)
        for tile in range(ABREAST):
            columns += _two_columns(asm, (upper, lower), 2 * tile + 2, channels, adds)
            with asm.scope():
                value = asm.take("value")
                for position, (mnemonic, left, right) in enumerate(_COMBINATIONS):
                    for half in range(2):
                        asm(mnemonic, value, columns[left][half], columns[right][half])
                        asm("str", value, at(records, position * record_bytes(channels) + 4 * (ABREAST * half + tile)))
            asm.release(*columns.pop(0), *columns.pop(0))
        for pointer, step in ((upper, 4), (lower, 4), (records, 8 * ABREAST)):
            asm("add", pointer, pointer, step)
        if channels % 4:
            asm("cmp", words, 2)
            asm("itt", "eq", note="the last word overlaps")
            for row in (upper, lower):
                asm("subeq", row, -channels % 4)
    return asm.definition()


def _two_columns(asm: Function, rows: tuple[Register, Register], first: int, channels: int, adds: bool) -> list[Halves]:
    loaded = [[asm.take("upper_bytes"), asm.take("lower_bytes")] for _ in range(2)]
    for column, registers in enumerate(loaded, first):
        for register, row in zip(registers, rows, strict=True):
            asm("ldr", register, at(row, column * channels))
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
    """The weights are, for each four filters: blocks by position, then each filter's bias, multiplier and control.

    Filters that only fill up the last four have blocks, but none of the rest.
    """

    channels: int
    filters: int
    epilogue: EpilogueShape

    @property
    def blocks(self) -> int:
        return _blocks(self.channels)

    @property
    def rounds(self) -> int:
        """Of an inner loop, which takes all but the first few blocks of a long position."""
        return (self.blocks - 1) // _ROUND_BLOCKS if self.blocks > 2 * _ROUND_BLOCKS else 0

    @property
    def cycles(self) -> float:
        products = -(-self.filters // FILTERS) * POSITIONS * (self.blocks * BLOCK.cycles + 16 + 8 * self.rounds)
        return 40 + products + self.filters * (16 + ABREAST * (50 + 4 * self.epilogue.cycles))

    def definition(self) -> Definition:
        return _Writer(self).definition()


class _Writer:
    def __init__(self, shape: Multiply) -> None:
        self.shape, self.pitch = shape, record_bytes(shape.channels)
        name = f"aotc_winograd_{shape.channels}_to_{shape.filters}_{shape.epilogue}"
        self.asm = asm = Function(THUMB2, name, MULTIPLY_PARAMETERS, "From two transformed tiles to their outputs.")
        self.weights, self.record, *outs = asm.arguments
        (self.weights_end,) = caller_slots(asm)
        self.outs = [spill(asm, each) for each in outs]
        self.end, self.round_end = new_slot(asm), new_slot(asm)

    def definition(self) -> Definition:
        asm, done = self.asm, self.asm.label()
        with asm.loop() as next_filters:
            self._mark_end(self.end, POSITIONS * self.pitch)
            with asm.loop() as next_position:
                self._position()
                branch_unless_at(asm, self.record, self.end, next_position)
            add_constant(asm, self.record, -POSITIONS * self.pitch)
            self._finish(done)
            branch_unless_at(asm, self.weights, self.weights_end, next_filters)
        asm.place(done)
        return asm.definition()

    def _mark_end(self, slot: Address, distance: int) -> None:
        with self.asm.scope():
            self.asm("movw", end := self.asm.take("end"), distance)
            self.asm("add", end, end, self.record)
            self.asm("str", end, slot)

    def _position(self) -> None:
        asm, shape, spare = self.asm, self.shape, list(LOW[2:6])
        free = ("r6", "r7", "r8", "r9", "r10", "r11", "r12", "lr")
        sums = [asm.take_many(f"sum{filter}_", ABREAST, among=free) for filter in range(FILTERS)]
        accumulation = Accumulation(asm, BLOCK, sums, self.weights, self.record, spare)
        if shape.rounds:
            self._mark_end(self.round_end, shape.blocks * BLOCK.patch_bytes)
        passed = self._blocks(accumulation, shape.blocks - shape.rounds * _ROUND_BLOCKS, Start.NOTHING)
        if shape.rounds:
            asm("add", self.record, self.record, passed)
            with asm.loop() as next_round:
                asm("add", self.record, self.record, self._blocks(accumulation, _ROUND_BLOCKS, Start.SUMS))
                branch_unless_at(asm, self.record, self.round_end, next_round)
            passed = 0
        passed += self.pitch - _SUMS_BYTES - shape.blocks * BLOCK.patch_bytes
        for index, total in enumerate(total for each in sums for total in each):
            asm("str", total, at(self.record, passed + 4 * index))
        asm("add", self.record, self.record, passed + _SUMS_BYTES)

    def _blocks(self, accumulation: Accumulation, count: int, start: Start) -> int:
        """Returns the bytes of the record that they have read."""
        for index in range(count):
            accumulation.emit(index, start=Start.SUMS if index else start)
        self.asm("add", self.weights, self.weights, count * BLOCK.weight_bytes)
        return count * BLOCK.patch_bytes

    def _finish(self, done: Label) -> None:
        asm = self.asm
        self._mark_end(self.end, _SUMS_BYTES)
        with asm.scope():
            outs = asm.take_many("out", 2)
            for out, slot in zip(outs, self.outs, strict=True):
                asm("ldr", out, slot)
            with asm.loop() as next_filter:
                multiplier, control = asm.take("multiplier"), asm.take("control")
                load_words(asm, [multiplier, control], self.weights, 4)
                for tile in range(ABREAST):
                    with asm.scope():
                        self._store_tile(tile, self._output_transform(tile), outs, multiplier, control)
                for pointer, step in ((self.weights, 12), (self.record, 4 * ABREAST), *((out, 1) for out in outs)):
                    asm("add", pointer, pointer, step)
                if self.shape.filters % FILTERS:
                    asm("ldr", multiplier, self.weights_end)
                    asm("cmp", self.weights, multiplier)
                    asm("beq", done)
                branch_unless_at(asm, self.record, self.end, next_filter)
            for out, slot in zip(outs, self.outs, strict=True):
                asm("str", out, slot)
        asm("sub", self.record, self.record, _SUMS_BYTES)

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
        add_constant(asm, self.record, is_far * 4 * row * self.pitch)
        for column, register in enumerate([left, right, *rest], 0 if is_far else 4 * row):
            asm("ldr", register, at(self.record, (column + 1) * self.pitch - _SUMS_BYTES + 4 * tile))
        if row == 1:
            asm("ldr", bias := asm.take("bias"), at(self.weights))
            asm("add", right, right, bias)
            asm.release(bias)
        add_constant(asm, self.record, is_far * -4 * row * self.pitch)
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
