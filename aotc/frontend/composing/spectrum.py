"""Fourier transforms of real signals. A spectrum's last axis has each bin's real part and then its imaginary one."""

import numpy as np

from aotc.frontend.composing.composer import Composer
from aotc.frontend.composing.movement import joined, sliced
from aotc.ir import Tensor
from aotc.ops.plain import Operation
from aotc.ops.signal.fft import Rfft
from aotc.ops.signal.frames import frames_as_rows
from aotc.ops.signal.framing import Frame


def framed(layer: Composer, x: Tensor, length: int, step: int, window: Tensor | None) -> Tensor:
    frames = layer.add(Frame(length=length, step=step), x)
    return layer.arithmetic(Operation.MUL, frames, window) if window else frames


def transformed(layer: Composer, x: Tensor, length: int, is_one_sided: bool = True) -> Tensor:
    """Along the last axis, which is cropped or filled with zeros to `length`."""
    frames = sliced(layer, x, {x.type.rank - 1: range(min(length, x.shape[-1]))})
    spectra = layer.add(Rfft(length=length), layer.reshape(frames, frames_as_rows(frames.shape)))
    return layer.reshape(spectra if is_one_sided else _with_mirror_image(layer, spectra), (*x.shape[:-1], -1))


def _with_mirror_image(layer: Composer, spectra: Tensor) -> Tensor:
    """The upper bins are the conjugates of the lower ones."""
    bins, axis = layer.reshape(spectra, (*spectra.shape[:-1], -1, 2)), spectra.type.rank - 1
    mirrored = sliced(layer, bins, {axis: range(bins.shape[axis] - 2, 0, -1)})
    return joined(layer, [bins, layer.arithmetic(Operation.MUL, mirrored, np.array([1, -1]))], axis)
