"""Cuts a layer's filters into blocks, so that the weights of each fit a cache or the arena."""

from collections.abc import Mapping, Sequence
from itertools import takewhile

import numpy as np

from aotc.ir import Array, Graph, GraphBuilder, Node, Tensor
from aotc.ops.fused import fuse, unfuse
from aotc.ops.movement import Concat
from aotc.passes.channels.lanes import Role, channels, role_of
from aotc.passes.channels.resize import CHANNEL_MULTIPLE, separate_operands, taken
from aotc.passes.rewrite import Rewriter, rewrite


def most_blocks(node: Node) -> int:
    """1 for a node that cannot be cut, or whose blocks have several scales and so cannot be concatenated."""
    first = (stages := unfuse(node))[0]
    if not (first.op.filters_last_axis() and first.inputs[1].is_constant):
        return 1
    x, weights = first.inputs
    can_be_cut = channels(weights) == channels(x) and _stages_in_a_block(stages)[-1].output.type.scales.size <= 1
    return max(1, channels(first.output) // CHANNEL_MULTIPLE) if can_be_cut else 1


def split_filters(graph: Graph, counts: Mapping[Tensor, int]) -> Graph:
    """`counts` has the blocks for each layer, by its output. Each block is a layer, and they are concatenated."""

    def split(rewriter: Rewriter, node: Node) -> Tensor | None:
        if node.outputs[0] not in counts:
            return None
        for each in in_blocks(node, counts[node.output]):
            rewriter.append(each)
        return node.output

    return rewrite(graph, split)


def in_blocks(node: Node, count: int) -> list[Node]:
    """The blocks, their concatenation, and any stages that read another computed tensor."""
    stages = unfuse(node)
    head = _stages_in_a_block(stages)
    filters, joined = channels(head[0].output), head[-1].output
    words = np.array_split(np.arange(0, filters, CHANNEL_MULTIPLE), count)
    blocks = [_block(head, np.arange(each[0], min(each[-1] + CHANNEL_MULTIPLE, filters))) for each in words]
    concat = Node(Concat(axis=joined.type.rank - 1), tuple(x.output for x in blocks), (joined,), blocks[0].origins)
    rest = stages[len(head) :]
    return [*blocks, concat, *([fuse(rest)] if rest else [])]


def _stages_in_a_block(stages: Sequence[Node]) -> list[Node]:
    return [stages[0], *takewhile(_follows_its_filters, stages[1:])]


def _follows_its_filters(stage: Node) -> bool:
    keeps_shape = stage.output.shape == stage.inputs[0].shape
    return role_of(stage) is Role.SEPARATE and keeps_shape and all(each.is_constant for each in stage.inputs[1:])


def _block(head: list[Node], filters: Array) -> Node:
    builder, x = GraphBuilder(), head[0].inputs[0]
    for stage in head:
        if stage is head[0]:
            operands = [x, taken(stage.inputs[1], filters, 0)]
        else:
            operands = separate_operands(stage, [x, *stage.inputs[1:]], filters)
        x = builder.add(stage.op, *operands, name=f"{stage.output.name}[{filters[0]}:]", origins=stage.origins)
    return fuse(builder.nodes)
