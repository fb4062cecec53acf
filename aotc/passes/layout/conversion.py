"""The search for the places where transposes cost least."""

from collections.abc import Iterator, Mapping

from aotc.ir import Graph, Node, Op, Permutation, Tensor
from aotc.ops.movement import Reshape, Transpose
from aotc.ops.window import Layout
from aotc.passes.layout.shuffles import absorb_shuffles
from aotc.passes.layout.sweep import Sweep, layout_of

_REACH = 8  # how many nodes back from a transpose a better place for it is sought


def convert_layout(
    graph: Graph, layout: Layout = Layout.NHWC, by_operator: Mapping[str, Layout] | None = None
) -> Graph:
    """`by_operator` overrides `layout` for operators of that name. Inputs and outputs stay as they are."""

    def desired(op: Op) -> Layout:
        return (by_operator or {}).get(op.name, layout)

    ops = [node.op for node in graph.nodes]
    if not any(type(op) is Transpose or layout_of(op) not in (None, desired(op)) for op in ops):
        return graph
    # A sweep leaves each transpose as late as possible. An earlier place is taken only if it moves fewer bytes, so
    # a transpose never comes between a convolution and its bias or activation.
    forced: dict[Node, Permutation] = {}
    best = Sweep(graph, desired, forced)
    for node, permutation in dict.fromkeys(move for miss in best.misses for move in _earlier_places(graph, *miss)):
        trial = Sweep(graph, desired, forced | {node: permutation})
        if trial.bytes_moved < best.bytes_moved:
            best, forced[node] = trial, permutation
    return absorb_shuffles(best.graph)


def _earlier_places(graph: Graph, tensor: Tensor, permutation: Permutation) -> Iterator[tuple[Node, Permutation]]:
    """The nodes that lead to a tensor, nearest first, each with the order in which the tensor is wanted."""
    tensors = [tensor]
    for _ in range(_REACH):
        node = graph.producers.get(tensors.pop(0)) if tensors else None
        if node and not layout_of(node.op):
            tensors += [each for each in node.inputs if not each.is_constant]
            if type(node.op) is Transpose:
                yield node, ()
            elif type(node.op) is not Reshape:
                yield from ((node, each) for each in (permutation, ()) if len(each) in (0, node.inputs[0].type.rank))
