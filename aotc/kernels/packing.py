"""Lays out constants in the order in which a tile reads them."""

import numpy as np

from aotc.ir import Array


def pad_to_multiple(array: Array, multiple: int, axis: int = 0) -> Array:
    """With zeros appended along an axis."""
    shape = list(array.shape)
    shape[axis] = -shape[axis] % multiple
    return np.concatenate([array, np.zeros(shape, array.dtype)], axis) if shape[axis] else array


def even_share(total: int, most: int) -> int:
    """The size of the parts when there are as few as can be, and all but the last are alike."""
    parts = -(-total // most)
    return -(-total // parts)


def as_bytes(values: Array, dtype: type[np.integer] = np.int8) -> Array:
    """Wraps the values into the type, and spreads its bytes along the last axis."""
    return np.ascontiguousarray(np.asarray(values).astype(np.dtype(dtype).newbyteorder("<"))).view(np.int8)


def in_tiles(matrix: Array, channels: int) -> Array:
    """`[filter, i]` as `[tile, i, filter of the tile]`. Filters of zeros fill up the last."""
    tiles = -(-len(matrix) // channels)
    return pad_to_multiple(matrix, channels).reshape(tiles, channels, matrix.shape[1]).transpose(0, 2, 1)


def nibbles(high: Array, low: Array) -> Array:
    """Two 4-bit values in each byte."""
    return np.asarray(high << 4 | low & 0xF).astype(np.int8)


def joined(*parts: Array) -> Array:
    """Bytes one after another, with each part filled up to a word."""
    return np.concatenate([pad_to_multiple(np.ascontiguousarray(each).view(np.int8).ravel(), 4) for each in parts])
