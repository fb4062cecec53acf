"""The routines that lay out a strip."""

from dataclasses import dataclass
from functools import cache

from aotc.targets.assembly import Register
from aotc.targets.helium.builder import BYTES, VECTOR_BYTES, Builder, Routine, bytes_access
from aotc.targets.thumb import VECTOR

_MAX_UNROLLED_BYTES = 256


@dataclass(frozen=True)
class Cells:
    """One input row's part of each column of a strip."""

    nbytes: int
    repeats: int  # of each byte, for a depth multiplier
    from_step: int
    to_step: int


@cache
def copy_cells(cells: Cells) -> Routine:
    summary = f"Copies {cells.nbytes} bytes to each column of a strip{', repeating each' * (cells.repeats > 1)}."
    asm = Builder("aotc_copy_cells", ["const int8_t *from", "int8_t *to", "int columns"], summary)
    source, target, columns = asm.arguments
    is_unrolled = cells.repeats == 1 and cells.nbytes <= _MAX_UNROLLED_BYTES
    if is_unrolled and _needs_mask(cells.nbytes % VECTOR_BYTES):
        asm.mask(VECTOR_BYTES, asm.constant("rest", cells.nbytes % VECTOR_BYTES))
    with (
        asm.hardware_loop(columns) if is_unrolled else asm.counted_loop(columns),
        asm.stepping(source, cells.from_step),
        asm.stepping(target, cells.to_step),
    ):
        (_copy_unrolled if is_unrolled else _copy_looped if cells.repeats == 1 else _repeat)(asm, cells, source, target)
    return asm.finish()


def _needs_mask(nbytes: int) -> bool:
    return nbytes not in (0, *BYTES)


def _copy_unrolled(asm: Builder, cells: Cells, source: Register, target: Register) -> None:
    for start in range(0, cells.nbytes, VECTOR_BYTES):
        nbytes = min(cells.nbytes - start, VECTOR_BYTES)
        is_masked = _needs_mask(nbytes)
        access = bytes_access(VECTOR_BYTES if is_masked else nbytes, is_aligned=cells.nbytes % 4 == 0)
        with asm.scope():
            data = asm.take("byte") if nbytes == 1 else asm.take("bytes", VECTOR)
            asm.load(access, source, data, is_masked=is_masked)
            asm.store(access, target, data, is_masked=is_masked)


def _copy_looped(asm: Builder, cells: Cells, source: Register, target: Register) -> None:
    with asm.hardware_loop(cells.nbytes, masked_lanes=VECTOR_BYTES):
        asm.load(BYTES[VECTOR_BYTES], source, data := asm.take("bytes", VECTOR))
        asm.store(BYTES[VECTOR_BYTES], target, data)


def _repeat(asm: Builder, cells: Cells, source: Register, target: Register) -> None:
    with asm.hardware_loop(cells.nbytes):
        asm.load(BYTES[1], source, byte := asm.take("byte"))
        left = cells.repeats
        if left >= 4:
            asm("vdup.8", data := asm.take("bytes", VECTOR), byte)
        while left:
            lanes = max(each for each in BYTES if each <= left)
            asm.store(BYTES[lanes], target, byte if lanes == 1 else data)
            left -= lanes


@cache
def fill_bytes() -> Routine:
    asm = Builder("aotc_fill", ["int8_t *to", "int value", "int count"], "memset, for a count of at least 1.")
    target, value, count = asm.arguments
    asm("vdup.8", values := asm.take("values", VECTOR), value)
    with asm.hardware_loop(count, masked_lanes=VECTOR_BYTES):
        asm.store(BYTES[VECTOR_BYTES], target, values)
    return asm.finish()
