"""Spreads values over one word fewer than there are of them. See `aotc.kernels.gemm.triples`."""

import itertools
from collections.abc import Sequence

from aotc.asm import Function, Register


def spread(asm: Function, words: Sequence[Register], values: Sequence[Register], gap: int) -> None:
    """A word may be the register of its own value, unless that is also a later one."""
    with asm.scope():
        shifted = asm.take("shifted")
        for index, (word, value) in enumerate(zip(words, values[:-1], strict=True)):
            asm("slli", shifted, values[-1], gap * (len(words) - index))
            asm("add", word, value, shifted)


def separate(asm: Function, words: Sequence[Register], gap: int) -> list[Register]:
    """The values, shifted left by `gap`. The first is in a new register, and the others take the words' own."""
    asm("slli", first := asm.take("lane"), words[0], gap)
    lanes = [first, *words]
    with asm.scope():
        spare = asm.take("spare")
        for lane, word, following in itertools.zip_longest(lanes[:-1], words, words[1:]):
            asm("srai", spare, lane, gap)
            asm("sub", word, word, spare)
            if following:
                asm("slli", spare, following, gap)
                asm("sub", word, spare, word)
    return lanes
