"""Operators on one element at a time."""

import math

import numpy as np

from aotc.errors import InputError
from aotc.frontend.composing.composer import is_float
from aotc.frontend.composing.elementwise import chosen, clipped, negated
from aotc.frontend.composing.movement import sliced
from aotc.frontend.pt2.layer import Layer, Operand, converts
from aotc.ir import DType, Tensor
from aotc.ops.plain import Compare, Function, Maximum, Minimum, Operation, Relation, Unary

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805
_ON_INTEGERS_TOO = ("abs", "neg", "sign", "square")
_OF_FLOATS = "reciprocal floor ceil round sqrt rsqrt exp log sin cos tanh erf"
_FUNCTIONS = {
    **{name: Unary(function=Function(name)) for name in (*_ON_INTEGERS_TOO, *_OF_FLOATS.split())},
    "sigmoid": Unary(function=Function.LOGISTIC),
    "hardswish": Unary(function=Function.HARD_SWISH),
    "hardsigmoid": Unary(function=Function.HARD_SIGMOID, alpha=1 / 6, beta=0.5),
}
_POWERS = {2: "square", 0.5: "sqrt", -0.5: "rsqrt", -1: "reciprocal"}
_RELATIONS = dict(zip(("eq", "ne", "lt", "le", "gt", "ge"), Relation, strict=True))
_OPERATIONS = {
    "add": Operation.ADD,
    "sub": Operation.SUB,
    "mul": Operation.MUL,
    "floor_divide": Operation.FLOOR_DIV,
    "remainder": Operation.FLOOR_MOD,
}
_BOUNDS = {"relu": (0, math.inf), "relu6": (0, 6)}


def apply(layer: Layer, function: str, x: Tensor) -> Tensor:
    return layer.add(_FUNCTIONS[function], x if function in _ON_INTEGERS_TOO else layer.tensor(x))


def times(layer: Layer, x: Tensor, factor: float) -> Tensor:
    return x if factor == 1 else layer.arithmetic(Operation.MUL, *layer.promoted(x, factor))


@converts(*_FUNCTIONS)
def unary(layer: Layer, x: Tensor) -> Tensor:
    return apply(layer, layer.operator, x)


@converts("log2", "log10")
def logarithm(layer: Layer, x: Tensor) -> Tensor:
    return times(layer, apply(layer, "log", x), 1 / math.log(int(layer.operator.removeprefix("log"))))


@converts("log1p")
def log_of_one_plus(layer: Layer, x: Tensor) -> Tensor:
    return apply(layer, "log", layer.arithmetic(Operation.ADD, x, 1))


@converts("expm1")
def exp_less_one(layer: Layer, x: Tensor) -> Tensor:
    return layer.arithmetic(Operation.SUB, apply(layer, "exp", x), 1)


@converts("leaky_relu")
def leaky_relu(layer: Layer, x: Tensor, negative_slope: float = 0.01) -> Tensor:
    return layer.add(Unary(function=Function.LEAKY_RELU, alpha=float(negative_slope)), x)


@converts("prelu", "_prelu_kernel")
def prelu(layer: Layer, x: Tensor, weight: Tensor) -> Tensor:
    slopes = layer.reshape(weight, (-1, *[1] * (x.type.rank - 2))) if layer.operator == "prelu" else weight
    return layer.arithmetic(Operation.PRELU, x, slopes)


