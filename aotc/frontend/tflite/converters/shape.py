"""Operators that read a shape, or give the same elements another one."""

import math

from aotc.frontend.tflite.layer import Layer, converts
from aotc.ir import Tensor


@converts("RESHAPE")
def reshape(layer: Layer) -> Tensor:
    x, option = layer.input(), layer.option("new_shape")
    has_shape_input = layer.has_input(1) and len(layer.stored_input(1).shape) == 1 and layer.stored_input(1).shape[0]
    shape = layer.integers(1) if has_shape_input else option or layer.output().shape
    known = math.prod(length for length in shape if length != -1)
    return layer.reshape(x, [x.type.elements // max(known, 1) if length == -1 else length for length in shape])
