"""Gathering the bins of a spectrum into bands."""

from dataclasses import dataclass

import numpy as np

from aotc.ir import Array, DType, TensorType, Value, requires
from aotc.ops.signal.frames import FrameByFrame, is_plain, with_frames_of


@dataclass(frozen=True, kw_only=True)
class FilterBank(FrameByFrame):
    """For each channel, the sum of a frame's bins times that channel's weights, as uint64. It wraps around.

    The zeros on both sides of a channel's band take neither time nor flash.
    """

    name = "filter_bank"

    @requires("The input is uint32, and the weights are plain int16 of `[channels, bins]`.")
    def _is_defined(self, x: TensorType, weights: TensorType) -> bool:
        return is_plain(x, DType.UINT32) and is_plain(weights, DType.INT16) and weights.shape[1:] == x.shape[-1:]

    def infer(self, x: TensorType, weights: TensorType) -> TensorType:
        return with_frames_of(x, weights.shape[0], DType.UINT64)

    def evaluate(self, x: Value, weights: Value) -> Array:
        return x.data.astype(np.int64) @ weights.data.astype(np.int64).T
