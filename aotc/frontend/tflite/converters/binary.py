"""Arithmetic on two tensors."""

from aotc.frontend.tflite.layer import Layer, converts
from aotc.ir import Tensor
from aotc.ops.binary import Add


@converts("ADD", version=5, ignoring=["pot_scale_int16"])  # TFLite Micro rescales int16 the general way regardless
def add(layer: Layer) -> Tensor:
    output = layer.output_quant()
    total = layer.add(Add(scale=output.scale, zero_point=output.zero_point), layer.input(0), layer.input(1))
    return layer.activate(total)
