"""Transposed convolutions. A pass turns each into an ordinary convolution, so they need no kernel."""

import itertools
import math
from dataclasses import dataclass, replace

import numpy as np

from aotc.ir import Array, Permutation, Relayout, Shape, TensorType, Value, requires
from aotc.ops.linear import Linear, exact_matmul
from aotc.ops.rescaling import numbers
from aotc.ops.window import Layout, Padding, Window


@dataclass(frozen=True, kw_only=True)
class ConvTranspose(Linear):
    """Spreads each input pixel times the weights over the output, `strides` apart, along one or two spatial axes.

    The weights are laid out and grouped as for `conv2d`, with the filters first. `crop[axis] = (before, after)` is then
    taken off the edges; a negative amount adds zeros. Dilations default to 1, and the crop to none.
    """

    name = "conv_transpose"
    strides: Shape
    dilations: Shape = ()
    crop: Padding = ()
    layout: Layout = Layout.NHWC

    @requires("The input and the weights have two axes besides the one or two that have strides.")
    def _ranks_agree(self, x: TensorType, weights: TensorType) -> bool:
        return x.rank == weights.rank == len(self.strides) + 2 and x.rank in (3, 4)

    @requires("The weights' depth divides the input's channels into groups, and the groups share the filters equally.")
    def _groups_are_whole(self, x: TensorType, weights: TensorType) -> bool:
        groups, left_over = divmod(self.layout.channels(x.shape), self.layout.channels(weights.shape))
        return not left_over and weights.shape[0] % groups == 0

    @requires("Each spatial axis has a positive stride and dilation, and a crop that leaves something.")
    def _window_fits(self, x: TensorType, weights: TensorType) -> bool:
        window = self.window(weights)
        if not len(window.size) == len(window.dilations) == len(window.padding):
            return False
        return min(*window.strides, *window.dilations) >= 1 and min(self._size(x, weights)) >= 1

    def filter_axis(self, rank: int) -> int:
        return self.layout.channel_axis(rank)

    def window(self, weights: TensorType) -> Window:
        """That of the convolution which this transposes, so that its padding is the crop."""
        rank = len(self.strides)
        size = self.layout.spatial(weights.shape)
        return Window(size, self.strides, self.dilations or (1,) * rank, self.crop or ((0, 0),) * rank)

    def infer(self, x: TensorType, weights: TensorType) -> TensorType:
        shape = self.layout.shape(x.shape[0], self._size(x, weights), weights.shape[0])
        return self._sums(shape, x, weights)

    def evaluate(self, x: Value, weights: Value) -> Array:
        image, filters = self.layout.to_nhwc(numbers(x)), self.layout.to_nhwc(numbers(weights))
        window, size, depth = self.window(weights.type), self._size(x.type, weights.type), filters.shape[-1]
        pixels = image.reshape(-1, image.shape[-1] // depth, depth).transpose(1, 0, 2)
        sums = np.zeros((len(image), *size, len(filters)), image.dtype)
        for tap in itertools.product(*map(range, window.size)):
            matrices = np.moveaxis(filters, 0, -2)[tap].reshape(len(pixels), -1, depth).mT
            products = exact_matmul(pixels, matrices).transpose(1, 0, 2).reshape(*image.shape[:-1], -1)
            places = [
                np.arange(image.shape[1 + axis]) * stride + tap[axis] * window.dilations[axis] - window.padding[axis][0]
                for axis, stride in enumerate(self.strides)
            ]
            inside = [(each >= 0) & (each < length) for each, length in zip(places, size, strict=True)]
            targets = np.ix_(*(each[kept] for each, kept in zip(places, inside, strict=True)))
            np.moveaxis(sums, 0, -2)[targets] += np.moveaxis(products, 0, -2)[np.ix_(*inside)]
        return self.layout.from_nhwc(sums)

    def relayout(self, permutation: Permutation, x: TensorType, weights: TensorType) -> Relayout | None:
        layout = self.layout.after(permutation)
        return Relayout(replace(self, layout=layout), (permutation, permutation), (permutation,)) if layout else None

    def multiplications(self, x: TensorType, weights: TensorType) -> int:
        return x.elements // self.layout.channels(x.shape) * weights.elements

    def swept_elements(self, x: TensorType, weights: TensorType) -> int:
        window = self.window(weights)
        axes = zip(self.layout.spatial(x.shape), self.strides, window.extent, window.padding, strict=True)
        spans = (length * stride + extent + sum(map(abs, crop)) for length, stride, extent, crop in axes)
        return x.shape[0] * self.layout.channels(x.shape) * math.prod(spans)

    def _size(self, x: TensorType, weights: TensorType) -> Shape:
        window = self.window(weights)
        return tuple(
            (length - 1) * stride + extent - sum(crop)
            for length, stride, extent, crop in zip(
                self.layout.spatial(x.shape), self.strides, window.extent, window.padding, strict=True
            )
        )
