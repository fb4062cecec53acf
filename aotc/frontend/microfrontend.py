"""The front end that TensorFlow's small speech models are trained with, as a graph from samples to features.

It exists twice: as the `microfrontend` library, which ESPHome runs, and as Signal operators in TFLite Micro's
`micro_speech`. Their tables come from float32 arithmetic whose last bits decide a few entries, so each rounding is
kept here, and none is left to this machine's float32 functions.
"""

import math
from dataclasses import dataclass

import numpy as np

from aotc.ir import Array, DType, Graph, GraphBuilder, Op, Shape, State, Tensor, TensorType
from aotc.ops.conversion import Cast
from aotc.ops.movement import Concat, Reinterpret, Slice
from aotc.ops.plain import Arithmetic, Minimum, Operation
from aotc.ops.signal.auto_scale import FftAutoScale
from aotc.ops.signal.energy import Energy
from aotc.ops.signal.fft import Rfft
from aotc.ops.signal.filter_bank import FilterBank
from aotc.ops.signal.framing import Frame
from aotc.ops.signal.logarithm import BandLog
from aotc.ops.signal.noise import GAIN_TABLE_LENGTH, SNR_BITS, Pcan, SubtractNoise
from aotc.ops.signal.square_root import BandRoot
from aotc.ops.signal.window import ApplyWindow

SAMPLE_RATE, FRAME_SAMPLES, CHANNELS = 16000, 480, 40
FEATURE_SCALE = 10 / 256  # the real number that models are trained on, for an integer feature of 1
BYTE_SCALE = FEATURE_SCALE * 666 / 256  # and for one step of a byte

_FFT_LENGTH, _LOWEST_HZ, _HIGHEST_HZ = 512, 125, 7500
_WEIGHT_BITS, _NOISE_BITS, _SMOOTHING_BITS, _GAIN_BITS = 12, 10, 14, 21
_CORRECTION_BITS = 3  # that the transform's division takes from an amplitude, less those that the weights add
_SMOOTHING, _FLOOR = (0.025, 0.06), 0.05
_GAIN_OFFSET, _GAIN_STRENGTH = np.float32(80), np.float32(0.95)
_LOG_SCALE = 64
_LN_2_HEAD = 0x58B8C / (1 << 19)  # so short that its multiples are exact


@dataclass(frozen=True)
class Microfrontend:
    step: int  # samples from one frame to the next
    is_signal: bool  # whether it is made of the Signal operators
    takes_clips: bool  # whether a model without state gets a whole clip, which owes nothing to earlier runs

    def graph(self, frames: int, is_stream: bool, byte: DType | None) -> Graph:
        """Its features are `[1, frames, channels]`: plain bytes of that type, or else int16 with their scale."""
        builder, states = GraphBuilder(), list[State]()
        overlap = FRAME_SAMPLES - self.step

        def stage(name: str, op: Op, *inputs: Tensor | Array) -> tuple[Tensor, ...]:
            label = f"features/{name}"
            operands = [each if isinstance(each, Tensor) else Tensor.constant(label, each) for each in inputs]
            return builder.add_node(op, operands, [label], [label]).outputs

        def at_rest(name: str, shape: Shape, dtype: DType) -> Tensor:
            zeros = np.zeros(shape, dtype.numpy)
            return Tensor(f"features/{name}", TensorType(zeros.shape, dtype), None if is_stream else zeros)

        def keep(current: Tensor, next: Tensor) -> None:
            states.append(State(current, next, np.zeros(current.shape, current.type.dtype.numpy)))

        x = builder.input("samples", TensorType((1, frames * self.step + (0 if is_stream else overlap)), DType.INT16))
        if is_stream:
            history = at_rest("history", (1, overlap), DType.INT16)
            (x,) = stage("frames", Concat(), history, x)
            keep(history, *stage("history", Slice(starts=(0, frames * self.step), shape=history.shape), x))
        (x,) = stage("frames", Frame(length=FRAME_SAMPLES, step=self.step), x)
        (x,) = stage(
            "window", ApplyWindow(shift=_WEIGHT_BITS), x, _hann_window(np.float64 if self.is_signal else np.float32)
        )
        x, bits = stage("scale", FftAutoScale(microfrontend=not self.is_signal), x)
        (x,) = stage("fft", Rfft(length=_FFT_LENGTH), x)
        weights, bins = _mel_weights(rounding=0 if self.is_signal else 0.5)
        (x,) = stage("energy", Energy(start=bins.start, end=bins.stop), x)
        (x,) = stage("filter_bank", FilterBank(), x, weights)
        (x,) = stage("root", BandRoot(), x, bits)
        noise = at_rest("noise", (1, 1, CHANNELS), DType.UINT32)
        x, estimates = stage("noise", _noise_subtraction(), x, noise)
        if is_stream:
            keep(noise, *stage("noise", Slice(starts=(0, frames - 1, 0), shape=noise.shape), estimates))
        (x,) = stage("pcan", Pcan(shift=_GAIN_BITS - _CORRECTION_BITS - SNR_BITS), x, estimates, _gains())
        (x,) = stage("log", BandLog(scale=_LOG_SCALE, shift=_CORRECTION_BITS), x)
        for op, *numbers in _to_bytes(byte) if byte else [(Reinterpret(scale=FEATURE_SCALE),)]:
            (x,) = stage("output", op, x, *(np.array(each, np.int32) for each in numbers))
        return builder.finish({"features": x}, states)


