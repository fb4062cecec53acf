"""Fourier transforms. ONNX gives each number a last axis of its own, with one part or with two."""

from aotc.errors import InputError
from aotc.frontend.composing.composer import axis_within
from aotc.frontend.composing.movement import transposed
from aotc.frontend.composing.spectrum import framed, transformed
from aotc.frontend.onnx.layer import Layer, converts
from aotc.ir import Tensor

_AXIS_AS_INPUT = 20  # the opset


@converts("STFT")
def short_time_transform(layer: Layer) -> Tensor:
    """PyTorch's older exporter leaves out the signal's axis of parts."""
    x, window = layer.floats(), layer.floats(2) if layer.has(2) else None
    signal = x if x.type.rank == 2 else _real(layer, x)
    lengths = {*layer.integers(3), *(window.shape if window else ())}
    if signal.type.rank != 2 or len(lengths) != 1 or len(steps := layer.integers(1)) != 1:
        raise InputError("It takes a batch of signals, a step, and a window or its length. Export the model again.")
    (length,) = lengths
    frames = framed(layer, signal, length, steps[0], window)
    return _in_pairs(layer, transformed(layer, frames, length, bool(layer.attribute("onesided", 1))))


@converts("DFT")
def transform(layer: Layer) -> Tensor:
    x = layer.floats()
    (named,) = layer.integers(2) or [-2 if layer.opset >= _AXIS_AS_INPUT else layer.attribute("axis", 1)]
    signal = _real(layer, x)
    axis, last = axis_within(axis_within(named, x.type.rank), signal.type.rank), signal.type.rank - 1
    (length,) = layer.integers(1) or [signal.shape[axis]]

    def swapped(x: Tensor) -> Tensor:
        order = tuple({axis: last, last: axis}.get(each, each) for each in range(x.type.rank))
        return x if axis == last else transposed(layer, x, order)

    return swapped(_in_pairs(layer, transformed(layer, swapped(signal), length, bool(layer.attribute("onesided", 0)))))


def _real(layer: Layer, x: Tensor) -> Tensor:
    if x.shape[-1:] != (1,):
        raise InputError("Only a real signal is supported, whose last axis has a length of 1.")
    return layer.reshape(x, x.shape[:-1])


def _in_pairs(layer: Layer, spectra: Tensor) -> Tensor:
    return layer.reshape(spectra, (*spectra.shape[:-1], -1, 2))
