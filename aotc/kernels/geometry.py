"""The sizes of a sliding window's layer, as kernels see them."""

import math
from dataclasses import dataclass
from typing import Self

from aotc.ir import Shape, row_count
from aotc.kernels.code import Struct
from aotc.kernels.contract import require
from aotc.ops.window import Layout, Window

_NEGLIGIBLE_WASTE = 0.04


@dataclass(frozen=True, kw_only=True)
class WindowAxis(Struct):
    """How a window slides along one axis of its input."""

    length: int
    taps: int
    stride: int
    dilation: int
    padding: int  # before the input

    @property
    def is_gapless(self) -> bool:
        """Whether neighbouring windows together read one unbroken stretch of the input."""
        return self.dilation == 1 and self.stride <= self.taps

    @property
    def fresh_taps(self) -> int:
        """That a window adds to those of the one before, if they are laid out one after another."""
        return self.stride if self.is_gapless else self.taps

    def taps_of(self, windows: int) -> int:
        """Of so many neighbours, laid out like that."""
        return (windows - 1) * self.fresh_taps + self.taps


@dataclass(frozen=True, kw_only=True)
class Geometry(Struct):
    """One NHWC image. A sequence is an image of width 1, and a dense layer a 1x1 window over its input's rows."""

    height: int
    width: int
    channels: int
    out_height: int
    out_width: int
    out_channels: int
    kernel_height: int = 1
    kernel_width: int = 1
    stride_y: int = 1
    stride_x: int = 1
    dilation_y: int = 1
    dilation_x: int = 1
    pad_top: int = 0
    pad_left: int = 0

    @classmethod
    def of_window(cls, window: Window, layout: Layout, input: Shape, output: Shape) -> Self:
        require(layout is Layout.NHWC and input[0] == 1, "The input is one NHWC image.")
        (height, width), (out_height, out_width) = _pair(input[1:-1]), _pair(output[1:-1])
        before = _pair(tuple(padding[0] for padding in window.padding), missing=0)
        return cls(
            height=height,
            width=width,
            channels=input[-1],
            out_height=out_height,
            out_width=out_width,
            out_channels=output[-1],
            kernel_height=window.size[0],
            kernel_width=_pair(window.size)[1],
            stride_y=window.strides[0],
            stride_x=_pair(window.strides)[1],
            dilation_y=window.dilations[0],
            dilation_x=_pair(window.dilations)[1],
            pad_top=before[0],
            pad_left=before[1],
        )

    @classmethod
    def of_vectors(cls, input: Shape, output: Shape) -> Self:
        rows = row_count(input)
        width = math.prod(input[:-1]) // rows
        return cls(
            height=rows, width=width, channels=input[-1], out_height=rows, out_width=width, out_channels=output[-1]
        )

    @property
    def taps(self) -> int:
        return self.kernel_height * self.kernel_width

    @property
    def y_axis(self) -> WindowAxis:
        return WindowAxis(
            length=self.height,
            taps=self.kernel_height,
            stride=self.stride_y,
            dilation=self.dilation_y,
            padding=self.pad_top,
        )

    @property
    def pad_bottom(self) -> int:
        """The rows below the input that some window reaches."""
        reach = (self.out_height - 1) * self.stride_y + (self.kernel_height - 1) * self.dilation_y + 1
        return max(0, reach - self.pad_top - self.height)

    @property
    def pad_right(self) -> int:
        reach = (self.out_width - 1) * self.stride_x + (self.kernel_width - 1) * self.dilation_x + 1
        return max(0, reach - self.pad_left - self.width)

    @property
    def is_padded(self) -> bool:
        return any((self.pad_top, self.pad_left, self.pad_bottom, self.pad_right))

    @property
    def is_pointwise(self) -> bool:
        """Whether each output pixel reads one input pixel. It may still be strided."""
        return self.taps == 1 and not self.is_padded

    @property
    def is_sequence(self) -> bool:
        """Whether the window slides along the rows alone."""
        return self.width == self.out_width == self.kernel_width == 1 < self.out_height and not self.pad_left

    @property
    def is_global(self) -> bool:
        """Whether one window covers exactly the whole input."""
        return (self.kernel_height, self.kernel_width) == (self.height, self.width) and not self.is_padded

    def columns(self, x: int) -> range:
        """The input column of each tap in a row of the window at output pixel `x`. It may be outside."""
        left = x * self.stride_x - self.pad_left
        return range(left, left + self.kernel_width * self.dilation_x, self.dilation_x)

    def taps_inside(self, x: int) -> dict[int, int]:
        """For each of those columns that is inside, its tap."""
        return {column: tap for tap, column in enumerate(self.columns(x)) if 0 <= column < self.width}

    def padded_share(self, rows: float) -> float:
        """Of the bands of so many rows, roughly, that reach above or below the input."""
        return min(1, (bool(self.pad_top) + bool(self.pad_bottom)) * rows / self.out_height)

    def fewest_rows(self, tile_pixels: int) -> int:
        """In a band whose pixels all but fill their tiles."""
        bands = ((rows, rows * self.out_width) for rows in range(1, tile_pixels + 1))
        return next(rows for rows, pixels in bands if -pixels % tile_pixels <= _NEGLIGIBLE_WASTE * pixels)

    def lead(self, tile_pixels: int) -> int:
        """The lead of a kernel that goes through a band's pixels in order, so many at a time."""
        return 0 if self.out_width % tile_pixels == 0 else -(-(tile_pixels - 1) // self.out_width)


def _pair(values: Shape, missing: int = 1) -> tuple[int, int]:
    return values[0], values[1] if len(values) > 1 else missing
