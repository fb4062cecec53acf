"""Functions of one element: activations, elementary functions and conversions."""

import math

from aotc.errors import InputError
from aotc.frontend.tflite.converters.binary import limit, scalar
from aotc.frontend.tflite.layer import Layer, converts, stored_bound
from aotc.ir import DType, Tensor
from aotc.ops.activations import Abs, HardSwish, LeakyRelu, Logistic, Rsqrt, Tanh
from aotc.ops.conversion import Cast, Dequantize, Quantize
from aotc.ops.fixed_math import sample_int16
from aotc.ops.plain import Arithmetic, Compare, Function, Operation, Relation, Select, Unary
from aotc.ops.rescaling import BYTES, NARROW
from aotc.ops.table import InterpolatedTable
from aotc.ops.tail import Clamp, Requantize

_RELU_BOUNDS = {"RELU": (0, math.inf), "RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1), "RELU_0_TO_1": (0, 1)}


@converts("QUANTIZE")
def quantize(layer: Layer) -> Tensor:
    x, output = layer.input(), layer.output_quant()
    op = Quantize if x.type.dtype is DType.FLOAT32 else Requantize
    return layer.add(op(scale=output.scale, zero_point=output.zero_point, dtype=layer.output().dtype), x)


@converts("DEQUANTIZE")
def dequantize(layer: Layer) -> Tensor:
    x = layer.input()  # float16 constants are widened when they are read
    return layer.as_declared(x if x.is_constant and x.type.dtype is DType.FLOAT32 else layer.add(Dequantize(), x))


@converts("CAST", ignoring=["in_data_type", "out_data_type"])  # the tensors' own types decide
def cast(layer: Layer) -> Tensor:
    return layer.as_declared(layer.add(Cast(dtype=layer.output().dtype), layer.input()))


@converts(*_RELU_BOUNDS)
def relu(layer: Layer) -> Tensor:
    x, bounds = layer.input(), _RELU_BOUNDS[layer.code]
    if x.type.dtype not in NARROW:
        return layer.as_declared(limit(layer, x, *bounds))
    output = layer.output_quant()
    if output != x.type.quant:
        slope = float(bounds[0] < 0)
        x = layer.add(LeakyRelu(alpha=slope, scale=output.scale, zero_point=output.zero_point), x)
    low, high = (stored_bound(bound, x) for bound in bounds)
    return layer.as_declared(x if (low, high) == x.type.dtype.limits else layer.add(Clamp(low=low, high=high), x))


@converts("LEAKY_RELU")
def leaky_relu(layer: Layer) -> Tensor:
    x, alpha = layer.input(), layer.option("alpha")
    if x.type.dtype not in NARROW:
        return _function(layer, Unary(function=Function.LEAKY_RELU, alpha=alpha))
    output = layer.output_quant()
    return layer.as_declared(layer.add(LeakyRelu(alpha=alpha, scale=output.scale, zero_point=output.zero_point), x))


@converts("LOGISTIC", "TANH")
def sigmoidal(layer: Layer) -> Tensor:
    if layer.input().type.dtype not in (DType.INT8, DType.INT16):
        return elementary(layer)
    return layer.as_declared(layer.add(Logistic() if layer.code == "LOGISTIC" else Tanh(), layer.input()))


@converts("ABS", "HARD_SWISH", "RSQRT")
def rescaling_activation(layer: Layer) -> Tensor:
    x, op = layer.input(), {"ABS": Abs, "HARD_SWISH": HardSwish, "RSQRT": Rsqrt}[layer.code]
    if x.type.dtype not in (NARROW if op is Abs else BYTES):
        return elementary(layer)
    output = layer.output_quant()
    return layer.as_declared(layer.add(op(scale=output.scale, zero_point=output.zero_point), x))


@converts("GELU")
def gelu(layer: Layer) -> Tensor:
    return _function(layer, Unary(function=Function.GELU_TANH if layer.option("approximate") else Function.GELU))


@converts("ELU")
def elu(layer: Layer) -> Tensor:
    """For int8, TFLite Micro takes 1 from the rounded exponential, where for floats it calls `expm1`."""
    if layer.input().type.dtype is not DType.INT8:
        return elementary(layer)
    x = layer.add(Dequantize(), layer.input())
    exponential = layer.add(Unary(function=Function.EXP), x)
    less_one = layer.add(Arithmetic(operation=Operation.SUB), exponential, scalar(1, DType.FLOAT32))
    is_negative = layer.add(Compare(relation=Relation.LESS), x, scalar(0, DType.FLOAT32))
    return _as_table_entries(layer, layer.add(Select(), is_negative, less_one, x))


@converts("SQRT")
def sqrt(layer: Layer) -> Tensor:
    """LiteRT rounds a quantized root down."""
    if layer.input().type.dtype not in NARROW:
        return elementary(layer)
    output = layer.output_quant()
    root = layer.add(Unary(function=Function.SQRT), layer.add(Dequantize(), layer.input()))
    steps = layer.add(Arithmetic(operation=Operation.DIV), root, scalar(output.scale, DType.FLOAT32))
    whole = Quantize(scale=1.0, zero_point=output.zero_point, dtype=layer.output().dtype)
    return layer.as_declared(layer.add(whole, layer.add(Unary(function=Function.FLOOR), steps)))


@converts("CEIL", "COS", "EXP", "FLOOR", "LOG", "NEG", "ROUND", "SIGN", "SIN", "SQUARE")
def elementary(layer: Layer) -> Tensor:
    return _function(layer, Unary(function=Function[layer.code]))


def _function(layer: Layer, unary: Unary) -> Tensor:
    """On quantized numbers, the runtimes fill a table from the float function."""
    x = layer.input()
    if x.type.dtype not in NARROW:
        return layer.as_declared(layer.add(unary, x))
    if not x.type.is_per_tensor:
        raise InputError(f"Its {x.type.dtype} input is not quantized with one scale.")
    output = layer.output_quant()
    if x.type.dtype is DType.INT16 and layer.code in ("EXP", "GELU", "LOG", "RSQRT"):
        if output.zero_point:
            raise InputError("Its int16 output must have a zero point of 0. Quantize it symmetrically.")
        samples = sample_int16(unary.of, x.type.scale, x.type.zero_point, output.scale)
        return layer.as_declared(layer.add(InterpolatedTable(samples=tuple(samples.tolist()), scale=output.scale), x))
    return _as_table_entries(layer, layer.add(unary, layer.add(Dequantize(), x)))


def _as_table_entries(layer: Layer, real: Tensor) -> Tensor:
    output, dtype = layer.output_quant(), layer.output().dtype
    return layer.add(Quantize(scale=output.scale, zero_point=output.zero_point, dtype=dtype, by_reciprocal=True), real)
