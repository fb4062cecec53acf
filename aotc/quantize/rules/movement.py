"""Operators that move or choose elements. They work on whichever form is wanted: float, or any quantization."""

import functools
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from aotc.ir import DType, Node, Op, Tensor
from aotc.ops.conversion import Dequantize
from aotc.ops.indexing import DepthToSpace, Gather, MirrorPad, Repeat, SpaceToDepth, Tile
from aotc.ops.movement import Concat, Pad, Reshape, Slice, Transpose
from aotc.ops.plain import Maximum, Minimum, Select
from aotc.ops.pool import MaxPool
from aotc.ops.reduction import ReduceMax, ReduceMin
from aotc.ops.resample import Interpolation, Resize
from aotc.ops.rescaling import is_narrow
from aotc.ops.tail import Relu
from aotc.quantize.reals import Emitter, Real, Target, combined, rearranged
from aotc.quantize.rule import folds

_RESHAPING = (Reshape, Transpose, Slice)
_PICKING = (DepthToSpace, SpaceToDepth, Gather, MirrorPad, Repeat, Tile, ReduceMax, ReduceMin)


@folds(*_PICKING)
def pick(emitter: Emitter, op: Op, x: Real, *indices: Tensor) -> Real:
    return rearranged(emitter, x, lambda tensor: emitter.add(op, tensor, *indices))


@folds(*_RESHAPING)
def reshape(emitter: Emitter, op: Op, x: Real) -> Real:
    """Weights and biases stay integers, if their scales still run along one axis."""
    if x.stored and x.stored.is_constant and not x.narrow and (moved := _moved_weights(emitter, op, x.stored)):
        return Real.of_stored(emitter, moved)
    return pick(emitter, op, x)


def _moved_weights(emitter: Emitter, op: Op, weights: Tensor) -> Tensor | None:
    quant = weights.type.quant
    assert quant is not None
    moved = emitter.add(op, replace(weights, type=replace(weights.type, quant=None)))
    numbers = np.arange(len(quant.scales), dtype=np.int32).reshape(weights.type.scales.shape)
    channels = emitter.add(op, Tensor.constant("channels", np.broadcast_to(numbers, weights.shape))).value.data
    for axis in range(channels.ndim):
        by_index = np.moveaxis(channels, axis, 0).reshape(channels.shape[axis], -1)
        if (by_index == by_index[:, :1]).all():
            return replace(moved, type=replace(moved.type, quant=quant.take(by_index[:, 0]).moved(axis)))
    return None


@folds(Pad)
def pad(emitter: Emitter, op: Pad, x: Real) -> Real:
    def padded(tensor: Tensor) -> Tensor:
        if tensor.type.dtype is DType.FLOAT32:
            return emitter.add(op, tensor)
        fill = Target.of(tensor).nearest(op.value or 0)
        return emitter.add(replace(op, value=None if fill == tensor.type.zero_point else fill), tensor)

    if x.narrow and op.value:  # the input's own quantization may not hold the value
        x = replace(x, stored=None, in_integers=x.quantized)
    return rearranged(emitter, x, padded)


@folds(Concat)
def concat(emitter: Emitter, op: Concat, *parts: Real) -> Real:
    return combined(emitter, parts, functools.partial(emitter.add, op))


@folds(Select)
def select(emitter: Emitter, op: Select, condition: Tensor, a: Real, b: Real) -> Real:
    if condition.data is not None and (condition.data == condition.data.flat[0]).all():
        chosen = a if condition.data.flat[0] else b
        if chosen.shape == np.broadcast_shapes(condition.shape, a.shape, b.shape):
            return chosen
    return combined(emitter, [a, b], functools.partial(emitter.add, op, condition))


def quantization_behind(producers: Mapping[Tensor, Node], x: Tensor) -> Target | None:
    """In a graph that is not yet folded, the one quantization that all the elements of `x` were picked from, if any."""
    targets, seen, waiting = set(), {x}, [x]
    while waiting:
        node = producers.get(waiting.pop())
        if node and isinstance(node.op, Dequantize) and is_narrow(node.inputs[0].type):
            targets.add(Target.of(node.inputs[0]))
        elif node and only_picks(node.op):
            sources = {each for each in node.inputs if each.type.dtype is DType.FLOAT32} - seen
            seen |= sources
            waiting += sources
        else:
            return None
    return targets.pop() if len(targets) == 1 else None


def only_picks(op: Op) -> bool:
    return (
        isinstance(op, (*_RESHAPING, *_PICKING, Concat, Select, Maximum, Minimum, MaxPool, Relu))
        or (isinstance(op, Pad) and not op.value)
        or (isinstance(op, Resize) and op.interpolation is Interpolation.NEAREST)
    )
