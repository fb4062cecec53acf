"""Operators that move elements."""

import itertools
from collections.abc import Sequence

import numpy as np

from aotc.errors import InputError
from aotc.frontend.composing.composer import axis_within
from aotc.frontend.composing.movement import broadcast, gathered, joined, padded, shuffled, sliced, tiled, transposed
from aotc.frontend.limits import check_operation_count
from aotc.frontend.pt2.layer import TRAINING, Dims, Empty, Layer, axes_of, converts, spread
from aotc.ir import DType, Shape, Tensor
from aotc.ops.indexing import DepthToSpace, Repeat, SpaceToDepth

_PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}
_PADS = {
    f"{name}_pad{rank}d": mode
    for name, mode in (("reflection", "reflect"), ("replication", "replicate"))
    for rank in (1, 2, 3)
}


@converts("alias", "clone", "contiguous", "detach", "lift_fresh", "to", "_to_copy", "type_as")
def identity(layer: Layer, x: Tensor, other: Tensor | None = None) -> Tensor:
    """Any result is cast to the type that the archive gives it."""
    return x


@converts("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout", "native_dropout")
def dropout(layer: Layer, x: Tensor, p: float, train: bool = True) -> Tensor:
    if train and p:
        raise InputError(TRAINING)
    return x


@converts("view.default", "_unsafe_view", "reshape")
def reshape(layer: Layer, x: Tensor, size: Shape = (), shape: Shape = ()) -> Tensor:
    return layer.reshape(x, size or shape)


@converts("view_as", "reshape_as")
def reshape_as(layer: Layer, x: Tensor, other: Tensor) -> Tensor:
    return layer.reshape(x, other.shape)


@converts("flatten", "ravel")
def flatten(layer: Layer, x: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    return layer.reshape(x, (*x.shape[:start_dim], -1, *x.shape[end_dim:][1:]))


@converts("unflatten")
def unflatten(layer: Layer, x: Tensor, dim: int, sizes: Shape) -> Tensor:
    return layer.reshape(x, (*x.shape[:dim], *sizes, *x.shape[dim:][1:]))


@converts("squeeze")
def squeeze(layer: Layer, x: Tensor, dim: Dims = None) -> Tensor:
    axes = () if dim == () else axes_of(x, dim)
    return layer.reshape(x, tuple(length for axis, length in enumerate(x.shape) if length > 1 or axis not in axes))


@converts("unsqueeze")
def unsqueeze(layer: Layer, x: Tensor, dim: int) -> Tensor:
    axis = axis_within(dim, x.type.rank + 1)
    return layer.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))


@converts("permute", "t", "numpy_T")
def permute(layer: Layer, x: Tensor, dims: Sequence[int] | None = None) -> Tensor:
    axes = range(x.type.rank)
    order = tuple(axes[::-1] if dims is None else (axes[dim] for dim in dims))
    return x if order == tuple(axes) else transposed(layer, x, order)


@converts("transpose", "swapdims", "mT")
def transpose(layer: Layer, x: Tensor, dim0: int = -2, dim1: int = -1) -> Tensor:
    order = list(range(x.type.rank))
    order[dim0], order[dim1] = order[dim1], order[dim0]
    return permute(layer, x, order)


@converts("swapaxes")
def swap_axes(layer: Layer, x: Tensor, axis0: int, axis1: int) -> Tensor:
    return transpose(layer, x, axis0, axis1)


@converts("movedim", "moveaxis")
def move_axes(layer: Layer, x: Tensor, source: int | Shape, destination: int | Shape) -> Tensor:
    return permute(layer, x, np.moveaxis(np.broadcast_to(0, range(x.type.rank)), source, destination).shape)


@converts("cat", "concat", "concatenate")
def concat(layer: Layer, tensors: Sequence[Tensor | Empty], dim: int = 0) -> Tensor:
    return joined(layer, layer.promoted(*(each for each in tensors if isinstance(each, Tensor))), dim)


