"""Random quantization and shapes for the tests of arithmetic operators."""

import numpy as np
from hypothesis import strategies as st

shapes = st.lists(st.integers(1, 5), min_size=1, max_size=5).map(tuple)


def quantization(rng, dtype="int8", reach=8.0):
    """(dtype, scale, zero point) for real numbers of up to about `reach`. Plain types get the name alone."""
    if dtype not in ("int8", "uint8", "int16"):
        return (dtype,)
    limits = np.iinfo(dtype)
    scale = float(np.float32(reach * 2.0 ** (1 - limits.bits + rng.uniform(-2, 2))))
    return dtype, scale, 0 if dtype == "int16" else int(rng.integers(limits.min, limits.max + 1))


def broadcast_source(rng, shape):
    """A shape that broadcasts to `shape`."""
    if rng.random() < 0.3:
        return tuple(shape)
    return tuple(np.where(rng.random(len(shape)) < 0.6, shape, 1).tolist()[rng.integers(len(shape)) :])


def every_value(dtype):
    return np.arange(np.iinfo(dtype).min, np.iinfo(dtype).max + 1).astype(dtype)
