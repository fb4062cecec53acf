"""TFLite Micro's Signal operators from a frame of samples to its spectrum, and from that to bands."""

import math

import numpy as np

from aotc.errors import InputError
from aotc.frontend.tflite.layer import Layer, converts
from aotc.ir import Array, DType, Op, Tensor
from aotc.ops.signal.auto_scale import FftAutoScale
from aotc.ops.signal.energy import Energy
from aotc.ops.signal.fft import Irfft, Rfft
from aotc.ops.signal.filter_bank import FilterBank
from aotc.ops.signal.frames import MAX_RANK, frames_as_rows
from aotc.ops.signal.window import ApplyWindow


def on_frames(layer: Layer, op: Op, x: Tensor, *others: Tensor) -> Tensor:
    """Along the last axis, however many come before it."""
    if x.type.rank <= MAX_RANK:
        return layer.add(op, x, *others)
    y = layer.add(op, layer.reshape(x, frames_as_rows(x.shape)), *others)
    return layer.reshape(y, (*x.shape[:-1], y.shape[-1]))


@converts("CUSTOM:SignalWindow")
def _window(layer: Layer) -> Tensor:
    """The runtime takes as many samples for a frame as there are weights, whatever the input's shape."""
    (shift,), x, weights = layer.custom_integers("shift"), layer.input(0), layer.input(1)
    frames, rest = divmod(x.type.elements, weights.type.elements)
    framed = x if rest or x.shape[-1:] == weights.shape else layer.reshape(x, (frames, weights.type.elements))
    return layer.reshape(on_frames(layer, ApplyWindow(shift=shift), framed, weights), x.shape)


@converts("CUSTOM:SignalFftAutoScale")
def _auto_scale(layer: Layer) -> tuple[Tensor, Tensor]:
    scaled, bits = layer.add_node(FftAutoScale(), layer.input())
    return scaled, layer.reshape(bits, bits.shape[:-1])


@converts("CUSTOM:SignalRfft")
def _rfft(layer: Layer) -> Tensor:
    (length,) = layer.custom_integers("fft_length")
    return on_frames(layer, Rfft(length=length), layer.input())


@converts("CUSTOM:SignalIrfft")
def _irfft(layer: Layer) -> Tensor:
    (length,), x = layer.custom_integers("fft_length"), layer.input()
    if x.shape[-1:] != (length + 2,):
        raise InputError(f"Its input is {x.type}, but a spectrum of {length} samples has {length + 2} values.")
    return on_frames(layer, Irfft(), x)


@converts("CUSTOM:SignalEnergy")
def _energy(layer: Layer) -> Tensor:
    """The runtime does not write the other bins, which then hold anything."""
    start, end = layer.custom_integers("start_index", "end_index")
    return on_frames(layer, Energy(start=start, end=end), layer.input())


@converts("CUSTOM:SignalFilterBank")
def _filter_bank(layer: Layer) -> Tensor:
    (channels,), x = layer.custom_integers("num_channels"), layer.input()
    weights = _weight_matrix(layer, channels, bins=math.prod(x.shape[-1:]))
    return on_frames(layer, FilterBank(), x, Tensor.constant(f"{layer.name}_weights", weights))


def _weight_matrix(layer: Layer, channels: int, bins: int) -> Array:
    """The file cuts the spectrum at the channels' peaks. Each piece has weights for the channels on its two sides."""
    falling, rising, *layout = (layer.constant(index).ravel() for index in range(1, 6))
    if any(each.dtype != np.int16 for each in (falling, rising, *layout)):
        raise InputError("Its weights and their positions must be int16. Export the model again.")
    if not 0 < channels < min(map(len, layout)):
        raise InputError(f"It does not say where the bins of its {channels} channels lie. Export the model again.")
    layer.context.reserve(channels * bins)
    matrix = np.zeros((channels + 2, bins), np.int32)
    for piece in range(channels + 1):
        first, start, width = (int(each[piece]) for each in layout)
        if width <= 0:
            continue
        if min(first, start) < 0 or start + width > min(len(falling), len(rising)):
            raise InputError("A channel lies outside its weights. Export the model again.")
        weights = np.stack([falling[start : start + width], rising[start : start + width]])
        inside = max(0, bins - first)  # the zeros that pad a piece may pass the last bin
        if weights[:, inside:].any():
            raise InputError(f"A channel weighs more bins than the {bins} that its input has. Export the model again.")
        matrix[piece : piece + 2, first : first + width] += weights[:, :inside]
    if ((narrow := matrix[1:-1].astype(DType.INT16.numpy)) != matrix[1:-1]).any():
        raise InputError("A channel weighs one bin twice, by more than int16 holds. Make the weights smaller.")
    return narrow
