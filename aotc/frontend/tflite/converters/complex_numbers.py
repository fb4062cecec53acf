"""Spectra as `tf.signal` writes them. The IR has no complex numbers, so such a tensor is held as its two parts."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from aotc.errors import InputError
from aotc.frontend.tflite.converters.spectrum import on_frames
from aotc.frontend.tflite.layer import Layer, UnknownValueError, converters, converts
from aotc.ir import Array, DType, Tensor
from aotc.ops.matmul import MatMul
from aotc.ops.movement import Slice
from aotc.ops.plain import Arithmetic, Function, Operation, Unary
from aotc.ops.signal.fft import Rfft, fourier_matrix, parts_of

_MOVES = ("EXPAND_DIMS", "RESHAPE", "SQUEEZE", "TRANSPOSE")


@converts("RFFT2D")
def real_transform(layer: Layer) -> None:
    """`tf.signal.rfft` and `stft` give it a height of 1. It crops an input that is larger than the transform."""
    x, lengths = layer.input(), layer.integers(1)
    if x.type.dtype is not DType.FLOAT32 or x.type.rank < 2 or len(lengths) != 2 or min(lengths) < 1:
        raise InputError("It takes float32 of at least two axes, and two lengths. Export the model again.")
    height, kept = lengths[0], (*x.shape[:-2], *map(min, x.shape[-2:], lengths))
    x = x if kept == x.shape else layer.add(Slice(starts=(0,) * len(kept), shape=kept), x)
    frames = layer.reshape(x, (*kept[:-2], kept[-1])) if kept[-2] == 1 else x
    spectra = on_frames(layer, Rfft(length=lengths[1]), frames)
    parts = [layer.add(op, spectra) for op in parts_of(spectra.type)]
    parts = [layer.reshape(each, (*kept[:-1], each.shape[-1])) for each in parts]
    layer.context.parts[layer.output()] = parts if height == 1 else _down_columns(layer, parts, height)


def _down_columns(layer: Layer, parts: Sequence[Tensor], height: int) -> list[Tensor]:
    """The second axis of `tf.signal.rfft2d` is a product with a matrix."""
    layer.context.reserve(3 * height * parts[0].shape[-2])
    roots = fourier_matrix(height, parts[0].shape[-2], height)

    def product(matrix: Array, x: Tensor) -> Tensor:
        return layer.add(MatMul(), Tensor.constant(layer.name, matrix.astype(np.float32)), x)

    return [
        layer.add(Arithmetic(operation=Operation.ADD), *map(product, matrices, parts))
        for matrices in ((roots.real, -roots.imag), (roots.imag, roots.real))
    ]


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
