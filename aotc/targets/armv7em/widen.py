"""Extends runs of input bytes to the 16-bit values of patches."""

from dataclasses import dataclass

import numpy as np

from aotc.ir import Array
from aotc.kernels.code import Definition
from aotc.targets.armv7em.frames import add_constant, counted_loop, load_words
from aotc.targets.assembly import Function, Register
from aotc.targets.thumb import THUMB2, at

_UNROLLED_WORDS = 4
PARAMETERS = ("const int8_t *run", "void *patch", "int count", "int step")


@dataclass(frozen=True)
class Widen:
    """Takes `count` runs that lie `step` apart, to the same place in successive patches."""

    length: int  # of a run
    pixels: int  # whose patches are interleaved
    patch_bytes: int  # of them together

    @property
    def cycles(self) -> float:
        """For one run."""
        words, rest = divmod(self.length, 4)
        return 5 + 5 * words + (words // _UNROLLED_WORDS * 6 if words >= 2 * _UNROLLED_WORDS else 2) + 2.5 * rest

    def definition(self) -> Definition:
        name = f"aotc_widen_{self.length}_of_{self.patch_bytes}_x{self.pixels}"
        asm = Function(THUMB2, name, PARAMETERS, f"Extends runs of {self.length} bytes to 16 bits.")
        run, patch, count, step = asm.arguments
        words, rest = divmod(self.length, 4)
        rounds = words // _UNROLLED_WORDS if words >= 2 * _UNROLLED_WORDS else 0
        looped = rounds * _UNROLLED_WORDS
        if rounds:
            add_constant(asm, step, -4 * looped)
        with counted_loop(asm, count):
            if rounds:
                self._loop(asm, run, patch, rounds)
            self._words(asm, run, patch, words - looped)
            self._bytes(asm, run, patch, 4 * (words - looped), rest)
            asm("add", run, run, step)
            add_constant(asm, patch, self.patch_bytes - 8 * self.pixels * looped)
        return asm.definition()

    def _loop(self, asm: Function, run: Register, patch: Register, rounds: int) -> None:
        with asm.scope():
            asm("movw", left := asm.take("rounds"), rounds)
            with counted_loop(asm, left):
                self._words(asm, run, patch, _UNROLLED_WORDS)
                asm("add", run, run, 4 * _UNROLLED_WORDS)
                asm("add", patch, patch, 8 * self.pixels * _UNROLLED_WORDS)

    def _words(self, asm: Function, run: Register, patch: Register, count: int) -> None:
        for first in range(0, count, _UNROLLED_WORDS):
            with asm.scope():
                even, words = asm.take("even"), asm.take_many("word", min(_UNROLLED_WORDS, count - first))
                load_words(asm, words, run, 4 * first)
                for index, word in enumerate(words, first):
                    asm("sxtb16", even, word)
                    asm("sxtb16", word, word, "ror #8")
                    asm("str", even, at(patch, 8 * self.pixels * index))
                    asm("str", word, at(patch, 8 * self.pixels * index + 4 * self.pixels))

    def _bytes(self, asm: Function, run: Register, patch: Register, first: int, count: int) -> None:
        with asm.scope():
            values = list(enumerate(asm.take_many("value", count), first))
            for index, value in values:
                asm("ldrsb", value, at(run, index))
            for index, value in values:
                asm("strh", value, at(patch, index // 2 * 4 * self.pixels + index % 2 * 2))


def in_widened_order(runs: Array) -> Array:
    """Weights `[..., run]` in the order of the widened values, with a zero where a run of odd length ends."""
    length = runs.shape[-1]
    order = np.arange(length + length % 2)
    order[: length - length % 4] = order[: length - length % 4].reshape(-1, 4)[:, [0, 2, 1, 3]].ravel()
    return np.concatenate([runs, np.zeros_like(runs[..., :1])], axis=-1)[..., order]
