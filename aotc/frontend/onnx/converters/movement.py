"""Operators that move elements."""

import math

import numpy as np

from aotc.errors import InputError
from aotc.frontend.limits import check_count
from aotc.frontend.onnx.layer import Layer, Operand, axis_within, converts
from aotc.ir import Array, Permutation, Shape, Tensor
from aotc.ir.types import MAX_RANK
from aotc.ops.indexing import DepthToSpace, Gather, Mirror, MirrorPad, SpaceToDepth, Tile
from aotc.ops.movement import Concat, Pad, Reinterpret, Slice, Transpose
from aotc.ops.window import Layout, Padding


def transposed(layer: Layer, x: Tensor, permutation: Permutation) -> Tensor:
    return layer.add(Transpose(permutation=permutation), x)


def alike(layer: Layer, parts: list[Tensor]) -> list[Tensor]:
    """Raw integers are combined as they are stored, whatever quantization each was made with."""
    quant = next((part.type.quant for part in parts if part.type.quant), None)
    if quant is None:
        return parts
    op = Reinterpret(scale=quant.scale, zero_point=quant.zero_point)
    return [part if part.type.quant == quant else layer.add(op, part) for part in parts]


@converts("Identity", "Dropout", ignoring=["ratio", "seed"])
def identity(layer: Layer) -> Operand:
    if layer.has(2) and layer.constant(2).any():
        raise InputError("It is in training mode. Call model.eval() before the export.")
    return layer.operand()


@converts("Reshape", ignoring=["allowzero"])
def reshape(layer: Layer) -> Tensor:
    x = layer.tensor()
    return layer.reshape(x, tuple(length or x.shape[axis] for axis, length in enumerate(layer.integers(1))))


@converts("Flatten")
def flatten(layer: Layer) -> Tensor:
    x = layer.tensor()
    return layer.reshape(x, (math.prod(x.shape[: layer.attribute("axis", 1)]), -1))


@converts("Squeeze", "Unsqueeze")
def squeeze(layer: Layer) -> Tensor:
    x, axes = layer.tensor(), layer.integers(1, "axes")
    like = np.broadcast_to(0, x.shape)
    return layer.reshape(
        x, (like.squeeze(axes or None) if layer.code == "Squeeze" else np.expand_dims(like, axes)).shape
    )


@converts("Transpose")
def transpose(layer: Layer) -> Tensor:
    x = layer.tensor()
    return transposed(layer, x, layer.attribute("perm", tuple(reversed(range(len(x.shape))))))


@converts("Concat")
def concat(layer: Layer) -> Tensor:
    return _joined(layer, layer.tensors(), layer.attribute("axis", 0))


def _joined(layer: Layer, parts: list[Tensor], axis: int) -> Tensor:
    return layer.add(Concat(axis=axis), *alike(layer, parts)) if parts[1:] else parts[0]


def _sliced(layer: Layer, x: Tensor, ranges: dict[int, range]) -> Tensor:
    picks = [ranges.get(axis, range(length)) for axis, length in enumerate(x.shape)]
    if picks == [range(length) for length in x.shape]:
        return x
    steps = tuple(pick.step if len(pick) > 1 else 1 for pick in picks)
    op = Slice(starts=tuple(p.start for p in picks), shape=tuple(map(len, picks)), steps=steps * (set(steps) != {1}))
    return layer.add(op, x)


@converts("Slice")
def strided_slice(layer: Layer) -> Operand:
    x, starts = layer.tensor(), layer.integers(1, "starts")
    axes = [axis_within(axis, len(x.shape)) for axis in layer.integers(3, "axes") or range(len(starts))]
    slices = map(slice, starts, layer.integers(2, "ends"), layer.integers(4) or (1,) * len(starts))
    ranges = {axis: range(x.shape[axis])[each] for axis, each in zip(axes, slices, strict=True)}
    if not all(ranges.values()):
        return np.zeros([len(ranges.get(axis, range(length))) for axis, length in enumerate(x.shape)], np.float32)
    return _sliced(layer, x, ranges)


