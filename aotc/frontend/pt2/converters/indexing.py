"""Operators that pick elements by their indices."""

import math
from collections.abc import Sequence

import numpy as np

from aotc.frontend.composing.composer import axis_within
from aotc.frontend.composing.movement import gathered
from aotc.frontend.pt2.converters.movement import move_axes, permute
from aotc.frontend.pt2.layer import Layer, converts
from aotc.ir import Array, DType, Tensor
from aotc.ops.plain import Compare, Operation, Relation


@converts("embedding")
def embedding(layer: Layer, weight: Tensor, indices: Tensor) -> Tensor:
    return gathered(layer, weight, indices, 0)


@converts("index_select")
def index_select(layer: Layer, x: Tensor, dim: int, index: Tensor) -> Tensor:
    return gathered(layer, x, layer.reshape(index, (-1,)), axis_within(dim, x.type.rank))


@converts("index", "_unsafe_index")
def advanced_index(layer: Layer, x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    picks = [each for index in indices for each in _as_integers(layer, index)]
    given = {axis: index for axis, index in enumerate(picks) if index}
    first, axes = min(given), list(given)
    are_neighbours = axes == list(range(first, first + len(axes)))
    if are_neighbours and all(_varies_only_along(given[axis], axis - first, len(axes)) for axis in axes):
        for axis, index in given.items():  # as a resize does once it is decomposed
            x = gathered(layer, x, layer.reshape(index, (-1,)), axis)
        return x
    if not are_neighbours:
        x, first = permute(layer, x, [*axes, *(axis for axis in range(x.type.rank) if axis not in given)]), 0
    lengths, (flat, *others) = x.shape[first : first + len(axes)], given.values()
    for length, index in zip(lengths[1:], others, strict=True):
        stride = layer.tensor(length, DType.INT64)
        within = layer.arithmetic(Operation.FLOOR_MOD, layer.tensor(index, DType.INT64), stride)
        flat = layer.arithmetic(Operation.MUL, layer.tensor(flat, DType.INT64), stride)
        flat = layer.arithmetic(Operation.ADD, flat, within)
    return gathered(layer, layer.reshape(x, (*x.shape[:first], -1, *x.shape[first + len(axes) :])), flat, first)


def _as_integers(layer: Layer, index: Tensor | None) -> Sequence[Tensor | None]:
    """A mask stands for an index along each of its axes."""
    if index and index.type.dtype is DType.BOOL:
        return [layer.tensor(each, DType.INT64) for each in np.nonzero(layer.constant(index))]
    return [index]


def _varies_only_along(index: Tensor, position: int, count: int) -> bool:
    """Whether it has the shape that `numpy.ix_` gives the index at that position."""
    return index.type.rank == count - position and index.shape[0] == index.type.elements


@converts("gather")
def gather_elements(layer: Layer, x: Tensor, dim: int, index: Tensor) -> Tensor:
    axis = axis_within(dim, x.type.rank)
    layer.builder.allow_constant(index.type.elements, 8 * index.type.rank)
    places: list[Array] = list(np.indices(index.shape))
    places[axis] *= 0
    stride = layer.tensor(math.prod(x.shape[axis + 1 :]), DType.INT64)
    steps = layer.arithmetic(Operation.MUL, layer.tensor(index, DType.INT64), stride)
    flat = layer.arithmetic(Operation.ADD, steps, layer.tensor(np.ravel_multi_index(places, x.shape), DType.INT64))
    return gathered(layer, layer.reshape(x, (-1,)), flat, 0)


@converts("unfold")
def sliding_windows(layer: Layer, x: Tensor, dimension: int, size: int, step: int) -> Tensor:
    axis = axis_within(dimension, x.type.rank)
    starts = np.arange(0, x.shape[axis] - size + 1, step)
    layer.builder.allow_constant(len(starts) * size, 4)
    windows = gathered(layer, x, layer.tensor(starts[:, None] + np.arange(size), DType.INT32), axis)
    return move_axes(layer, windows, axis + 1, -1)


@converts("one_hot")
def one_hot(layer: Layer, x: Tensor, num_classes: int) -> Tensor:
    layer.builder.allow_constant(num_classes, 8)
    classes = layer.tensor(np.arange(num_classes), x.type.dtype)
    return layer.add(Compare(relation=Relation.EQUAL), layer.reshape(x, (*x.shape, 1)), classes)
