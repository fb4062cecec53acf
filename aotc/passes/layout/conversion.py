"""The search for the places where transposes cost least."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from aotc.ir import Graph, Node, Op, Permutation, Tensor
from aotc.ops.linear import Linear
from aotc.ops.movement import Reshape, Transpose
from aotc.ops.tail import BiasAdd
from aotc.ops.window import Layout
from aotc.passes.layout.sweep import Sweep, layout_of, reads_whole_pixels
from aotc.passes.rewrite import Rewriter, rewrite

_REACH = 8  # how many nodes back from a transpose a better place for it is sought


def convert_layout(
    graph: Graph, layout: Layout = Layout.NHWC, by_operator: Mapping[str, Layout] | None = None
) -> Graph:
    """`by_operator` overrides `layout` for operators of that name. Inputs and outputs stay as they are."""

    def desired(op: Op) -> Layout:
        return (by_operator or {}).get(op.name, layout)

    ops = [node.op for node in graph.nodes]
    if not any(isinstance(op, Transpose) or layout_of(op) not in (None, desired(op)) for op in ops):
        return graph
    # A sweep leaves each transpose as late as possible. An earlier place is taken only if it moves fewer bytes, so
    # a transpose never comes between a convolution and its bias or activation.
    forced: dict[Node, Permutation] = {}
    best = Sweep(graph, desired, forced)
    for node, permutation in dict.fromkeys(move for miss in best.misses for move in _earlier_places(graph, *miss)):
        trial = Sweep(graph, desired, forced | {node: permutation})
        if trial.bytes_moved < best.bytes_moved:
            best, forced[node] = trial, permutation
    return rewrite(best.graph, _shuffle_filters)


def _earlier_places(graph: Graph, tensor: Tensor, permutation: Permutation) -> Iterator[tuple[Node, Permutation]]:
    """The nodes that lead to a tensor, nearest first, each with the order in which the tensor is wanted."""
    tensors = [tensor]
    for _ in range(_REACH):
        node = graph.producers.get(tensors.pop(0)) if tensors else None
        if node and not layout_of(node.op):
            tensors += [each for each in node.inputs if not each.is_constant]
            if isinstance(node.op, Transpose):
                yield node, ()
            elif not isinstance(node.op, Reshape):
                yield from ((node, each) for each in (permutation, ()) if len(each) in (0, node.inputs[0].type.rank))


def _shuffle_filters(rewriter: Rewriter, node: Node) -> Tensor | None:
    """Where a transpose only reorders the results of a layer's filters, the layer gives that order itself."""
    if not isinstance(node.op, Transpose):
        return None
    x, chain = node.inputs[0], list[Node]()
    while (layer := rewriter.private_producer(chain[0].inputs[0] if chain else x)) and _is_by_element(layer):
        chain.insert(0, layer)
    if not (layer and isinstance(layer.op, Linear) and reads_whole_pixels(layer.op, *(t.shape for t in layer.inputs))):
        return None
    weights = layer.inputs[1]
    sources = np.arange(x.type.elements).reshape(x.shape).transpose(node.op.permutation).reshape(-1, weights.shape[0])
    order, biases = sources[0], [bias for step in chain for bias in step.inputs[1:]]
    if weights.data is None or weights.type.quant is None or any(bias.shape != order.shape for bias in biases):
        return None
    if not np.array_equal(sources, np.arange(sources.size).reshape(sources.shape)[:, order % len(order)]):
        return None
    shuffled = Tensor(weights.name, replace(weights.type, quant=weights.type.quant.take(order)), weights.data[order])
    result = rewriter.add(layer.op, layer.inputs[0], shuffled, name=layer.output.name, origins=layer.origins)
    for step in chain:
        if not isinstance(step.op, Reshape):
            biases = [Tensor.constant(bias.name, bias.value.data[order]) for bias in step.inputs[1:]]
            op = BiasAdd() if biases else step.op
            result = rewriter.add(op, result, *biases, name=step.output.name, origins=step.origins)
    return rewriter.add(Reshape(shape=node.output.shape), result, name=node.output.name)


def _is_by_element(node: Node) -> bool:
    if isinstance(node.op, BiasAdd):
        return node.inputs[1].is_constant and node.op.is_on_last_axis(node.output.type)
    return isinstance(node.op, Reshape) or (node.op.elementwise and len(node.inputs) == 1)
