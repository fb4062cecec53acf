"""Quantize and dequantize, and the QOperator forms, each of which is a float operator between those two."""

from dataclasses import replace

import numpy as np
from onnx import TensorProto

from aotc.errors import InputError
from aotc.frontend.composing.composer import axis_within, is_float
from aotc.frontend.composing.elementwise import cast
from aotc.frontend.composing.movement import transposed
from aotc.frontend.composing.quantization import PER_CHANNEL_ACTIVATIONS, dequantized_activations
from aotc.frontend.onnx.layer import MICROSOFT, Layer, Operand, converts, dtype_of
from aotc.ir import Array, DType, Quant, Tensor
from aotc.ops.conversion import Dequantize, Quantize
from aotc.ops.movement import Reinterpret
from aotc.ops.rescaling import NARROW
from aotc.ops.window import Layout
from aotc.quantize.reals import Target

_HALF_BYTES = {"int4": (np.int8, DType.INT4), "uint4": (np.uint8, DType.UINT8)}


@converts("QuantizeLinear", f"{MICROSOFT}.QuantizeLinear", ignoring=["axis", "saturate"])
def quantize(layer: Layer) -> Operand:
    x = layer.floats()
    if (data := layer.builder.contents(x)) is not None:
        if layer.constant(1).size > 1:
            return _quantize_constant(layer, data)
        x = Tensor.constant(x.name, data)
    default = dtype_of(layer.attribute("output_dtype", 0) or TensorProto.UINT8, layer.name)
    return layer.add(_quantizer(layer, 1, default), x)


def _quantize_constant(layer: Layer, data: Array) -> Array:
    shape = [-1 if axis == axis_within(layer.attribute("axis", 1), data.ndim) else 1 for axis in range(data.ndim)]
    points = layer.constant(2) if layer.has(2) else np.zeros(1, np.uint8)
    steps = np.rint(data / layer.constant(1).reshape(shape)) + points.reshape(shape)
    return np.asarray(np.clip(steps, np.iinfo(points.dtype).min, np.iinfo(points.dtype).max), points.dtype)


def _quantizer(layer: Layer, index: int, default: DType) -> Quantize:
    """From the scale at `index` and the zero point after it."""
    scale = layer.constant(index)
    point = layer.constant(index + 1) if layer.has(index + 1) else np.zeros((), default.numpy)
    if scale.size != 1 or point.size != 1:
        raise InputError(PER_CHANNEL_ACTIVATIONS)
    if point.dtype.name not in NARROW:
        raise InputError(f"Activations of type {point.dtype} are not supported. Use {', '.join(NARROW)}.")
    return Target(DType(point.dtype.name), float(scale.item()), int(point.item())).quantize


@converts("DequantizeLinear", f"{MICROSOFT}.DequantizeLinear")
def dequantize(layer: Layer) -> Tensor:
    return _dequantized(layer, 0, layer.attribute("axis", 1))


def _dequantized(layer: Layer, index: int, axis: int = 1) -> Tensor:
    """The input at `index`, with the scale and the zero point that follow it."""
    if block := layer.attribute("block_size", 0):
        return _dequantized_blocks(layer, axis, block)
    x, scales = layer.operand(index), layer.constant(index + 1).ravel()
    points = layer.constant(index + 2).astype(np.int64).ravel() if layer.has(index + 2) else np.zeros(1, np.int64)
    if scales.dtype != np.float32:
        raise InputError("Only float32 and float16 scales are supported.")
    scales, points = np.broadcast_arrays(scales, points)
    quant = Quant.per_axis(scales, points, axis_within(axis, len(x.shape)) if len(scales) > 1 else 0)
    if isinstance(x, np.ndarray):
        numpy_type, dtype = _HALF_BYTES.get(x.dtype.name, (x.dtype, None))
        return layer.add(Dequantize(), Tensor.constant(layer.operand_name(index), x.astype(numpy_type), quant, dtype))
    if is_float(x):
        if quant == Quant.per_tensor(1):  # as after a dynamic quantize
            return x
        raise InputError("Its input is already float. Export the model again.")
    return dequantized_activations(layer, x, quant)


