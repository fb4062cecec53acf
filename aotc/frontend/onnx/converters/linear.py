"""Convolutions and matrix products."""

import numpy as np

from aotc.frontend.composing.linear import convolved, einsum, filters_first, matrix_product, with_bias
from aotc.frontend.onnx.converters.window import read_window
from aotc.frontend.onnx.layer import Layer, converts
from aotc.ir import Tensor
from aotc.ops.matmul import MatMul
from aotc.ops.plain import Operation
from aotc.ops.transposed import ConvTranspose
from aotc.ops.window import Layout


@converts("Conv")
def conv(layer: Layer) -> Tensor:
    x, weights = layer.floats(0), layer.floats(1)
    window = read_window(layer, x.shape[2:], weights.shape[2:])
    return _with_bias(layer, convolved(layer, x, weights, window, layer.attribute("group", 1)))


@converts("ConvTranspose")
def conv_transpose(layer: Layer) -> Tensor:
    x, weights = layer.floats(0), layer.floats(1)
    weights = filters_first(layer, weights, layer.attribute("group", 1))
    spatial = x.shape[2:]
    window = read_window(layer, spatial, weights.shape[2:])
    extra = layer.attribute("output_padding", (0,) * len(spatial))
    mode, padding = layer.attribute("auto_pad", "NOTSET"), window.padding
    sizes = layer.attribute("output_shape", ())[-len(spatial) :]
    if sizes or mode.startswith("SAME"):
        whole = (np.array(spatial) - 1) * window.strides + window.extent + extra
        totals = np.maximum(whole - (sizes or np.multiply(spatial, window.strides)), 0).tolist()
        padding = tuple((n // 2, n - n // 2) if mode == "SAME_UPPER" else (n - n // 2, n // 2) for n in totals)
        extra = tuple((np.maximum(np.array(sizes or whole) - whole, 0) + extra).tolist())
    crop = tuple((before, after - more) for (before, after), more in zip(padding, extra, strict=True))
    op = ConvTranspose(strides=window.strides, dilations=window.dilations, crop=crop, layout=Layout.NCHW)
    return _with_bias(layer, layer.add(op, x, weights))


def _with_bias(layer: Layer, x: Tensor) -> Tensor:
    return with_bias(layer, x, layer.floats(2) if layer.has(2) else None)


@converts("Gemm")
def gemm(layer: Layer) -> Tensor:
    def scaled(x: Tensor, factor: float) -> Tensor:
        return x if factor == 1 else layer.arithmetic(Operation.MUL, x, factor)

    op = MatMul(transpose_a=bool(layer.attribute("transA", 0)), transpose_b=bool(layer.attribute("transB", 0)))
    alpha, beta = layer.attribute("alpha", 1.0), layer.attribute("beta", 1.0)
    result = scaled(layer.add(op, layer.floats(0), layer.floats(1)), alpha)
    return layer.arithmetic(Operation.ADD, result, scaled(layer.floats(2), beta)) if layer.has(2) else result


@converts("MatMul")
def matmul(layer: Layer) -> Tensor:
    return matrix_product(layer, layer.floats(0), layer.floats(1))


@converts("Einsum")
def einstein_sum(layer: Layer) -> Tensor:
    return einsum(layer, layer.attribute("equation", ""), list(map(layer.floats, range(len(layer.operands)))))
