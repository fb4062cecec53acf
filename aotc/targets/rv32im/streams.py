"""A tile's constants: a header, a stream of bytes and a stream of words, so that no load is misaligned."""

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
    multiplier: int  # with the shift, for a layer that has only one
    shift: int


def with_header(stairs: Staircase, bytes_: Array, words: Array, **fields: int) -> Array:
    offset = Header.nbytes() + bytes_.size + -bytes_.size % 4
    header = Header(words_offset=offset, zero_point=stairs.zero_point, low=stairs.low, high=stairs.high, **fields)
    return joined(header.as_header(), bytes_.astype(np.int8), words.astype("<i4"))


def open_streams(asm: Function, header: Register) -> tuple[Register, Register]:
    """New registers that point to the bytes and to the words."""
    bytes_, words = asm.take("bytes"), asm.take("words")
    rewind_streams(asm, header, bytes_, words)
    return bytes_, words


def rewind_streams(asm: Function, header: Register, bytes_: Register, words: Register) -> None:
    asm("lw", words, at(header, Header.offset_of("words_offset")))
    asm.add_constant(bytes_, header, Header.nbytes())
    asm("add", words, words, header)
