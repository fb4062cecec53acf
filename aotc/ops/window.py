"""Windows that slide over the spatial axes: the geometry that convolutions and pools share."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from aotc.ir import Array, Crop, Permutation, Reach, RowSpans, Shape

Padding = tuple[tuple[int, int], ...]  # (before, after) for each axis


class Layout(StrEnum):
    """Whether channels come last or second. A 1-D tensor has no W axis."""

    NHWC = "nhwc"
    NCHW = "nchw"

    def channel_axis(self, rank: int) -> int:
        return rank - 1 if self is Layout.NHWC else 1

    def permutation_to(self, other: "Layout", rank: int) -> Permutation:
        axes = [axis for axis in range(rank) if axis != self.channel_axis(rank)]
        axes.insert(other.channel_axis(rank), self.channel_axis(rank))
        return tuple(axes)

    def after(self, permutation: Permutation) -> "Layout | None":
        """The layout that a transpose leads to, if it leads to one."""
        return next((other for other in Layout if self.permutation_to(other, len(permutation)) == permutation), None)

    def spatial(self, shape: Shape) -> Shape:
        return shape[1:-1] if self is Layout.NHWC else shape[2:]

    def spatial_axes(self, rank: int) -> range:
        return range(1, rank - 1) if self is Layout.NHWC else range(2, rank)

    def channels(self, shape: Shape) -> int:
        return shape[self.channel_axis(len(shape))]

    def shape(self, batch: int, spatial: Shape, channels: int) -> Shape:
        return (batch, *spatial, channels) if self is Layout.NHWC else (batch, channels, *spatial)

    def to_nhwc(self, data: Array) -> Array:
        return data.transpose(self.permutation_to(Layout.NHWC, data.ndim))

    def from_nhwc(self, data: Array) -> Array:
        return data.transpose(Layout.NHWC.permutation_to(self, data.ndim))


@dataclass(frozen=True)
class Window:
    """Each field has one entry for each spatial axis."""

    size: Shape
    strides: Shape
    dilations: Shape
    padding: Padding

    @property
    def extent(self) -> Shape:
        """The size with the gaps that dilation leaves."""
        return tuple((size - 1) * dilation + 1 for size, dilation in zip(self.size, self.dilations, strict=True))

    def fits(self, spatial: Shape) -> bool:
        """Whether it is well formed, and has at least one position on an input of this size."""
        if {len(spatial)} != {len(self.size), len(self.strides), len(self.dilations), len(self.padding)}:
            return False
        well_formed = min(*self.size, *self.strides, *self.dilations) >= 1 and min(map(min, self.padding)) >= 0
        return well_formed and min(self.positions(spatial)) >= 1

    def positions(self, spatial: Shape) -> Shape:
        """The output's spatial shape."""
        return tuple(
            (length + sum(padding) - extent) // stride + 1
            for length, padding, extent, stride in zip(spatial, self.padding, self.extent, self.strides, strict=True)
        )

    def taps(self, nhwc: Array, fill: float) -> Iterator[tuple[Shape, Array]]:
        """Each place within the window, with what lies under it at every position."""
        padded = np.pad(nhwc, ((0, 0), *self.padding, (0, 0)), constant_values=fill)
        positions = self.positions(nhwc.shape[1:-1])
        for tap in itertools.product(*map(range, self.size)):
            picks = [
                slice(index * dilation, index * dilation + (count - 1) * stride + 1, stride)
                for index, dilation, count, stride in zip(tap, self.dilations, positions, self.strides, strict=True)
            ]
            yield tap, padded[:, *picks, :]

    def trimmed(self, spatial: Shape) -> "Window":
        """Without the first and last taps that meet only padding, wherever it is. At least one tap stays."""
        sizes, paddings = [], []
        for axis, count in enumerate(self.positions(spatial)):
            size, dilation, (before, after) = self.size[axis], self.dilations[axis], self.padding[axis]
            travel = (count - 1) * self.strides[axis]
            first = min(max(before - travel, 0) // dilation, size - 1)
            last = min(max(after - travel - self.strides[axis] + 1, 0) // dilation, size - 1 - first)
            sizes.append(size - first - last)
            paddings.append((before - first * dilation, after - last * dilation))
        return Window(tuple(sizes), self.strides, self.dilations, tuple(paddings))

    def along_time(self, shape: Shape, layout: Layout) -> "Window | None":
        """The same without its first axis, if it slides along the only row of an image."""
        is_one_row = shape[1] == self.size[0] == 1 and self.padding[0] == (0, 0)
        if layout is not Layout.NHWC or not is_one_row or shape[2] == 1:
            return None
        return Window(self.size[1:], self.strides[1:], self.dilations[1:], self.padding[1:])

    def along_one_row(self, shape: Shape, layout: Layout) -> "Window | None":
        """The same over the rows end to end, if it slides only along the first axis and reads whole rows."""
        width = math.prod(shape[2:-1])
        takes_rows = self.size[1:] == shape[2:-1] and not any(map(any, self.padding[1:]))
        if layout is not Layout.NHWC or not takes_rows or (width > 1 and max(self.dilations) > 1):
            return None
        (before, after), size, stride = self.padding[0], self.size[0] * width, self.strides[0] * width
        return Window((1, size), (1, stride), (1, self.dilations[0]), ((0, 0), (before * width, after * width)))

    def swept_elements(self, shape: Shape, layout: Layout) -> int:
        axes = zip(layout.spatial(shape), self.strides, self.padding, strict=True)
        spans = (max(length, stride) + sum(padding) for length, stride, padding in axes)
        return shape[0] * layout.channels(shape) * math.prod(spans)

    def reach_along(self, axis: int, layout: Layout) -> Reach | None:
        """Of an axis of the image, unless it holds the channels."""
        axes = layout.spatial_axes(len(self.size) + 2)
        if axis not in axes:
            return None if axis else Reach(0)
        own = axes.index(axis)
        return Reach(axis, self.extent[own], self.strides[own], -self.padding[own][0])

    def cropped_padding(self, crop: Crop, layout: Layout) -> Padding:
        axes = layout.spatial_axes(len(self.size) + 2)
        return tuple(crop.padding if axis == crop.axis else own for axis, own in zip(axes, self.padding, strict=True))

    def rows_needed(self, nhwc: Shape) -> RowSpans:
        batch, height = nhwc[:2]
        top = np.arange(self.positions(nhwc[1:-1])[0]) * self.strides[0] - self.padding[0][0]
        image = np.arange(batch)[:, None] * height
        first, end = (image + np.clip(edge, 0, height) for edge in (top, top + self.extent[0]))
        return RowSpans(first.ravel(), end.ravel())


def same_padding(spatial: Shape, size: Shape, strides: Shape, dilations: Shape) -> Padding:
    """The padding that gives `ceil(length / stride)` positions, with any odd element after."""
    extents = Window(size, strides, dilations, ()).extent
    totals = [
        max(0, (length - 1) // stride * stride + extent - length)
        for length, extent, stride in zip(spatial, extents, strides, strict=True)
    ]
    return tuple((total // 2, total - total // 2) for total in totals)
