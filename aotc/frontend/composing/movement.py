"""Layers that move elements."""

from collections.abc import Mapping, Sequence

import numpy as np

from aotc.errors import InputError
from aotc.frontend.composing.composer import Composer
from aotc.frontend.limits import check_count
from aotc.ir import Array, Permutation, Shape, Tensor
from aotc.ir.types import MAX_RANK
from aotc.ops.indexing import DepthToSpace, Gather, Mirror, MirrorPad, SpaceToDepth, Tile
from aotc.ops.movement import Concat, Pad, Reinterpret, Slice, Transpose
from aotc.ops.window import Layout, Padding


def transposed(layer: Composer, x: Tensor, permutation: Permutation) -> Tensor:
    return layer.add(Transpose(permutation=permutation), x)


def alike(layer: Composer, parts: Sequence[Tensor]) -> Sequence[Tensor]:
    """Raw integers are combined as they are stored, whatever quantization each was made with."""
    quant = next((part.type.quant for part in parts if part.type.quant), None)
    if quant is None:
        return parts
    op = Reinterpret(scale=quant.scale, zero_point=quant.zero_point)
    return [part if part.type.quant == quant else layer.add(op, part) for part in parts]


def joined(layer: Composer, parts: Sequence[Tensor], axis: int) -> Tensor:
    return layer.add(Concat(axis=axis), *alike(layer, parts)) if parts[1:] else parts[0]


def sliced(layer: Composer, x: Tensor, ranges: Mapping[int, range]) -> Tensor:
    """The axes that have no range stay whole."""
    picks = [ranges.get(axis, range(length)) for axis, length in enumerate(x.shape)]
    if picks == [range(length) for length in x.shape]:
        return x
    steps = tuple(pick.step if len(pick) > 1 else 1 for pick in picks)
    op = Slice(starts=tuple(p.start for p in picks), shape=tuple(map(len, picks)), steps=steps * (set(steps) != {1}))
    return layer.add(op, x)


def gathered(layer: Composer, x: Tensor, indices: Tensor, axis: int) -> Tensor:
    if indices.data is not None and indices.data.size == 1:
        index = range(x.shape[axis])[indices.data.item()]
        shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
        return layer.reshape(sliced(layer, x, {axis: range(index, index + 1)}), shape)
    return layer.add(Gather(axis=axis), x, indices)


def scattered(layer: Composer, old: Tensor, new: Tensor, rows: Array) -> Tensor:
    """`old[rows] = new`, as a choice among old and new rows."""
    layer.builder.allow_constant(old.shape[0], 4)
    sources = np.arange(old.shape[0], dtype=np.int32)
    sources[rows] = old.shape[0] + np.arange(new.shape[0])
    return gathered(layer, joined(layer, [old, new], 0), Tensor.constant(layer.name, sources), 0)


def padded(layer: Composer, x: Tensor, amounts: Mapping[int, tuple[int, int]], mode: str, value: float) -> Tensor:
    """`mode` is as for `numpy.pad`. A negative amount crops."""
    x = sliced(layer, x, {axis: range(max(-a, 0), x.shape[axis] + min(b, 0)) for axis, (a, b) in amounts.items()})
    padding = tuple((max(a, 0), max(b, 0)) for a, b in (amounts.get(axis, (0, 0)) for axis in range(len(x.shape))))
    if not any(map(any, padding)):
        return x
    if mode == "wrap":
        return _wrapped(layer, x, padding)
    if mode != "constant":
        return layer.add(MirrorPad(padding=padding, mode=Mirror(mode)), x)
    return layer.add(Pad(padding=padding, value=None if value == x.type.zero_point else value), x)


def _wrapped(layer: Composer, x: Tensor, padding: Padding) -> Tensor:
    for axis, (length, (before, after)) in enumerate(zip(x.shape, padding, strict=True)):
        if max(before, after) > length:
            raise InputError("It wraps around more than once, which is not supported.")
        ranges = filter(None, (range(length - before, length), range(length), range(after)))
        x = joined(layer, [sliced(layer, x, {axis: each}) for each in ranges], axis)
    return x


def tiled(layer: Composer, x: Tensor, repeats: Shape) -> Tensor:
    check_count("axes in a tensor", len(repeats), MAX_RANK)
    x = layer.reshape(x, (1,) * (len(repeats) - len(x.shape)) + x.shape)
    return layer.add(Tile(repeats=repeats), x) if set(repeats) - {1} else x


def broadcast(layer: Composer, x: Tensor, shape: Shape) -> Tensor:
    check_count("axes in a tensor", len(shape), MAX_RANK)
    shape = np.broadcast_shapes(x.shape, shape)
    lengths = (1,) * (len(shape) - len(x.shape)) + x.shape
    return tiled(layer, x, tuple(new // old for new, old in zip(shape, lengths, strict=True)))


def shuffled(layer: Composer, x: Tensor, op: DepthToSpace | SpaceToDepth, by_channel: bool) -> Tensor:
    """Of an NCHW image. With `by_channel` each channel's block lies together, as in PyTorch's pixel shuffle."""

    def regrouped(x: Tensor, *lengths: int) -> Tensor:
        if not by_channel:
            return x
        return layer.reshape(transposed(layer, layer.reshape(x, (*x.shape[:-1], *lengths)), (0, 1, 2, 4, 3)), x.shape)

    x = transposed(layer, x, Layout.NCHW.permutation_to(Layout.NHWC, 4))
    if isinstance(op, SpaceToDepth):
        x = regrouped(layer.add(op, x), op.block**2, -1)
    else:
        x = layer.add(op, regrouped(x, -1, op.block**2))
    return transposed(layer, x, Layout.NHWC.permutation_to(Layout.NCHW, 4))
