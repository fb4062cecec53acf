"""Operators that take or give positions, built from gathers, comparisons and choices."""

import math

import numpy as np

from aotc.errors import InputError
from aotc.frontend.tflite.converters.binary import limit
from aotc.frontend.tflite.converters.movement import join
from aotc.frontend.tflite.converters.shape import checked_axis, with_unit_axis
from aotc.frontend.tflite.converters.slicing import take_along
from aotc.frontend.tflite.layer import Layer, converts
from aotc.ir import DType, Tensor
from aotc.ops.conversion import Cast, Dequantize
from aotc.ops.indexing import Gather
from aotc.ops.plain import Arithmetic, Compare, Operation, Relation, Select
from aotc.ops.reduction import ArgMax, ReduceMax, Sum
from aotc.ops.rescaling import NARROW

_MOST_WINNERS = 100  # each takes a pass over the input, and layers of its own


@converts("GATHER")
def gather(layer: Layer) -> Tensor:
    return layer.add(Gather(axis=layer.option("axis")), layer.input(0), layer.input(1))


@converts("EMBEDDING_LOOKUP")
def embedding_lookup(layer: Layer) -> Tensor:
    table = layer.input(1)
    if table.type.quant and layer.output().dtype is DType.FLOAT32:
        table = layer.add(Dequantize(), table)
    return layer.add(Gather(), table, layer.input(0))


@converts("GATHER_ND")
def gather_nd(layer: Layer) -> Tensor:
    x, indices = layer.input(0), _as_int32(layer, layer.input(1))
    if not indices.shape or indices.shape[-1] > x.type.rank:
        raise InputError(f"Its indices do not fit {x.type}. Export the model again.")
    outer, inner = x.shape[: indices.shape[-1]], x.shape[indices.shape[-1] :]
    strides = Tensor.constant("strides", np.array([math.prod(outer[i + 1 :]) for i in range(len(outer))], np.int32))
    flat = layer.add(Sum(axes=(-1,)), layer.add(Arithmetic(operation=Operation.MUL), indices, strides))
    return layer.add(Gather(), layer.reshape(x, (math.prod(outer), *inner)), flat)


@converts("DYNAMIC_UPDATE_SLICE")
def dynamic_update_slice(layer: Layer) -> Tensor:
    """A start is moved as far as it takes for the update to fit."""
    x, update = layer.as_declared(layer.input(0)), layer.as_declared(layer.input(1))
    starts = _as_int32(layer, layer.input(2))
    if starts.shape != (update.type.rank,) or update.type.rank != x.type.rank or any(np.less(x.shape, update.shape)):
        raise InputError(f"Its update does not fit {x.type}. Export the model again.")
    is_inside = Tensor.constant("true", np.array(True))
    for axis, (length, size) in enumerate(zip(x.shape, update.shape, strict=True)):
        if size < length:
            start = limit(layer, take_along(layer, starts, 0, slice(axis, axis + 1)), 0, length - size)
            wanted = layer.add(Arithmetic(operation=Operation.SUB), _positions(layer, length), start)
            nearest = limit(layer, wanted, 0, size - 1)
            update = layer.add(Gather(axis=axis), update, nearest)
            is_hit = layer.reshape(_equal(layer, wanted, nearest), (length, *[1] * (x.type.rank - axis - 1)))
            is_inside = layer.add(Select(), is_hit, is_inside, is_hit)
    return layer.add(Select(), is_inside, update, x)


@converts("ONE_HOT")
def one_hot(layer: Layer) -> Tensor:
    indices, depth = _as_int32(layer, layer.input()), layer.integer(1)
    axis = checked_axis(layer.option("axis"), indices.type.rank + 1)
    classes = layer.reshape(_positions(layer, depth), (depth, *[1] * (indices.type.rank - axis)))
    on, off = (layer.as_declared(layer.input(index)) for index in (2, 3))
    return layer.add(Select(), _equal(layer, with_unit_axis(layer, indices, axis), classes), on, off)


@converts("TOPK_V2")
def top_k(layer: Layer) -> list[Tensor]:
    """Each winner is struck out in turn, with a value below any other. Of equals, the first wins."""
    x, count = layer.input(), layer.integer(1)
    if not x.shape or not 0 < count <= min(x.shape[-1], _MOST_WINNERS):
        raise InputError(f"It can pick from 1 to {_MOST_WINNERS} elements, and no more than there are.")
    if x.type.dtype not in (*NARROW, DType.FLOAT32):
        raise InputError(f"It is not supported on {x.type.dtype} tensors.")
    is_float = x.type.dtype is DType.FLOAT32
    left = x if is_float else layer.add(Cast(dtype=DType.INT32), x)
    struck = Tensor.constant("struck", np.array(-np.inf if is_float else -(2**16), left.type.dtype.numpy))
    values, indices, positions = [], [], _positions(layer, x.shape[-1])
    for _ in range(count):
        values.append(layer.add(ReduceMax(axes=(-1,), keep_dims=True), left))
        indices.append(layer.add(ArgMax(axes=(-1,), keep_dims=True, dtype=DType.INT32), left))
        left = layer.add(Select(), _equal(layer, indices[-1], positions), struck, left)
    results = join(layer, values, -1), join(layer, indices, -1)
    return [_cast(layer, each, layer.output(index).dtype) for index, each in enumerate(results)]


def _positions(layer: Layer, count: int) -> Tensor:
    layer.context.reserve(count)
    return Tensor.constant("positions", np.arange(count, dtype=np.int32))


def _equal(layer: Layer, a: Tensor, b: Tensor) -> Tensor:
    return layer.add(Compare(relation=Relation.EQUAL), a, b)


def _as_int32(layer: Layer, indices: Tensor) -> Tensor:
    if not indices.type.dtype.is_integer:
        raise InputError(f"Its indices are {indices.type.dtype}, not integers. Export the model again.")
    return _cast(layer, indices, DType.INT32)


def _cast(layer: Layer, x: Tensor, dtype: DType) -> Tensor:
    return x if x.type.dtype is dtype else layer.add(Cast(dtype=dtype), x)
