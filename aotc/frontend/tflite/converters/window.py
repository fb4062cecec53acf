"""The options that convolutions and pools share."""

from tflite import Padding as PaddingMode

from aotc.errors import InputError
from aotc.frontend.tflite.layer import Layer
from aotc.ir import Shape, Tensor
from aotc.ops.window import Window, same_padding


def read_window(layer: Layer, x: Tensor, size: Shape, dilations: Shape = (1, 1)) -> Window:
    """The window that the stride and padding options describe, over the image `x`."""
    strides, mode = (layer.option("stride_h"), layer.option("stride_w")), layer.option("padding")
    if x.type.rank != 4 or len(size) != 2 or min(*size, *strides, *dilations) < 1:
        raise InputError("It needs an input with four axes, and a positive size, stride and dilation.")
    if mode not in (PaddingMode.SAME, PaddingMode.VALID):
        raise InputError(f"Padding mode {mode} is not supported.")
    padding = same_padding(x.shape[1:3], size, strides, dilations) if mode == PaddingMode.SAME else ((0, 0), (0, 0))
    return Window(size, strides, dilations, padding)
