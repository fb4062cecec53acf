"""Softmax, its logarithm, and other normalisations."""

import functools

from aotc.errors import InputError
from aotc.frontend.tflite.converters.binary import scalar
from aotc.frontend.tflite.converters.slicing import take_along
from aotc.frontend.tflite.layer import Layer, converts
from aotc.ir import DType, Tensor
from aotc.ops.movement import Pad
from aotc.ops.plain import Arithmetic, Function, Operation, Unary
from aotc.ops.softmax import L2Normalize, LogSoftmax, Softmax

_WIDEST_RADIUS = 64  # each neighbour takes layers of its own


@converts("SOFTMAX")
def softmax(layer: Layer) -> Tensor:
    x, beta = layer.input(), layer.option("beta")
    if x.type.dtype is DType.FLOAT32:
        return layer.add(Softmax(beta=abs(beta)), _with(layer, Operation.MUL, x, -1) if beta < 0 else x)
    if beta > 0 and x.type.is_per_tensor:  # the runtimes abort on a scale so small that all shares are equal
        beta = beta if beta * x.type.scale > 2**-26 else 2**-25 / x.type.scale
    return layer.add(Softmax(beta=beta, dtype=layer.output().dtype), x)


@converts("LOG_SOFTMAX")
def log_softmax(layer: Layer) -> Tensor:
    return layer.add(LogSoftmax(), layer.input())


@converts("L2_NORMALIZATION")
def l2_normalization(layer: Layer) -> Tensor:
    return layer.add(L2Normalize(), layer.input())


@converts("LOCAL_RESPONSE_NORMALIZATION")
def local_response_normalization(layer: Layer) -> Tensor:
    x = layer.input()
    if x.type.dtype is not DType.FLOAT32 or x.type.rank != 4 or not 0 <= layer.option("radius") <= _WIDEST_RADIUS:
        raise InputError(f"It needs a float32 input with four axes, and a radius of at most {_WIDEST_RADIUS}.")
    channels = x.shape[3]
    radius = min(layer.option("radius"), channels - 1)
    squares = layer.add(Pad(padding=(*[(0, 0)] * 3, (radius, radius))), layer.add(Unary(function=Function.SQUARE), x))
    neighbours = (take_along(layer, squares, 3, slice(start, start + channels)) for start in range(2 * radius + 1))
    total = functools.reduce(functools.partial(_with, layer, Operation.ADD), neighbours)
    base = _with(layer, Operation.ADD, _with(layer, Operation.MUL, total, layer.option("alpha")), layer.option("bias"))
    return _with(layer, Operation.MUL, x, _with(layer, Operation.POW, base, -layer.option("beta")))


def _with(layer: Layer, operation: Operation, a: Tensor, b: Tensor | float) -> Tensor:
    return layer.add(Arithmetic(operation=operation), a, b if isinstance(b, Tensor) else scalar(b, DType.FLOAT32))
