"""Fourier transforms of real signals."""

from dataclasses import dataclass

import numpy as np

from aotc.ir import Array, DType, TensorType, Value, requires
from aotc.ops.float_error import magnitudes, sum_error
from aotc.ops.movement import Slice
from aotc.ops.signal.fixed_fft import FixedFft, radices
from aotc.ops.signal.frames import FrameByFrame, is_plain, with_frames_of

MAX_LENGTH = 1 << 15
_ROUNDINGS_PER_BIT = 4  # that a term meets for each doubling of the length: a root's own, a product's and two sums'


def is_fft_length(length: int) -> bool:
    return 4 <= length <= MAX_LENGTH and length % 2 == 0 and radices(length // 2) is not None


def fourier_matrix(bins: int, samples: int, length: int) -> Array:
    """Complex, for what no FFT here computes: the first bins of a transform, from its first samples."""
    return np.exp(-2j * np.pi * (np.outer(np.arange(bins), np.arange(samples)) % length) / length)


def parts_of(spectra: TensorType) -> list[Slice]:
    """What takes the real parts from the results of `rfft`, and what takes the imaginary ones."""
    *frames, values = spectra.shape
    zeros, ones = (0,) * len(frames), (1,) * len(frames)
    return [Slice(starts=(*zeros, part), shape=(*frames, values // 2), steps=(*ones, 2)) for part in range(2)]


@dataclass(frozen=True, kw_only=True)
class RealTransform(FrameByFrame):
    """Between frames of samples and their spectra, in either direction."""

    def samples(self, x: TensorType) -> int:
        """The length of the transform."""
        raise NotImplementedError

    @requires("The input is float32, or plain int16 or int32.")
    def _has_a_known_type(self, x: TensorType) -> bool:
        return is_plain(x, DType.INT16, DType.INT32, DType.FLOAT32)

    @requires(f"The transform's length is even, from 4 to {MAX_LENGTH:,}, and has no prime factor but 2, 3 and 5.")
    def _has_small_factors(self, x: TensorType) -> bool:
        return is_fft_length(self.samples(x))

    def is_exact(self, x: TensorType) -> bool:
        return x.dtype.is_integer

    def rounding_error(self, x: Value) -> Array:
        """A term reaches each result along two paths, through both parts of a complex number."""
        total = 4 * magnitudes(x).data.sum(-1, keepdims=True)
        error = sum_error(total, _ROUNDINGS_PER_BIT * self.samples(x.type).bit_length())
        return np.broadcast_to(error, self.output_type(x.type).shape)


@dataclass(frozen=True, kw_only=True)
class Rfft(RealTransform):
    """Bins 0 to `length / 2` of each frame's Fourier transform, each as its real part and then its imaginary one.

    Zeros fill a frame up to `length`. Floats are not scaled. Integers are divided by `length`, and are rounded and wrap
    around as in TFLite Micro.
    """

    name = "rfft"
    length: int

    def samples(self, x: TensorType) -> int:
        return self.length

    @requires("A frame has at most `length` samples.")
    def _holds_a_frame(self, x: TensorType) -> bool:
        return x.shape[-1] <= self.length

    def infer(self, x: TensorType) -> TensorType:
        return with_frames_of(x, self.length + 2)

    def evaluate(self, x: Value) -> Array:
        padded = np.pad(x.data, [*[(0, 0)] * (x.type.rank - 1), (0, self.length - x.type.shape[-1])])
        if x.type.dtype.is_integer:
            return FixedFft(x.type.dtype, is_inverse=False).spectrum(padded)
        return np.ascontiguousarray(np.fft.rfft(padded.astype(np.float64))).view(np.float64)


@dataclass(frozen=True, kw_only=True)
class Irfft(RealTransform):
    """The frames of samples whose spectra are given, as `rfft` lays them out.

    Floats come out as `rfft` took them. Integers are divided by the length once more, and are rounded and wrap around
    as in TFLite Micro.
    """

    name = "irfft"

    def samples(self, x: TensorType) -> int:
        return x.shape[-1] - 2

    def infer(self, x: TensorType) -> TensorType:
        return with_frames_of(x, self.samples(x))

    def rounding_error(self, x: Value) -> Array:
        return super().rounding_error(x) / self.samples(x.type)

    def evaluate(self, x: Value) -> Array:
        if x.type.dtype.is_integer:
            return FixedFft(x.type.dtype, is_inverse=True).samples(x.data)
        return np.fft.irfft(np.ascontiguousarray(x.data, np.float64).view(np.complex128))
