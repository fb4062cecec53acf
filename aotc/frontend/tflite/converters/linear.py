"""Convolutions and dense layers, as a sum of products followed by its bias, requantization and activation."""

import numpy as np
from tflite import TensorType as ElementType

from aotc.errors import InputError
from aotc.frontend.tflite.converters.window import read_window
from aotc.frontend.tflite.layer import Layer, converts
from aotc.frontend.tflite.records import StoredTensor
from aotc.ir import DType, Tensor
from aotc.ops.fixed_point import Rounding
from aotc.ops.linear import Conv2D, Dense
from aotc.ops.movement import Transpose
from aotc.ops.tail import BiasAdd, Requantize

_INPUT, _WEIGHTS, _BIAS = range(3)


@converts("CONV_2D")
def conv_2d(layer: Layer) -> Tensor:
    return _convolve(layer, layer.input(_WEIGHTS), accumulator(layer, layer.input(), _BIAS))


@converts("DEPTHWISE_CONV_2D", ignoring=["depth_multiplier"])  # the shapes say it, and more reliably
def depthwise_conv_2d(layer: Layer) -> Tensor:
    weights = layer.input(_WEIGHTS)
    if weights.type.rank != 4 or weights.shape[0] != 1:
        raise InputError(f"Its weights are {weights.type}, not [1, height, width, filters].")
    sums = DType.INT64 if layer.input().type.dtype is DType.INT16 else DType.INT32
    return _convolve(layer, layer.add(Transpose(permutation=(3, 1, 2, 0)), weights), sums)


@converts("FULLY_CONNECTED", ignoring=["asymmetric_quantize_inputs"])  # which is for float inputs
def fully_connected(layer: Layer) -> Tensor:
    x, weights = layer.input(_INPUT), layer.input(_WEIGHTS)
    if weights.type.rank != 2 or x.type.elements % weights.shape[1]:
        raise InputError(f"Its weights {weights.type} do not fit its input {x.type}.")
    if not layer.option("keep_num_dims"):
        x = layer.reshape(x, (x.type.elements // weights.shape[1], weights.shape[1]))
    width, rounds_once = accumulator(layer, x, _BIAS), layer.context.follows_litert
    if rounds_once and width is DType.INT64 and _sums_fit_int32(layer, x, weights):
        width = DType.INT32
    sums = layer.add(Dense(accumulator=width), x, weights)
    return finish_sums(layer, sums, _BIAS, Rounding.EVEN if rounds_once else Rounding.DOUBLE)


def _sums_fit_int32(layer: Layer, x: Tensor, weights: Tensor) -> bool:
    """For any 16-bit input. Only such sums can be rounded once."""
    if not (weights.is_constant and weights.type.dtype.is_integer):
        return False
    bias = np.abs(layer.constant(_BIAS).astype(np.float64)).max() if layer.has_input(_BIAS) else 0
    reach = 2.0**15 + np.abs(x.type.zero_points).max()
    return bool(np.abs(weights.value.centered).sum(1).max() * reach + bias < 2**31)


def _convolve(layer: Layer, weights: Tensor, sums: DType) -> Tensor:
    x = layer.input(_INPUT)
    is_legacy = x.type.dtype is DType.UINT8
    if not is_legacy and (weights.type.zero_points.any() or (x.type.dtype is DType.INT16 and x.type.zero_point)):
        raise InputError("Its weights, and an int16 input, must have a zero point of 0. Quantize it symmetrically.")
    dilations = layer.option("dilation_h_factor"), layer.option("dilation_w_factor")
    window = read_window(layer, x, weights.shape[1:-1], dilations)
    conv = Conv2D(strides=window.strides, dilations=dilations, padding=window.padding, accumulator=sums)
    return finish_sums(layer, layer.add(conv, x, weights), _BIAS)


def accumulator(layer: Layer, x: Tensor, bias_index: int) -> DType:
    """16x8 layers sum in 64 bits, unless they were converted with 32-bit biases."""
    is_narrow = layer.option("quantized_bias_type") == ElementType.INT32
    if layer.has_input(bias_index):
        is_narrow = layer.stored_input(bias_index).dtype is DType.INT32
    return DType.INT64 if x.type.dtype is DType.INT16 and not is_narrow else DType.INT32


def finish_sums(layer: Layer, sums: Tensor, bias_index: int, rounding: Rounding = Rounding.DOUBLE) -> Tensor:
    """Adds the bias if there is one, requantizes to the layer's output, and applies the fused activation."""
    output = layer.output_quant()
    if layer.has_input(bias_index):
        bias = layer.constant(bias_index).ravel()
        if bias.dtype == np.int64 and sums.type.dtype is DType.INT32 and (bias.astype(np.int32) == bias).all():
            bias = bias.astype(np.int32)
        sums = layer.add(BiasAdd(), sums, Tensor.constant(layer.stored_input(bias_index).name, bias))
        _check_bias_scale(layer.stored_input(bias_index), sums, output.scale)
    requantize = Requantize(
        scale=output.scale,
        zero_point=output.zero_point,
        dtype=layer.output().dtype,
        rounding=Rounding.REDUCED if sums.type.dtype is DType.INT64 else rounding,
    )
    return layer.activate(layer.add(requantize, sums))


def _check_bias_scale(bias: StoredTensor, sums: Tensor, output_scale: float) -> None:
    """A bias is added as it is stored. The tolerance is the runtimes', which check only some layers."""
    expected = sums.type.scales.ravel()
    if (
        any(bias.scales)
        and len(bias.scales) == len(expected)
        and np.abs(bias.scales - expected).max() > 0.02 * output_scale
    ):
        raise InputError("The scale of its bias is not the input's times the weights'. Quantize the model again.")
