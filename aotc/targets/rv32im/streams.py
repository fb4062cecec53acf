"""A tile's constants: a header, a stream of bytes and a stream of words, so that no load is misaligned."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from aotc.asm import Function, Register, at
from aotc.ir import Array
from aotc.kernels.code import Struct
from aotc.kernels.packing import joined
from aotc.kernels.requantize.staircase import Staircase


@dataclass(frozen=True, kw_only=True, eq=False)
class Header(Struct):
    length: int  # of the tile's inner loop
    filters: int  # of the pass
    words_offset: int
    zero_point: int
    low: int
    high: int
    half_steps: int  # the zero point and a half, in those
    low_word: int  # as many of the least output as fill it
    multiplier: int  # with the shift, for a layer that has only one
    shift: int


def with_header(stairs: Staircase, bytes_: Array, words: Array, **fields: int) -> Array:
    offset = Header.nbytes() + bytes_.size + -bytes_.size % 4
    low_word = np.full(4 // stairs.dtype.size, stairs.low, stairs.dtype.numpy).view(np.int32)
    fields |= {"half_steps": 2 * stairs.zero_point + 1, "low_word": int(low_word[0])}
    header = Header(words_offset=offset, zero_point=stairs.zero_point, low=stairs.low, high=stairs.high, **fields)
    return joined(header.as_header(), bytes_.astype(np.int8), words.astype("<i4"))


def open_streams(asm: Function, header: Register, among: Sequence[str] | None = None) -> tuple[Register, Register]:
    """New registers that point to the bytes and to the words."""
    bytes_, words = asm.take("bytes", among=among), asm.take("words", among=among)
    rewind_streams(asm, header, bytes_, words)
    return bytes_, words


def rewind_streams(asm: Function, header: Register, bytes_: Register, words: Register) -> None:
    asm("lw", words, at(header, Header.offset_of("words_offset")))
    asm.add_constant(bytes_, header, Header.nbytes())
    asm("add", words, words, header)
