"""Operators on one element at a time. A chain of them on one 8-bit tensor stays float until it becomes a table."""

import functools
from collections.abc import Callable

import numpy as np

from aotc.errors import InputError
from aotc.frontend.onnx.affine import affine
from aotc.frontend.onnx.bounds import Samples
from aotc.frontend.onnx.layer import MICROSOFT, Layer, Operand, converts
from aotc.frontend.onnx.reals import Real, Target, accepts, combined
from aotc.ir import Array, DType, Op, Tensor
from aotc.ops.binary import Add, Mul, Prelu, QuantizedBinary, Sub
from aotc.ops.fixed_point import Rounding
from aotc.ops.plain import Arithmetic, Compare, Function, Maximum, Minimum, Operation, Relation, Select, Unary
from aotc.ops.tail import Clamp, Relu

_FUNCTIONS = {
    **{code: Function(code.lower()) for code in ("Abs", "Neg", "Sign", "Reciprocal", "Floor", "Ceil", "Round", "Sqrt")},
    **{code: Function(code.lower()) for code in ("Exp", "Log", "Sin", "Cos", "Tanh", "Erf", "Softplus", "Elu")},
    "Sigmoid": Function.LOGISTIC,
    "LeakyRelu": Function.LEAKY_RELU,
    "HardSigmoid": Function.HARD_SIGMOID,
    "HardSwish": Function.HARD_SWISH,
}
_DEFAULTS = {"LeakyRelu": {"alpha": 0.01}, "Elu": {"alpha": 1.0}, "HardSigmoid": {"alpha": 0.2, "beta": 0.5}}
_IN_INTEGERS: dict[str, type[QuantizedBinary]] = {"Add": Add, "Sub": Sub, "Mul": Mul, "PRelu": Prelu}
_RELATIONS = {
    "Equal": Relation.EQUAL,
    "Less": Relation.LESS,
    "LessOrEqual": Relation.LESS_EQUAL,
    "Greater": Relation.GREATER,
    "GreaterOrEqual": Relation.GREATER_EQUAL,
}


def plainly(layer: Layer, op: Op, *operands: Real | Tensor) -> Real | Tensor:
    """The operator on floats or raw integers, as ONNX has it."""
    result = layer.add(op, *(each.floats if isinstance(each, Real) else each for each in operands))
    return Real.of_floats(layer, result) if result.type.dtype is DType.FLOAT32 else result


@converts(*_FUNCTIONS)
def unary(layer: Layer) -> Operand:
    given = {name: layer.attribute(name, default) for name, default in _DEFAULTS.get(layer.code, {}).items()}
    op = Unary(function=_FUNCTIONS[layer.code], alpha=given.get("alpha", 1.0), beta=given.get("beta", 0.0))
    return plainly(layer, op, layer.value())


@converts("Gelu", f"{MICROSOFT}.Gelu")
def gelu(layer: Layer) -> Operand:
    function = layer.choice("approximate", {"none": Function.GELU, "tanh": Function.GELU_TANH})
    return plainly(layer, Unary(function=function), layer.real())


@converts("Relu", "Clip")
def clip(layer: Layer) -> Operand:
    low, high = (
        float(layer.constant(index).item()) if layer.has(index) else layer.attribute(name, default)
        for index, name, default in ((1, "min", 0.0 if layer.code == "Relu" else -np.inf), (2, "max", np.inf))
    )
    x, low = layer.value(), min(low, high)

    def clamp(tensor: Tensor, nearest: Callable[[float], int]) -> Tensor:
        bounds = nearest(low), nearest(high)
        return tensor if bounds == tensor.type.dtype.limits else layer.add(Clamp(low=bounds[0], high=bounds[1]), tensor)

    if isinstance(x, Tensor):
        least, greatest = x.type.dtype.limits
        return clamp(x, lambda bound: int(max(least, min(bound, greatest))))

    def in_float() -> Tensor:
        result = layer.add(Relu(), x.floats) if low == 0 else x.floats
        for op, bound in ((Maximum(), low or -np.inf), (Minimum(), high)):
            if np.isfinite(bound):
                result = layer.add(op, result, Tensor.constant(layer.name, np.array(bound, np.float32)))
        return result

    if x.constant is not None:
        return Real.of_floats(layer, in_float())
    is_exact = (low, high) == (0, np.inf)
    stored = clamp(x.narrow, Target.of(x.narrow).nearest) if x.narrow and is_exact else None
    return Real(layer, x.shape, in_float, lambda target: clamp(x.quantized(target), target.nearest), stored)


