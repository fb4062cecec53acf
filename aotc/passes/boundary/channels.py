"""Which axis of an input or an output holds the channels. A file does not say, but its convolutions and pools do."""

import math
from collections.abc import Iterator

from aotc.ir import Graph, Node, Permutation, Relayout, Tensor
from aotc.ops.movement import Reshape, Transpose
from aotc.ops.window import Layout
from aotc.passes.layout.sweep import image_rank, layout_of


def find_layout(graph: Graph, tensor: Tensor, assumed: Layout) -> Layout | None:
    """None for a tensor that is no image or sequence, such as a vector or a sampling grid."""
    rank = tensor.type.rank
    if rank not in (3, 4):
        return None
    if tensor in graph.inputs:
        verdicts = {layout: set(_verdicts(graph, {tensor: layout.channel_axis(rank)})) for layout in Layout}
        agreeing = [layout for layout in Layout if True in verdicts[layout]]
        if not agreeing and any(None in each for each in verdicts.values()):
            return None
        if not agreeing and _reaches_a_last_axis(graph, tensor):
            return Layout.NHWC
    else:
        axes: dict[Tensor, int | None] = {}
        list(_verdicts(graph, axes, from_layers=True))
        if axes.get(tensor, 0) is None:
            return None
        agreeing = [layout for layout in Layout if axes.get(tensor) == layout.channel_axis(rank)]
    return agreeing[0] if len(agreeing) == 1 else assumed


def _verdicts(graph: Graph, axes: dict[Tensor, int | None], from_layers: bool = False) -> Iterator[bool | None]:
    """Follows channel axes forwards, adding to `axes`. Each layer with a layout that one reaches says if it agrees.

    None, as a verdict or as an axis, means that no axis holds the channels, or that the layer does not care.
    """
    for node in graph.nodes:
        known = [(index, axes[tensor]) for index, tensor in enumerate(node.inputs) if tensor in axes]
        if (layout := layout_of(node.op)) and (rule := _other_layout(node, layout)):
            for index, axis in known:
                is_image = rule.inputs[index] and axis is not None
                yield axis == layout.channel_axis(node.inputs[index].type.rank) if is_image else None
            for tensor, moves in zip(node.outputs, rule.outputs, strict=True):
                if from_layers:
                    axes[tensor] = layout.channel_axis(tensor.type.rank) if moves else None
            continue
        if from_layers and _has_channels_last(node) and (not known or node.op.puts_channels_last):
            axes[node.output] = node.output.type.rank - 1
            continue
        for index, axis in known:
            found = dict.fromkeys(node.outputs) if axis is None else _follow(node, index, axis)
            axes.update(found | {tensor: axes[tensor] for tensor in found if axes.get(tensor) is not None})


def _has_channels_last(node: Node) -> bool:
    is_product = node.op.multiplies_matrices and node.inputs[1].is_constant
    return node.op.puts_channels_last or (is_product and node.inputs[0].type.rank > 1)


def _reaches_a_last_axis(graph: Graph, tensor: Tensor) -> bool:
    """As the features of a sequence do that goes straight to a dense layer."""
    axes: dict[Tensor, int | None] = {tensor: tensor.type.rank - 1}
    list(_verdicts(graph, axes))
    return any(
        _has_channels_last(node) and axes.get(node.inputs[0]) == node.inputs[0].type.rank - 1 for node in graph.nodes
    )


def _other_layout(node: Node, layout: Layout) -> Relayout | None:
    (other,) = set(Layout) - {layout}
    return node.op.relayout(layout.permutation_to(other, image_rank(node)), *node.input_types)


def _follow(node: Node, index: int, axis: int) -> dict[Tensor, int | None]:
    op, shape = node.op, node.inputs[index].shape
    if type(op) is Transpose:
        return {node.output: op.permutation.index(axis)}
    if type(op) is Reshape:
        place = shape[axis], math.prod(shape[:axis])
        same = [each for each, length in enumerate(op.shape) if (length, math.prod(op.shape[:each])) == place]
        return {node.output: same[0 if axis == 1 else -1] if same else None}
    channels_last: Permutation = (*(each for each in range(len(shape)) if each != axis), axis)
    rule = op.relayout(channels_last, *node.input_types) if len(shape) == node.inputs[0].type.rank else None
    if not rule or rule.inputs[index] != channels_last:
        return {}
    return {tensor: moved[-1] for tensor, moved in zip(node.outputs, rule.outputs, strict=True) if moved}