@converts("stack")
def stack(layer: Layer, tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    return concat(layer, [unsqueeze(layer, each, dim) for each in tensors], dim)


@converts("slice")
def strided_slice(
    layer: Layer, x: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Tensor | Empty:
    axis = axis_within(dim, x.type.rank)
    picks = range(x.shape[axis])[start:end:step]
    return sliced(layer, x, {axis: picks}) if picks else Empty((*x.shape[:axis], 0, *x.shape[axis + 1 :]))


@converts("narrow")
def narrow(layer: Layer, x: Tensor, dim: int, start: int, length: int) -> Tensor | Empty:
    return strided_slice(layer, x, dim, start, start % x.shape[dim] + length)


@converts("select")
def select(layer: Layer, x: Tensor, dim: int, index: int) -> Tensor:
    return gathered(layer, x, layer.tensor(index, DType.INT64), axis_within(dim, x.type.rank))


@converts("unbind")
def unbind(layer: Layer, x: Tensor, dim: int = 0) -> list[Tensor]:
    check_operation_count(x.shape[dim])
    return [select(layer, x, dim, index) for index in range(x.shape[dim])]


@converts("split_with_sizes", "split", "unsafe_split")
def split(
    layer: Layer, x: Tensor, split_size: int | Shape = (), split_sizes: Shape = (), dim: int = 0
) -> list[Tensor | Empty]:
    if isinstance(split_size, int):
        return _cut(layer, x, range(split_size, x.shape[dim], split_size), dim)
    return _cut(layer, x, list(itertools.accumulate(split_size or split_sizes))[:-1], dim)


@converts("chunk", "unsafe_chunk")
def chunk(layer: Layer, x: Tensor, chunks: int, dim: int = 0) -> list[Tensor | Empty]:
    return split(layer, x, -(-x.shape[dim] // chunks), dim=dim)


@converts("tensor_split")
def tensor_split(layer: Layer, x: Tensor, sections: int = 1, indices: Shape = (), dim: int = 0) -> list[Tensor | Empty]:
    check_operation_count(sections)
    least, longer = divmod(x.shape[dim], sections)
    return _cut(layer, x, indices or [index * least + min(index, longer) for index in range(1, sections)], dim)


def _cut(layer: Layer, x: Tensor, cuts: Sequence[int], dim: int) -> list[Tensor | Empty]:
    check_operation_count(len(cuts))
    return [strided_slice(layer, x, dim, start, end) for start, end in itertools.pairwise([None, *cuts, None])]


@converts("flip")
def flip(layer: Layer, x: Tensor, dims: Shape) -> Tensor:
    return sliced(layer, x, {axis_within(dim, x.type.rank): range(x.shape[dim])[::-1] for dim in dims})


@converts("roll")
def roll(layer: Layer, x: Tensor, shifts: Shape, dims: Shape = ()) -> Tensor:
    rolled = x if dims else flatten(layer, x)
    for shift, dim in zip(shifts, dims or (0,), strict=True):
        rolled = concat(layer, _cut(layer, rolled, [-shift % rolled.shape[dim]], dim)[::-1], dim)
    return layer.reshape(rolled, x.shape)


@converts("pad", "constant_pad_nd")
def pad_ends(layer: Layer, x: Tensor, pad: Shape, mode: str = "constant", value: float | None = None) -> Tensor:
    """The amounts start with the last axis."""
    amounts = zip(reversed(range(x.type.rank)), zip(pad[::2], pad[1::2], strict=True), strict=False)
    return padded(layer, x, dict(amounts), _PAD_MODES[mode], float(value or 0))


@converts(*_PADS)
def pad_from_input(layer: Layer, x: Tensor, padding: Shape) -> Tensor:
    return pad_ends(layer, x, spread(padding, 2 * int(layer.operator[-2])), _PADS[layer.operator])


@converts("expand", "expand_as", "broadcast_to")
def expand(layer: Layer, x: Tensor, size: Shape = (), other: Tensor | None = None) -> Tensor:
    return broadcast(layer, x, other.shape if other else tuple(1 if length == -1 else length for length in size))


@converts("repeat", "tile")
def tile(layer: Layer, x: Tensor, repeats: Shape = (), dims: Shape = ()) -> Tensor:
    return tiled(layer, x, repeats or (1,) * (x.type.rank - len(dims)) + dims)


@converts("repeat_interleave.self_int")
def repeat(layer: Layer, x: Tensor, repeats: int, dim: int | None = None, output_size: int | None = None) -> Tensor:
    x = flatten(layer, x) if dim is None else x
    repeated = axis_within(dim or 0, x.type.rank)
    return layer.add(Repeat(repeats=tuple(repeats if axis == repeated else 1 for axis in range(x.type.rank))), x)


@converts("pixel_shuffle", "pixel_unshuffle")
def pixel_shuffle(layer: Layer, x: Tensor, upscale_factor: int = 0, downscale_factor: int = 0) -> Tensor:
    op = DepthToSpace(block=upscale_factor) if upscale_factor else SpaceToDepth(block=downscale_factor)
    images = shuffled(layer, layer.reshape(x, (-1, *x.shape[-3:])), op, by_channel=True)
    return layer.reshape(images, x.shape[:-3] + images.shape[1:])


@converts("channel_shuffle")
def channel_shuffle(layer: Layer, x: Tensor, groups: int) -> Tensor:
    return layer.reshape(transpose(layer, unflatten(layer, x, 1, (groups, -1)), 1, 2), x.shape)