MICROFRONTENDS = {
    "microwakeword": Microfrontend(step=160, is_signal=False, takes_clips=False),
    "micro_speech": Microfrontend(step=320, is_signal=True, takes_clips=True),
}


def _to_bytes(dtype: DType) -> list[tuple[Op, *tuple[int, ...]]]:
    """Operators with their constant operands. No feature is negative."""
    add, (least, most) = Arithmetic(operation=Operation.ADD), dtype.limits
    scaled = (Arithmetic(operation=Operation.MUL), 256), (add, 333), (Arithmetic(operation=Operation.DIV), 666)
    return [(Cast(dtype=DType.INT32),), *scaled, (add, least), (Minimum(), most), (Cast(dtype=dtype),)]


def _hann_window(real: type[np.floating]) -> Array:
    phases = real(2 * math.pi) / FRAME_SAMPLES * (np.arange(FRAME_SAMPLES, dtype=real) + 0.5)
    cosines = np.array(list(map(math.cos, phases)), real)
    return np.asarray((0.5 - 0.5 * cosines) * (1 << _WEIGHT_BITS) + 0.5, np.int16)


def _log1p(x: np.float32) -> np.float32:
    """With the roundings of fdlibm's method, which ESP-IDF's C library has, and which are not always to the nearest.

    It takes `1 + x` as `2**octaves * (1 + f)`, and sums the series of `log(1 + f) = 2 * atanh(f / (2 + f))`.
    """
    whole = 1 + x
    octaves = round(math.log2(whole))
    f, lost = (whole / (1 << octaves) - 1, (1 - (whole - x)) / whole) if octaves else (x, np.float32(0))
    s, half_square = f / (2 + f), f * f / 2
    series = np.float32(sum(2 * float(s) ** power / (power + 1) for power in range(2, 16, 2)))
    small = s * (half_square + series) + (octaves * np.float32(math.log(2) - _LN_2_HEAD) + lost)
    return np.float32(octaves * _LN_2_HEAD) - (half_square - small - f)


def _mel(hertz: float) -> np.float32:
    return 1127 * _log1p(np.float32(hertz) / 700)


def _mel_weights(rounding: float) -> tuple[Array, range]:
    """Triangles whose corners are evenly spaced in mels, and the bins that they cover."""
    spacing, bin_hz = (_mel(_HIGHEST_HZ) - _mel(_LOWEST_HZ)) / np.float32(CHANNELS + 1), SAMPLE_RATE / _FFT_LENGTH
    corners = _mel(_LOWEST_HZ) + spacing * np.arange(CHANNELS + 2, dtype=np.float32)
    mels = np.array([_mel(index * bin_hz) for index in range(_FFT_LENGTH // 2 + 1)])
    bins = np.flatnonzero((corners[0] < mels) & (mels <= corners[-1]))
    above = np.searchsorted(corners, mels[bins])
    falling = (corners[above] - mels[bins]) / (corners[above] - corners[above - 1])
    shares = np.zeros((len(corners), len(mels)), np.float32)
    shares[above - 1, bins], shares[above, bins] = falling, 1 - falling
    return (shares[1:-1] * (1 << _WEIGHT_BITS) + rounding).astype(np.int16), range(bins[0], bins[-1] + 1)


def _noise_subtraction() -> SubtractNoise:
    one = 1 << _SMOOTHING_BITS
    even, odd, floor = (int(share * one) for share in (*_SMOOTHING, _FLOOR))
    return SubtractNoise(
        smoothing=(even, odd),
        retention=(one - even, one - odd),
        floor=floor,
        fraction_bits=_SMOOTHING_BITS,
        extra_bits=_NOISE_BITS,
    )


def _gains() -> Array:
    """Each octave's parabola meets the gain at its ends and half way."""

    def gain(noise: int) -> int:
        level = np.float32(noise) / (1 << _NOISE_BITS - _CORRECTION_BITS) + _GAIN_OFFSET
        return int(np.float32(math.pow(level, -_GAIN_STRENGTH)) * (1 << _GAIN_BITS) + np.float32(0.5))

    table = [gain(0), gain(1)]
    for octave in range(1, 32):
        start, middle, end = (gain(halves << octave - 1) for halves in (2, 3, 4))
        slope = 4 * middle - 3 * start - end
        table += [start, slope, end - start - slope, 0]
    return np.array(table[:GAIN_TABLE_LENGTH], np.int16)
