"""Convolutions and dense layers, as a sum of products followed by its bias, requantization and activation."""

from dataclasses import replace

import numpy as np
from tflite import TensorType as ElementType

from aotc.errors import InputError
from aotc.frontend.tflite.converters.window import read_window
from aotc.frontend.tflite.layer import Layer, converts
from aotc.frontend.tflite.records import SCALE_OF_ZEROS
from aotc.ir import DType, Quant, Tensor
from aotc.ops.fixed_point import Rounding
from aotc.ops.linear import Conv2D, Dense
from aotc.ops.movement import Reinterpret, Transpose
from aotc.ops.tail import BiasAdd, Requantize

_INPUT, _WEIGHTS, _BIAS = range(3)
_HARMLESS_STEPS = 1.5


@converts("CONV_2D")
def conv_2d(layer: Layer) -> Tensor:
    return _convolve(layer, read_weights(layer, layer.input()), accumulator(layer, layer.input(), _BIAS))


@converts("DEPTHWISE_CONV_2D", ignoring=["depth_multiplier"])  # the shapes say it, and more reliably
def depthwise_conv_2d(layer: Layer) -> Tensor:
    weights = read_weights(layer, layer.input())
    if weights.type.rank != 4 or weights.shape[0] != 1:
        raise InputError(f"Its weights are {weights.type}, not [1, height, width, filters].")
    sums = DType.INT64 if layer.input().type.dtype is DType.INT16 else DType.INT32
    return _convolve(layer, layer.add(Transpose(permutation=(3, 1, 2, 0)), weights), sums)


