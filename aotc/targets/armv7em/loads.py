"""How the tiles load words."""

import math
from collections.abc import Sequence

from aotc.asm import Function, Register, at


def load_words(asm: Function, registers: Sequence[Register], base: Register, offset: int = 0) -> None:
    """Single loads, which pipeline with the loads around them as a load multiple does not."""
    for index, register in enumerate(registers):
        asm("ldr", register, at(base, offset + 4 * index))


def misaligned_share(step: int) -> float:
    """Of the words that lie at multiples of so many bytes."""
    return 1 - math.gcd(step, 4) / 4
