"""Signed values of 4, 8 or 16 bits, side by side in words."""

import numpy as np

from aotc.asm import Function, Register
from aotc.ir import Array
from aotc.kernels.packing import pad_to_multiple

BYTE_ORDER = (0, 3, 1, 2)  # in which `extract` takes a word of bytes apart. Other fields come from the lowest up.


def extract(asm: Function, value: Register, word: Register, step: int, bits: int) -> None:
    """The steps must come in order, since the third rearranges a word of bytes."""
    if bits == 4:
        asm("lsls", value, word, 28 - 4 * step)
        asm("asrs", value, value, 28)
        return
    if step == 2:
        asm("rev16", word, word)
    if step % 2:
        asm("asrs", value, word, 32 - bits)
    else:
        asm("sxtb" if bits == 8 else "sxth", value, word)


def pack_fields(values: Array, bits: int) -> Array:
    """Words along the last axis, from which `extract` gives the values in their order. Zeros fill up the last."""
    count = 32 // bits
    fields = pad_to_multiple(values.astype(np.int64), count, axis=-1).reshape(*values.shape[:-1], -1, count)
    places = np.array(BYTE_ORDER) if bits == 8 else np.arange(count)
    return np.asarray((fields % (1 << bits) << bits * places).sum(axis=-1))


def lifts_of(matrix: Array) -> Array:
    """For weights `[filter, i]` less their zero points: a byte for each filter that makes them unsigned bytes."""
    return np.asarray(np.maximum(-matrix.min(axis=1), 0))
