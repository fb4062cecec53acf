"""Convolutions and matrix products."""

import numpy as np

from aotc.errors import InputError
from aotc.frontend.onnx.converters.movement import transposed
from aotc.frontend.onnx.converters.window import read_window
from aotc.frontend.onnx.layer import Layer, converts
from aotc.ir import Tensor
from aotc.ops.linear import Conv1D, Conv2D
from aotc.ops.matmul import MatMul
from aotc.ops.plain import Operation
from aotc.ops.tail import BiasAdd
from aotc.ops.transposed import ConvTranspose
from aotc.ops.window import Layout


@converts("Conv")
def conv(layer: Layer) -> Tensor:
    x, weights = layer.floats(0), layer.floats(1)
    if x.type.rank not in (3, 4):
        raise InputError("Only convolutions over one or two spatial axes are supported.")
    if layer.attribute("group", 1) * weights.shape[1] != x.shape[1]:
        raise InputError(f"Its weights do not fit an input of {x.shape[1]} channels. Check --input-shape.")
    window = read_window(layer, x.shape[2:], weights.shape[2:])
    kind = Conv1D if x.type.rank == 3 else Conv2D
    op = kind(strides=window.strides, dilations=window.dilations, padding=window.padding, layout=Layout.NCHW)
    return _with_bias(layer, layer.add(op, x, weights))


@converts("ConvTranspose")
def conv_transpose(layer: Layer) -> Tensor:
    x, weights = layer.floats(0), layer.floats(1)
    weights = _filters_first(layer, weights, layer.attribute("group", 1))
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


def _filters_first(layer: Layer, weights: Tensor, groups: int) -> Tensor:
    """From ONNX's `[channels, filters in a group, ...]`."""
    channels, filters, *size = weights.shape
    if groups < 1 or channels % groups:
        raise InputError(f"Its {channels} channels do not divide into {groups} groups. Export the model again.")
    by_group = layer.reshape(weights, (groups, -1, filters, *size))
    swapped = transposed(layer, by_group, (0, 2, 1, *range(3, by_group.type.rank)))
    return layer.reshape(swapped, (groups * filters, -1, *size))


def _with_bias(layer: Layer, x: Tensor) -> Tensor:
    return layer.add(BiasAdd(axis=1), x, layer.reshape(layer.floats(2), (-1,))) if layer.has(2) else x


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
    """A vector on the left is a row, and one on the right a column."""
    a, b = layer.floats(0), layer.floats(1)
    left, right = (layer.reshape(x, shape) if x.type.rank == 1 else x for x, shape in ((a, (1, -1)), (b, (-1, 1))))
    product = layer.add(MatMul(), left, right)
    return layer.reshape(product, product.shape[:-2] + a.shape[-2:-1] + b.shape[1:][-1:])
