"""Operators that read a shape, make a tensor from one, or give the same elements another."""

import math

import numpy as np

from aotc.errors import InputError
from aotc.frontend.tflite.layer import Layer, converts
from aotc.ir import Array, Shape, Tensor
from aotc.ops.indexing import Tile


@converts("SHAPE", "RANK", ignoring=["out_type"])  # which the output's own type repeats
def shape_of(layer: Layer) -> Tensor:
    shape = layer.input().shape
    return _constant(layer, np.array(shape if layer.code == "SHAPE" else len(shape)))


@converts("RESHAPE")
def reshape(layer: Layer) -> Tensor:
    x, option = layer.input(), layer.option("new_shape")
    has_shape_input = layer.has_input(1) and len(layer.stored_input(1).shape) == 1 and layer.stored_input(1).shape[0]
    shape = layer.integers(1) if has_shape_input else option or layer.output().shape
    known = math.prod(length for length in shape if length != -1)
    return layer.reshape(x, [x.type.elements // max(known, 1) if length == -1 else length for length in shape])


@converts("EXPAND_DIMS")
def expand_dims(layer: Layer) -> Tensor:
    return with_unit_axis(layer, layer.input(), layer.integer(1))


@converts("SQUEEZE")
def squeeze(layer: Layer) -> Tensor:
    x = layer.input()
    named = {checked_axis(axis, x.type.rank) for axis in layer.option("squeeze_dims") or ()}
    return layer.reshape(x, [n for axis, n in enumerate(x.shape) if (axis not in named if named else n != 1)])


@converts("BROADCAST_ARGS")
def broadcast_args(layer: Layer) -> Tensor:
    try:
        return _constant(layer, np.array(np.broadcast_shapes(layer.integers(0), layer.integers(1))))
    except ValueError:
        raise InputError("Its shapes do not broadcast. Export the model again.") from None


@converts("REDUCE_PROD")
def reduce_prod(layer: Layer) -> Tensor:
    """Keras multiplies the lengths of axes with this, to apply a dense layer to a sequence."""
    x = layer.input()
    if x.type.quant or not x.type.dtype.is_integer:
        raise InputError("Only products of plain integers, such as shapes, are supported.")
    axes = tuple({checked_axis(axis, x.type.rank) for axis in layer.integers(1)})
    return _constant(layer, np.prod(layer.constant(0), axes, keepdims=bool(layer.option("keep_dims"))))


@converts("BROADCAST_TO")
def broadcast_to(layer: Layer) -> Tensor:
    return _broadcast(layer, layer.input(), layer.integers(1))


@converts("FILL")
def fill(layer: Layer) -> Tensor:
    return _broadcast(layer, layer.input(1), layer.integers(0))


@converts("ZEROS_LIKE")
def zeros_like(layer: Layer) -> Tensor:
    x = layer.input().type
    layer.context.reserve(x.elements)
    return _constant(layer, np.full(x.shape, 0))


@converts("RANGE")
def range_(layer: Layer) -> Tensor:
    start, limit, step = map(layer.integer, range(3))
    if not layer.output().dtype.is_integer or step == 0:
        raise InputError("It must count in integers, by a step other than 0.")
    layer.context.reserve(count := max(0, -((start - limit) // step)))
    return _constant(layer, start + step * np.arange(count))


def checked_axis(axis: int, rank: int) -> int:
    """Counted from the front."""
    if not -rank <= axis < rank:
        raise InputError(f"It names axis {axis} of a tensor with {rank} axes. Export the model again.")
    return axis % rank


def with_unit_axis(layer: Layer, x: Tensor, axis: int) -> Tensor:
    axis = checked_axis(axis, x.type.rank + 1)
    return layer.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))


def _broadcast(layer: Layer, x: Tensor, shape: Shape) -> Tensor:
    x = layer.reshape(x, (1,) * (len(shape) - x.type.rank) + x.shape)
    if x.type.rank != len(shape) or any(old not in (1, new) for old, new in zip(x.shape, shape, strict=True)):
        raise InputError(f"{x.type} does not broadcast to {list(shape)}. Export the model again.")
    repeats = tuple(new // old for old, new in zip(x.shape, shape, strict=True))
    return x if x.shape == shape else layer.add(Tile(repeats=repeats), x)


def _constant(layer: Layer, data: Array) -> Tensor:
    return Tensor.constant(layer.name, np.asarray(data).astype(layer.output().dtype.numpy))