@converts("Split", ignoring=["num_outputs"])
def split(layer: Layer) -> list[Operand]:
    x = layer.tensor()
    axis = axis_within(layer.attribute("axis", 0), len(x.shape))
    lengths = layer.integers(1, "split") or (-(-x.shape[axis] // layer.output_count),) * layer.output_count
    ends = np.cumsum(lengths).tolist()
    return [_sliced(layer, x, {axis: range(x.shape[axis])[a:b]}) for a, b in zip([0, *ends], ends, strict=False)]


@converts("Gather")
def gather(layer: Layer) -> Tensor:
    x, indices = layer.tensor(0), layer.tensor(1)
    axis = axis_within(layer.attribute("axis", 0), len(x.shape))
    if indices.data is not None and indices.data.size == 1:
        index = range(x.shape[axis])[indices.data.item()]
        shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
        return layer.reshape(_sliced(layer, x, {axis: range(index, index + 1)}), shape)
    return layer.add(Gather(axis=axis), x, indices)


@converts("GatherND")
def gather_nd(layer: Layer) -> Tensor:
    """With constant indices, as PyTorch exports its advanced indexing."""
    x, indices = layer.tensor(0), layer.constant(1)
    rows = layer.reshape(x, (-1, *x.shape[indices.shape[-1] :]))
    return layer.standing_for("Gather", rows, _flat(indices, x.shape))


@converts("ScatterND")
def scatter_nd(layer: Layer) -> Tensor:
    """With constant indices, as PyTorch exports an assignment to a slice: a choice among old and new elements."""
    x, indices = layer.tensor(0), layer.constant(1)
    old, new = (layer.reshape(each, (-1, *x.shape[indices.shape[-1] :])) for each in (x, layer.tensor(2)))
    layer.builder.allow_constant(old.shape[0], 4)
    sources = np.arange(old.shape[0], dtype=np.int32)
    sources[_flat(indices, x.shape).ravel()] = old.shape[0] + np.arange(new.shape[0])
    chosen = layer.standing_for("Gather", _joined(layer, [old, new], 0), sources)
    return layer.standing_for("Reshape", chosen, np.array(x.shape))


def _flat(indices: Array, shape: Shape) -> Array:
    outer = shape[: indices.shape[-1]]
    return np.asarray(np.ravel_multi_index(tuple(np.moveaxis(indices % outer, -1, 0)), outer), np.int32)


@converts("Pad")
def pad(layer: Layer) -> Tensor:
    x, pads = layer.tensor(), layer.integers(1, "pads")
    axes = [axis_within(axis, len(x.shape)) for axis in layer.integers(3) or range(len(x.shape))]
    given = dict(zip(axes, zip(pads[: len(axes)], pads[len(axes) :], strict=True), strict=True))
    x = _sliced(layer, x, {axis: range(max(-a, 0), x.shape[axis] + min(b, 0)) for axis, (a, b) in given.items()})
    padding = tuple((max(a, 0), max(b, 0)) for a, b in (given.get(axis, (0, 0)) for axis in range(len(x.shape))))
    mode = layer.choice("mode", {name: name for name in ("constant", "reflect", "edge", "wrap")})
    value = float(layer.constant(2).item()) if layer.has(2) else layer.attribute("value", 0.0)
    if not any(map(any, padding)):
        return x
    if mode == "wrap":
        return _wrapped(layer, x, padding)
    if mode != "constant":
        return layer.add(MirrorPad(padding=padding, mode=Mirror(mode)), x)
    return layer.add(Pad(padding=padding, value=None if value == x.type.zero_point else value), x)


def _wrapped(layer: Layer, x: Tensor, padding: Padding) -> Tensor:
    for axis, (length, (before, after)) in enumerate(zip(x.shape, padding, strict=True)):
        if max(before, after) > length:
            raise InputError("It wraps around more than once, which is not supported.")
        ranges = filter(None, (range(length - before, length), range(length), range(after)))
        x = _joined(layer, [_sliced(layer, x, {axis: each}) for each in ranges], axis)
    return x


@converts("Tile", "Expand")
def tile(layer: Layer) -> Tensor:
    x, repeats = layer.tensor(), layer.integers(1)
    check_count("axes in a tensor", len(repeats), MAX_RANK)
    if layer.code == "Expand":
        shape = np.broadcast_shapes(x.shape, repeats)
        x = layer.reshape(x, (1,) * (len(shape) - len(x.shape)) + x.shape)
        repeats = tuple(new // old for new, old in zip(shape, x.shape, strict=True))
    return layer.add(Tile(repeats=repeats), x) if set(repeats) - {1} else x


@converts("DepthToSpace", "SpaceToDepth")
def shuffle_blocks(layer: Layer) -> Tensor:
    block = layer.attribute("blocksize", 0)
    x = transposed(layer, layer.tensor(), Layout.NCHW.permutation_to(Layout.NHWC, 4))
    if layer.code == "SpaceToDepth":
        x = layer.add(SpaceToDepth(block=block), x)
    else:
        if layer.choice("mode", {"DCR": False, "CRD": True}):  # as PyTorch's pixel shuffle has its channels
            by_channel = layer.reshape(x, (*x.shape[:-1], -1, block * block))
            x = layer.reshape(transposed(layer, by_channel, (0, 1, 2, 4, 3)), x.shape)
        x = layer.add(DepthToSpace(block=block), x)
    return transposed(layer, x, Layout.NHWC.permutation_to(Layout.NCHW, 4))
