"""Winograd's F(2x2, 3x3) in integers, which is exact: 16 products give four outputs that would take 36.

For each input channel, a 4x4 tile `d` of stored values (padding is the zero point) becomes `INPUT @ d @ INPUT.T`. Each
of its 16 positions is multiplied by that position's weights and summed over the channels, which gives `m`. Then
`OUTPUT @ m @ OUTPUT.T` is the 2x2 sums without the folded bias, shifted left by `SCALE_BITS`. All may wrap at 32 bits.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from aotc.ir import Array, DType
from aotc.kernels.contract import Job, require
from aotc.kernels.linear import LinearLayer, linear_layer

INPUT = np.array([[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]])
FILTER = np.array([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]])  # twice the usual one, which has halves
OUTPUT = np.array([[1, 1, 1, 0], [0, 1, -1, -1]])
SCALE_BITS = 2
POSITIONS = 16


@dataclass(frozen=True, eq=False)
class Winograd:
    """Transformed inputs lie within ±512 and transformed weights within ±2295, so both fit 16 bits."""

    layer: LinearLayer

    @cached_property
    def weights(self) -> Array:
        """int16 `[filter, 4, 4, channel]`."""
        return np.asarray(np.einsum("ai,fijc,bj->fabc", FILTER, self.layer.weights, FILTER).astype(np.int16))


def winograd(job: Job) -> Winograd:
    """For `Job.shared`."""
    layer = job.shared(linear_layer)
    geometry, sums = layer.geometry, layer.sum_range
    require((geometry.kernel_height, geometry.kernel_width) == (3, 3), "The window is 3x3.")
    steps = geometry.stride_y, geometry.stride_x, geometry.dilation_y, geometry.dilation_x
    require(steps == (1, 1, 1, 1), "The window has no stride or dilation.")
    require(layer.groups == 1, "Every filter reads every channel.")
    require(layer.input.type.dtype is DType.INT8, "The input is int8.")
    require(layer.weight_dtype is not DType.INT4, "The weights are not packed in nibbles.")
    require(np.abs(layer.weights).max() <= 255, "The weights are bytes, less any zero point.")
    require(max(-sums.low.min(), sums.high.max()) < 2 ** (31 - SCALE_BITS), "Four times any sum fits int32.")
    return Winograd(layer)
