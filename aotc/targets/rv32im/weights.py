"""How each format of weights lies in a tile's stream of bytes."""

import numpy as np

from aotc.asm import Function, Register
from aotc.ir import Array
from aotc.kernels.linear_tiles import LinearMicroKernel, WeightFormat
from aotc.kernels.packing import nibbles, pad_to_multiple

FORMATS = (WeightFormat.BYTES, WeightFormat.NIBBLES, WeightFormat.OFFSET_BYTES)


def stored_weights(micro: LinearMicroKernel, filters: Array) -> tuple[Array, Array]:
    """`[filter, i]`, and a column to subtract from them. That is `[filter, 0]` for weights with no zero point."""
    if micro.weight_format is not WeightFormat.OFFSET_BYTES:
        return micro.matrix[filters], np.zeros((len(filters), 0), np.int16)
    offsets = micro.offsets[filters, None]
    return micro.matrix[filters] - offsets, -offsets


def packed(weights: Array, weight_format: WeightFormat) -> Array:
    """Nibbles pair up along the last axis, with the first of each pair in the low half."""
    if weight_format is not WeightFormat.NIBBLES:
        return weights
    weights = pad_to_multiple(weights, 2, axis=-1)
    return nibbles(weights[..., 1::2], weights[..., 0::2])


def side_by_side(*parts: Array) -> Array:
    """`[tile, ...]` each, as `[tile, byte]`."""
    return np.column_stack([part.reshape(len(part), -1) for part in parts])


def extract_nibble(asm: Function, weight: Register, byte: Register, is_high: bool) -> None:
    """From a byte that was loaded with its sign."""
    if is_high:
        asm("srai", weight, byte, 4)
    else:
        asm("slli", weight, byte, 28)
        asm("srai", weight, weight, 28)
