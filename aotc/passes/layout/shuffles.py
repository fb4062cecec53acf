"""Transposes that only reorder the last axis: they go into a layer's weights, or else become a choice of channels."""

from dataclasses import replace

import numpy as np

from aotc.ir import Array, Graph, Node, Tensor
from aotc.ops.indexing import Gather
from aotc.ops.movement import Concat, Reshape, Slice, Transpose
from aotc.ops.tail import BiasAdd
from aotc.passes.layout.sweep import reads_whole_pixels
from aotc.passes.rewrite import Rewriter, rewrite


def absorb_shuffles(graph: Graph) -> Graph:
    for rule in (_shuffle_filters, _shuffle_depth, _choose_channels):
        graph = rewrite(graph, rule)
    return graph


def _order_within(transpose: Transpose, x: Tensor, length: int) -> Array | None:
    """The order in which it leaves each run of `length` elements, if that is all that it does."""
    sources = np.arange(x.type.elements).reshape(x.shape).transpose(transpose.permutation).reshape(-1, length)
    is_within = np.array_equal(sources, np.arange(sources.size).reshape(sources.shape)[:, sources[0] % length])
    return sources[0] if is_within else None


def _shuffle_filters(rewriter: Rewriter, node: Node) -> Tensor | None:
    """Where a transpose only reorders the results of a layer's filters, the layer gives that order itself."""
    if type(node.op) is not Transpose:
        return None
    x = node.inputs[0]
    layer, chain = _steps_by_element(rewriter, x)
    if not (layer and layer.op.has_filters and reads_whole_pixels(layer.op, *(t.shape for t in layer.inputs))):
        return None
    weights = layer.inputs[1]
    order, biases = _order_within(node.op, x, weights.shape[0]), [bias for step in chain for bias in step.inputs[1:]]
    if order is None or weights.data is None or not weights.type.quant or any(b.shape != order.shape for b in biases):
        return None
    shuffled = Tensor(weights.name, replace(weights.type, quant=weights.type.quant.take(order)), weights.data[order])
    result = rewriter.add(layer.op, layer.inputs[0], shuffled, name=layer.output.name, origins=layer.origins)
    for step in chain:
        if type(step.op) is not Reshape:
            biases = [Tensor.constant(bias.name, bias.value.data[order]) for bias in step.inputs[1:]]
            op = replace(step.op, axis=-1) if type(step.op) is BiasAdd else step.op
            result = rewriter.add(op, result, *biases, name=step.output.name, origins=step.origins)
    return rewriter.add(Reshape(shape=node.output.shape), result, name=node.output.name)


def _steps_by_element(rewriter: Rewriter, x: Tensor) -> tuple[Node | None, list[Node]]:
    """The node before the private steps that lead to `x` element by element, if it is private too; and those steps."""
    chain = list[Node]()
    while (node := rewriter.private_producer(x)) and _is_by_element(node):
        chain.insert(0, node)
        x = node.inputs[0]
    return node, chain


def _is_by_element(node: Node) -> bool:
    if node.adds_channel_bias:
        return node.inputs[1].is_constant
    return type(node.op) is Reshape or (node.op.elementwise and len(node.inputs) == 1)


def _shuffle_depth(rewriter: Rewriter, node: Node) -> Tensor | None:
    """A layer that reads a flattened image joined to other features reads the image as it is stored."""
    if not (node.op.has_filters and reads_whole_pixels(node.op, *(t.shape for t in node.inputs))):
        return None
    (x, weights), parts = node.inputs, list[tuple[Tensor, Array]]()
    concat = rewriter.private_producer(x)
    if not (concat and type(concat.op) is Concat and concat.op.axis in (-1, x.type.rank - 1) and weights.is_constant):
        return None
    for part in concat.inputs:
        stored, order = _unshuffled(rewriter, part) or (part, np.arange(part.shape[-1]))
        parts.append((stored, np.argsort(order) + sum(len(columns) for _, columns in parts)))
    tensors, columns = zip(*parts, strict=True)
    if tensors == concat.inputs:
        return None
    joined = rewriter.add(concat.op, *tensors, name=x.name, origins=concat.origins)
    shuffled = replace(weights, data=weights.value.data[..., np.concatenate(columns)])
    return rewriter.add(node.op, joined, shuffled, name=node.output.name)


def _unshuffled(rewriter: Rewriter, x: Tensor) -> tuple[Tensor, Array] | None:
    """A tensor that takes no transpose to compute, and the order of its last axis that gives `x`."""
    node, chain = _steps_by_element(rewriter, x)
    if not (node and type(node.op) is Transpose) or any(step.inputs[1:] for step in chain):
        return None
    result = node.inputs[0]
    if result.type.scales.size > 1 or (order := _order_within(node.op, result, x.shape[-1])) is None:
        return None
    for step in chain:
        if type(step.op) is not Reshape:
            result = rewriter.add(step.op, result, name=step.output.name, origins=step.origins)
    return rewriter.add(Reshape(shape=x.shape), result, name=x.name), order


def _choose_channels(rewriter: Rewriter, node: Node) -> Tensor | None:
    """A channel shuffle, or a part of one, is a gather within each pixel, which unlike a transpose keeps rows apart."""
    op = node.op
    producer = rewriter.producers.get(node.inputs[0]) if type(op) in (Reshape, Slice) else None
    if producer is None or not node.output.shape:
        return None
    x, order = producer.inputs[0], None
    if type(op) is Slice and producer.op == Gather(axis=-1) and (indices := producer.inputs[1].data) is not None:
        order = (
            indices[op.indices[-1]]
            if indices.ndim == 1 and op.indices[:-1] == tuple(map(range, x.shape[:-1]))
            else None
        )
    elif type(op) is Reshape and type(producer.op) is Transpose:
        before = rewriter.producers.get(x)
        if before and type(before.op) is Reshape and before.inputs[0].shape == op.shape and len(op.shape) > 2:
            x, order = before.inputs[0], _order_within(producer.op, x, op.shape[-1])
    if order is None:
        return None
    channels = Tensor.constant("channels", order.astype(np.int32))
    return rewriter.add(Gather(axis=-1), x, channels, name=node.output.name, origins=(*producer.origins, *node.origins))
