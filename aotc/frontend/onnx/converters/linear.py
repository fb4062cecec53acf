"""Convolutions and matrix products. They give exact sums, which a later quantize turns into a requantization."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from aotc.errors import InputError
from aotc.frontend.onnx.affine import add_constant, multiply_by_constant
from aotc.frontend.onnx.converters.movement import reshaped, transposed
from aotc.frontend.onnx.converters.window import read_window
from aotc.frontend.onnx.layer import Layer, Operand, converts
from aotc.frontend.onnx.reals import Real, Target, accepts
from aotc.ir import Array, DType, Quant, Tensor
from aotc.ops.fixed_point import Rounding
from aotc.ops.linear import Conv1D, Conv2D, Dense, Linear
from aotc.ops.matmul import MatMul
from aotc.ops.plain import Operation
from aotc.ops.rescaling import BYTES
from aotc.ops.tail import BiasAdd
from aotc.ops.transposed import ConvTranspose
from aotc.ops.window import Layout

_WEIGHTS = (DType.INT4, *BYTES)


@converts("Conv")
def conv(layer: Layer) -> Real:
    x, weights = _operands(layer)
    if x.type.rank not in (3, 4):
        raise InputError("Only convolutions over one or two spatial axes are supported.")
    if layer.attribute("group", 1) * weights.shape[1] != x.shape[1]:
        raise InputError(f"Its weights do not fit an input of {x.shape[1]} channels. Check --input-shape.")
    window = read_window(layer, x.shape[2:], weights.shape[2:])
    kind = Conv1D if x.type.rank == 3 else Conv2D
    op = kind(strides=window.strides, dilations=window.dilations, padding=window.padding, layout=Layout.NCHW)
    return _with_channel_bias(layer, _sums(layer, op, x, weights))


@converts("ConvTranspose")
def conv_transpose(layer: Layer) -> Real:
    x, weights = _operands(layer)
    weights = _filters_first(weights, layer.attribute("group", 1))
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
    return _with_channel_bias(layer, _sums(layer, op, x, weights))


def _filters_first(weights: Tensor, groups: int) -> Tensor:
    """From ONNX's `[channels, filters in a group, ...]`."""
    (channels, filters, *size), quant = weights.shape, weights.type.quant
    if weights.data is None:
        raise InputError("Its weights are computed at run time, and must be constants.")
    if groups < 1 or channels % groups:
        raise InputError(f"Its {channels} channels do not divide into {groups} groups. Export the model again.")
    if quant and quant.axis == 1:
        quant = quant.take(np.tile(np.arange(filters), groups)).moved(0)
    elif quant and quant.axis == 0 and channels == groups:
        quant = quant.take(np.repeat(np.arange(groups), filters))
    elif quant and quant.axis is not None:
        raise InputError("Its weights have a scale for each input channel. Quantize them along axis 1, or per tensor.")
    data = weights.data.reshape(groups, -1, filters, *size).swapaxes(1, 2).reshape(groups * filters, -1, *size)
    return Tensor.constant(weights.name, data, quant, weights.type.dtype)


def _operands(layer: Layer) -> tuple[Tensor, Tensor]:
    """The input in integers, and the weights in 8 bits or else in float."""
    x, weights = layer.real(0).narrow_or_finer(), layer.real(1)
    is_narrow = weights.stored and weights.stored.type.dtype in _WEIGHTS
    if x is None or not (is_narrow or weights.constant is not None):
        raise InputError(
            f"Its {'weights are' if x else 'input is'} not quantized. Quantize every convolution; "
            "with onnxruntime, use the QDQ format."
        )
    return x, weights.stored if weights.stored and is_narrow else weights.floats


def _two_bytes_of(weights: Tensor) -> Iterator[Tensor]:
    """Float weights as the sum of two int8 tensors, which is exact to about 16 bits."""
    rest = weights.value.data.astype(np.float64)
    for _ in range(2):
        scales = np.maximum(np.abs(rest).max(tuple(range(1, rest.ndim)), keepdims=True) / 127, 1e-20)
        stored = np.rint(rest / scales)
        rest = rest - stored * scales
        yield Tensor.constant(weights.name, stored.astype(np.int8), Quant.per_axis(scales.ravel(), 0, 0))


