"""Moving blocks of pixels to the batch axis and back, which is how TensorFlow writes a dilated convolution."""

import math
from collections.abc import Sequence
from dataclasses import replace

from aotc.errors import InputError
from aotc.frontend.tflite.converters.movement import read_padding
from aotc.frontend.tflite.converters.slicing import take
from aotc.frontend.tflite.layer import Layer, converts
from aotc.ir import Node, Shape, Tensor
from aotc.ops.linear import Conv2D
from aotc.ops.movement import Pad, Reshape, Transpose
from aotc.ops.tail import BiasAdd, Clamp, Requantize
from aotc.ops.window import Padding


@converts("SPACE_TO_BATCH_ND")
def space_to_batch(layer: Layer) -> Tensor:
    x, blocks = layer.as_declared(layer.input()), _blocks(layer)
    count, rest = len(blocks), x.shape[1 + len(blocks) :]
    x = layer.add(Pad(padding=((0, 0), *read_padding(layer, 2), *[(0, 0)] * len(rest))), x)
    lengths = [length // block for length, block in zip(x.shape[1:], blocks, strict=False)]
    divided = layer.reshape(x, (x.shape[0], *_interleave(lengths, blocks), math.prod(rest)))
    blocks_first = (*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count + 2, 2))
    moved = layer.add(Transpose(permutation=blocks_first), divided)
    return layer.reshape(moved, (x.shape[0] * math.prod(blocks), *lengths, *rest))


@converts("BATCH_TO_SPACE_ND")
def batch_to_space(layer: Layer) -> Tensor:
    x, blocks, crops = layer.input(), _blocks(layer), read_padding(layer, 2)
    if dilated := _as_dilated_convolution(layer, blocks, crops):
        return dilated
    count, batch = len(blocks), x.shape[0] // math.prod(blocks)
    lengths, rest = x.shape[1 : 1 + count], x.shape[1 + count :]
    divided = layer.reshape(x, (*blocks, batch, *lengths, math.prod(rest)))
    blocks_inside = (count, *_interleave(range(count + 1, 2 * count + 1), range(count)), 2 * count + 1)
    moved = layer.add(Transpose(permutation=blocks_inside), divided)
    whole = layer.reshape(moved, (batch, *(n * block for n, block in zip(lengths, blocks, strict=True)), *rest))
    return _cropped(layer, whole, crops)


def _as_dilated_convolution(layer: Layer, blocks: Shape, crops: Padding) -> Tensor | None:
    """The same result from the input of SPACE_TO_BATCH_ND, if only a plain convolution lies between that and this."""
    x, builder = layer.input(), layer.context.builder
    opening, chain = _chain_from_space_to_batch(layer)
    conv = chain[0].op if chain else None
    if not opening or not isinstance(conv, Conv2D) or _blocks(opening) != blocks or x.type.rank != len(blocks) + 2:
        return None
    if conv != Conv2D(accumulator=conv.accumulator) or any(isinstance(node.op, Conv2D) for node in chain[1:]):
        return None

    def as_image(shape: Shape, unit: int | None) -> Shape:
        return shape if unit is None else (*shape[:unit], 1, *shape[unit:])

    batched, (image, weights) = layer.context.tensor(opening.output()), chain[0].inputs
    for unit in [None] if len(blocks) == 2 else [1, 2]:  # the axis that makes a sequence an image
        if (as_image(batched.shape, unit), as_image(x.shape, unit)) == (image.shape, chain[-1].output.shape):
            break
    else:
        return None

    # What is padded only to be cropped need not be computed.
    net = [(a - c, b - d) for (a, b), (c, d) in zip(read_padding(opening, 2), crops, strict=True)]
    padding = [(max(before, 0), max(after, 0)) for before, after in net]
    if unit:
        padding.insert(unit - 1, (0, 0))
    source = opening.as_declared(opening.input())
    dilated = replace(conv, dilations=as_image((0, *blocks), unit)[1:], padding=tuple(padding))
    result = builder.add(
        dilated, layer.reshape(source, as_image(source.shape, unit)), weights, origins=chain[0].origins
    )
    for node in chain[1:]:
        result = builder.add(node.op, result, *node.inputs[1:], name=node.output.name, origins=node.origins)
    result = layer.reshape(result, [length for axis, length in enumerate(result.shape) if axis != unit])
    return _cropped(layer, result, tuple((max(-before, 0), max(-after, 0)) for before, after in net))


def _chain_from_space_to_batch(layer: Layer) -> tuple[Layer | None, list[Node]]:
    """The SPACE_TO_BATCH_ND that a layer's input comes from, and the nodes between them, without the outer reshapes."""
    context = layer.context
    openings = {
        context.tensors.get(each.output()): each for each in context.converted if each.code == "SPACE_TO_BATCH_ND"
    }
    x, chain = layer.input(), list[Node]()
    while x not in openings and (node := context.builder.producers.get(x)):
        is_inside = bool(chain) and not isinstance(chain[0].op, Conv2D)
        if isinstance(node.op, Conv2D | BiasAdd | Requantize | Clamp):
            chain.insert(0, node)
        elif is_inside or not isinstance(node.op, Reshape):
            break
        x = node.inputs[0]
    return openings.get(x), chain


def _cropped(layer: Layer, x: Tensor, crops: Padding) -> Tensor:
    return take(layer, x, [slice(before, -after or None) for before, after in ((0, 0), *crops)])


def _blocks(layer: Layer) -> Shape:
    blocks, x = layer.integers(1), layer.input().type
    amounts = layer.integers(2)
    if min(blocks, default=0) < 1 or len(blocks) >= x.rank or len(amounts) != 2 * len(blocks) or min(amounts) < 0:
        raise InputError(f"Blocks of {list(blocks)} do not fit {x}. Export the model again.")
    return blocks


def _interleave(first: Sequence[int], second: Sequence[int]) -> list[int]:
    return [each for pair in zip(first, second, strict=True) for each in pair]
