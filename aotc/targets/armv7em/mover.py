"""Fills rows of padding."""

from functools import cache

from aotc.asm import Function, Routine, post_increment
from aotc.asm.armv7em import ARMV7EM
from aotc.kernels.windows import FILL_PARAMETERS, Mover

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


MOVER = Mover(_fill)
