"""Fourier transforms of real signals. A spectrum's last axis has each bin's real part and then its imaginary one."""

import numpy as np

from aotc.frontend.composing.composer import Composer
from aotc.frontend.composing.movement import joined, sliced
from aotc.ir import Tensor
from aotc.ops.matmul import MatMul
from aotc.ops.plain import Operation
from aotc.ops.signal.fft import Rfft, fourier_matrix, is_fft_length
from aotc.ops.signal.frames import frames_as_rows
from aotc.ops.signal.framing import Frame

_LONGEST_MATRIX = 512  # for a length that `rfft` does not take. It then weighs a megabyte.


def framed(layer: Composer, x: Tensor, length: int, step: int, window: Tensor | None) -> Tensor:
    frames = layer.add(Frame(length=length, step=step), x)
    return layer.arithmetic(Operation.MUL, frames, window) if window else frames


def transformed(layer: Composer, x: Tensor, length: int, is_one_sided: bool = True) -> Tensor:
    """Along the last axis, which is cropped or filled with zeros to `length`."""
    frames = sliced(layer, x, {x.type.rank - 1: range(min(length, x.shape[-1]))})
    frames = layer.reshape(frames, frames_as_rows(frames.shape))
    if 0 < length <= _LONGEST_MATRIX and not is_fft_length(length):
        spectra = _by_matrix(layer, frames, length)
    else:
        spectra = layer.add(Rfft(length=length), frames)
    if not is_one_sided and length > 2:
        spectra = _with_mirror_image(layer, spectra, length)
    return layer.reshape(spectra, (*x.shape[:-1], -1))


def _by_matrix(layer: Composer, frames: Tensor, length: int) -> Tensor:
    bins, samples = length // 2 + 1, frames.shape[-1]
    layer.builder.allow_constant(2 * bins * samples, 4)
    matrix = np.array(fourier_matrix(bins, samples, length).T, np.complex64, order="C").view(np.float32)
    return layer.add(MatMul(), layer.reshape(frames, (-1, samples)), Tensor.constant(layer.name, matrix))


def _with_mirror_image(layer: Composer, spectra: Tensor, length: int) -> Tensor:
    """The upper bins are the conjugates of the lower ones."""
    bins, axis = layer.reshape(spectra, (*spectra.shape[:-1], -1, 2)), spectra.type.rank - 1
    mirrored = sliced(layer, bins, {axis: range((length - 1) // 2, 0, -1)})
    return joined(layer, [bins, layer.arithmetic(Operation.MUL, mirrored, np.array([1, -1]))], axis)
