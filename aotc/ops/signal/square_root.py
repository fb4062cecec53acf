"""From the energy in each band to its amplitude."""

import math
from dataclasses import dataclass

import numpy as np

from aotc.ir import Array, DType, TensorType, Value, requires
from aotc.ops.signal.frames import FrameByFrame, is_plain, with_frames_of


@dataclass(frozen=True, kw_only=True)
class BandRoot(FrameByFrame):
    """The nearest whole square roots, shifted right by each frame's `bits` modulo 32, which undoes `fft_auto_scale`.

    The root of a number of 32 bits saturates at 16 bits, and any other at 32.
    """

    name = "band_root"
    framed_operands = 2

    @requires("The input is uint64, and `bits` has one plain int32 in place of each frame.")
    def _is_defined(self, x: TensorType, bits: TensorType) -> bool:
        return is_plain(x, DType.UINT64) and bits == with_frames_of(x, 1, DType.INT32)

    def infer(self, x: TensorType, bits: TensorType) -> TensorType:
        return TensorType(x.shape, DType.UINT32)

    def evaluate(self, x: Value, bits: Value) -> Array:
        roots = np.reshape([_root(each) for each in x.data.ravel().tolist()], x.type.shape)
        return np.asarray(roots >> bits.data % 32)


def _root(number: int) -> int:
    return min((math.isqrt(4 * number) + 1) // 2, 0xFFFFFFFF if number >> 32 else 0xFFFF)
