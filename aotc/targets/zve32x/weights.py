"""How weights lie in flash, and how they come into lanes.

Bytes meet bytes in 16-bit sums, which are added to the 32-bit ones after each *run* of taps: as many as the weights
prove safe. If either factor needs more than a byte, the weights are widened and the products go straight into words.
"""

from dataclasses import dataclass

import numpy as np

from aotc.asm import Register
from aotc.asm.zve32x import Vectors
from aotc.ir import Array, DType
from aotc.kernels.linear_tiles import LinearMicroKernel, WeightFormat
from aotc.kernels.packing import nibbles, pad_to_multiple

ACTIVATIONS = (DType.INT8, DType.INT16)
WEIGHTS = (WeightFormat.NIBBLES, WeightFormat.BYTES, WeightFormat.OFFSET_BYTES)


@dataclass(frozen=True)
class Factors:
    input_bytes: int
    weights: WeightFormat
    run: int  # 0 if the weights are widened

    @classmethod
    def of(cls, micro: LinearMicroKernel, longest_run: int, period: int = 0) -> "Factors":
        size, weights = micro.layer.input.type.dtype.size, micro.weight_format
        are_bytes = size == 1 and weights is not WeightFormat.OFFSET_BYTES
        return cls(size, weights, micro.short_run(longest_run, period) if are_bytes else 0)

    @property
    def bits(self) -> int:
        """Of the lanes that are multiplied."""
        return 8 if self.run else 16

    def stored_rows(self, taps: int) -> int:
        return -(-taps // 2) if self.weights is WeightFormat.NIBBLES else taps


def stored_weights(micro: LinearMicroKernel) -> Array:
    """Bytes `[i, filter]`: any zero points, then each tap or each pair of taps."""
    if micro.weight_format is WeightFormat.NIBBLES:
        taps = pad_to_multiple(micro.matrix.T, 2)
        return nibbles(taps[0::2], taps[1::2])
    if micro.weight_format is WeightFormat.OFFSET_BYTES:
        return np.vstack([-micro.offsets, micro.matrix.T - micro.offsets])
    return micro.matrix.T


class WeightReader:
    """For a block of `count` filters. It takes registers in the scope in which it is made."""

    def __init__(self, vectors: Vectors, factors: Factors, pointer: Register, count: Register) -> None:
        self.vectors, self.asm, self.factors, self.count = vectors, vectors.asm, factors, count
        self.zero_points = None
        if factors.weights is WeightFormat.OFFSET_BYTES:
            self._load(zero_points := vectors.group("zero_points", 16), pointer)
            self.asm("add", pointer, pointer, count)
            self.zero_points = zero_points

    def load(self, weights: Register, pointer: Register, tap: int, taps: int) -> None:
        """Leaves lanes of the factors' width in force, and the pointer at what the next of so many taps needs."""
        asm, bits, are_nibbles = self.asm, self.factors.bits, self.factors.weights is WeightFormat.NIBBLES
        self._load(weights, pointer)
        if not are_nibbles or tap % 2 or tap + 1 == taps:
            asm("add", pointer, pointer, self.count)
        if are_nibbles and tap % 2:
            asm("vsll.vi", weights, weights, bits - 4)
        if are_nibbles:
            asm("vsra.vi", weights, weights, bits - 4 if tap % 2 else 4)
        if self.zero_points:
            asm("vsub.vv", weights, weights, self.zero_points)

    def _load(self, lanes: Register, pointer: Register) -> None:
        self.vectors.elements(self.factors.bits)
        self.vectors.load_as(self.factors.bits, lanes, pointer, 8)
