"""The search for the places where transposes cost least."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from aotc.ir import Graph, Node, Op, Permutation, Tensor
from aotc.ops.linear import Dense
from aotc.ops.movement import Reshape, Transpose
from aotc.ops.tail import BiasAdd
from aotc.ops.window import Layout
from aotc.passes.layout.sweep import Sweep, layout_of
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
    """A dense layer whose one output vector is reshaped and transposed gives that order itself."""
    if not isinstance(node.op, Transpose):
        return None
    x = node.inputs[0]
    chain = [rewriter.private_producer(x)]
    while chain[-1] and _is_by_element(chain[-1]):
        chain.append(rewriter.private_producer(chain[-1].inputs[0]))
    dense = chain.pop()
    if not (dense and isinstance(dense.op, Dense) and dense.inputs[1].is_constant):
        return None
    weights = dense.inputs[1]
    if weights.shape[0] != x.type.elements or weights.type.quant is None:
        return None
    order = np.arange(x.type.elements).reshape(x.shape).transpose(node.op.permutation).ravel()
    shuffled_type = replace(weights.type, quant=weights.type.quant.take(order))
    shuffled = Tensor(weights.name, shuffled_type, weights.value.data[order])
    result = rewriter.add(dense.op, dense.inputs[0], shuffled, name=dense.output.name, origins=dense.origins)
    for step in filter(None, reversed(chain)):
        if not isinstance(step.op, Reshape):
            biases = [replace(bias, data=bias.value.data[order]) for bias in step.inputs[1:]]
            op = BiasAdd() if biases else step.op
            result = rewriter.add(op, result, *biases, name=step.output.name, origins=step.origins)
    return rewriter.add(Reshape(shape=node.output.shape), result, name=node.output.name)


def _is_by_element(node: Node) -> bool:
    if isinstance(node.op, BiasAdd):
        bias = node.inputs[1]
        return bias.is_constant and bias.type.elements == node.output.type.elements and bias.type.scales.size == 1
    return isinstance(node.op, Reshape) or (node.op.elementwise and len(node.inputs) == 1)
