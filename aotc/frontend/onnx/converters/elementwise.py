"""Operators on one element at a time."""

import functools

import numpy as np

from aotc.errors import InputError
from aotc.frontend.composing.elementwise import chosen, clipped, negated
from aotc.frontend.composing.movement import alike
from aotc.frontend.onnx.layer import MICROSOFT, Layer, converts
from aotc.ir import Tensor
from aotc.ops.plain import Compare, Function, Maximum, Minimum, Operation, Relation, Unary

_FUNCTIONS = {
    **{code: Function(code.lower()) for code in ("Abs", "Neg", "Sign", "Reciprocal", "Floor", "Ceil", "Round", "Sqrt")},
    **{code: Function(code.lower()) for code in ("Exp", "Log", "Sin", "Cos", "Tanh", "Erf", "Softplus", "Elu")},
    "Sigmoid": Function.LOGISTIC,
    "LeakyRelu": Function.LEAKY_RELU,
    "HardSigmoid": Function.HARD_SIGMOID,
    "HardSwish": Function.HARD_SWISH,
}
_DEFAULTS = {"LeakyRelu": {"alpha": 0.01}, "Elu": {"alpha": 1.0}, "HardSigmoid": {"alpha": 0.2, "beta": 0.5}}
_RELATIONS = {
    "Equal": Relation.EQUAL,
    "Less": Relation.LESS,
    "LessOrEqual": Relation.LESS_EQUAL,
    "Greater": Relation.GREATER,
    "GreaterOrEqual": Relation.GREATER_EQUAL,
}


@converts(*_FUNCTIONS)
def unary(layer: Layer) -> Tensor:
    given = {name: layer.attribute(name, default) for name, default in _DEFAULTS.get(layer.code, {}).items()}
    op = Unary(function=_FUNCTIONS[layer.code], alpha=given.get("alpha", 1.0), beta=given.get("beta", 0.0))
    return layer.add(op, layer.tensor())


@converts("Gelu", f"{MICROSOFT}.Gelu")
def gelu(layer: Layer) -> Tensor:
    function = layer.choice("approximate", {"none": Function.GELU, "tanh": Function.GELU_TANH})
    return layer.add(Unary(function=function), layer.floats())


@converts("Relu", "Clip")
def clip(layer: Layer) -> Tensor:
    low, high = (
        float(layer.constant(index).item()) if layer.has(index) else layer.attribute(name, default)
        for index, name, default in ((1, "min", 0.0 if layer.code == "Relu" else -np.inf), (2, "max", np.inf))
    )
    return clipped(layer, layer.tensor(), low, high)


@converts("Add", "Sub", "Mul", "Div", "PRelu")
def arithmetic(layer: Layer) -> Tensor:
    return layer.arithmetic(Operation(layer.code.lower()), layer.tensor(0), layer.tensor(1))


@converts("Pow")
def power(layer: Layer) -> Tensor:
    x, exponent = layer.floats(0), layer.operand(1)
    if isinstance(exponent, np.ndarray) and exponent.size == 1 and exponent.item() == 2:
        return layer.add(Unary(function=Function.SQUARE), x)
    return layer.arithmetic(Operation.POW, x, exponent)


@converts("Sum", "Mean")
def sum_of_tensors(layer: Layer) -> Tensor:
    total = functools.reduce(functools.partial(layer.arithmetic, Operation.ADD), layer.tensors())
    return total if layer.code == "Sum" else layer.arithmetic(Operation.DIV, total, len(layer.tensors()))


@converts("Max", "Min", "And", "Or")
def extremum(layer: Layer) -> Tensor:
    op = Maximum() if layer.code in ("Max", "Or") else Minimum()
    return functools.reduce(functools.partial(layer.add, op), alike(layer, layer.tensors()))


@converts("Where")
def where(layer: Layer) -> Tensor:
    return chosen(layer, *map(layer.tensor, range(3)))


@converts(*_RELATIONS)
def compare(layer: Layer) -> Tensor:
    a, b = layer.tensor(0), layer.tensor(1)
    if a.type.quant or b.type.quant:
        raise InputError("It is not supported on raw quantized integers. Dequantize its inputs first.")
    return layer.add(Compare(relation=_RELATIONS[layer.code]), a, b)


@converts("IsNaN")
def is_not_a_number(layer: Layer) -> Tensor:
    x = layer.floats()
    return layer.add(Compare(relation=Relation.NOT_EQUAL), x, x)


@converts("Not")
def negate(layer: Layer) -> Tensor:
    return negated(layer, layer.tensor())
