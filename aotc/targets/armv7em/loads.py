"""How the tiles load words."""

import math
from collections.abc import Sequence

from aotc.asm import Address, Function, Register, at, post_increment


def load_words(asm: Function, registers: Sequence[Register], base: Register, offset: int = 0) -> None:
    """Single loads, which pipeline with the loads around them as a load multiple does not."""
    for index, register in enumerate(registers):
        asm("ldr", register, at(base, offset + 4 * index))


def stepping(pointer: Register, offset: int, step: int, misaligned: float = 0) -> Address:
    """For code that goes backwards through its offsets: the last access has none, so it can move the pointer."""
    return at(pointer, offset, misaligned) if offset or not step else post_increment(pointer, step, misaligned)


def misaligned_share(step: int) -> float:
    """Of the words that lie at multiples of so many bytes."""
    return 1 - math.gcd(step, 4) / 4
