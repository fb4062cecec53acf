"""How weights lie in flash, and the instructions that bring them into lanes."""

from collections.abc import Sequence

import numpy as np

from aotc.asm import Function, Register
from aotc.asm.helium import LOAD_WORDS, LOADS, VECTOR_BYTES
from aotc.ir import Array
from aotc.kernels.linear_tiles import WeightFormat
from aotc.kernels.packing import as_bytes, nibbles, pad_to_multiple


def pack_vectors(vectors: Sequence[Array], stored: WeightFormat) -> list[Array]:
    """From weights `[tile, lane]` to bytes `[tile, :]`. A short vector is only filled up to a word.

    Two vectors of nibbles share their bytes, and the first has the high halves.
    """
    if stored is WeightFormat.NIBBLES:
        vectors = list(map(nibbles, vectors[::2], [*vectors[1::2], np.zeros_like(vectors[-1])]))
    dtype = np.int16 if stored is WeightFormat.HALFWORDS else np.int8
    return [pad_to_multiple(as_bytes(each, dtype), 4, axis=1) for each in vectors]


class WeightReader:
    """Reads packed vectors in their order."""

    def __init__(self, asm: Function, constants: Register, stored: WeightFormat, lanes: int) -> None:
        self.asm, self.constants, self.lanes = asm, constants, lanes
        self._are_nibbles = stored is WeightFormat.NIBBLES
        self._nbytes = lanes * (2 if stored is WeightFormat.HALFWORDS else 1)  # of a whole vector

    def load(self, weights: Register, index: int, length: int | None = None) -> None:
        """Only the parity of the index matters. Lanes past a short vector's `length` may hold anything."""
        asm, bits = self.asm, 128 // self.lanes
        nbytes = self._nbytes if length is None else length + -length % 4
        is_high = self._are_nibbles and index % 2 == 0
        with asm.stepping(self.constants, 0 if is_high else nbytes):
            asm.stream(LOAD_WORDS if self._nbytes == VECTOR_BYTES else LOADS[1][self.lanes], weights, self.constants)
        if is_high:
            asm(f"vshr.s{bits}", weights, weights, 4)
        elif self._are_nibbles:
            asm(f"vshl.i{bits}", weights, weights, bits - 4)
            asm(f"vshr.s{bits}", weights, weights, bits - 4)

    def unread(self) -> None:
        """Goes back before a whole vector with an even index."""
        self.asm.skip(self.constants, 0 if self._are_nibbles else -self._nbytes)

    def finish(self, count: int) -> None:
        """After so many whole vectors, moves past any nibbles that are left over."""
        self.asm.skip(self.constants, self._nbytes * (self._are_nibbles and count % 2))
