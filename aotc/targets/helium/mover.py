"""Fills and copies in whole vectors, at any alignment, and the strategies that lay out windows with them."""

from functools import cache, partial

from aotc.asm import VECTOR, Function, Register, Routine
from aotc.asm.helium import HELIUM, LOAD_WORDS, LOADS, STORE_WORDS, STORES, VECTOR_BYTES, hardware_loop, mask, stream
from aotc.kernels.windows import COPY_PARAMETERS, FILL_PARAMETERS, Cells, Mover, Sequence, Strips

_MAX_UNROLLED_BYTES = 256
_AMPLE_SCRATCH_BYTES = 1792
_LOADS, _STORES = {1: "ldrb", **LOADS[1]}, {1: "strb", **STORES[1]}  # by their bytes


@cache
def _fill() -> Routine:
    asm = Function(HELIUM, "aotc_fill", FILL_PARAMETERS, "Fills bytes with the element that a word repeats.")
    to, word, nbytes = asm.arguments
    asm("vdup.32", words := asm.take("words", VECTOR), word)
    with hardware_loop(asm, nbytes, masked_lanes=VECTOR_BYTES):
        asm.stream(_STORES[VECTOR_BYTES], words, to)
    return asm.finish()


@cache
def _copy(cells: Cells) -> Routine:
    summary = f"Copies cells of {cells.nbytes} bytes{', repeating each byte' * (cells.repeats > 1)}."
    asm = Function(HELIUM, "aotc_copy", COPY_PARAMETERS, summary)
    source, to, count = asm.arguments
    is_unrolled = cells.repeats == 1 and cells.nbytes <= _MAX_UNROLLED_BYTES
    if is_unrolled and _needs_mask(cells.nbytes % VECTOR_BYTES):
        mask(asm, VECTOR_BYTES, asm.constant("rest", cells.nbytes % VECTOR_BYTES))
    with (
        hardware_loop(asm, count) if is_unrolled else asm.counted(count, "cells"),
        asm.stepping(source, cells.from_step),
        asm.stepping(to, cells.to_step),
    ):
        (_copy_unrolled if is_unrolled else _copy_looped if cells.repeats == 1 else _repeat)(asm, cells, source, to)
    return asm.finish()


def _needs_mask(nbytes: int) -> bool:
    return nbytes not in (0, *_LOADS)


def _copy_unrolled(asm: Function, cells: Cells, source: Register, to: Register) -> None:
    for start in range(0, cells.nbytes, VECTOR_BYTES):
        nbytes = min(cells.nbytes - start, VECTOR_BYTES)
        is_masked = _needs_mask(nbytes)
        lanes = VECTOR_BYTES if is_masked else nbytes
        are_words = lanes == VECTOR_BYTES and cells.is_aligned
        with asm.scope():
            data = asm.take("byte") if nbytes == 1 else asm.take("bytes", VECTOR)
            stream(asm, LOAD_WORDS if are_words else _LOADS[lanes], data, source, is_masked)
            stream(asm, STORE_WORDS if are_words else _STORES[lanes], data, to, is_masked)


def _copy_looped(asm: Function, cells: Cells, source: Register, to: Register) -> None:
    with hardware_loop(asm, cells.nbytes, masked_lanes=VECTOR_BYTES):
        asm.stream(_LOADS[VECTOR_BYTES], data := asm.take("bytes", VECTOR), source)
        asm.stream(_STORES[VECTOR_BYTES], data, to)


def _repeat(asm: Function, cells: Cells, source: Register, to: Register) -> None:
    if cells.repeats in (2, 4):  # a lane for each byte, which fills it by doubling
        lanes = VECTOR_BYTES // cells.repeats
        with hardware_loop(asm, cells.nbytes, masked_lanes=lanes):
            asm.stream(_LOADS[lanes], data := asm.take("bytes", VECTOR), source)
            for bits in (8, 16)[: cells.repeats // 2]:
                asm(f"vsli.{2 * bits}", data, data, bits)
            asm.stream(STORES[cells.repeats][lanes], data, to)
        return
    with hardware_loop(asm, cells.nbytes):
        asm.stream("ldrb", byte := asm.take("byte"), source)
        left = cells.repeats
        if left >= 4:
            asm("vdup.8", data := asm.take("bytes", VECTOR), byte)
        while left:
            lanes = max(each for each in _STORES if each <= left)
            asm.stream(_STORES[lanes], byte if lanes == 1 else data, to)
            left -= lanes


MOVER = Mover(_fill, _copy)
STRIPS = (
    partial(Strips, mover=MOVER, budget=_AMPLE_SCRATCH_BYTES),
    partial(Strips, mover=MOVER, budget=0),  # for when RAM matters most
)
COPIED = (partial(Sequence, mover=MOVER, budget=_AMPLE_SCRATCH_BYTES), *STRIPS)
