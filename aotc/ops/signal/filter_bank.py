"""Gathering the bins of a spectrum into bands."""

from dataclasses import dataclass

import numpy as np

from aotc.ir import Array, DType, TensorType, Value, requires
from aotc.ops.float_error import magnitudes, sum_error
from aotc.ops.signal.frames import FrameByFrame, is_plain, with_frames_of


@dataclass(frozen=True, kw_only=True)
class FilterBank(FrameByFrame):
    """For each channel, the sum of a frame's bins times that channel's weights.

    Integers give uint64, which wraps around. The zeros on both sides of a channel's band take neither time nor flash.
    """

    name = "filter_bank"

    @requires("The input is uint32 and the weights are plain int16, or both are float32. They are `[channels, bins]`.")
    def _is_defined(self, x: TensorType, weights: TensorType) -> bool:
        are_integers = is_plain(x, DType.UINT32) and is_plain(weights, DType.INT16)
        return (are_integers or x.dtype is weights.dtype is DType.FLOAT32) and weights.shape[1:] == x.shape[-1:]

    def infer(self, x: TensorType, weights: TensorType) -> TensorType:
        return with_frames_of(x, weights.shape[0], DType.UINT64 if x.dtype.is_integer else x.dtype)

    def evaluate(self, x: Value, weights: Value) -> Array:
        wide = np.int64 if x.type.dtype.is_integer else np.float64
        return x.data.astype(wide) @ weights.data.astype(wide).T

    def is_exact(self, x: TensorType, weights: TensorType) -> bool:
        return x.dtype.is_integer

    def rounding_error(self, x: Value, weights: Value) -> Array:
        return sum_error(magnitudes(x).data @ magnitudes(weights).data.T, x.type.shape[-1])
