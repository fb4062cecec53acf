"""The heart of a matrix product: four filters meet one or two pixels, two 16-bit values at a time."""

from dataclasses import dataclass
from enum import Enum, StrEnum, auto

import numpy as np

from aotc.ir import Array
from aotc.targets.assembly import Function, Register
from aotc.targets.thumb import at

FILTERS = 4


class Packing(StrEnum):
    """How the weights of one step are stored. A step is two neighbouring values of a patch."""

    # Each halfword is 256 * odd filter + even filter. The word as it is gives 256 * odd sum + even sum.
    MERGED = "merged"
    BYTES = "bytes"  # the same places, but each filter is extended on its own
    HALFWORDS = "halfwords"

    @property
    def words(self) -> int:
        return FILTERS if self is Packing.HALFWORDS else FILTERS // 2

    def scale_bits(self, filters: int) -> Array:
        """By how much each filter's sum comes out shifted."""
        return np.arange(filters) % 2 * (8 if self is Packing.MERGED else 0)

    def holds(self, weights: Array) -> bool:
        """`weights[filter, value]`, with both counts even."""
        if self is Packing.HALFWORDS:
            return True
        are_bytes = weights.min() >= -128 and weights.max() <= 127
        return bool(are_bytes and (self is Packing.BYTES or _merged(weights).min() >= -(2**15)))

    def pack(self, weights: Array) -> Array:
        """From `[filter, value]` to the words `[tile, word]` in reading order."""
        halves = {
            Packing.MERGED: _merged(weights),
            Packing.BYTES: _merged(weights & 255),
            Packing.HALFWORDS: weights,
        }[self]
        steps = halves.reshape(len(weights) // FILTERS, self.words, -1, 2).transpose(0, 2, 1, 3)
        return np.ascontiguousarray(steps).astype("<i2").reshape(len(steps), -1).view("<i4")


def _merged(weights: Array) -> Array:
    return np.asarray(256 * weights[1::2].astype(np.int32) + weights[0::2])


@dataclass(frozen=True)
class Block:
    """The steps whose operands are loaded together. The pixels' values are interleaved by the word."""

    pixels: int
    packing: Packing

    @property
    def steps(self) -> int:
        return 2 // self.pixels

    @property
    def patch_bytes(self) -> int:
        return 4 * self.steps * self.pixels

    @property
    def weight_bytes(self) -> int:
        return 4 * self.steps * self.packing.words

    @property
    def spare_registers(self) -> int:
        return 4 if self.pixels == 2 else 6

    @property
    def weight_registers(self) -> int:
        return self.spare_registers - 2 - (self.packing is Packing.BYTES)

    @property
    def _extends(self) -> int:
        return self.steps * {Packing.MERGED: 2, Packing.BYTES: 4, Packing.HALFWORDS: 0}[self.packing]

    @property
    def _loads(self) -> int:
        return (self.patch_bytes + self.weight_bytes) // 4

    @property
    def cycles(self) -> int:
        runs_of_loads = -(-self.weight_bytes // 4 // self.weight_registers)
        return self._loads + runs_of_loads + self._extends + 2 * FILTERS

    @property
    def code_bytes(self) -> int:
        """When all loads are narrow."""
        return 2 * self._loads + 4 * (self._extends + 2 * FILTERS)


class Start(Enum):
    """What the sums hold before a block."""

    SUMS = auto()
    BIAS = auto()  # in the last pixel's alone
    NOTHING = auto()


@dataclass(frozen=True)
class Accumulation:
    """Emits blocks. `sums[filter][pixel]` gain the products; `spare` are low registers."""

    asm: Function
    block: Block
    sums: list[list[Register]]
    weights: Register
    patch: Register
    spare: list[str]

    def emit(self, index: int, *, weights_offset: int = 0, load: str = "ldr", start: Start = Start.SUMS) -> None:
        asm, block = self.asm, self.block
        words = [(step, word) for step in range(block.steps) for word in range(block.packing.words)]
        offset = weights_offset + index * block.weight_bytes
        with asm.scope():
            values = asm.take_many("values", 2, among=self.spare)
            for position, register in enumerate(values):
                asm(load, register, at(self.patch, index * block.patch_bytes + 4 * position))
            for first in range(0, len(words), block.weight_registers):
                with asm.scope():
                    batch = words[first : first + block.weight_registers]
                    registers = asm.take_many("taps", len(batch), among=self.spare)
                    for position, register in enumerate(registers, first):
                        asm(load, register, at(self.weights, offset + 4 * position))
                    for (step, word), register in zip(batch, registers, strict=True):
                        pairs = values[step * block.pixels :][: block.pixels]
                        self._multiply_word(word, register, pairs, Start.SUMS if step else start)

    def _multiply_word(self, word: int, taps: Register, values: list[Register], start: Start) -> None:
        asm, packing = self.asm, self.block.packing
        if packing is Packing.HALFWORDS:
            self._multiply(word, taps, values, start)
            return
        with asm.scope():
            odd = taps
            if packing is Packing.BYTES:
                asm("sxtb16", odd := asm.take("odd_taps", among=self.spare), taps, "ror #8")
            self._multiply(2 * word + 1, odd, values, start)
        asm("sxtb16", taps, taps)
        self._multiply(2 * word, taps, values, start)

    def _multiply(self, filter: int, taps: Register, values: list[Register], start: Start) -> None:
        for total, pair in zip(self.sums[filter], values, strict=True):
            if start is Start.NOTHING:
                self.asm("smuad", total, pair, taps)
            else:
                self.asm("smlad", total, pair, taps, self.sums[filter][-1] if start is Start.BIAS else total)