def _sums(layer: Layer, op: Linear, x: Tensor, weights: Tensor) -> Real:
    if weights.type.dtype is DType.FLOAT32:  # a layer that the quantizer passed over
        parts = [_sums(layer, op, x, part).floats for part in _two_bytes_of(weights)]
        return Real.of_floats(layer, layer.arithmetic(Operation.ADD, *parts))
    if x.type.dtype is DType.INT16:
        magnitudes = np.abs(weights.value.centered) if weights.is_constant else np.full(weights.shape, 255)
        if magnitudes.reshape(len(magnitudes), -1).sum(1).max() * (2**15 + abs(x.type.zero_point)) >= 2**30:
            op = replace(op, accumulator=DType.INT64)
    return Real.of_stored(layer, layer.add(op, x, weights))


def _with_channel_bias(layer: Layer, sums: Real) -> Real:
    if not layer.has(2):
        return sums
    bias, trailing_axes = layer.real(2), [1] * (len(sums.shape) - 2)
    if bias.constant is not None:
        return add_constant(layer, sums, _exact_values(bias).reshape(-1, *trailing_axes))
    is_int32 = bias.stored and bias.stored.type.dtype is DType.INT32
    if (
        is_int32
        and bias.stored
        and sums.stored
        and np.allclose(bias.stored.type.scale, sums.stored.type.scales, 1e-6, 0)
    ):
        return Real.of_stored(layer, layer.add(BiasAdd(axis=1), sums.stored, bias.stored))
    return Real.of_floats(layer, layer.add(BiasAdd(axis=1), sums.floats, bias.floats))


def _exact_values(constant: Real) -> Array:
    """float32 would not hold every int32 bias."""
    stored = constant.stored
    return np.asarray(stored.value.centered * stored.type.scales if stored else constant.floats.value.data)


@converts("Gemm")
def gemm(layer: Layer) -> Operand:
    a, b = (
        transposed(layer, layer.real(index), (1, 0)) if layer.attribute(name, 0) else layer.real(index)
        for index, name in enumerate(["transA", "transB"])
    )
    alpha, beta = layer.attribute("alpha", 1.0), layer.attribute("beta", 1.0)
    result = _product(layer, a, b)
    if alpha != 1:
        result = multiply_by_constant(layer, result, np.array(alpha))
    if not layer.has(2):
        return result
    addend = layer.real(2)
    if addend.constant is not None:
        return add_constant(layer, result, beta * _exact_values(addend))
    addend = addend if beta == 1 else multiply_by_constant(layer, addend, np.array(beta))
    return Real.of_floats(layer, layer.arithmetic(Operation.ADD, result.floats, addend.floats))


@converts("MatMul")
def matmul(layer: Layer) -> Real:
    a, b = layer.real(0), layer.real(1)
    if len(b.shape) == 1:
        return reshaped(layer, _product(layer, a, reshaped(layer, b, (*b.shape, 1))), a.shape[:-1])
    return _product(layer, a, b)


def _product(layer: Layer, a: Real, b: Real) -> Real:
    if len(a.shape) == 1:
        return reshaped(layer, _product(layer, reshaped(layer, a, (1, *a.shape)), b), b.shape[:-2] + b.shape[-1:])
    if len(b.shape) == 2 and b.constant is not None:
        weights = transposed(layer, b, (1, 0)).stored
        if weights and (x := a.narrow_or_finer()) and accepts(Dense(), x, weights):
            return _sums(layer, Dense(), x, weights)

    def in_integers(target: Target) -> Tensor | None:
        left, right = (x.narrow_or_finer() if x.constant is None else x.narrow for x in (a, b))
        if not (left and right and target.dtype in BYTES):
            return None
        if left.type.dtype in BYTES and right.type.dtype in BYTES:
            op = MatMul(scale=target.scale, zero_point=target.zero_point, rounding=Rounding.EVEN)
            return layer.add(op, *filter(None, (layer.as_dtype(x, target.dtype) for x in (left, right))))
        op, left, right = (
            MatMul(scale=target.scale / 128, rounding=Rounding.REDUCED),
            *map(layer.in_16_bits, (left, right)),
        )
        return layer.requantize(layer.add(op, left, right), target) if accepts(op, left, right) else None

    floats = layer.add(MatMul(), a.floats, b.floats)
    return Real(layer, floats.shape, lambda: floats, in_integers)
