"""How weights lie in flash, and the instructions that bring them into lanes."""

from collections.abc import Sequence
from enum import Enum, auto

import numpy as np

from aotc.ir import Array, DType
from aotc.kernels.contract import require
from aotc.kernels.linear import LinearLayer
from aotc.kernels.packing import pad_to_multiple
from aotc.targets.assembly import Register
from aotc.targets.helium.builder import WORDS, Builder, bytes_access
from aotc.targets.helium.requantize import as_bytes


class Packing(Enum):
    NIBBLES = auto()  # two vectors share their bytes, and the first has the high halves
    BYTES = auto()
    HALFWORDS = auto()  # for eight lanes

    @classmethod
    def of(cls, layer: LinearLayer) -> "Packing":
        if layer.weight_dtype is DType.INT4:
            require(layer.weights.min() >= -8 and layer.weights.max() < 8, "Weights of 4 bits have no zero point.")
            return cls.NIBBLES
        return cls.BYTES if layer.has_int8_weights else cls.HALFWORDS

    def pack(self, vectors: Sequence[Array]) -> list[Array]:
        """From weights `[tile, lane]` to bytes `[tile, :]`. A short vector is only filled up to a word."""
        if self is Packing.NIBBLES:
            lows = [*vectors[1::2], np.zeros_like(vectors[-1])]
            vectors = [high << 4 | low & 0xF for high, low in zip(vectors[::2], lows, strict=False)]
        dtype = np.int16 if self is Packing.HALFWORDS else np.int8
        return [pad_to_multiple(as_bytes(each, dtype), 4, axis=1) for each in vectors]


class WeightReader:
    """Reads packed vectors in their order."""

    def __init__(self, asm: Builder, constants: Register, packing: Packing, lanes: int) -> None:
        self.asm, self.constants, self.packing, self.lanes = asm, constants, packing, lanes
        self._access = WORDS if packing is Packing.HALFWORDS else bytes_access(lanes, is_aligned=True)

    def load(self, vector: Register, index: int, length: int | None = None) -> None:
        """Only the parity of the index matters. Lanes past a short vector's `length` may hold anything."""
        asm, bits = self.asm, 128 // self.lanes
        nbytes = self._access.nbytes if length is None else length + -length % 4
        is_high = self.packing is Packing.NIBBLES and index % 2 == 0
        with asm.stepping(self.constants, 0 if is_high else nbytes):
            asm.load(self._access, self.constants, vector)
        if is_high:
            asm(f"vshr.s{bits}", vector, vector, 4)
        elif self.packing is Packing.NIBBLES:
            asm(f"vshl.i{bits}", vector, vector, bits - 4)
            asm(f"vshr.s{bits}", vector, vector, bits - 4)

    def unread(self) -> None:
        """Goes back before a whole vector with an even index."""
        self.asm.advance(self.constants, 0 if self.packing is Packing.NIBBLES else -self._access.nbytes)

    def finish(self, count: int) -> None:
        """After so many whole vectors, moves past any nibbles that are left over."""
        self.asm.advance(self.constants, self._access.nbytes * (self.packing is Packing.NIBBLES and count % 2))
