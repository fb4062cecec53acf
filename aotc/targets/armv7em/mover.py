"""Fills rows of padding, and copies windows to strips."""

import math
from functools import cache

from aotc.asm import Function, Routine, post_increment
from aotc.asm.armv7em import ARMV7EM
from aotc.asm.thumb import SUFFIXES
from aotc.kernels.windows import FILL_PARAMETERS, Cells, Mover
from aotc.kernels.windows.movers import scalar_copy

_FILLED = 8  # bytes in the loop's body


@cache
def _fill() -> Routine:
    asm = Function(ARMV7EM, "aotc_fill", FILL_PARAMETERS, f"Fills {_FILLED} bytes at a time.")
    to, word, left = asm.arguments
    for store, nbytes, share in (("str", _FILLED, 1 / _FILLED), ("strb", 1, 0)):
        asm("b", test := asm.label())
        with asm.running(share), asm.loop("bytes") as top:
            for _ in range(0, nbytes, 4):
                asm(store, word, post_increment(to, min(nbytes, 4)))
            if nbytes == 1:
                asm("ror", word, word, 8)
            asm.place(test)
            asm("subs", left, nbytes)
            asm("bge", top)
        asm("adds", left, nbytes)
    return asm.finish()


def _copy(cells: Cells) -> Routine:
    """The core takes words and halfwords at any address."""
    suffix = SUFFIXES[math.gcd(cells.nbytes, 4)]
    return scalar_copy(ARMV7EM, f"ldr{suffix}", f"str{suffix}", cells)


MOVER = Mover(_fill, _copy)
