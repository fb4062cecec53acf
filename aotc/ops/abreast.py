"""A convolution on the same bytes, with neighbouring pixels taken abreast as one pixel of more channels."""

from dataclasses import replace

import numpy as np

from aotc.ir import Array, Node, Op, Quant, Shape, Tensor, TensorType
from aotc.ops.fused import fuse, unfuse
from aotc.ops.linear import Conv, Conv1D, Conv2D
from aotc.ops.tail import Requantize
from aotc.ops.window import Layout


def plain_convolution(node: Node) -> Conv | None:
    """That with which a node starts, if it has one group of constant filters, and then only a requantizing tail."""
    head, *tail = unfuse(node)
    if type(head.op) not in (Conv1D, Conv2D) or not isinstance(conv := head.op, Conv):
        return None
    x, weights = head.inputs
    has_filters = weights.is_constant and weights.type.quant and weights.shape[-1] == x.shape[-1]
    are_biases = (each.adds_channel_bias and each.inputs[1].is_constant for each in tail if len(each.inputs) > 1)
    has_tail = all(are_biases) and any(type(each.op) is Requantize for each in tail)
    return conv if conv.layout is Layout.NHWC and not x.is_constant and has_filters and has_tail else None


def abreast(node: Node, conv: Conv, inputs: int, outputs: int) -> Node:
    """A `plain_convolution` that joins so many input and output pixels along its last spatial axis.

    They divide their axes, and `inputs` is the whole axis or else the stride of so many `outputs`. The new filters have
    zeros where the old would not reach. The node reads a new tensor, which stands for its input reshaped.
    """
    head, *tail = unfuse(node)
    x, weights = head.inputs
    length, out_length = x.shape[-2] // inputs, head.output.shape[-2] // outputs
    starts = np.arange(outputs) * conv.strides[-1] - conv.padding[-1][0]
    columns = starts[:, None] + np.arange(weights.shape[-2]) * conv.dilations[-1]
    # Taps that never meet the input are left out.
    before = min(-(int(columns.min()) // inputs), out_length - 1)
    ahead = max(min(int(columns.max()) // inputs, length - 1), length - out_length, 0)
    op = replace(
        conv,
        strides=(*conv.strides[:-1], 1),
        dilations=(*conv.dilations[:-1], 1),
        padding=(*conv.padding[:-1], (before, out_length + ahead - length)),
    )
    joined = Tensor(x.name, x.type.with_shape(_joined(x.shape, inputs)))
    stages = [_stage(head, op, joined, _spread(weights, columns + before * inputs, before + 1 + ahead, inputs))]
    for stage in tail:
        biases = (_repeated(bias, np.tile(bias.value.data, outputs), outputs) for bias in stage.inputs[1:])
        stages.append(_stage(stage, stage.op, stages[-1].output, *biases))
    return fuse(stages)


def _joined(shape: Shape, pixels: int) -> Shape:
    return (*shape[:-2], shape[-2] // pixels, shape[-1] * pixels)


def _spread(weights: Tensor, columns: Array, taps: int, inputs: int) -> Tensor:
    """Each output gets a copy of the filters, with their taps in its own `columns` of the new window."""
    filters, *rows, _, depth = weights.shape
    centered = weights.value.centered_bytes
    spread = np.zeros((len(columns), filters, *rows, taps * inputs, depth), centered.dtype)
    for (output, tap), column in np.ndenumerate(columns):
        if 0 <= column < taps * inputs:
            spread[output, ..., column, :] = centered[..., tap, :]
    stored = (spread + weights.type.zero_points).astype(weights.value.data.dtype)
    return _repeated(weights, stored.reshape(-1, *_joined(spread.shape[2:], inputs)), len(columns))


def _repeated(constant: Tensor, data: Array, times: int) -> Tensor:
    """With its filters' quantization so many times over."""
    quant = constant.type.quant
    if quant and quant.axis is not None:
        quant = Quant.per_axis(quant.scales * times, quant.zero_points * times, quant.axis)
    return Tensor(constant.name, TensorType(data.shape, constant.type.dtype, quant), data)


def _stage(old: Node, op: Op, *inputs: Tensor) -> Node:
    output = Tensor(old.output.name, op.output_type(*(each.type for each in inputs)))
    return Node(op, inputs, (output,), old.origins)
