"""Softmax, its logarithm, and L2 normalisation."""

from aotc.frontend.tflite.layer import Layer, converts
from aotc.ir import Tensor
from aotc.ops.softmax import L2Normalize, LogSoftmax, Softmax


@converts("SOFTMAX")
def softmax(layer: Layer) -> Tensor:
    x, beta = layer.input(), layer.option("beta")
    if beta > 0 and x.type.is_per_tensor:  # the runtimes abort on a scale so small that all shares are equal
        beta = beta if beta * x.type.scale > 2**-26 else 2**-25 / x.type.scale
    return layer.add(Softmax(beta=beta, dtype=layer.output().dtype), x)


@converts("LOG_SOFTMAX", "L2_NORMALIZATION")
def normalize(layer: Layer) -> Tensor:
    return layer.as_declared(layer.add(LogSoftmax() if layer.code == "LOG_SOFTMAX" else L2Normalize(), layer.input()))
