"""What a model's input makes of a picture."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from aotc.data.pictures import read_picture, resized
from aotc.data.values import stored_values
from aotc.errors import InputError
from aotc.ir import Array, DType, Graph, Shape, Tensor
from aotc.ops.camera import DecodeFrame, PixelFormat, centre_crop
from aotc.ops.window import Layout
from aotc.passes.boundary.channels import find_layout
from aotc.passes.boundary.conversions import stored_forms
from aotc.passes.boundary.pixels import picture_shape, require_pixels
from aotc.problems import Warn


@dataclass(frozen=True)
class Normalization:
    """The input is `(pixel - mean) / deviation`, with one of each for all channels or for each."""

    mean: tuple[float, ...] = (0,)
    deviation: tuple[float, ...] = (1,)


@dataclass(frozen=True)
class PictureInput:
    tensor: Tensor
    shape: Shape  # the height, the width and the channels
    layout: Layout
    encoding: Normalization | PixelFormat

    @classmethod
    def of(cls, graph: Graph, normalization: Normalization | None, note: Warn) -> Self:
        x = graph.inputs[0]
        for node in graph.nodes:
            if isinstance(node.op, DecodeFrame) and node.inputs[0] is x:
                return cls(x, (*x.shape[1:3], 3), Layout.NHWC, node.op.format)
        if not (shapes := picture_shapes(x)):
            raise InputError(
                f"The input {x.name!r} is {x.type}, which is not one picture of 1 or 3 channels. "
                "Prepare the picture as you did for training, and save the array with numpy.save."
            )
        layout = next(iter(shapes)) if len(shapes) == 1 else find_layout(graph, x, Layout.NHWC) or Layout.NHWC
        normalization, channels = normalization or _evident_normalization(graph, note), shapes[layout][2]
        counts = {len(normalization.mean), len(normalization.deviation)}
        if not counts <= {1, channels} or min(normalization.deviation) <= 0:
            raise InputError(f"Give one mean and one positive deviation, or one for each of {channels} channel(s).")
        return cls(x, shapes[layout], layout, normalization)

    def read(self, path: Path, note: Warn) -> Array:
        """One case of stored values."""
        height, width, channels = self.shape
        pixels = read_picture(path, channels, note)
        if pixels.shape != self.shape:
            rows, columns = centre_crop(pixels.shape[:2], (height, width))
            how = "resized" if (len(rows), len(columns)) == pixels.shape[:2] else "cropped about its centre and resized"
            note(f"the picture was {how} to {width}x{height}")
            pixels = resized(pixels[rows.start : rows.stop, columns.start : columns.stop], height, width)
        if isinstance(self.encoding, PixelFormat):
            return self.encoding.pack(pixels).reshape(1, *self.tensor.shape)
        real = (pixels - np.array(self.encoding.mean, float)) / self.encoding.deviation
        real = np.moveaxis(real, 2, 0) if self.layout is Layout.NCHW else real
        return stored_values(real.reshape(1, *self.tensor.shape), self.tensor)[0]


def picture_shapes(x: Tensor) -> dict[Layout, Shape]:
    """The height, width and channels, in each layout in which an input can be one picture."""
    channels_last = (*x.shape[:-3], *x.shape[-2:], *x.shape[-3:-2])
    shapes = {Layout.NHWC: picture_shape(x.shape), Layout.NCHW: picture_shape(channels_last)}
    return {layout: shape for layout, shape in shapes.items() if shape}


def _evident_normalization(graph: Graph, note: Warn) -> Normalization:
    """The least stored value is black and the greatest white, as with a camera's frames."""
    x = graph.inputs[0]
    if x.type.dtype is DType.UINT8 and not x.type.quant:
        return Normalization()
    require_pixels(graph, x, note)
    stored = stored_forms(graph, x)[0].type
    return Normalization((stored.zero_point - stored.dtype.limits[0],), (1 / stored.scale,))
