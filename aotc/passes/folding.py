"""Removes work whose result is known, or that nothing needs."""

from aotc.ir import Graph, Node, Tensor
from aotc.ops.movement import Concat, Pad, Reshape, Slice, Transpose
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
    clamped = _clamped(graph)
    idle = {
        x for x, node in graph.producers.items() if node.is_clamp and clamped.get(node.inputs[0], ()) == clamped.get(x)
    }

    def bypass(rewriter: Rewriter, node: Node) -> Tensor | None:
        if type(node.op) is Reshape:
            x, earlier = node.inputs[0], rewriter.producers.get(node.inputs[0])
            source = earlier.inputs[0] if earlier and type(earlier.op) is Reshape else x
            if source.type == node.output.type:
                return source
            return rewriter.add(node.op, source, name=node.output.name) if source is not x else None
        if node.is_clamp and (output := node.output.type).dtype.is_integer:
            return node.inputs[0] if node.output in idle or node.op.clamps_to(output) == output.dtype.limits else None
        return None

    return rewrite(graph, bypass)


def _clamped(graph: Graph) -> dict[Tensor, tuple[float, float]]:
    """The bounds that clamps put on integers, which hold for as long as the values are only moved or picked."""
    bounds: dict[Tensor, tuple[float, float]] = {}
    for node in graph.nodes:
        x, op = node.inputs[0], node.op
        if node.is_clamp and x.type.dtype.is_integer and (limits := op.clamps_to(x.type)):
            low, high = (min(max(each, limits[0]), limits[1]) for each in bounds.get(x, x.type.dtype.limits))
            bounds[node.output] = low, high
        elif type(op) in (Concat, Pad, Reshape, Slice, Transpose) and all(each in bounds for each in node.inputs):
            ends = [end for each in node.inputs for end in bounds[each]] + (
                [op.fill(x.type)] if type(op) is Pad else []
            )
            bounds[node.output] = min(ends), max(ends)
    return bounds
