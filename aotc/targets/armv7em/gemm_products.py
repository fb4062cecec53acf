"""The heart of a matrix product: four filters meet one or two pixels, two 16-bit values at a time."""

from dataclasses import dataclass
from enum import Enum, StrEnum, auto
from functools import cache

import numpy as np

from aotc.asm import Function, Register, at
from aotc.asm.armv7em import ARMV7EM
from aotc.asm.thumb import LOW
from aotc.ir import Array

FILTERS = 4
NIBBLE_BITS = 4
_NARROW_REACH = 128  # of a 16-bit load
_LOOP_BYTES = 900  # leave room for the epilogue in a flash cache of 1 KB


class Packing(StrEnum):
    """How the weights of one step are stored. A step is two neighbouring values of a patch."""

    NIBBLES = "nibbles"  # each halfword holds all four filters
    # Each halfword is 256 * odd filter + even filter. The word as it is gives 256 * odd sum + even sum.
    MERGED = "merged"
    BYTES = "bytes"  # the same places, but each filter is extended on its own
    HALFWORDS = "halfwords"

    @property
    def filters_per_word(self) -> int:
        return {Packing.NIBBLES: 4, Packing.HALFWORDS: 1}.get(self, 2)

    def scale_bits(self, filters: int) -> Array:
        """By how much each filter's sum comes out shifted."""
        return np.resize({Packing.NIBBLES: [NIBBLE_BITS], Packing.MERGED: [0, 8]}.get(self, [0]), filters)

    def holds(self, weights: Array) -> bool:
        """`weights[filter, value]`, with an even number of filters."""
        if self is Packing.MERGED:
            return bool(_fits(weights[::2], 8).all() and _fits(self._halves(weights), 16).all())
        return bool(_fits(weights, 16 // self.filters_per_word).all())

    def signs(self, weights: Array) -> Array:
        """-1 for each filter that is better stored negated: 256 * -128 + a negative weight fits no halfword."""
        signs = np.ones(len(weights), np.int64)
        if self is Packing.MERGED:
            signs[1::2] = np.where(_fits(self._halves(weights), 16).all(axis=1), 1, -1)
        return signs

    def pack(self, weights: Array, filters: int = FILTERS) -> Array:
        """From `[filter, value]` to the words `[tile, word]` in reading order."""
        tiles, words, steps = len(weights) // filters, filters // self.filters_per_word, weights.shape[1] // 2
        halves = self._halves(weights).reshape(tiles, words, steps, 2).transpose(0, 2, 1, 3)
        return halves.astype("<i2", order="C").view("<i4").reshape(tiles, steps * words)

    def _halves(self, weights: Array) -> Array:
        count, bits = self.filters_per_word, 16 // self.filters_per_word
        fields = weights.astype(np.int32) & (-1 if self is Packing.MERGED else (1 << bits) - 1)
        return np.asarray(sum(fields[index::count] << bits * index for index in range(count)))


def _fits(values: Array, bits: int) -> Array:
    return np.asarray((values >= -(1 << bits - 1)) & (values < 1 << bits - 1))


@dataclass(frozen=True)
class Block:
    """The steps whose operands are loaded together. The pixels' values are interleaved by the word."""

    pixels: int
    packing: Packing
    filters: int = FILTERS
    is_wide: bool = False  # a sum is a low register and a high one
    reads_bytes: bool = False  # the patch is one pixel's int8 values as they are
    has_offsets: bool = False  # a filter's sum starts with its offset times the sum of the patch

    @property
    def steps(self) -> int:
        return 2 // self.pixels

    @property
    def words(self) -> int:
        """Of weights, in a step."""
        return self.filters // self.packing.filters_per_word

    @property
    def patch_bytes(self) -> int:
        return 4 if self.reads_bytes else 8

    @property
    def weight_bytes(self) -> int:
        return 4 * self.steps * self.words

    @property
    def bias_words(self) -> int:
        """Of one filter."""
        return 1 + self.is_wide

    @property
    def sum_registers(self) -> int:
        """Of one filter."""
        return self.pixels * self.bias_words

    @property
    def start_bytes(self) -> int:
        """Of a tile's biases and offsets."""
        return 4 * self.filters * (self.bias_words + self.has_offsets)

    @property
    def spare(self) -> tuple[str, ...]:
        """Low registers, for what is loaded. The first two are the pointers."""
        return LOW[2 : 6 if self.sum_registers == 2 else 8]

    @property
    def weight_registers(self) -> int:
        return len(self.spare) - 2 - (self.packing in (Packing.NIBBLES, Packing.BYTES))

    def take_sums(self, asm: Function) -> list[list[Register]]:
        free = [each for each in (*LOW, "r8", "r9", "r10", "r11", "r12", "lr") if each not in self.spare]
        return [asm.take_many(f"sum{filter}_", self.sum_registers, among=free) for filter in range(self.filters)]


class Start(Enum):
    """What the sums hold before a block."""

    SUMS = auto()
    BIAS = auto()  # in the last pixel's alone


def extend_nibbles(asm: Function, word: Register, index: int, into: Register) -> None:
    """A nibble of each half, times 16. The indices must come as 3, 1, 2, 0, since the word changes on the way."""
    if index == 2:
        asm("lsl", word, word, NIBBLE_BITS)
        asm("and", word, word, "#0xf0f0f0f0")
    asm("sxtb16", into, word, *["ror #8"] * (index // 2))
    if index % 2:
        asm("bic", into, into, "#0x000f000f")


@dataclass(frozen=True)
class Accumulation:
    """Emits blocks. `sums[filter]` gain the products."""

    asm: Function
    block: Block
    sums: list[list[Register]]
    weights: Register
    patch: Register

    def emit(self, index: int, *, weights_offset: int = 0, load: str = "ldr", start: Start = Start.SUMS) -> None:
        asm, block = self.asm, self.block
        words = [(step, word) for step in range(block.steps) for word in range(block.words)]
        offset = weights_offset + index * block.weight_bytes
        with asm.scope():
            values = asm.take_many("values", 2, among=block.spare)
            for position, register in enumerate(values[: block.patch_bytes // 4]):
                asm(load, register, at(self.patch, index * block.patch_bytes + 4 * position))
            for first in range(0, len(words), block.weight_registers):
                with asm.scope():
                    batch = words[first : first + block.weight_registers]
                    registers = asm.take_many("taps", len(batch), among=block.spare)
                    for position, register in enumerate(registers, first):
                        asm(load, register, at(self.weights, offset + 4 * position))
                    if block.reads_bytes and not first:
                        asm("sxtb16", values[1], values[0], "ror #8")
                        asm("sxtb16", values[0], values[0])
                    for (step, word), register in zip(batch, registers, strict=True):
                        pairs = values[step * block.pixels :][: block.pixels]
                        self._multiply_word(word, register, pairs, Start.SUMS if step else start)

    def _multiply_word(self, word: int, taps: Register, values: list[Register], start: Start) -> None:
        asm, packing = self.asm, self.block.packing
        if packing is Packing.HALFWORDS:
            self._multiply(word, taps, values, start)
            return
        with asm.scope():
            extended = taps if packing is Packing.MERGED else asm.take("extended_taps", among=self.block.spare)
            if packing is Packing.NIBBLES:
                for filter in (3, 1, 2, 0):
                    extend_nibbles(asm, taps, filter, extended)
                    self._multiply(filter, extended, values, start)
                return
            if packing is Packing.BYTES:
                asm("sxtb16", extended, taps, "ror #8")
            self._multiply(2 * word + 1, extended, values, start)
        asm("sxtb16", taps, taps)
        self._multiply(2 * word, taps, values, start)

    def _multiply(self, filter: int, taps: Register, values: list[Register], start: Start) -> None:
        if self.block.is_wide:
            self.asm("smlald", *self.sums[filter], *values, taps)
            return
        for total, pair in zip(self.sums[filter], values, strict=True):
            self.asm("smlad", total, pair, taps, self.sums[filter][-1] if start is Start.BIAS else total)


@cache
def block_code_bytes(block: Block) -> int:
    """When all its loads are narrow."""
    asm = Function(ARMV7EM, "block", ("const void *weights", "const void *patch"), "")
    Accumulation(asm, block, block.take_sums(asm), *asm.arguments).emit(0, load="ldr.n")
    _, body, _ = asm.finish().blocks
    return sum(each.size() for each in body.instructions)


def unrolled_blocks(block: Block) -> int:
    """A power of two, which narrow loads reach."""
    most = min(_NARROW_REACH // max(block.weight_bytes, block.patch_bytes), _LOOP_BYTES // block_code_bytes(block))
    return 1 << most.bit_length() - 1
