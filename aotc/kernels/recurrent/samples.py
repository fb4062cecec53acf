"""The tables from which cells take their activations."""

import numpy as np

from aotc.ir import Array
from aotc.ops.fixed_math import sigmoid_samples

SAMPLES_A_SIDE = 256
TANH_SAMPLES_PER_UNIT = 16
TANH_END = 9  # past which it rounds to 1


def signed_samples() -> Array:
    """Of the logistic function less a half, on both sides of 0, so that no sign need be taken off an argument.

    The reference mirrors its result less one, and rounds that with ties up: which is to round with ties away from 0.
    """
    right = np.pad(sigmoid_samples() - 2**15, (0, 1), "edge")
    return np.concatenate([-right[:0:-1], right]).astype("<i2")


def tanh_samples() -> Array:
    """In float, from 0 up. Each derivative is a polynomial in the sample, and three of them come within 2**-22."""
    return np.tanh(np.arange(TANH_END * TANH_SAMPLES_PER_UNIT + 1) / TANH_SAMPLES_PER_UNIT).astype("<f4")
