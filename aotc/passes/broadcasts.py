"""Leaves to an elementwise operator the broadcasting that a model spells out, as `expand_as` does."""

from aotc.ir import Graph, Node, Tensor
from aotc.ops.indexing import Tile
from aotc.passes.rewrite import Rewriter, rewrite


def defer_broadcasts(graph: Graph) -> Graph:
    def defer(rewriter: Rewriter, node: Node) -> Tensor | None:
        operands = tuple(_before_broadcast(rewriter, x) for x in node.inputs)
        if not node.op.elementwise or operands == node.inputs or [x.type.scales.size for x in node.outputs] != [1]:
            return None
        result = rewriter.add(node.op, *operands, name=node.output.name)
        repeats = tuple(whole // length for whole, length in zip(node.output.shape, result.shape, strict=True))
        return (
            result
            if result.shape == node.output.shape
            else rewriter.add(Tile(repeats=repeats), result, name=result.name)
        )

    return rewrite(graph, defer)


def _before_broadcast(rewriter: Rewriter, x: Tensor) -> Tensor:
    node = rewriter.producers.get(x)
    if node and type(node.op) is Tile:
        source = node.inputs[0]
        if all(1 in pair for pair in zip(source.shape, node.op.repeats, strict=True)):
            return source
    return x
