"""Takes the channels that range analysis proves constant out of the sums of products."""

from dataclasses import replace

import numpy as np

from aotc.ir import Array, Graph, GraphBuilder, Node, Quant, Range, Tensor
from aotc.ops.fused import fuse, unfuse
from aotc.ops.ranges import Ranges, analyse_ranges, output_range
from aotc.ops.tail import BiasAdd, Requantize
from aotc.passes.rewrite import Rewriter, rewrite


def has_constant_filters(node: Node) -> bool:
    """Whether it is a convolution or dense layer with constant integer weights, and channels last."""
    return node.op.filters_last_axis() and node.inputs[1].is_constant and node.inputs[1].type.dtype.is_integer


def settle_constant_channels(graph: Graph) -> Graph:
    """Moves a constant input channel into the bias, and makes a filter whose output is constant a bare bias.

    Their weights are then zero, which is what `prune_channels` looks for. Works on fused nodes.
    """
    ranges = analyse_ranges(graph)
    input_ranges = {node.outputs[0]: ranges[node.inputs[0]] for node in graph.nodes if node.inputs}

    def settle(rewriter: Rewriter, node: Node) -> Tensor | None:
        stages = unfuse(node)
        if not has_constant_filters(stages[0]):
            return None
        layer = _Layer(stages, input_ranges[node.output])
        has_changed = layer.fold_constant_inputs() | layer.flatten_constant_filters()
        return rewriter.append(layer.rebuilt()).output if has_changed else None

    return rewrite(graph, settle)


class _Layer:
    """A linear stage with its biases as numbers to change, and the stages after those."""

    def __init__(self, stages: list[Node], input_range: Range) -> None:
        self.linear, *self.rest = stages
        self.input_range, self.weights = input_range, self.linear.inputs[1]
        self.centered, self.scales = self.weights.value.centered, self.weights.type.scales.ravel()
        self.bias, self.sums = np.zeros(len(self.centered), np.int64), self.linear.output
        while self.rest and _is_filter_bias(self.rest[0]):
            self.bias, self.sums = self.bias + self.rest[0].inputs[1].value.data, self.rest.pop(0).output
        self.ranges = Ranges({self.linear.inputs[0]: input_range})
        for stage in stages:
            self.ranges[stage.output] = output_range(stage.op, *(self.ranges[tensor] for tensor in stage.inputs))

    def fold_constant_inputs(self) -> bool:
        """Where the window reaches into padding, a constant other than zero is not the same at every position."""
        op, x = self.linear.op, self.input_range
        values = x.low - x.type.zero_point
        is_constant = (x.low == x.high) & ((values == 0) | (not op.reads_padding()))
        folded = np.where(self._by_filter(is_constant), self.centered, 0)
        self.bias = self.bias + (folded * self._by_filter(values)).reshape(len(folded), -1).sum(axis=1)
        self.centered = self.centered - folded
        return bool(folded.any())

    def flatten_constant_filters(self) -> bool:
        """Such filters tend to have absurd scales and biases too, which would rule out the kernels' shortcuts."""
        requantize = self.rest[0].op if self.rest else None
        if type(requantize) is not Requantize:
            return False
        result = self.rest[0].output
        for stage in self.rest[1:]:
            if not stage.is_clamp:
                break
            result = stage.output
        outputs = self.ranges[result]
        is_constant = outputs.low == outputs.high
        self.centered[is_constant] = 0
        self.bias = np.where(is_constant, self.ranges[self.sums].low, self.bias)
        if len(self.scales) > 1 and requantize.dtype.size < 4:
            # A multiplier of 2**-8 is an ordinary one, and takes 256 times a value exactly to that value.
            self.scales = np.where(is_constant, requantize.scale / 256 / self.input_range.type.scale, self.scales)
            self.bias = np.where(is_constant, 256 * (outputs.low - requantize.zero_point), self.bias)
        return bool(is_constant.any())

    def rebuilt(self) -> Node:
        type, builder = self.weights.type, GraphBuilder()
        builder.origins = self.linear.origins
        quant = Quant.per_axis(self.scales, type.zero_points.ravel(), 0)
        stored = (self.centered + type.zero_points).astype(type.dtype.numpy)
        tensor = builder.add(
            self.linear.op, self.linear.inputs[0], Tensor(self.weights.name, replace(type, quant=quant), stored)
        )
        bias = Tensor.constant("bias", self.bias.astype(tensor.type.dtype.numpy))
        tensor = builder.add(BiasAdd(), tensor, bias, name=self.sums.name)
        for stage in self.rest:
            tensor = builder.add(stage.op, tensor, *stage.inputs[1:], name=stage.output.name, origins=stage.origins)
        return fuse(builder.nodes)

    def _by_filter(self, per_channel: Array) -> Array:
        """What each filter sees of a value for each input channel, shaped to broadcast against the weights."""
        filters, depth = self.centered.shape[0], self.centered.shape[-1]
        groups = per_channel.reshape(-1, depth)
        return np.repeat(groups, filters // len(groups), axis=0).reshape(
            filters, *[1] * (self.centered.ndim - 2), depth
        )


def _is_filter_bias(stage: Node) -> bool:
    return stage.adds_channel_bias and stage.inputs[1].is_constant and stage.output.type == stage.inputs[0].type