@converts("FULLY_CONNECTED", ignoring=["asymmetric_quantize_inputs"])  # float inputs stay float
def fully_connected(layer: Layer) -> Tensor:
    x, weights = layer.input(_INPUT), read_weights(layer, layer.input(_INPUT))
    if weights.type.scales.size == 1 and set(weights.shape[:-2]) == {1}:
        weights = layer.reshape(weights, weights.shape[-2:])
    if weights.type.rank != 2 or x.type.elements % weights.shape[1]:
        raise InputError(f"Its weights {weights.type} do not fit its input {x.type}.")
    if not layer.option("keep_num_dims"):
        x = layer.reshape(x, (x.type.elements // weights.shape[1], weights.shape[1]))
    width, rounds_once = accumulator(layer, x, _BIAS), layer.context.follows_litert
    if rounds_once and width is DType.INT64 and _sums_fit_int32(layer, x, weights):
        width = DType.INT32
    if not weights.type.is_per_tensor:
        weights = _symmetric(layer, weights, "weights")
    sums = layer.add(Dense(accumulator=width), x, weights)
    return finish_sums(layer, sums, _BIAS, Rounding.EVEN if rounds_once else Rounding.DOUBLE)


def read_weights(layer: Layer, x: Tensor) -> Tensor:
    weights, scales = layer.weights(_WEIGHTS, x), layer.stored_input(_WEIGHTS).scales
    if weights.is_constant and weights.type.dtype.is_integer and scales and not any(scales):
        return replace(weights, type=replace(weights.type, quant=Quant.per_tensor(SCALE_OF_ZEROS)))
    return weights


def _sums_fit_int32(layer: Layer, x: Tensor, weights: Tensor) -> bool:
    """For any 16-bit input. Only such sums can be rounded once."""
    if not (weights.is_constant and weights.type.dtype.is_integer):
        return False
    data = _bias(layer, _BIAS, DType.INT64).data if layer.has_input(_BIAS) else np.zeros(1)
    bias = np.inf if data is None else np.abs(data.astype(np.float64)).max()
    reach = 2.0**15 + np.abs(x.type.zero_points).max()
    return bool(np.abs(weights.value.centered).sum(1).max() * reach + bias < 2**31)


def _convolve(layer: Layer, weights: Tensor, sums: DType) -> Tensor:
    x, weights = as_convolved(layer, layer.input(_INPUT), weights)
    dilations = layer.option("dilation_h_factor"), layer.option("dilation_w_factor")
    window = read_window(layer, x, weights.shape[1:-1], dilations)
    conv = Conv2D(strides=window.strides, dilations=dilations, padding=window.padding, accumulator=sums)
    return finish_sums(layer, layer.add(conv, x, weights), _BIAS)


def as_convolved(layer: Layer, x: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """Convolutions read no zero point of signed weights, nor of a 16-bit input."""
    if x.type.dtype is DType.UINT8:
        return x, weights
    return _symmetric(layer, x, "input") if x.type.dtype is DType.INT16 else x, _symmetric(layer, weights, "weights")


def _symmetric(layer: Layer, x: Tensor, role: str) -> Tensor:
    quant = x.type.quant
    if quant is None or not any(quant.zero_points):
        return x
    layer.misquantized(f"The zero point of its {role} is ignored")
    if not x.is_constant:
        return layer.add(Reinterpret(scale=quant.scales[0]), x)
    return replace(x, type=replace(x.type, quant=replace(quant, zero_points=(0,) * len(quant.scales))))


def accumulator(layer: Layer, x: Tensor, bias_index: int) -> DType:
    """16x8 layers sum in 64 bits, unless they were converted with 32-bit biases."""
    is_narrow = layer.option("quantized_bias_type") == ElementType.INT32
    if layer.has_input(bias_index):
        is_narrow = layer.stored_input(bias_index).dtype is DType.INT32
    return DType.INT64 if x.type.dtype is DType.INT16 and not is_narrow else DType.INT32


def finish_sums(layer: Layer, sums: Tensor, bias_index: int, rounding: Rounding = Rounding.DOUBLE) -> Tensor:
    """Adds the bias if there is one, requantizes integers to the layer's output, and applies the fused activation."""
    if sums.type.dtype is DType.FLOAT32:
        has_bias = layer.has_input(bias_index)
        return layer.activate(layer.add(BiasAdd(), sums, _bias(layer, bias_index, DType.FLOAT32)) if has_bias else sums)
    output, dtype = layer.output_quant(), layer.output().dtype
    if layer.has_input(bias_index):
        bias = _bias(layer, bias_index, sums.type.dtype)
        sums = layer.add(BiasAdd(), sums, bias)
        _check_bias_scale(layer, bias, layer.stored_input(bias_index).scales, sums)
    zero_point = output.zero_point
    if zero_point and dtype is DType.INT16 and layer.code != "FULLY_CONNECTED":
        layer.misquantized("The zero point of its output is not added")
        zero_point = 0
    rounding = Rounding.REDUCED if sums.type.dtype is DType.INT64 else rounding
    requantize = Requantize(scale=output.scale, zero_point=zero_point, dtype=dtype, rounding=rounding)
    return layer.activate(layer.add(requantize, sums))


def _bias(layer: Layer, index: int, sums: DType) -> Tensor:
    stored = layer.stored_input(index)
    if not (stored.is_constant or layer.input(index).is_constant):
        return layer.reshape(layer.input(index), (layer.input(index).type.elements,))
    bias = layer.constant(index).ravel()
    is_needlessly_wide = bias.dtype == np.int64 and sums is DType.INT32 and (bias.astype(np.int32) == bias).all()
    return Tensor.constant(stored.name, bias.astype(np.int32) if is_needlessly_wide or bias.dtype == np.int16 else bias)


def _check_bias_scale(layer: Layer, bias: Tensor, scales: tuple[float, ...], sums: Tensor) -> None:
    """A bias is added as it is stored, whatever its scale says."""
    expected = sums.type.scales.ravel()
    if bias.data is None or not any(scales) or len(scales) not in (1, len(bias.data)):
        return
    with np.errstate(invalid="ignore"):
        errors = np.abs(bias.data * (scales - expected)) / layer.output_quant().scale
    if (errors > _HARMLESS_STEPS).any():
        layer.misquantized("Its bias is added as if it had the scale of the input times that of the weights")
