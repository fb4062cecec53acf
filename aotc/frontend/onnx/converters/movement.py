"""Operators that move elements."""

import math

import numpy as np

from aotc.errors import InputError
from aotc.frontend.composing.composer import axis_within
from aotc.frontend.composing.movement import (
    broadcast,
    gathered,
    joined,
    padded,
    scattered,
    shuffled,
    sliced,
    tiled,
    transposed,
)
from aotc.frontend.onnx.layer import Layer, Operand, converts
from aotc.ir import Array, Shape, Tensor
from aotc.ops.indexing import DepthToSpace, SpaceToDepth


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
    return joined(layer, layer.tensors(), layer.attribute("axis", 0))


@converts("Slice")
def strided_slice(layer: Layer) -> Operand:
    x, starts = layer.tensor(), layer.integers(1, "starts")
    axes = [axis_within(axis, len(x.shape)) for axis in layer.integers(3, "axes") or range(len(starts))]
    slices = map(slice, starts, layer.integers(2, "ends"), layer.integers(4) or (1,) * len(starts))
    ranges = {axis: range(x.shape[axis])[each] for axis, each in zip(axes, slices, strict=True)}
    if not all(ranges.values()):
        return np.zeros([len(ranges.get(axis, range(length))) for axis, length in enumerate(x.shape)], np.float32)
    return sliced(layer, x, ranges)


@converts("Split", ignoring=["num_outputs"])
def split(layer: Layer) -> list[Operand]:
    x = layer.tensor()
    axis = axis_within(layer.attribute("axis", 0), len(x.shape))
    lengths = layer.integers(1, "split") or (-(-x.shape[axis] // layer.output_count),) * layer.output_count
    ends = np.cumsum(lengths).tolist()
    return [sliced(layer, x, {axis: range(x.shape[axis])[a:b]}) for a, b in zip([0, *ends], ends, strict=False)]


@converts("Gather")
def gather(layer: Layer) -> Tensor:
    x = layer.tensor(0)
    return gathered(layer, x, layer.tensor(1), axis_within(layer.attribute("axis", 0), len(x.shape)))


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
    return layer.reshape(scattered(layer, old, new, _flat(indices, x.shape).ravel()), x.shape)


def _flat(indices: Array, shape: Shape) -> Array:
    outer = shape[: indices.shape[-1]]
    return np.asarray(np.ravel_multi_index(tuple(np.moveaxis(indices % outer, -1, 0)), outer), np.int32)


@converts("Pad")
def pad(layer: Layer) -> Tensor:
    x, pads = layer.tensor(), layer.integers(1, "pads")
    axes = [axis_within(axis, len(x.shape)) for axis in layer.integers(3) or range(len(x.shape))]
    given = dict(zip(axes, zip(pads[: len(axes)], pads[len(axes) :], strict=True), strict=True))
    mode = layer.choice("mode", {name: name for name in ("constant", "reflect", "edge", "wrap")})
    value = float(layer.constant(2).item()) if layer.has(2) else layer.attribute("value", 0.0)
    return padded(layer, x, given, mode, value)


@converts("Tile", "Expand")
def tile(layer: Layer) -> Tensor:
    return (tiled if layer.code == "Tile" else broadcast)(layer, layer.tensor(), layer.integers(1))


@converts("DepthToSpace", "SpaceToDepth")
def shuffle_blocks(layer: Layer) -> Tensor:
    op = (DepthToSpace if layer.code == "DepthToSpace" else SpaceToDepth)(block=layer.attribute("blocksize", 0))
    return shuffled(layer, layer.tensor(), op, layer.choice("mode", {"DCR": False, "CRD": True}))