@converts("Add", "Sub", "Mul", "Div", "Pow", "PRelu")
def arithmetic(layer: Layer) -> Operand:
    a, b, op = layer.value(0), layer.value(1), Arithmetic(operation=Operation(layer.code.lower()))
    if layer.code == "Pow":
        return _power(layer)
    if isinstance(a, Tensor) or isinstance(b, Tensor):
        return plainly(layer, op, a, b)
    floats = layer.add(op, a.floats, b.floats)
    if floats.is_constant:
        return Real.of_floats(layer, floats)
    is_integer_layer = a.narrow and b.narrow and layer.code in _IN_INTEGERS
    if not is_integer_layer and (terms := _affine_terms(layer.code, a, b)):
        return affine(layer, *terms, lambda: floats)

    def in_integers(target: Target) -> Tensor | None:
        if layer.code not in _IN_INTEGERS or (
            not (a.narrow and b.narrow) and Samples(layer.builder).is_a_table(floats)
        ):
            return None
        left, right = a.narrow_or_finer(), b.narrow_or_finer()
        return left and right and _in_integers(layer, left, right, target)

    return Real(layer, floats.shape, lambda: floats, in_integers)


def _in_integers(layer: Layer, a: Tensor, b: Tensor, target: Target) -> Tensor | None:
    """In the target's own type if the operands fit that, and otherwise in 16 bits."""
    left, right = layer.as_dtype(a, target.dtype), b if layer.code == "PRelu" else layer.as_dtype(b, target.dtype)
    point = target.zero_point
    if not (left and right):
        left, right, point = layer.in_16_bits(a), layer.in_16_bits(b), point * (target.dtype is DType.INT16)
    op = _IN_INTEGERS[layer.code](scale=target.scale, zero_point=point, rounding=Rounding.EVEN)
    return layer.requantize(layer.add(op, left, right), target) if accepts(op, left, right) else None


def _affine_terms(code: str, a: Real, b: Real) -> tuple[Real, Array, Array] | None:
    """The operand that is not a constant, its gains and its offsets."""
    one, zero = np.ones(()), np.zeros(())
    if (c := b.constant) is not None:
        with np.errstate(all="ignore"):
            terms = {"Add": (one, c), "Sub": (one, -c), "Mul": (c, zero), "Div": (1 / c.astype(np.float64), zero)}
    elif (c := a.constant) is not None:
        terms = {"Add": (one, c), "Sub": (-one, c), "Mul": (c, zero)}
    else:
        return None
    return (b if b.constant is None else a, *terms[code]) if code in terms else None


def _power(layer: Layer) -> Operand:
    x, exponent = layer.real(0), layer.operand(1)
    if isinstance(exponent, np.ndarray):
        if exponent.size == 1 and exponent.item() == 2:
            return plainly(layer, Unary(function=Function.SQUARE), x)
        exponent = Tensor.constant(layer.name, exponent.astype(np.float32))
    return plainly(layer, Arithmetic(operation=Operation.POW), x, exponent)


@converts("Sum", "Mean")
def sum_of_tensors(layer: Layer) -> Operand:
    operands: list[Operand] = [*layer.values()]
    total = functools.reduce(functools.partial(layer.standing_for, "Add"), operands)
    return total if layer.code == "Sum" else layer.standing_for("Div", total, np.array(len(operands), np.float32))


@converts("Max", "Min", "And", "Or")
def extremum(layer: Layer) -> Operand:
    op = Maximum() if layer.code in ("Max", "Or") else Minimum()
    return combined(layer, layer.values(), lambda *parts: functools.reduce(functools.partial(layer.add, op), parts))


@converts("Where")
def where(layer: Layer) -> Operand:
    condition = layer.tensor(0).data
    if condition is not None and (condition == condition.flat[0]).all():
        shape = np.broadcast_shapes(*(layer.operand(index).shape for index in range(3)))
        return layer.standing_for("Expand", layer.operand(1 if condition.flat[0] else 2), np.array(shape, np.int64))
    return combined(layer, [layer.value(1), layer.value(2)], functools.partial(layer.add, Select(), layer.tensor(0)))


@converts(*_RELATIONS)
def compare(layer: Layer) -> Operand:
    a, b = layer.value(0), layer.value(1)
    if any(isinstance(each, Tensor) and each.type.quant for each in (a, b)):
        raise InputError("It is not supported on raw quantized integers. Dequantize its inputs first.")
    return plainly(layer, Compare(relation=_RELATIONS[layer.code]), a, b)


@converts("IsNaN")
def is_not_a_number(layer: Layer) -> Operand:
    x = layer.real()
    return np.zeros(x.shape, bool) if x.stored else plainly(layer, Compare(relation=Relation.NOT_EQUAL), x, x)


@converts("Not")
def negate(layer: Layer) -> Operand:
    return plainly(layer, Compare(relation=Relation.EQUAL), layer.tensor(), Tensor.constant("false", np.array(False)))
