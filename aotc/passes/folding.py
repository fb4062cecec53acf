"""Removes work whose result is known, or that nothing needs."""

from aotc.ir import Graph, Node, Tensor
from aotc.ops.movement import Reshape
from aotc.ops.reference import apply
from aotc.passes.rewrite import Rewriter, rewrite


def fold_constants(graph: Graph) -> Graph:
    """Computes each node whose operands are all constant."""

    def fold(rewriter: Rewriter, node: Node) -> list[Tensor] | None:
        if not all(tensor.is_constant for tensor in node.inputs):
            return None
        values = apply(node.op, *(tensor.value for tensor in node.inputs))
        return [Tensor(old.name, value.type, value.data) for old, value in zip(node.outputs, values, strict=True)]

    return rewrite(graph, fold)


def remove_dead_code(graph: Graph) -> Graph:
    """Drops the nodes that no output depends on, and reshapes and clamps that change nothing."""

    def bypass(rewriter: Rewriter, node: Node) -> Tensor | None:
        if type(node.op) is Reshape:
            x, earlier = node.inputs[0], rewriter.producers.get(node.inputs[0])
            source = earlier.inputs[0] if earlier and type(earlier.op) is Reshape else x
            if source.type == node.output.type:
                return source
            return rewriter.add(node.op, source, name=node.output.name) if source is not x else None
        if node.is_clamp and (output := node.output.type).dtype.is_integer:
            return node.inputs[0] if node.op.clamps_to(output) == output.dtype.limits else None
        return None

    return rewrite(graph, bypass)
