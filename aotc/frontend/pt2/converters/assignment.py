"""Writing to part of a tensor, at places that are known when compiling."""

from collections.abc import Sequence

import numpy as np

from aotc.errors import InputError
from aotc.frontend.composing.elementwise import chosen
from aotc.frontend.composing.movement import broadcast, joined, scattered, sliced
from aotc.frontend.pt2.converters.indexing import advanced_index, index_select
from aotc.frontend.pt2.converters.movement import select, strided_slice
from aotc.frontend.pt2.layer import Empty, Layer, converts
from aotc.ir import Array, DType, Tensor


def positions(layer: Layer, x: Tensor) -> Tensor:
    """Of each of its elements. Any view of this says where that view's elements lie."""
    layer.builder.allow_constant(x.type.elements, 4)
    return layer.tensor(np.arange(x.type.elements).reshape(x.shape), DType.INT32)


def assigned(layer: Layer, x: Tensor, places: Array, values: Tensor) -> Tensor:
    """`x.flat[places] = values`. A box is set by joining slices, which needs no table of indices."""
    values = broadcast(layer, layer.tensor(values, x.type.dtype), places.shape)
    corners = (np.unravel_index(each, x.shape) for each in (places.min(), places.max()))
    box = [range(first, last + 1) for first, last in zip(*corners, strict=True)]
    inside = layer.constant(positions(layer, x))[tuple(slice(each.start, each.stop) for each in box)]
    if not np.array_equal(np.ravel(inside), places.ravel()):
        old, new = (layer.reshape(each, (-1,)) for each in (x, values))
        return layer.reshape(scattered(layer, old, new, places.ravel()), x.shape)
    values = layer.reshape(values, np.shape(inside))
    for axis in reversed(range(x.type.rank)):
        before, after = (
            [sliced(layer, x, dict(enumerate([*box[:axis], rest])))] if rest else []
            for rest in (range(box[axis].start), range(box[axis].stop, x.shape[axis]))
        )
        values = joined(layer, [*before, values, *after], axis)
    return values


@converts("copy")
def copy(layer: Layer, x: Tensor, src: Tensor) -> Tensor:
    return broadcast(layer, layer.reshape(src, src.shape[max(src.type.rank - x.type.rank, 0) :]), x.shape)


@converts("slice_scatter")
def slice_scatter(
    layer: Layer, x: Tensor, src: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Tensor:
    places = strided_slice(layer, positions(layer, x), dim, start, end, step)
    return x if isinstance(places, Empty) else assigned(layer, x, layer.constant(places), src)


@converts("select_scatter")
def select_scatter(layer: Layer, x: Tensor, src: Tensor, dim: int, index: int) -> Tensor:
    return assigned(layer, x, layer.constant(select(layer, positions(layer, x), dim, index)), src)


@converts("index_copy")
def index_copy(layer: Layer, x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    return assigned(layer, x, layer.constant(index_select(layer, positions(layer, x), dim, index)), source)


@converts("index_put")
def index_put(
    layer: Layer, x: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool = False
) -> Tensor:
    if accumulate:
        raise InputError("Accumulating at indices is not supported. Multiply by a matrix of zeros and ones.")
    mask, *others = indices
    if mask and mask.type.dtype is DType.BOOL and not others and values.type.elements == 1:
        mask = layer.reshape(mask, mask.shape + (1,) * (x.type.rank - mask.type.rank))
        return chosen(layer, mask, layer.tensor(layer.reshape(values, ()), x.type.dtype), x)
    return assigned(layer, x, layer.constant(advanced_index(layer, positions(layer, x), indices)), values)
