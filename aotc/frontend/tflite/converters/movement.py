"""Operators that move elements without changing them."""

from collections.abc import Sequence

from tflite import MirrorPadMode

from aotc.errors import InputError
from aotc.frontend.tflite.converters.shape import checked_axis, with_unit_axis
from aotc.frontend.tflite.layer import Layer, converts
from aotc.ir import DType, Tensor
from aotc.ops.indexing import DepthToSpace, Mirror, MirrorPad, SpaceToDepth, Tile
from aotc.ops.movement import Concat, Pad, Transpose
from aotc.ops.window import Padding

_MIRRORS = {MirrorPadMode.REFLECT: Mirror.REFLECT, MirrorPadMode.SYMMETRIC: Mirror.SYMMETRIC}


@converts("DENSIFY")
def densify(layer: Layer) -> Tensor:
    """A sparse constant is made dense as it is read."""
    return Tensor(layer.input().name, layer.input().type, layer.constant(0))


@converts("PAD", "PADV2")
def pad(layer: Layer) -> Tensor:
    value = None
    if layer.has_input(2):
        if layer.constant(2).size != 1:
            raise InputError("It must pad with a single value.")
        value = layer.constant(2).item()
    x = layer.as_declared(layer.input())
    return layer.add(Pad(padding=read_padding(layer, 1), value=None if value == x.type.zero_point else value), x)


@converts("MIRROR_PAD")
def mirror_pad(layer: Layer) -> Tensor:
    if (mode := layer.option("mode")) not in _MIRRORS:
        raise InputError(f"Mirror mode {mode} is not supported.")
    return layer.add(MirrorPad(padding=read_padding(layer, 1), mode=_MIRRORS[mode]), layer.input())


@converts("TRANSPOSE")
def transpose(layer: Layer) -> Tensor:
    x = layer.input()
    return layer.add(Transpose(permutation=tuple(checked_axis(axis, x.type.rank) for axis in layer.integers(1))), x)


@converts("TILE")
def tile(layer: Layer) -> Tensor:
    return layer.add(Tile(repeats=layer.integers(1)), layer.input())


@converts("DEPTH_TO_SPACE", "SPACE_TO_DEPTH")
def shuffle_blocks(layer: Layer) -> Tensor:
    shuffle = DepthToSpace if layer.code == "DEPTH_TO_SPACE" else SpaceToDepth
    return layer.add(shuffle(block=layer.option("block_size")), layer.input())


@converts("CONCATENATION")
def concatenation(layer: Layer) -> Tensor:
    filled = [index for index in range(len(layer.operator.inputs)) if not _is_empty(layer, index)]
    return _join_as_declared(layer, list(map(layer.input, filled or [0])), layer.option("axis"))


def _is_empty(layer: Layer, index: int) -> bool:
    stored = layer.stored_input(index)
    return 0 in stored.shape and stored not in layer.context.tensors


@converts("PACK", ignoring=["values_count"])
def pack(layer: Layer) -> Tensor:
    axis = layer.option("axis")
    return _join_as_declared(layer, [with_unit_axis(layer, part, axis) for part in layer.inputs], axis)


def _join_as_declared(layer: Layer, parts: Sequence[Tensor], axis: int) -> Tensor:
    if layer.output().dtype is DType.UINT8 and any(part.type.quant != layer.output().quant for part in parts):
        raise InputError("Its uint8 parts have different scales. Convert the model to int8.")
    return join(layer, [layer.as_declared(part) for part in parts], axis)


def join(layer: Layer, parts: Sequence[Tensor], axis: int) -> Tensor:
    return parts[0] if len(parts) == 1 else layer.add(Concat(axis=axis), *parts)


def read_padding(layer: Layer, index: int) -> Padding:
    amounts = layer.integers(index)
    return tuple(zip(amounts[::2], amounts[1::2], strict=False))
