"""Undoes the reshapes that converters wrap around simple things, and that keep tensors from being split into rows."""

from aotc.ir import Graph, GraphBuilder, Node, Shape, Tensor
from aotc.ops.indexing import Repeat, Tile
from aotc.ops.movement import Concat, Reshape, Slice
from aotc.passes.rewrite import Rewriter, rewrite


def simplify_reshapes(graph: Graph) -> Graph:
    """Merges chains of reshapes, and makes one `repeat` of upsampling that is written with tiles or slices."""
    return rewrite(graph, _simplify)


def unreshaped(builder: GraphBuilder, x: Tensor) -> Tensor:
    """The tensor that a chain of reshapes makes `x` from."""
    while (producer := builder.producers.get(x)) and type(producer.op) is Reshape:
        x = producer.inputs[0]
    return x


def reshaped(builder: GraphBuilder, x: Tensor, shape: Shape) -> Tensor:
    """By at most one reshape."""
    if x.shape == shape:
        return x
    if x.data is not None:
        return Tensor(x.name, x.type.with_shape(shape), x.data.reshape(shape))
    source = unreshaped(builder, x)
    return source if source.shape == shape else builder.add(Reshape(shape=shape), source, name=x.name)


def _simplify(rewriter: Rewriter, node: Node) -> Tensor | None:
    if type(node.op) is Reshape:
        return reshaped(rewriter, unreshaped(rewriter, node.inputs[0]), node.op.shape)
    if type(node.op) is Concat:
        return _concat_as_repeat(rewriter, node, node.op.axis % node.output.type.rank)
    return _tile_as_repeat(rewriter, node, node.op) if type(node.op) is Tile else None


def _concat_as_repeat(rewriter: Rewriter, node: Node, axis: int) -> Tensor | None:
    """Keras 2 upsamples a sequence by splitting it into its steps, and joining each several times."""
    slices = [each for part in node.inputs if (each := rewriter.producers.get(part)) and type(each.op) is Slice]
    if len(slices) < len(node.inputs):
        return None
    x = slices[0].inputs[0]
    count, left_over = divmod(len(slices), x.shape[axis])

    def along_axis(value: int, others: Shape) -> Shape:
        return (*others[:axis], value, *others[axis + 1 :])

    if left_over or any(
        each.inputs[0] is not x
        or each.op != Slice(starts=along_axis(index // count, (0,) * x.type.rank), shape=along_axis(1, x.shape))
        for index, each in enumerate(slices)
    ):
        return None
    return (
        x
        if count == 1
        else rewriter.add(Repeat(repeats=along_axis(count, (1,) * x.type.rank)), x, name=node.output.name)
    )


def _tile_as_repeat(rewriter: Rewriter, node: Node, tile: Tile) -> Tensor | None:
    """Tiling a new axis of length 1 repeats each element of the axis before it."""
    x, shape = unreshaped(rewriter, node.inputs[0]), []
    repeats: list[int] = []
    for length, count in zip(node.inputs[0].shape, tile.repeats, strict=True):
        if count == 1:
            shape.append(length)
            repeats.append(1)
        elif length == 1 and repeats:
            repeats[-1] *= count
        else:
            return None
    if x.shape != tuple(shape):
        return None
    if (earlier := rewriter.private_producer(x)) and type(earlier.op) is Repeat:
        x, repeats = earlier.inputs[0], [a * b for a, b in zip(earlier.op.repeats, repeats, strict=True)]
    return reshaped(rewriter, rewriter.add(Repeat(repeats=tuple(repeats)), x, name=node.output.name), node.output.shape)
