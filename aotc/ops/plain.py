"""Arithmetic on plain numbers, for float islands and indices, and operators that only compare stored values."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from typing import ClassVar

import numpy as np

from aotc.ir import Array, DType, ElementCost, Range, TensorType, Value, requires
from aotc.ops.elementwise import Elementwise, broadcast_shape, monotonic_range
from aotc.ops.fixed_point import Multiplier, Rounding
from aotc.ops.float_error import libm_error
from aotc.ops.rescaling import is_narrow


class Function(StrEnum):
    ABS = "abs"
    NEG = "neg"
    SIGN = "sign"
    SQUARE = "square"
    RECIPROCAL = "reciprocal"
    FLOOR = "floor"
    CEIL = "ceil"
    ROUND = "round"
    LEAKY_RELU = "leaky_relu"
    HARD_SIGMOID = "hard_sigmoid"
    HARD_SWISH = "hard_swish"
    SQRT = "sqrt"
    RSQRT = "rsqrt"
    EXP = "exp"  # from here on, they are transcendental
    LOG = "log"
    SIN = "sin"
    COS = "cos"
    TANH = "tanh"
    ERF = "erf"
    LOGISTIC = "logistic"
    SOFTPLUS = "softplus"
    ELU = "elu"
    GELU = "gelu"
    GELU_TANH = "gelu_tanh"


TRANSCENDENTAL = frozenset(list(Function)[list(Function).index(Function.EXP) :])


def _libm(function: Callable[..., Array]) -> Callable[..., Array]:
    """A float32 function as an ideal C library has it: correctly rounded."""
    return lambda *operands: np.asarray(function(*(each.astype(np.float64) for each in operands))).astype(np.float32)


_exp, _tanh, _erf = _libm(np.exp), _libm(np.tanh), _libm(np.vectorize(math.erf))
_FUNCTIONS: dict[Function, Callable[[Array], Array]] = {
    Function.ABS: np.abs,
    Function.NEG: np.negative,
    Function.SIGN: lambda x: (x > 0).astype(x.dtype) - (x < 0),
    Function.SQUARE: np.square,
    Function.RECIPROCAL: lambda x: 1 / x,
    Function.FLOOR: np.floor,
    Function.CEIL: np.ceil,
    Function.ROUND: np.rint,
    Function.HARD_SWISH: lambda x: x * np.clip(x + 3, 0, 6) / 6,
    Function.SQRT: np.sqrt,
    Function.RSQRT: lambda x: 1 / np.sqrt(x),
    Function.EXP: _exp,
    Function.LOG: _libm(np.log),
    Function.SIN: _libm(np.sin),
    Function.COS: _libm(np.cos),
    Function.TANH: _tanh,
    Function.ERF: _erf,
    Function.LOGISTIC: lambda x: 1 / (1 + _exp(-x)),
    Function.SOFTPLUS: lambda x: np.maximum(x, 0) + _libm(np.log1p)(_exp(-np.abs(x))),
    Function.GELU: lambda x: 0.5 * x * _libm(np.vectorize(math.erfc))(x * -math.sqrt(0.5)),
    Function.GELU_TANH: lambda x: 0.5 * x * (1 + _tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))),
}


@dataclass(frozen=True, kw_only=True)
class Unary(Elementwise):
    """A function of each float32 element. `round` takes ties to even.

    `leaky_relu` and `elu` multiply their negative side by `alpha`; `hard_sigmoid` limits `alpha * x + beta` to 0 to 1.
    Transcendental functions call the C library, so on a device they are only as exact as that.
    """

    name = "unary"
    element_cost = ElementCost.LIBRARY_CALL
    means_real_numbers = True
    function: Function
    alpha: float = 1.0
    beta: float = 0.0

    @requires("The input is float32. `abs`, `neg`, `sign` and `square` also take plain int32 and int64.")
    def _is_plain(self, x: TensorType) -> bool:
        keeps_integers = self.function in (Function.ABS, Function.NEG, Function.SIGN, Function.SQUARE)
        return x.dtype is DType.FLOAT32 or (keeps_integers and _is_plain_integer(x))

    def infer(self, x: TensorType) -> TensorType:
        return x

    def evaluate(self, x: Value) -> Array:
        return self.of(x.data)

    def is_exact(self, x: TensorType) -> bool:
        return self.function not in TRANSCENDENTAL

    def rounding_error(self, x: Value) -> Array:
        cancels = self.function is Function.GELU_TANH  # 1 + tanh does, far below zero
        return libm_error(x.data if cancels else self.of(x.data))

    def of(self, x: Array) -> Array:
        alpha, beta = np.float32(self.alpha), np.float32(self.beta)
        match self.function:
            case Function.LEAKY_RELU:
                return np.where(x < 0, alpha * x, x)
            case Function.ELU:
                return np.where(x < 0, alpha * _libm(np.expm1)(x), x)
            case Function.HARD_SIGMOID:
                return np.asarray(np.clip(alpha * x + beta, 0, 1))
        return np.asarray(_FUNCTIONS[self.function](x))


class Operation(StrEnum):
    ADD = "add"
    SUB = "sub"
    MUL = "mul"
    DIV = "div"
    FLOOR_DIV = "floor_div"
    FLOOR_MOD = "floor_mod"
    POW = "pow"
    SQUARED_DIFFERENCE = "squared_difference"
    PRELU = "prelu"


def _floor_mod(a: Array, b: Array) -> Array:
    rest = np.fmod(a, b)
    return np.where((rest != 0) & ((rest < 0) != (b < 0)), rest + b, rest)


_OPERATIONS: dict[Operation, Callable[[Array, Array], Array]] = {
    Operation.ADD: np.add,
    Operation.SUB: np.subtract,
    Operation.MUL: np.multiply,
    Operation.DIV: lambda a, b: a / b if a.dtype == np.float32 else (a - np.fmod(a, b)) // b,
    Operation.FLOOR_DIV: lambda a, b: np.floor(a / b) if a.dtype == np.float32 else a // b,
    Operation.FLOOR_MOD: _floor_mod,
    Operation.POW: _libm(np.power),
    Operation.SQUARED_DIFFERENCE: lambda a, b: np.square(a - b),
    Operation.PRELU: lambda a, b: np.where(a < 0, a * b, a),
}


@dataclass(frozen=True, kw_only=True)
class Arithmetic(Elementwise):
    """An operation on plain numbers. For integers it wraps around, `div` truncates, and dividing by 0 gives 0."""

    name = "arithmetic"
    means_real_numbers = True
    operation: Operation

    @requires("Both operands are float32, or but for `pow` both plain int32 or both plain int64.")
    def _are_plain(self, a: TensorType, b: TensorType) -> bool:
        are_integers = _is_plain_integer(a) and _is_plain_integer(b) and self.operation is not Operation.POW
        return a.dtype is b.dtype and (a.dtype is DType.FLOAT32 or are_integers)

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        return a.with_shape(broadcast_shape(a, b))

    def evaluate(self, a: Value, b: Value) -> Array:
        return np.asarray(_OPERATIONS[self.operation](a.data, b.data))

    def is_exact(self, a: TensorType, b: TensorType) -> bool:
        return self.operation is not Operation.POW

    def rounding_error(self, a: Value, b: Value) -> Array:
        return libm_error(self.evaluate(a, b))


def _is_plain_integer(x: TensorType) -> bool:
    return x.dtype in (DType.INT32, DType.INT64) and x.quant is None


@dataclass(frozen=True, kw_only=True)
class Extremum(Elementwise):
    means_real_numbers = True
    is_maximum: ClassVar[bool]

    @requires("The operands have the same element type and quantization, with at most one scale.")
    def _types_agree(self, a: TensorType, b: TensorType) -> bool:
        return _are_alike(a, b)

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        return a.with_shape(broadcast_shape(a, b))

    def value_range(self, a: Range, b: Range) -> Range | None:
        return monotonic_range(self, a, b) if a.type.dtype.is_integer else None


def _are_alike(a: TensorType, b: TensorType) -> bool:
    return (a.dtype, a.quant) == (b.dtype, b.quant) and a.scales.size == 1


@dataclass(frozen=True, kw_only=True)
class Maximum(Extremum):
    """`b` where it is greater than `a`, and otherwise `a`. For booleans, this is "or"."""

    name = "maximum"
    is_maximum = True

    def evaluate(self, a: Value, b: Value) -> Array:
        return np.where(b.data > a.data, b.data, a.data)


@dataclass(frozen=True, kw_only=True)
class Minimum(Extremum):
    """`b` where it is less than `a`, and otherwise `a`. For booleans, this is "and"."""

    name = "minimum"
    is_maximum = False

    def evaluate(self, a: Value, b: Value) -> Array:
        return np.where(b.data < a.data, b.data, a.data)


class Relation(StrEnum):
    EQUAL = "equal"
    NOT_EQUAL = "not_equal"
    LESS = "less"
    LESS_EQUAL = "less_equal"
    GREATER = "greater"
    GREATER_EQUAL = "greater_equal"


@dataclass(frozen=True, kw_only=True)
class Compare(Elementwise):
    """Whether `relation` holds. As in TFLite, quantized operands are compared after rounding to multiples of 1/256."""

    name = "compare"
    means_real_numbers = True
    relation: Relation

    @requires(
        "The operands have the same element type. Both are plain, or both are 8 or 16 bits with a scale under 128."
    )
    def _types_agree(self, a: TensorType, b: TensorType) -> bool:
        are_quantized = is_narrow(a) and is_narrow(b) and max(a.scale, b.scale) < 128
        return a.dtype is b.dtype and (are_quantized or a.quant is b.quant is None)

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        return TensorType(broadcast_shape(a, b), DType.BOOL)

    def evaluate(self, a: Value, b: Value) -> Array:
        left, right = (
            Multiplier.of(x.type.scale).apply(x.centered << 8, Rounding.DOUBLE) if x.type.quant else x.data
            for x in (a, b)
        )
        return np.asarray(getattr(np, self.relation)(left, right))


@dataclass(frozen=True, kw_only=True)
class Select(Elementwise):
    """`a` where `condition` holds, and otherwise `b`."""

    name = "select"
    means_real_numbers = True

    @requires("The condition is bool, and the choices have the same element type and quantization.")
    def _types_agree(self, condition: TensorType, a: TensorType, b: TensorType) -> bool:
        return condition.dtype is DType.BOOL and _are_alike(a, b)

    def infer(self, condition: TensorType, a: TensorType, b: TensorType) -> TensorType:
        return a.with_shape(broadcast_shape(condition, a, b))

    def evaluate(self, condition: Value, a: Value, b: Value) -> Array:
        return np.where(condition.data, a.data, b.data)

    def value_range(self, condition: Range, a: Range, b: Range) -> Range:
        output = self.infer(condition.type, a.type, b.type)
        return Range.between(output, np.minimum(a.low, b.low), np.maximum(a.high, b.high))
