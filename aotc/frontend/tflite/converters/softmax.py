"""Softmax, its logarithm, and L2 normalisation."""

from aotc.frontend.tflite.layer import Layer, converts
from aotc.ir import Tensor
from aotc.ops.softmax import L2Normalize, LogSoftmax, Softmax


@converts("SOFTMAX", version=3)
def softmax(layer: Layer) -> Tensor:
    return layer.add(Softmax(beta=layer.option("beta"), dtype=layer.output().dtype), layer.input())


@converts("LOG_SOFTMAX", "L2_NORMALIZATION", version=2)
def normalize(layer: Layer) -> Tensor:
    return layer.as_declared(layer.add(LogSoftmax() if layer.code == "LOG_SOFTMAX" else L2Normalize(), layer.input()))
