"""Tapering a frame before its transform."""

from dataclasses import dataclass

import numpy as np

from aotc.ir import Array, DType, TensorType, Value, requires
from aotc.ops.signal.frames import FrameByFrame, is_plain


@dataclass(frozen=True, kw_only=True)
class ApplyWindow(FrameByFrame):
    """Each frame times `weights`, shifted right by `shift` bits. That rounds down, and the result saturates."""

    name = "apply_window"
    shift: int

    @requires("The operands are plain int16, with a weight for each sample of a frame, and `shift` is from 0 to 31.")
    def _is_defined(self, x: TensorType, weights: TensorType) -> bool:
        is_int16 = is_plain(x, DType.INT16) and is_plain(weights, DType.INT16)
        return is_int16 and weights.shape == x.shape[-1:] and 0 <= self.shift < 32

    def infer(self, x: TensorType, weights: TensorType) -> TensorType:
        return x

    def evaluate(self, x: Value, weights: Value) -> Array:
        products: Array = x.data.astype(np.int32) * weights.data
        return (products >> self.shift).clip(*DType.INT16.limits)

    def multiplications(self, x: TensorType, weights: TensorType) -> int:
        return x.elements
