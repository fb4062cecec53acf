"""Joins nodes that one kernel can compute together."""

from dataclasses import replace

from aotc.ir import Graph, Node, Op, Tensor
from aotc.ops.binary import Add
from aotc.ops.fused import fuse, unfuse
from aotc.ops.linear import Conv1D, Conv2D
from aotc.ops.movement import Pad
from aotc.ops.signal.framing import Frame
from aotc.ops.signal.window import ApplyWindow
from aotc.ops.tail import Requantize
from aotc.passes.rewrite import Rewriter, rewrite


def fuse_padding(graph: Graph) -> Graph:
    """Has a convolution pad its own input, where a pad before it adds only zeros and only to spatial axes."""

    def absorb(rewriter: Rewriter, node: Node) -> Tensor | None:
        conv, pad_node = node.op, rewriter.producers.get(node.inputs[0]) if node.inputs else None
        if not ((type(conv) is Conv1D or type(conv) is Conv2D) and pad_node and type(pad_node.op) is Pad):
            return None
        pad, x = pad_node.op, pad_node.inputs[0]
        others = {0, conv.layout.channel_axis(x.type.rank)}
        if pad.fill(x.type) != x.type.zero_point or any(any(pad.padding[axis]) for axis in others):
            return None
        spatial = [padding for axis, padding in enumerate(pad.padding) if axis not in others]
        padding = tuple((a[0] + b[0], a[1] + b[1]) for a, b in zip(spatial, conv.padding, strict=True))
        origins = (*pad_node.origins, *node.origins)
        return rewriter.add(replace(conv, padding=padding), x, node.inputs[1], name=node.output.name, origins=origins)

    return rewrite(graph, absorb)


def fuse_tails(graph: Graph) -> Graph:
    """Chains each bias, requantization, activation and residual addition onto the node that feeds it."""
    position = {tensor: index for index, node in enumerate(graph.nodes) for tensor in node.outputs}

    def chain(rewriter: Rewriter, node: Node) -> Tensor | None:
        if type(node.op) is Add:  # it commutes, and the later operand is the one that can be computed last
            node = replace(node, inputs=tuple(sorted(node.inputs, key=lambda tensor: -position.get(tensor, -1))))
        producer = rewriter.private_producer(node.inputs[0]) if node.inputs else None
        return rewriter.append(fuse([producer, node])).output if producer and _can_follow(producer, node) else None

    return rewrite(graph, chain)


def _can_follow(producer: Node, node: Node) -> bool:
    stages = unfuse(producer)
    first = stages[0].op
    if first.bodies:
        return False
    if all(each.op.elementwise or _adds_bias(each) for each in (*stages[first.has_few_results :], node)):
        return len(node.outputs) == 1 and node.output.shape == producer.output.shape and _has_fixed_operands(node.op)
    if type(node.op) is ApplyWindow:
        return type(producer.op) is Frame
    if _adds_bias(node) or type(node.op) is Requantize:
        return first.has_filters and all(map(_adds_bias, stages[1:]))
    if type(node.op) is Add:
        has_plain_tail = first.has_filters and not any(type(stage.op) is Add for stage in stages)
        return has_plain_tail and node.inputs[0].shape == node.inputs[1].shape
    return node.is_clamp and not first.is_plain_copy


def _adds_bias(node: Node) -> bool:
    return len(node.inputs) == 2 and node.op.bias_axis(node.inputs[0].type) is not None


def _has_fixed_operands(op: Op) -> bool:
    return all(each.kind is not each.VAR_POSITIONAL for each in op.signature().parameters.values())
