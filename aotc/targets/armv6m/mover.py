"""Fills with aligned words."""

from functools import cache

from aotc.asm import Function, Routine
from aotc.asm.armv6m import ARMV6M, store_next
from aotc.kernels.windows import FILL_PARAMETERS, Mover

_FILLED = 16  # bytes in a loop's body


@cache
def _fill() -> Routine:
    asm = Function(ARMV6M, "aotc_fill", FILL_PARAMETERS, f"Fills {_FILLED} bytes at a time.")
    to, word, left = asm.arguments
    asm.move(copy := asm.take("word"), word)
    with asm.running(1 / _FILLED), asm.counted(left, "bytes", step=_FILLED):
        for _ in range(_FILLED // 8):
            store_next(asm, to, word, copy)
    return asm.finish()


MOVER = Mover(_fill, overrun=_FILLED)  # for places that start on a word
