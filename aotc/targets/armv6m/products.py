"""The inner loops of the GEMM tiles, in which four filters meet one patch and keep their sums in high registers.

A word W of four weights gives `W`, `W >> 8`, `W >> 16` and `W >> 24` in one instruction each. Every one of these is a
weight plus 256 times the next, so with the values `a0`, `a1 - 256 a0`, `a2 - 256 a1` and `a3 - 256 a2` the surplus
cancels: the values are *telescoped*. Four weights of 4 bits do the same in a halfword.

Weights count as unsigned, so each filter's are stored too high by a *lift*, which takes in their zero point too. Its
sum starts from the lift times a *correction*, which is minus the sum of the patch's values.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from aotc.asm import Function, Register, at
from aotc.asm.armv6m import far_branch, load_next, store_next
from aotc.asm.instruction_set import WORD
from aotc.ir import Array
from aotc.kernels.contract import Job, require
from aotc.kernels.linear_tiles import LinearMicroKernel, LinearTile, WeightFormat
from aotc.kernels.packing import as_bytes, joined, nibbles, pad_to_multiple
from aotc.kernels.windows import Windows
from aotc.targets.armv6m.fields import lifts_of
from aotc.targets.armv6m.frames import Header, words_for
from aotc.targets.armv6m.requantize import EpilogueFactory

TILE = 4
QUAD = 4  # the values that one load of weights meets
FORMATS = (WeightFormat.BYTES, WeightFormat.NIBBLES, WeightFormat.OFFSET_BYTES)
UNROLLED_DEPTH = 3  # the most channels that are copied without a loop
_SMALL_WORKSPACE_BYTES = 1024

# Gives the next quad of a patch in new registers, and moves the pointer on.
QuadLoader = Callable[[Function, Register], list[Register]]


class Block(NamedTuple):
    """The filters of a tile, as their weights are stored."""

    filters: int
    bits: int
    has_lifts: bool  # in a word before the weights. Otherwise each is half the range.

    @property
    def quad_bytes(self) -> int:
        return WORD * words_for(self.filters * QUAD * self.bits // 8)


class TelescopedProduct(LinearMicroKernel):
    """The base of the GEMM tiles of four filters."""

    header: Header

    def __init__(self, job: Job, tile: LinearTile, windows: Windows, epilogue: EpilogueFactory) -> None:
        super().__init__(job, tile, windows)
        self.epilogue = job.shared(epilogue)
        self.extra_flash_bytes = self.epilogue.extra_bytes
        bits = 4 if self.weight_format is WeightFormat.NIBBLES else 8
        self.block = Block(min(TILE, self.filters), bits, self.weight_format is WeightFormat.OFFSET_BYTES)
        self.tiles = -(-self.filters // self.block.filters)
        last_tile = (self.filters - self.block.filters) * windows.slide.out_dtype.size
        self.values = self.epilogue.header | {"last_tile_offset": last_tile, "depth": windows.slide.depth_bytes}

    def require_modest_workspace(self) -> None:
        most = max(_SMALL_WORKSPACE_BYTES, self.layer.input.type.nbytes + self.layer.output.type.nbytes)
        require(self.workspace_bytes <= most, "The patch is small, or no larger than the tensors.")

    def stream(self, filters: Array, chunk: int, bias: Array, before: Array | None = None) -> Array:
        """For each tile: its filters' words `before`, each chunk's lifts and weights, and the epilogue's records."""
        block = self.block
        tiles = tile_filters(filters, block.filters)
        lifts = lifts_of(self.matrix)[tiles] if block.has_lifts else np.full(tiles.shape, 1 << block.bits - 1)
        stored = pad_to_multiple(self.matrix, chunk, axis=1)[tiles] + lifts[..., None]
        quads = stored.reshape(*tiles.shape, -1, QUAD).swapaxes(1, 2).reshape(len(tiles), -1, block.filters * QUAD)
        quads = as_bytes(quads) if block.bits == 8 else nibbles(quads[..., 1::2], quads[..., ::2])
        chunks = pad_to_multiple(quads, WORD, axis=2).reshape(len(tiles), -1, chunk // QUAD * block.quad_bytes)
        if block.has_lifts:
            words = pad_to_multiple(as_bytes(lifts), WORD, axis=1)[:, None]
            chunks = np.concatenate([words.repeat(chunks.shape[1], axis=1), chunks], axis=2)
        records = as_bytes(self.epilogue.records(bias)[tiles], np.int32)
        parts = [chunks, records] if before is None else [before[tiles], chunks, records]
        return joined(self.header.words, np.concatenate([each.reshape(len(tiles), -1) for each in parts], axis=1))


def tile_filters(filters: Array, size: int) -> Array:
    """`[tile, i]`, as `each_tile` visits them. A last tile that would not be full starts earlier instead."""
    starts = np.minimum(np.arange(0, len(filters), size), len(filters) - size)
    return np.asarray(filters[starts[:, None] + np.arange(size)])


@contextmanager
def each_tile(asm: Function, tile_bytes: int) -> Iterator[None]:
    """The slot `cursor` is the slot `out` plus the offset of the tile's first output."""
    cursor, last = asm.fetch("out", "cursor"), asm.fetch("last_tile_offset", "last_tile")
    asm("adds", last, last, cursor)
    asm.spill(last)
    with asm.loop("tiles") as top:
        asm.spill(cursor)
        with asm.scope():
            yield
        asm.restore(asm.take("cursor", among=[cursor.physical]))
        asm("adds", cursor, tile_bytes)
        asm("cmp", cursor, asm.fetch("last_tile"))
        far_branch(asm, "ls", top)
    last = asm.fetch("last_tile")
    asm("subs", cursor, tile_bytes)
    asm("cmp", cursor, last)
    asm("mov", cursor, last, note="a last tile that overlaps")
    with asm.skipped_if("beq", taken=1):
        asm("b", top)
    asm.release(cursor, last)


def start_sums(asm: Function, block: Block, sums: Sequence[Register], correction: Register, stream: Register) -> None:
    """`correction` is what `correction_from` gave."""
    if not block.has_lifts:
        for total in sums:
            asm.move(total, correction)
        return
    with asm.scope():
        factor, lift = asm.take("correction"), asm.take("lift")
        asm.move(factor, correction)
        for index, total in enumerate(sums):
            asm("ldrb", lift, at(stream, index))
            asm("muls", lift, factor)
            asm.move(total, lift)
    asm("adds", stream, WORD)


def load_words(asm: Function, patch: Register) -> list[Register]:
    values = asm.take_many("value", QUAD)
    load_next(asm, patch, *values)
    return values


class Patch(NamedTuple):
    load: QuadLoader  # of telescoped values
    pointer: Register
    end: Register


def multiply(asm: Function, block: Block, patch: Patch, stream: Register, sums: list[Register], is_odd: bool) -> None:
    """Two quads in a turn. If their number `is_odd`, it enters in the middle."""
    middle = asm.label()
    if is_odd:
        asm("b", middle)
    with asm.until(patch.pointer, patch.end, "quad_pairs"):
        multiply_quad(asm, block, patch, stream, sums)
        asm.place(middle)
        multiply_quad(asm, block, patch, stream, sums)


def multiply_quad(asm: Function, block: Block, patch: Patch, stream: Register, sums: list[Register]) -> None:
    with asm.scope():
        values = patch.load(asm, patch.pointer)
        weights, product = asm.take("weights"), asm.take("product")
        for position, total in enumerate(sums):
            if block.bits == 8:
                load_next(asm, stream, weights)
            else:
                asm("ldrh", weights, at(stream, 2 * position))
            for index in (3, 2, 1):
                asm("lsrs", product, weights, block.bits * index)
                asm("muls", product, values[index])
                asm("add", total, product)
            asm("muls", weights, values[0])
            asm("add", total, weights)
    if block.bits == 4:
        asm("adds", stream, block.quad_bytes)


def telescope(asm: Function, values: list[Register], bits: int) -> None:
    with asm.scope():
        surplus = asm.take("surplus")
        for lower, higher in reversed(list(pairwise(values))):
            asm("lsls", surplus, lower, bits)
            asm("subs", higher, higher, surplus)


def scan(asm: Function, patch: Patch, total: Register, target: Register | None, bits: int, trips: str) -> None:
    """Adds up values that are not telescoped yet. With a target, stores them there once they are."""
    with asm.until(patch.pointer, patch.end, trips):
        values = patch.load(asm, patch.pointer)
        for value in values:
            asm("add", total, value)
        if target:
            telescope(asm, values, bits)
            store_next(asm, target, *values)


def correction_from(asm: Function, block: Block, total: Register) -> Register:
    """A new low register, from what `scan` has added up. A lift that all filters share is multiplied in."""
    asm.move(correction := asm.take("correction"), total)
    asm("negs", correction, correction)
    if not block.has_lifts:
        asm("lsls", correction, correction, block.bits - 1)
    return correction
