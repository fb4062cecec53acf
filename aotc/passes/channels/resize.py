"""Rebuilds a graph with the channels that its lanes keep."""

from dataclasses import replace

import numpy as np

from aotc.ir import Array, Graph, GraphBuilder, Node, Op, Tensor, TensorType
from aotc.ops.fused import fuse, unfuse
from aotc.ops.movement import Reshape
from aotc.passes.channels.lanes import Lanes, Role, channels
from aotc.passes.rewrite import Rewriter, rewrite

CHANNEL_MULTIPLE = 4  # a word of int8, so that every pixel is aligned


def prune_channels(graph: Graph) -> Graph:
    """Removes the channels that no live weight reads, and pads inner tensors to a multiple of 4 channels."""
    stages = {node.outputs[0]: unfuse(node) for node in graph.nodes}
    lanes = Lanes(graph, [stage for chain in stages.values() for stage in chain], CHANNEL_MULTIPLE)
    originals = {node.outputs[0]: node for node in graph.nodes}

    def resize(rewriter: Rewriter, node: Node) -> Tensor | None:
        chain, builder = stages[node.outputs[0]], GraphBuilder()
        if len(node.outputs) != 1:
            return None
        current = dict(zip(originals[node.output].inputs, node.inputs, strict=True))
        for stage in chain:
            op, inputs = _resized(stage, [current[tensor] for tensor in stage.inputs], lanes)
            current[stage.output] = builder.add(op, *inputs, name=stage.output.name, origins=stage.origins)
        return rewriter.append(fuse(builder.nodes)).output

    return graph if lanes.changes_nothing else rewrite(graph, resize)


def _resized(stage: Node, inputs: list[Tensor], lanes: Lanes) -> tuple[Op, list[Tensor]]:
    """`inputs` have their new channels already, but for the constants."""
    op, role = stage.op, lanes.roles[stage]
    if role is Role.OPAQUE:
        return op, inputs
    kept = lanes.kept(stage.output)
    if role is Role.SEPARATE:
        return op, separate_operands(stage, inputs, kept)
    data_count = len(inputs) if role is Role.JOINS else 1
    data = [taken(each, lanes.kept(each), -1) if each.is_constant else each for each in inputs[:data_count]]
    if type(op) is Reshape:
        return replace(op, shape=(*op.shape[:-1], len(kept))), data
    if role is Role.JOINS:
        return op, data
    weights = taken(inputs[1], kept, 0)
    return op, [*data, _reading(weights, lanes.kept(stage.inputs[0])) if role is Role.MIXES else weights]


def separate_operands(stage: Node, inputs: list[Tensor], kept: Array) -> list[Tensor]:
    """Of a stage that treats channels separately, with only those channels of its constants."""
    return [taken(x, kept, -1) if x.is_constant and channels(x) == channels(stage.output) > 1 else x for x in inputs]


def taken(constant: Tensor, indices: Array, axis: int) -> Tensor:
    type, data = constant.type, np.take(constant.value.data, indices, axis)
    quant = type.quant.take(indices) if type.quant and type.quant.axis == axis % type.rank else type.quant
    return Tensor(constant.name, TensorType(data.shape, type.dtype, quant), data)


def _reading(weights: Tensor, kept: Array) -> Tensor:
    """The weights for the kept input channels. A repeated channel is read only once."""
    read = taken(weights, kept, -1)
    is_repeat = np.diff(kept, prepend=-1) == 0
    data = np.where(is_repeat, read.type.zero_points, read.value.data).astype(read.type.dtype.numpy)
    return replace(read, data=data)
