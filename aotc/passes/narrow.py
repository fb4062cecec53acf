"""Makes each row of a narrow image one pixel, such as the three axes of a motion sensor."""

from dataclasses import replace

import numpy as np

from aotc.ir import Array, Graph, Node, Op, Quant, Tensor, TensorType
from aotc.ops.fused import fuse, unfuse
from aotc.ops.linear import Conv2D
from aotc.ops.tail import Requantize
from aotc.ops.window import Layout
from aotc.passes.reshapes import reshaped
from aotc.passes.rewrite import Rewriter, rewrite

_MOST_WEIGHTS = 768  # of the new filters


def fold_narrow_images(graph: Graph) -> Graph:
    """A convolution whose window is as wide as its image gets a filter for each output of a row. Runs after fusion.

    The new filters have zeros where the old would not reach, and no more taps than those had with their padding.
    """

    def fold(rewriter: Rewriter, node: Node) -> Tensor | None:
        head, *tail = unfuse(node)
        if type(conv := head.op) is not Conv2D or not _is_narrow(conv, head) or not _is_plain(tail):
            return None
        (x, weights), pixels = head.inputs, head.output.shape[2]
        rows = reshaped(rewriter, x, (*x.shape[:2], 1, x.shape[2] * x.shape[3]))
        op = replace(
            conv, strides=(conv.strides[0], 1), dilations=(conv.dilations[0], 1), padding=(conv.padding[0], (0, 0))
        )
        stages = [_node(head, op, rows, _row_filters(conv, weights, x.shape[2], pixels))]
        for stage in tail:
            biases = (_repeated(bias, np.tile(bias.value.data, pixels), pixels) for bias in stage.inputs[1:])
            stages.append(_node(stage, stage.op, stages[-1].output, *biases))
        return reshaped(rewriter, rewriter.append(fuse(stages)).output, node.output.shape)

    return rewrite(graph, fold)


def _is_narrow(conv: Conv2D, node: Node) -> bool:
    (x, weights), pixels = node.inputs, node.output.shape[2]
    if conv.layout is not Layout.NHWC or not weights.is_constant or not weights.type.quant or x.is_constant:
        return False
    filters, height, width, depth = weights.shape
    is_small = pixels * filters * height * x.shape[2] * depth <= _MOST_WEIGHTS
    return 1 < x.shape[2] <= width and x.shape[1] > 1 and depth == x.shape[3] and is_small


def _is_plain(tail: list[Node]) -> bool:
    are_biases = (each.adds_channel_bias and each.inputs[1].is_constant for each in tail if len(each.inputs) > 1)
    return all(are_biases) and any(type(each.op) is Requantize for each in tail)


def _row_filters(conv: Conv2D, weights: Tensor, width: int, pixels: int) -> Tensor:
    filters, height, taps, depth = weights.shape
    spread = np.zeros((pixels, filters, height, width, depth), np.int64)
    for pixel, tap in np.ndindex(pixels, taps):
        if 0 <= (column := pixel * conv.strides[1] + tap * conv.dilations[1] - conv.padding[1][0]) < width:
            spread[pixel, :, :, column] = weights.value.centered[:, :, tap]
    stored = (spread + weights.type.zero_points).astype(weights.value.data.dtype)
    return _repeated(weights, stored.reshape(pixels * filters, height, 1, width * depth), pixels)


def _repeated(constant: Tensor, data: Array, times: int) -> Tensor:
    """With its filters' quantization so many times over."""
    quant = constant.type.quant
    if quant and quant.axis is not None:
        quant = Quant.per_axis(quant.scales * times, quant.zero_points * times, quant.axis)
    return Tensor(constant.name, TensorType(data.shape, constant.type.dtype, quant), data)


def _node(old: Node, op: Op, *inputs: Tensor) -> Node:
    output = Tensor(old.output.name, op.output_type(*(each.type for each in inputs)))
    return Node(op, inputs, (output,), old.origins)
