"""Arithmetic, comparisons and choices on several tensors."""

import functools

import numpy as np

from aotc.errors import InputError
from aotc.frontend.tflite.layer import Layer, converts
from aotc.ir import DType, Tensor, TensorType
from aotc.ops.binary import Add, Div, Mul, Prelu, QuantizedBinary, SquaredDifference, Sub
from aotc.ops.conversion import Cast
from aotc.ops.plain import Arithmetic, Compare, Maximum, Minimum, Operation, Relation, Select
from aotc.ops.rescaling import NARROW
from aotc.ops.scan import CumSum
from aotc.ops.tail import Requantize

_QUANTIZED: dict[str, type[QuantizedBinary]] = {
    op.name.upper(): op for op in (Add, Sub, Mul, Div, Prelu, SquaredDifference)
}


@converts("ADD", "SUB", ignoring=["pot_scale_int16"])  # TFLite Micro rescales int16 the general way
@converts("MUL", "DIV", "FLOOR_DIV", "FLOOR_MOD", "POW", "PRELU", "SQUARED_DIFFERENCE")
def arithmetic(layer: Layer) -> Tensor:
    a, b = layer.input(0), layer.input(1)
    if a.type.dtype in NARROW and layer.code in _QUANTIZED:
        output = layer.output_quant()
        op = _QUANTIZED[layer.code](scale=output.scale, zero_point=output.zero_point)
        return layer.activate(layer.add(op, a, b))
    result = layer.as_declared(layer.add(Arithmetic(operation=Operation[layer.code]), a, b))
    return limit(layer, result, *layer.activation_bounds())


def limit(layer: Layer, x: Tensor, low: float, high: float) -> Tensor:
    """Keeps plain numbers within the bounds that are finite."""
    if x.type.dtype is DType.FLOAT32:
        return layer.clamp_floats(x, low, high)
    for op, bound in (Maximum(), low), (Minimum(), high):
        if np.isfinite(bound):
            x = layer.add(op, x, scalar(bound, x.type.dtype))
    return x


@converts("ADD_N")
def add_n(layer: Layer) -> Tensor:
    def add(a: Tensor, b: Tensor) -> Tensor:
        return layer.add(Arithmetic(operation=Operation.ADD), a, b)

    first, terms = layer.input().type, layer.inputs
    if first.dtype is not DType.INT8:
        return layer.as_declared(functools.reduce(add, terms))
    if not first.is_per_tensor or any(term.type != first for term in terms) or len(terms) > 14:
        raise InputError("In int8, it takes at most 14 inputs, all with the same shape and quantization.")
    total = functools.reduce(add, (_centered(layer, term) for term in terms))
    return _finish_total(layer, total, first)


@converts("CUMSUM")
def cumsum(layer: Layer) -> Tensor:
    x, exclusive, reverse = layer.input(), bool(layer.option("exclusive")), bool(layer.option("reverse"))
    op = CumSum(axis=layer.integer(1), exclusive=exclusive, reverse=reverse)
    if x.type.dtype is not DType.INT8 or not x.type.is_per_tensor:
        return layer.as_declared(layer.add(op, x))
    return _finish_total(layer, layer.add(op, _centered(layer, x)), x.type)


def _centered(layer: Layer, x: Tensor) -> Tensor:
    stored, zero_point = layer.add(Cast(dtype=DType.INT32), x), scalar(x.type.zero_point, DType.INT32)
    return layer.add(Arithmetic(operation=Operation.SUB), stored, zero_point)


def _finish_total(layer: Layer, total: Tensor, term: TensorType) -> Tensor:
    """TFLite Micro, the one runtime that has these sums in int8, starts them from minus the terms' zero point."""
    widened = layer.add(Arithmetic(operation=Operation.MUL), total, scalar(2**19, DType.INT32))
    meaning = Cast(dtype=DType.INT32, scale=term.scale / 2**19, zero_point=term.zero_point << 19)
    output = layer.output_quant()
    result = layer.add(Requantize(scale=output.scale, zero_point=output.zero_point), layer.add(meaning, widened))
    return layer.as_declared(result)


@converts("MAXIMUM", "MINIMUM", "LOGICAL_OR", "LOGICAL_AND")
def extremum(layer: Layer) -> Tensor:
    """The runtimes compare stored values, whatever their scales."""
    op = Maximum() if layer.code in ("MAXIMUM", "LOGICAL_OR") else Minimum()
    return layer.add(op, layer.as_declared(layer.input(0)), layer.as_declared(layer.input(1)))


@converts(*(relation.name for relation in Relation))
def comparison(layer: Layer) -> Tensor:
    return layer.as_declared(layer.add(Compare(relation=Relation[layer.code]), layer.input(0), layer.input(1)))


@converts("LOGICAL_NOT")
def logical_not(layer: Layer) -> Tensor:
    return layer.as_declared(layer.add(Compare(relation=Relation.EQUAL), layer.input(), scalar(0, DType.BOOL)))


@converts("SELECT", "SELECT_V2")
def select(layer: Layer) -> Tensor:
    condition, a, b = layer.input(0), layer.as_declared(layer.input(1)), layer.as_declared(layer.input(2))
    if layer.code == "SELECT" and condition.type.rank == 1 and a.type.rank > 1:  # it chooses along the first axis
        condition = layer.reshape(condition, condition.shape + (1,) * (a.type.rank - 1))
    return layer.add(Select(), condition, a, b)


def scalar(value: float, dtype: DType) -> Tensor:
    return Tensor.constant(str(value), np.array(value, dtype.numpy))
