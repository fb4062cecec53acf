"""The power in each bin of a spectrum."""

from dataclasses import dataclass

import numpy as np

from aotc.ir import Array, DType, TensorType, Value, requires
from aotc.ops.signal.frames import FrameByFrame, is_plain, with_frames_of


@dataclass(frozen=True, kw_only=True)
class Energy(FrameByFrame):
    """The squared magnitudes of the bins from `start` up to but excluding `end`, as uint32. The others are 0."""

    name = "energy"
    start: int
    end: int

    @requires("The input is plain int16, with each bin's real part and then its imaginary one, and has those bins.")
    def _is_defined(self, x: TensorType) -> bool:
        return is_plain(x, DType.INT16) and x.shape[-1] % 2 == 0 and 0 <= self.start < self.end <= x.shape[-1] // 2

    def infer(self, x: TensorType) -> TensorType:
        return with_frames_of(x, x.shape[-1] // 2, DType.UINT32)

    def evaluate(self, x: Value) -> Array:
        squares, bins = x.data.astype(np.int64) ** 2, np.arange(x.type.shape[-1] // 2)
        return np.where((self.start <= bins) & (bins < self.end), squares[..., ::2] + squares[..., 1::2], 0)
