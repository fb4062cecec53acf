"""Softmax."""

from aotc.frontend.tflite.layer import Layer, converts
from aotc.ir import Tensor
from aotc.ops.softmax import Softmax


@converts("SOFTMAX", version=3)
def softmax(layer: Layer) -> Tensor:
    return layer.add(Softmax(beta=layer.option("beta"), dtype=layer.output().dtype), layer.input())
