"""Frames of every format, which are shrunk, enlarged, only cropped, or taken as they are."""

import numpy as np

from aotc.ir import DType, GraphBuilder, TensorType
from aotc.ops.camera import DecodeFrame, PixelFormat
from tests.support.graphs import pick


def random_camera(rng, format=None):
    """The operator, and the type of its frames."""
    format, size = format or pick(rng, *PixelFormat), tuple(rng.integers(1, 12, 2).tolist())
    frame = pick(rng, size, (size[0], size[1] + 3), (3 * size[0], 3 * size[1]), *[rng.integers(1, 30, 2).tolist()] * 3)
    channels = 1 if format in (PixelFormat.YUV422, PixelFormat.UYVY) else pick(rng, 1, 3)
    op = DecodeFrame(format=format, size=size, channels=channels)
    return op, TensorType((1, *frame, format.pixel_bytes), DType.UINT8)


def decoded_frames():
    rng = np.random.default_rng(0)
    for format in [*PixelFormat] * 5:
        builder, (op, frame) = GraphBuilder(), random_camera(rng, format)
        yield builder.finish({"y": builder.add(op, builder.input("x", frame))})