@converts("elu")
def elu(layer: Layer, x: Tensor, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Tensor:
    if input_scale <= 0:
        raise InputError("Its input scale must be positive.")
    op = Unary(function=Function.ELU, alpha=float(alpha * input_scale))
    return times(layer, layer.add(op, times(layer, x, input_scale)), scale / input_scale)


@converts("selu")
def selu(layer: Layer, x: Tensor) -> Tensor:
    return elu(layer, x, _SELU_ALPHA, _SELU_SCALE)


@converts("celu")
def celu(layer: Layer, x: Tensor, alpha: float = 1) -> Tensor:
    return elu(layer, x, alpha, 1, 1 / alpha)


@converts("gelu")
def gelu(layer: Layer, x: Tensor, approximate: str = "none") -> Tensor:
    return layer.add(Unary(function={"none": Function.GELU, "tanh": Function.GELU_TANH}[approximate]), x)


@converts("softplus")
def softplus(layer: Layer, x: Tensor, beta: float = 1, threshold: float = 20) -> Tensor:
    scaled = times(layer, x, beta)
    smooth = times(layer, layer.add(Unary(function=Function.SOFTPLUS), scaled), 1 / beta)
    if threshold >= 20:  # where float32 cannot tell the curve from the line
        return smooth
    return chosen(layer, _compared(layer, Relation.GREATER, scaled, threshold), x, smooth)


@converts("log_sigmoid")
def log_sigmoid(layer: Layer, x: Tensor) -> Tensor:
    return softplus(layer, x, -1)


@converts("silu", "mish")
def self_gated(layer: Layer, x: Tensor) -> Tensor:
    gate = apply(layer, "sigmoid", x) if layer.operator == "silu" else apply(layer, "tanh", softplus(layer, x))
    return layer.arithmetic(Operation.MUL, x, gate)


@converts("glu")
def glu(layer: Layer, x: Tensor, dim: int = -1) -> Tensor:
    axis, half = dim % x.type.rank, x.shape[dim] // 2
    values, gates = (sliced(layer, x, {axis: range(start, start + half)}) for start in (0, half))
    return layer.arithmetic(Operation.MUL, values, apply(layer, "sigmoid", gates))


@converts(*_BOUNDS)
def relu(layer: Layer, x: Tensor) -> Tensor:
    return clipped(layer, x, *map(float, _BOUNDS[layer.operator]))


@converts("hardtanh")
def hardtanh(layer: Layer, x: Tensor, min_val: float = -1, max_val: float = 1) -> Tensor:
    return clamp(layer, x, min_val, max_val)


@converts("clamp", "clip", "clamp_min", "clamp_max")
def clamp(layer: Layer, x: Tensor, low: Operand | None = None, high: Operand | None = None) -> Tensor:
    if not (isinstance(low, Tensor) or isinstance(high, Tensor)):
        x = layer.tensor(x) if float in (type(low), type(high)) else x
        return clipped(layer, x, -math.inf if low is None else float(low), math.inf if high is None else float(high))
    for op, bound in (Maximum(), low), (Minimum(), high):
        x = x if bound is None else layer.add(op, *layer.promoted(x, bound))
    return x


@converts("threshold")
def thresholded(layer: Layer, x: Tensor, threshold: float, value: float) -> Tensor:
    return where(layer, _compared(layer, Relation.LESS_EQUAL, x, threshold), value, x)


@converts("hardshrink", "softshrink")
def shrink(layer: Layer, x: Tensor, lambd: float = 0.5) -> Tensor:
    if layer.operator == "softshrink":
        return layer.arithmetic(Operation.SUB, x, clamp(layer, x, -lambd, lambd))
    return where(layer, _compared(layer, Relation.GREATER, apply(layer, "abs", x), lambd), x, 0)


@converts("trunc")
def truncate(layer: Layer, x: Tensor) -> Tensor:
    if not is_float(x):
        return x
    return layer.arithmetic(Operation.MUL, apply(layer, "sign", x), apply(layer, "floor", apply(layer, "abs", x)))


@converts(*_OPERATIONS)
def arithmetic(layer: Layer, x: Tensor, other: Operand, alpha: float = 1) -> Tensor:
    a, b = layer.promoted(x, other, least=DType.INT32)
    return layer.arithmetic(_OPERATIONS[layer.operator], a, times(layer, b, alpha))


@converts("rsub")
def reversed_sub(layer: Layer, x: Tensor, other: Operand, alpha: float = 1) -> Tensor:
    return layer.arithmetic(Operation.SUB, *layer.promoted(other, times(layer, x, alpha), least=DType.INT32))


@converts("div", "true_divide")
def divide(layer: Layer, x: Tensor, other: Operand, rounding_mode: str | None = None) -> Tensor:
    a, b = layer.promoted(x, other, least=DType.INT32 if rounding_mode else DType.FLOAT32)
    result = layer.arithmetic(Operation.FLOOR_DIV if rounding_mode == "floor" else Operation.DIV, a, b)
    return truncate(layer, result) if rounding_mode == "trunc" else result


@converts("fmod")
def truncated_remainder(layer: Layer, x: Tensor, other: Operand) -> Tensor:
    a, b = layer.promoted(x, other, least=DType.INT32)
    rest = layer.arithmetic(Operation.FLOOR_MOD, apply(layer, "abs", a), apply(layer, "abs", b))
    return layer.arithmetic(Operation.MUL, apply(layer, "sign", a), rest)


@converts("pow")
def power(layer: Layer, x: Operand, exponent: Operand) -> Tensor:
    if isinstance(x, Tensor) and not isinstance(exponent, Tensor):
        if exponent in _POWERS:
            return apply(layer, _POWERS[exponent], x)
        if exponent in (1, 3):  # as in GELU, where the C library's power would be slow
            return x if exponent == 1 else layer.arithmetic(Operation.MUL, apply(layer, "square", x), x)
    return layer.arithmetic(Operation.POW, layer.tensor(x), layer.tensor(exponent))


@converts("lerp")
def interpolate(layer: Layer, x: Tensor, end: Tensor, weight: Operand) -> Tensor:
    step = layer.arithmetic(Operation.MUL, layer.arithmetic(Operation.SUB, end, x), weight)
    return layer.arithmetic(Operation.ADD, x, step)


@converts("addcmul")
def add_product(layer: Layer, x: Tensor, tensor1: Tensor, tensor2: Tensor, value: float = 1) -> Tensor:
    return layer.arithmetic(Operation.ADD, x, times(layer, layer.arithmetic(Operation.MUL, tensor1, tensor2), value))


@converts("maximum", "minimum", "max.other", "min.other")
def extremum(layer: Layer, x: Tensor, other: Tensor) -> Tensor:
    return layer.add(Maximum() if layer.operator.startswith("max") else Minimum(), *layer.promoted(x, other))


@converts(*_RELATIONS)
def compare(layer: Layer, x: Tensor, other: Operand) -> Tensor:
    return _compared(layer, _RELATIONS[layer.operator], x, other)


def _compared(layer: Layer, relation: Relation, a: Tensor, b: Operand) -> Tensor:
    least = DType.FLOAT32 if is_float(a) else DType.INT32  # a number may be outside the range of narrow integers
    return layer.add(Compare(relation=relation), *layer.promoted(a, b, least=least))


@converts("isnan")
def is_not_a_number(layer: Layer, x: Tensor) -> Tensor:
    return _compared(layer, Relation.NOT_EQUAL, x, x)


@converts("isinf")
def is_infinite(layer: Layer, x: Tensor) -> Tensor:
    return _compared(layer, Relation.EQUAL, apply(layer, "abs", x), np.inf)


@converts(*(form.format(name) for form in ("logical_{}", "bitwise_{}", "__{}__") for name in ("and", "or", "xor")))
def logical(layer: Layer, x: Tensor, other: Operand) -> Tensor:
    ops = {"and": Minimum(), "or": Maximum(), "xor": Compare(relation=Relation.NOT_EQUAL)}
    return layer.add(ops[layer.operator.strip("_").split("_")[-1]], _truth(layer, x), _truth(layer, other))


@converts("logical_not", "bitwise_not")
def negate(layer: Layer, x: Tensor) -> Tensor:
    return negated(layer, _truth(layer, x))


def _truth(layer: Layer, x: Operand) -> Tensor:
    if isinstance(x, Tensor) and x.type.dtype is not DType.BOOL and not layer.operator.startswith("logical"):
        raise InputError("It is supported only on booleans. Use arithmetic on integers.")
    return layer.tensor(x, DType.BOOL)


@converts("where")
def where(layer: Layer, condition: Tensor, x: Operand, other: Operand) -> Tensor:
    has_type = isinstance(x, Tensor) or isinstance(other, Tensor)
    return chosen(layer, condition, *layer.promoted(x, other, least=DType.BOOL if has_type else DType.INT64))


@converts("masked_fill")
def masked_fill(layer: Layer, x: Tensor, mask: Tensor, value: Operand) -> Tensor:
    return where(layer, mask, layer.tensor(value, x.type.dtype), x)