def _dequantized_blocks(layer: Layer, axis: int, block: int) -> Tensor:
    """Weights whose scale changes along a filter. No integer kernel takes those, so they become floats."""
    stored = layer.constant(0).astype(np.float32)
    blocks = np.arange(stored.shape[axis]) // block
    points = layer.constant(2).astype(np.float32).take(blocks, axis) if layer.has(2) else 0
    return Tensor.constant(layer.operand_name(0), (stored - points) * layer.constant(1).take(blocks, axis))


@converts("Cast", "CastLike", ignoring=["saturate", "round_mode"])
def convert_type(layer: Layer) -> Tensor:
    x = layer.tensor()
    dtype = dtype_of(layer.attribute("to", 0), layer.name) if layer.code == "Cast" else layer.tensor(1).type.dtype
    return cast(layer, x, dtype)


def _quantized(layer: Layer, result: Tensor, index: int, like: int = 0) -> Tensor:
    """With the scale at `index` and the zero point after it, whose type defaults to that of the input `like`."""
    return layer.add(_quantizer(layer, index, layer.tensor(like).type.dtype), result)


def _bias(layer: Layer, index: int) -> Tensor | None:
    """An int32 bias has the scale of the sums: that of the input, at 1, times that of the weights, at 4."""
    if not layer.has(index):
        return None
    scales = layer.constant(1).astype(np.float64).item() * layer.constant(4).astype(np.float64).ravel()
    if isinstance(bias := layer.operand(index), Tensor):
        return layer.add(Dequantize(), layer.add(Reinterpret(scale=float(scales.item())), bias))
    data = layer.constant(index).ravel()
    quant = Quant.per_axis(scales, 0, 0)
    return layer.add(Dequantize(), Tensor.constant(layer.operand_name(index), data, quant))


@converts("QLinearConv")
def linear_conv(layer: Layer) -> Tensor:
    x, weights = _dequantized(layer, 0), _dequantized(layer, 3, axis=0)
    return _quantized(layer, layer.standing_for("Conv", x, weights, _bias(layer, 8)), 6)


@converts("QLinearMatMul", f"{MICROSOFT}.QLinearAdd", f"{MICROSOFT}.QLinearMul")
def linear_binary(layer: Layer) -> Tensor:
    code = layer.code.split("QLinear")[1]
    return _quantized(layer, layer.standing_for(code, _dequantized(layer, 0), _dequantized(layer, 3, axis=-1)), 6)


@converts(f"{MICROSOFT}.QGemm")
def gemm(layer: Layer) -> Tensor:
    x, weights = _dequantized(layer, 0), _dequantized(layer, 3, axis=0 if layer.attribute("transB", 0) else 1)
    scaling_bias_too = replace(layer, attributes=layer.attributes | {"beta": layer.attribute("alpha", 1.0)})
    result = scaling_bias_too.standing_for("Gemm", x, weights, _bias(layer, 6))
    return _quantized(layer, result, 7) if layer.has(7) else result


@converts(
    *(f"{MICROSOFT}.QLinear{code}" for code in ("AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid", "Softmax"))
)
def linear_unary(layer: Layer) -> Tensor:
    x = _dequantized(layer, 0)
    layout, rank = Layout.NHWC if layer.attribute("channels_last", 0) else Layout.NCHW, len(x.shape)
    channels_first = transposed(layer, x, layout.permutation_to(Layout.NCHW, rank)) if layout is Layout.NHWC else x
    layer = replace(layer, opset=layer.attribute("opset", layer.opset))
    result = _quantized(layer, layer.standing_for(layer.code.split("QLinear")[1], channels_first), 3)
    return transposed(layer, result, Layout.NCHW.permutation_to(layout, rank)) if layout is Layout.NHWC else result


@converts(f"{MICROSOFT}.QLinearConcat")
def linear_concat(layer: Layer) -> Tensor:
    parts = [_dequantized(layer, index) for index in range(2, len(layer.operands), 3)]
    return _quantized(layer, layer.standing_for("Concat", *parts), 0, like=2)
