"""Following the noise in each band, taking it away, and setting the band's gain by it."""

from dataclasses import dataclass

import numpy as np

from aotc.ir import Array, DType, Op, TensorType, Value, requires
from aotc.ops.signal.frames import FrameByFrame, is_plain
from aotc.ops.signal.logarithm import normalized

GAIN_TABLE_LENGTH = 125
SNR_BITS, SHRUNK_BITS = 12, 6  # of fraction, in a signal-to-noise ratio and in what `pcan` makes of it
_WORD = 0xFFFFFFFF


@dataclass(frozen=True, kw_only=True)
class SubtractNoise(Op):
    """Follows the noise under each channel from frame to frame, starting from `noise`, and subtracts it.

    An estimate has `extra_bits` more than the signal. The next is `smoothing` times the signal plus `retention` times
    the last, each a pair for the even and the odd channels. With `clamping` it never exceeds the signal. At least
    `floor` times the signal remains. Those factors have `fraction_bits`, and results wrap around in uint32.

    It gives what remains of each frame, and the estimates at each frame.
    """

    name = "subtract_noise"
    smoothing: tuple[int, int]
    retention: tuple[int, int]
    floor: int
    fraction_bits: int
    extra_bits: int
    clamping: bool = False

    @requires("The input is uint32 of `[batch, frames, channels]`, and the noise is uint32 of `[batch, 1, channels]`.")
    def _are_bands(self, x: TensorType, noise: TensorType) -> bool:
        return is_plain(x, DType.UINT32) and x.rank == 3 and noise == x.with_shape((x.shape[0], 1, x.shape[2]))

    @requires("The factors are from 0 to 2**31 - 1, and the numbers of bits from 0 to 31.")
    def _are_in_range(self, x: TensorType, noise: TensorType) -> bool:
        factors, shifts = (*self.smoothing, *self.retention, self.floor), (self.fraction_bits, self.extra_bits)
        return all(0 <= each < 1 << 31 for each in factors) and all(0 <= each < 32 for each in shifts)

    def infer(self, x: TensorType, noise: TensorType) -> tuple[TensorType, TensorType]:
        return x, x

    def evaluate(self, x: Value, noise: Value) -> tuple[Array, Array]:
        signal, estimate = x.data.astype(np.uint64), noise.data[:, 0].astype(np.uint64)
        scaled, estimates = signal << self.extra_bits & _WORD, np.empty_like(signal)
        smoothing, retention = (
            np.resize(np.array(each, np.uint64), x.type.shape[2]) for each in (self.smoothing, self.retention)
        )
        for frame in range(x.type.shape[1]):
            estimate = (scaled[:, frame] * smoothing + estimate * retention) >> self.fraction_bits & _WORD
            estimates[:, frame] = estimate = np.minimum(estimate, scaled[:, frame]) if self.clamping else estimate
        remainder = (scaled - np.minimum(estimates, scaled)) >> self.extra_bits
        return np.maximum(remainder, signal * self.floor >> self.fraction_bits & _WORD), estimates


@dataclass(frozen=True, kw_only=True)
class Pcan(FrameByFrame):
    """Per-channel amplitude normalization: each channel times a gain that depends on its noise, and then shrunk.

    `gains` has those for a noise of 0 and of 1. Then, 4 entries apart, it has the three coefficients of a parabola for
    each octave. The product is shifted right by `shift` bits, to a ratio `r` with 12 bits of fraction. The result has
    6, and is `r * r / 4` below 2 and `r - 1` from there on.
    """

    name = "pcan"
    framed_operands = 2
    shift: int

    @requires("The input and the noise are uint32 of one shape, and `shift` is from 0 to 63.")
    def _are_bands(self, x: TensorType, noise: TensorType, gains: TensorType) -> bool:
        return is_plain(x, DType.UINT32) and noise == x and 0 <= self.shift < 64

    @requires(f"The gains are a vector of at least {GAIN_TABLE_LENGTH} plain int16.")
    def _covers_every_octave(self, x: TensorType, noise: TensorType, gains: TensorType) -> bool:
        return is_plain(gains, DType.INT16) and gains.rank == 1 and gains.elements >= GAIN_TABLE_LENGTH

    def infer(self, x: TensorType, noise: TensorType, gains: TensorType) -> TensorType:
        return x

    def evaluate(self, x: Value, noise: Value, gains: Value) -> Array:
        bits, place = normalized(noise.data, 10)
        constant, linear, square = np.moveaxis(parabolas(gains.data).astype(np.int64)[bits], -1, 0)
        gain = constant + (((square * place >> 5) + (linear << 5)) * place + (1 << 14) >> 15)
        ratio = x.data.astype(np.uint64) * gain.astype(np.int16).astype(np.uint32) >> self.shift & _WORD
        low, high = ratio * ratio >> 2 + 2 * SNR_BITS - SHRUNK_BITS, ratio >> SNR_BITS - SHRUNK_BITS
        return np.asarray(np.where(ratio < 2 << SNR_BITS, low, high - (1 << SHRUNK_BITS)))


def parabolas(gains: Array) -> Array:
    """From `pcan`'s table, the constant, linear and square terms for a noise of each length from 0 to 32 bits."""
    octaves = gains[np.add.outer(np.arange(2, GAIN_TABLE_LENGTH, 4), range(3))]
    return np.asarray(np.concatenate([np.pad(gains[:2, None], [(0, 0), (0, 2)]), octaves]))
