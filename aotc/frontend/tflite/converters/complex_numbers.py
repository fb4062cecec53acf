"""Spectra as `tf.signal` writes them. The IR has no complex numbers, so such a tensor is held as its two parts."""

from collections.abc import Sequence
from dataclasses import replace

from aotc.errors import InputError
from aotc.frontend.tflite.converters.spectrum import on_frames
from aotc.frontend.tflite.layer import Layer, UnknownValueError, converters, converts
from aotc.ir import DType, Tensor
from aotc.ops.movement import Slice
from aotc.ops.plain import Arithmetic, Function, Operation, Unary
from aotc.ops.signal.fft import Rfft, parts_of

_MOVES = ("EXPAND_DIMS", "RESHAPE", "SQUEEZE", "TRANSPOSE")


@converts("RFFT2D")
def real_transform(layer: Layer) -> None:
    """`tf.signal.rfft` and `stft` give it a height of 1. It crops a frame that is longer than the transform."""
    x, lengths = layer.input(), layer.integers(1)
    if x.type.dtype is not DType.FLOAT32 or x.type.rank < 2 or len(lengths) != 2:
        raise InputError("It takes float32 of at least two axes, and two lengths. Export the model again.")
    if lengths[0] != 1:
        raise InputError("Only a transform along one axis is supported, as in tf.signal.rfft and tf.signal.stft.")
    kept = (*x.shape[:-2], 1, min(x.shape[-1], lengths[1]))
    x = x if kept == x.shape else layer.add(Slice(starts=(0,) * len(kept), shape=kept), x)
    spectra = on_frames(layer, Rfft(length=lengths[1]), layer.reshape(x, (*kept[:-2], kept[-1])))
    parts = [layer.add(op, spectra) for op in parts_of(spectra.type)]
    layer.context.parts[layer.output()] = [layer.reshape(each, (*kept[:-1], each.shape[-1])) for each in parts]


@converts("REAL", "IMAG")
def part(layer: Layer) -> Tensor:
    return _parts(layer)[layer.code == "IMAG"]


@converts("COMPLEX_ABS")
def magnitude(layer: Layer) -> Tensor:
    squares = (layer.add(Unary(function=Function.SQUARE), each) for each in _parts(layer))
    return layer.add(Unary(function=Function.SQRT), layer.add(Arithmetic(operation=Operation.ADD), *squares))


def moves_complex_numbers(layer: Layer) -> bool:
    return layer.code in _MOVES and layer.stored_input(0) in layer.context.parts


def on_parts(layer: Layer) -> None:
    """Runs the layer's converter on each part, as if the file had the operator twice on floats."""
    operator, moved = layer.operator, []
    for each in _parts(layer):
        source, result = (replace(stored, element="float32") for stored in (layer.stored_input(0), layer.output()))
        layer.context.tensors[source] = each
        twin = Layer(
            layer.context, replace(operator, inputs=(source, *operator.inputs[1:]), outputs=(result,)), layer.name
        )
        tensor = converters()[layer.code].convert(twin)
        assert isinstance(tensor, Tensor)
        moved.append(tensor)
        layer.options_read |= twin.options_read
    layer.context.parts[layer.output()] = moved


def _parts(layer: Layer) -> Sequence[Tensor]:
    if (stored := layer.stored_input(0)) not in layer.context.parts:
        raise UnknownValueError("Its input must be a spectrum that the model computes.")
    return layer.context.parts[stored]
