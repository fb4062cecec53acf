"""The inner loops of the matrix kernels, in which four filters meet one patch and keep their sums in high registers.

A word W of four weights gives `W`, `W >> 8`, `W >> 16` and `W >> 24` in one instruction each. Every one of these is a
weight plus 256 times the next, so with the values `a0`, `a1 - 256 a0`, `a2 - 256 a1` and `a3 - 256 a2` the surplus
cancels: the values are *telescoped*. The three low bytes count as unsigned, so they are stored 128 too high, and every
sum starts from a *correction* of -128 times the values that they meet.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import pairwise

import numpy as np

from aotc.ir import Array
from aotc.kernels.contract import require
from aotc.kernels.linear import LinearLayer
from aotc.kernels.packing import pad_to_multiple
from aotc.targets.armv6m.thumb1 import WORD, Thumb1, as_words
from aotc.targets.assembly import Register

TILE = 4
_SMALL_SCRATCH = 1024

# Gives the next four values of a patch in new registers, and moves the pointer on.
ValueLoader = Callable[[Thumb1, Register], list[Register]]


def require_modest(patch_bytes: int, layer: LinearLayer) -> None:
    tensor_bytes = layer.input.type.nbytes + layer.output.type.nbytes
    require(patch_bytes <= max(_SMALL_SCRATCH, tensor_bytes), "The patch is small, or no larger than the tensors.")


def pack_tiles(matrix: Array, records: Array, groups: int, tile: int) -> Array:
    """Each tile's words of weights, then its records. A last tile that would not be full starts earlier instead."""
    filters = len(matrix) // groups
    starts = np.minimum(np.arange(0, filters, tile), filters - tile) + filters * np.arange(groups)[:, None]
    tiles = starts.reshape(-1, 1) + np.arange(tile)
    padded = pad_to_multiple(matrix, WORD, axis=1)
    weights = as_words(padded + np.resize([128, 128, 128, 0], padded.shape[1]))
    parts = weights[tiles].transpose(0, 2, 1), records[tiles]
    return np.concatenate([each.reshape(len(tiles), -1) for each in parts], axis=1)


@contextmanager
def each_tile(asm: Thumb1, tile: int) -> Iterator[None]:
    """The slot `cursor` is the slot `out` plus the number of the tile's first filter."""
    cursor, last = asm.fetch("out", "cursor"), asm.fetch("filters", "last_tile")
    asm("adds", last, last, cursor)
    asm("subs", last, tile)
    asm.spill(last)
    top = asm.place(asm.label())
    asm.spill(cursor)
    with asm.scope():
        yield
    with asm.scope():
        cursor, last = asm.fetch("cursor"), asm.fetch("last_tile")
        asm("adds", cursor, tile)
        asm("cmp", cursor, last)
        asm.far_branch("ls", top)
        asm("subs", cursor, tile)
        asm("cmp", cursor, last)
        asm("mov", cursor, last, note="a last tile that overlaps")
        asm.far_branch("ne", top)


def load_words(asm: Thumb1, patch: Register) -> list[Register]:
    values = asm.take_many("value", WORD)
    asm.load_next(patch, *values)
    return values


def multiply(
    asm: Thumb1, load: ValueLoader, patch: Register, end: Register, stream: Register, sums: list[Register], words: int
) -> None:
    """Two words of each filter in a turn. If there is an odd number of `words`, it enters in the middle."""
    middle = asm.label()
    if words % 2:
        asm("b", middle)
    with asm.loop() as top:
        _multiply_word(asm, load, patch, stream, sums)
        asm.place(middle)
        _multiply_word(asm, load, patch, stream, sums)
        asm("cmp", patch, end)
        asm("bne", top)


def _multiply_word(asm: Thumb1, load: ValueLoader, patch: Register, stream: Register, sums: list[Register]) -> None:
    with asm.scope():
        values = load(asm, patch)
        weights, product = asm.take("weights"), asm.take("product")
        for total in sums:
            asm.load_next(stream, weights)
            for index in (3, 2, 1):
                asm("asrs", product, weights, 8 * index)
                asm("muls", product, values[index])
                asm("add", total, product)
            asm("muls", weights, values[0])
            asm("add", total, weights)


def telescope(asm: Thumb1, values: list[Register]) -> None:
    with asm.scope():
        surplus = asm.take("surplus")
        for lower, higher in reversed(list(pairwise(values))):
            asm("lsls", surplus, lower, 8)
            asm("subs", higher, higher, surplus)


def scan(
    asm: Thumb1, load: ValueLoader, source: Register, end: Register, total: Register, target: Register | None
) -> None:
    """Adds up the values that meet unsigned weights. With a target, stores the telescoped values there."""
    with asm.loop() as top:
        values = load(asm, source)
        for value in values[:-1]:
            asm("add", total, value)
        if target:
            telescope(asm, values)
            asm.store_next(target, *values)
        asm("cmp", source, end)
        asm("bne", top)


def correction_from(asm: Thumb1, total: Register) -> Register:
    """A new low register, from what `scan` has added up."""
    correction = asm.take("correction")
    asm("mov", correction, total)
    asm("lsls", correction, correction, 7)
    asm("negs", correction, correction)
    return correction
