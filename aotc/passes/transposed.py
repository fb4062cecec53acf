"""Turns transposed convolutions into ordinary ones, so that they run on the tuned kernels.

With a stride of s, output position `s * q + p` is a convolution of the input around q with every s-th tap. So one
convolution with a set of filters for each phase p computes all of them, and a shuffle puts them in place.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from aotc.ir import Array, Graph, Node, Shape, Tensor
from aotc.ops.conversion import Dequantize
from aotc.ops.indexing import DepthToSpace, Repeat, Tile
from aotc.ops.linear import Conv1D, Conv2D
from aotc.ops.movement import Reshape, Slice, Transpose
from aotc.ops.reference import apply
from aotc.ops.rescaling import numbers
from aotc.ops.tail import Requantize
from aotc.ops.transposed import ConvTranspose
from aotc.ops.window import Layout
from aotc.passes.rewrite import Rewriter, rewrite


@dataclass(frozen=True)
class _Axis:
    taps: Array  # for each phase and each tap of the convolution, the original tap, or -1 for none
    padding: tuple[int, int]
    skipped: int  # positions before the first that is wanted


@dataclass(frozen=True)
class _Shuffle:
    """From pixels that hold all their phases to the transposed convolution's own shape."""

    strides: Shape
    skipped: Shape
    shape: Shape
    phases_first: bool  # among the channels; filters come first where groups must stay together

    def per_phase(self, builder: Rewriter, bias: Tensor) -> Tensor:
        op = (Tile if self.phases_first else Repeat)(repeats=(math.prod(self.strides),))
        if bias.is_constant:
            return Tensor.constant(bias.name, apply(op, bias.value)[0].data)
        return builder.add(op, bias)

    def apply(self, builder: Rewriter, x: Tensor) -> Tensor:
        rank, filters = len(self.strides), self.shape[-1]
        spread = (x.shape[0], *(n * stride for n, stride in zip(x.shape[1:-1], self.strides, strict=True)), filters)
        if self.phases_first and rank == 2 and self.strides[0] == self.strides[1] > 1:
            x = builder.add(DepthToSpace(block=self.strides[0]), x)
        elif not self.phases_first or math.prod(self.strides[:-1]) > 1:
            channels = (*self.strides, filters) if self.phases_first else (filters, *self.strides)
            phases, last = (rank + 1, 2 * rank + 1) if self.phases_first else (rank + 2, rank + 1)
            order = (0, *(axis for each in range(rank) for axis in (1 + each, phases + each)), last)
            x = builder.add(Transpose(permutation=order), builder.add(Reshape(shape=x.shape[:-1] + channels), x))
        if x.shape != spread:
            x = builder.add(Reshape(shape=spread), x)
        return x if spread == self.shape else builder.add(Slice(starts=(0, *self.skipped, 0), shape=self.shape), x)


def expand_transposed_convs(graph: Graph) -> Graph:
    """The shuffle goes after the bias, requantization and clamp, where the values are small and the tail is fused."""
    unshuffled: dict[Tensor, tuple[Tensor, _Shuffle]] = {}

    def rule(builder: Rewriter, node: Node) -> Tensor | None:
        if type(node.op) is ConvTranspose and node.op.layout is Layout.NHWC and node.inputs[1].is_constant:
            result, shuffle = _convolve(builder, node.op, node)
        elif _is_tail(node) and (sums := node.inputs[0]) in unshuffled and (builder.uses[sums] == 1 or _is_stuck(sums)):
            x, shuffle = unshuffled[sums]
            result = builder.add(node.op, x, *(shuffle.per_phase(builder, bias) for bias in node.inputs[1:]))
        else:
            return None
        placed = None if _is_stuck(result) else shuffle.apply(builder, result)
        unshuffled[placed or node.output] = result, shuffle
        return placed

    return rewrite(graph, rule)


def _is_stuck(sums: Tensor) -> bool:
    """Those with a scale for each channel cannot be shuffled. The old node stands in until their tail replaces it."""
    return sums.type.scales.size > 1


def _is_tail(node: Node) -> bool:
    return node.adds_channel_bias or node.is_clamp or type(node.op) in (Requantize, Dequantize)


def _convolve(builder: Rewriter, op: ConvTranspose, node: Node) -> tuple[Tensor, _Shuffle]:
    x, weights = node.inputs
    window = op.window(weights.type)
    geometry = window.size, window.strides, window.dilations, window.padding, x.shape[1:-1], node.output.shape[1:-1]
    axes = [_axis(*each) for each in zip(*geometry, strict=True)]
    phases_first = weights.shape[-1] == x.shape[-1]
    conv = (Conv1D if len(axes) == 1 else Conv2D)(
        padding=tuple(axis.padding for axis in axes), accumulator=op.accumulator
    )
    phases, skipped = tuple(len(axis.taps) for axis in axes), tuple(axis.skipped for axis in axes)
    shuffle = _Shuffle(phases, skipped, node.output.shape, phases_first)
    return builder.add(conv, x, _phase_filters(weights, axes, phases_first), name=node.output.name), shuffle


def _axis(size: int, stride: int, dilation: int, crop: tuple[int, int], length: int, wanted: int) -> _Axis:
    def skipping(skipped: int) -> _Axis:
        before, phases = crop[0] - skipped, min(stride, skipped + wanted)  # a crop may leave less than one stride
        behind, ahead = max(((size - 1) * dilation - before) // stride, 0), (before + stride - 1) // stride
        places = np.arange(behind, -ahead - 1, -1) * stride + np.arange(phases)[:, None] + before
        exists = (places >= 0) & (places % dilation == 0) & (places // dilation < size)
        after = max(-(-(wanted + skipped) // stride) + ahead - length, 0)
        return _Axis(np.where(exists, places // dilation, -1), (behind, after), skipped)

    # Starting at a whole phase saves a crop, but may cost a tap.
    return min(skipping(0), skipping(crop[0] % stride), key=lambda axis: axis.taps.size)


def _phase_filters(weights: Tensor, axes: list[_Axis], phases_first: bool) -> Tensor:
    rank, filters = len(axes), weights.shape[0]
    data = np.pad(numbers(weights.value), [(0, 0), *[(0, 1)] * rank, (0, 0)])  # so that tap -1 is zero
    data = data + weights.type.zero_points
    for index, axis in enumerate(axes):
        data = np.moveaxis(data.take(axis.taps, 1 + 2 * index), 1 + 2 * index, 1 + index)
    sources = np.broadcast_to(np.arange(filters).reshape(-1, *[1] * rank), data.shape[: rank + 1])
    if phases_first:
        data, sources = np.moveaxis(data, 0, rank), np.moveaxis(sources, 0, rank)
    data = data.reshape(-1, *data.shape[rank + 1 :]).astype(weights.type.dtype.numpy)
    quant = weights.type.quant and weights.type.quant.take(sources.ravel())
    return Tensor(weights.name, replace(weights.type, shape=data.shape, quant=quant), data)
