"""The power in each bin of a spectrum."""

from dataclasses import dataclass

import numpy as np

from aotc.ir import Array, DType, TensorType, Value, requires
from aotc.ops.signal.frames import FrameByFrame, is_plain, with_frames_of


@dataclass(frozen=True, kw_only=True)
class Energy(FrameByFrame):
    """The squared magnitudes of the bins from `start` up to but excluding `end`. The others are 0.

    Those of int16 are uint32.
    """

    name = "energy"
    start: int
    end: int

    @requires("The input is float32 or plain int16, laid out as by `rfft`, and has those bins.")
    def _is_defined(self, x: TensorType) -> bool:
        has_bins = x.shape[-1] % 2 == 0 and 0 <= self.start < self.end <= x.shape[-1] // 2
        return is_plain(x, DType.INT16, DType.FLOAT32) and has_bins

    def infer(self, x: TensorType) -> TensorType:
        return with_frames_of(x, x.shape[-1] // 2, DType.UINT32 if x.dtype.is_integer else x.dtype)

    def evaluate(self, x: Value) -> Array:
        squares = np.square(x.data.astype(np.int64) if x.type.dtype.is_integer else x.data)
        bins = np.arange(x.type.shape[-1] // 2)
        return np.where((self.start <= bins) & (bins < self.end), squares[..., ::2] + squares[..., 1::2], 0)
