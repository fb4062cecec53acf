"""Joins nodes that one kernel can compute together."""

from dataclasses import replace

from aotc.ir import Graph, Node, Op, Tensor
from aotc.ops.binary import Add
from aotc.ops.fused import fuse, stages_of
from aotc.ops.linear import Conv, Linear
from aotc.ops.movement import Movement, Pad
from aotc.ops.tail import BiasAdd, Clamping, Requantize
from aotc.passes.rewrite import Rewriter, rewrite


def fuse_padding(graph: Graph) -> Graph:
    """Has a convolution pad its own input, where a pad before it adds only zeros and only to spatial axes."""

    def absorb(rewriter: Rewriter, node: Node) -> Tensor | None:
        conv, pad_node = node.op, rewriter.producers.get(node.inputs[0]) if node.inputs else None
        if not (isinstance(conv, Conv) and pad_node and isinstance(pad := pad_node.op, Pad)):
            return None
        x = pad_node.inputs[0]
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
    stages = stages_of(producer.op)
    if all(op.elementwise or isinstance(op, BiasAdd) for op in (*stages, node.op)):
        return len(node.outputs) == 1 and node.output.shape == producer.output.shape and _has_fixed_operands(node.op)
    if isinstance(node.op, BiasAdd | Requantize):
        return isinstance(stages[0], Linear) and all(isinstance(stage, BiasAdd) for stage in stages[1:])
    if type(node.op) is Add:
        has_plain_tail = isinstance(stages[0], Linear) and not any(isinstance(stage, Add) for stage in stages)
        return has_plain_tail and node.inputs[0].shape == node.inputs[1].shape
    return isinstance(node.op, Clamping) and not isinstance(stages[0], Movement)


def _has_fixed_operands(op: Op) -> bool:
    return all(each.kind is not each.VAR_POSITIONAL for each in op.signature().parameters.values())
