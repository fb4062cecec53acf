"""Making a quiet frame use all the bits of a fixed-point transform."""

from dataclasses import dataclass

import numpy as np

from aotc.ir import Array, DType, TensorType, Value, requires
from aotc.ops.signal.frames import FrameByFrame, is_plain, with_frames_of

_LEAST = DType.INT16.limits[0]


@dataclass(frozen=True, kw_only=True)
class FftAutoScale(FrameByFrame):
    """Each frame shifted left until its greatest magnitude has 15 bits, and by how many bits that was.

    The magnitude of -32768 does not fit. In the Signal library the search starts afresh after such a sample, so that
    those before it may wrap around, and silence is not shifted. The older `microfrontend` library passes over that
    sample, and shifts silence by 15 bits.
    """

    name = "fft_auto_scale"
    microfrontend: bool = False

    @requires("The input is plain int16.")
    def _is_defined(self, x: TensorType) -> bool:
        return is_plain(x, DType.INT16)

    def infer(self, x: TensorType) -> tuple[TensorType, TensorType]:
        return x, with_frames_of(x, 1, DType.INT32)

    def evaluate(self, x: Value) -> tuple[Array, Array]:
        frames = x.data.reshape(-1, x.type.shape[-1]).tolist()
        bits = np.array([self._bits(frame) for frame in frames]).reshape(*x.type.shape[:-1], 1)
        return x.data.astype(np.int32) << bits, bits

    def _bits(self, frame: list[int]) -> int:
        if self.microfrontend:
            return 15 - max(0 if sample == _LEAST else abs(sample) for sample in frame).bit_length()
        peak = 0
        for sample in frame:
            if sample > peak or sample == _LEAST:
                peak = sample
            elif -sample > peak:
                peak = -sample
        return 15 - peak.bit_length() if peak > 0 else 0
