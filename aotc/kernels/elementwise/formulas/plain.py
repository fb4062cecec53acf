"""Formulas for conversions, and for arithmetic on floats and plain integers."""

import numpy as np

from aotc.ir import DType, Node
from aotc.kernels.code import c_type
from aotc.kernels.elementwise.formulas.fixed_point import is_a_shift, shifter
from aotc.kernels.elementwise.formulas.formula import Formula, register_type, wrapping, writes
from aotc.kernels.elementwise.formulas.quantizer import can_use_thresholds, quantizer
from aotc.ops.conversion import Cast, Dequantize, Quantize
from aotc.ops.fixed_point import Multiplier, Rounding
from aotc.ops.movement import Reinterpret
from aotc.ops.plain import Arithmetic, Compare, Extremum, Function, Maximum, Minimum, Operation, Relation, Select, Unary
from aotc.ops.tail import BiasAdd, Clamp, Clamping, Relu

FLOAT = DType.FLOAT32

# Every product that an addition could follow goes through aotc_rounded.
_FUNCTIONS = {
    Function.ABS: "{x} <= 0 ? 0 - {x} : {x}",
    Function.NEG: "-{x}",
    Function.SIGN: "(float)(({x} > 0) - ({x} < 0))",
    Function.SQUARE: "aotc_rounded({x} * {x})",
    Function.RECIPROCAL: "1 / {x}",
    Function.FLOOR: "aotc_whole({x}, -1)",
    Function.CEIL: "aotc_whole({x}, 1)",
    Function.ROUND: "aotc_whole({x}, 0)",
    Function.LEAKY_RELU: "{x} < 0 ? aotc_rounded({alpha} * {x}) : {x}",
    Function.HARD_SIGMOID: "aotc_clip(aotc_rounded({alpha} * {x}) + {beta}, 0, 1)",
    Function.HARD_SWISH: "{x} * aotc_clip({x} + 3, 0, 6) / 6",
}
_LIBM_FUNCTIONS = {
    Function.SQRT: "sqrtf({x})",
    Function.RSQRT: "1 / sqrtf({x})",
    Function.EXP: "expf({x})",
    Function.LOG: "logf({x})",
    Function.SIN: "sinf({x})",
    Function.COS: "cosf({x})",
    Function.TANH: "tanhf({x})",
    Function.ERF: "erff({x})",
    Function.LOGISTIC: "1 / (1 + expf(-{x}))",
    Function.SOFTPLUS: "({x} > 0 ? {x} : 0) + log1pf(expf({x} > 0 ? -{x} : {x}))",
    Function.ELU: "{x} < 0 ? aotc_rounded({alpha} * expm1f({x})) : {x}",
    Function.GELU: "aotc_rounded(0.5f * {x} * erfcf({x} * -0.70710678f))",
    Function.GELU_TANH: (
        "aotc_rounded(0.5f * {x} * (1 + tanhf(0.79788456f * ({x} + aotc_rounded(0.044715f * {x} * {x} * {x})))))"
    ),
}
_SIGNS = {Operation.ADD: "+", Operation.SUB: "-", Operation.MUL: "*"}
_RELATIONS = dict(zip(Relation, ["==", "!=", "<", "<=", ">", ">="], strict=True))


@writes(Unary)
def unary(f: Formula, op: Unary, node: Node) -> str:
    x, dtype = f.stored(node.inputs[0]), node.output.type.dtype
    if dtype is not FLOAT:
        negated = wrapping("0", "-", x, dtype)
        choices = {Function.ABS: f"{x} < 0 ? {negated} : {x}", Function.SIGN: f"({x} > 0) - ({x} < 0)"}
        return {**choices, Function.NEG: negated, Function.SQUARE: wrapping(x, "*", x, dtype)}[op.function]
    text = _FUNCTIONS.get(op.function) or _libm(f, _LIBM_FUNCTIONS[op.function])
    used = {name: f.number(name, float(getattr(op, name))) for name in ("alpha", "beta") if name in text}
    return text.format(x=x, **used)


@writes(Arithmetic)
def arithmetic(f: Formula, op: Arithmetic, node: Node) -> str:
    (a, b), dtype = map(f.stored, node.inputs), node.output.type.dtype
    match op.operation:
        case Operation.ADD | Operation.SUB | Operation.MUL:
            return _combined(a, _SIGNS[op.operation], b, dtype)
        case Operation.SQUARED_DIFFERENCE:
            difference = f.let(_combined(a, "-", b, dtype), dtype)
            return _combined(difference, "*", difference, dtype)
        case Operation.PRELU:
            return f"{a} < 0 ? {_combined(a, '*', b, dtype)} : {a}"
        case Operation.POW:
            return _libm(f, f"powf({a}, {b})")
        case Operation.DIV if dtype is FLOAT:
            return f"{a} / {b}"
        case Operation.FLOOR_DIV if dtype is FLOAT:
            return f"aotc_whole({a} / {b}, -1)"
        case Operation.DIV:
            return _quotient(a, b, dtype)
    remainder = _libm(f, f"fmodf({a}, {b})") if dtype is FLOAT else f"{b} == 0 || {b} == -1 ? 0 : {a} % {b}"
    rest = f.let(remainder, dtype)
    is_past = f"({rest} != 0 && ({rest} < 0) != ({b} < 0))"
    if op.operation is Operation.FLOOR_DIV:
        return f"({_quotient(a, b, dtype)}) - {is_past}"
    return f"{is_past} ? {rest} + {b} : {rest}"


@writes(BiasAdd)
def bias_add(f: Formula, op: BiasAdd, node: Node) -> str:
    x, bias = node.inputs
    shape = bias.shape + (1,) * (x.type.rank - 1 - op.axis % x.type.rank)
    sums = wrapping(f.stored(x), "<<", str(op.fraction_bits), x.type.dtype) if op.fraction_bits else f.stored(x)
    return _combined(sums, "+", f.stored(bias, shape), x.type.dtype)


@writes(Clamp, Relu)
def clamping(f: Formula, op: Clamping, node: Node) -> str:
    x, type = f.stored(node.inputs[0]), node.output.type
    if type.dtype is FLOAT and op.bounds(type) == (0, np.inf):
        return f"{x} < 0 ? 0 : {x}"
    low, high = (f.constant("bound", np.array(bound, type.dtype.numpy)) for bound in op.bounds(type))
    return f"{x} < {low} ? {low} : {x} > {high} ? {high} : {x}"


@writes(Maximum, Minimum)
def extremum(f: Formula, op: Extremum, node: Node) -> str:
    a, b = map(f.stored, node.inputs)
    return a if a == b else f"{b} {'>' if op.is_maximum else '<'} {a} ? {b} : {a}"


@writes(Compare)
def compare(f: Formula, op: Compare, node: Node) -> str:
    a, b = (
        f.scaled(f"{f.centered(x)} * 256", Multiplier.of(x.type.scale), Rounding.DOUBLE)
        if x.type.quant
        else f.stored(x)
        for x in node.inputs
    )
    return f"{a} {_RELATIONS[op.relation]} {f.let(f'({b})', node.inputs[1].type.dtype) if a == b else b}"


@writes(Select)
def select(f: Formula, op: Select, node: Node) -> str:
    return "{} ? {} : {}".format(*map(f.stored, node.inputs))


@writes(Reinterpret)
def reinterpret(f: Formula, op: Reinterpret, node: Node) -> str:
    return f.stored(node.inputs[0])


@writes(Cast)
def cast(f: Formula, op: Cast, node: Node) -> str:
    x = f.stored(node.inputs[0])
    if op.dtype is DType.BOOL:
        return f"{x} != 0"
    truncates = node.inputs[0].type.dtype is FLOAT and op.dtype is not FLOAT
    return f"({c_type(op.dtype)}){f'aotc_to_int32({x})' if truncates else x}"


@writes(Dequantize)
def dequantize(f: Formula, op: Dequantize, node: Node) -> str:
    x = node.inputs[0]
    if x.type.dtype is DType.INT32 and x.type.zero_points.any():
        centered = f"((int64_t){f.stored(x)} - {f.constant('zero_point', x.type.zero_points.astype(np.int32))})"
    else:
        centered = f.centered(x)
    scale = f.constant("scale", x.type.scales.astype(np.float32))
    is_simple = x.type.dtype.size == 1 and 2.0**-100 < x.type.scales.min() <= x.type.scales.max() < 2.0**100
    product = f"aotc_dequantize_byte({centered}, {scale})" if is_simple else f"(float){centered} * {scale}"
    return product if node.output is f.job.node.output else f"aotc_rounded({product})"


@writes(Quantize)
def quantize(f: Formula, op: Quantize, node: Node) -> str:
    x, scale = f.stored(node.inputs[0]), np.float32(op.scale)
    if can_use_thresholds(op):
        function, parameters = quantizer(op, max(abs(bound - op.zero_point) for bound in f.clamp()))
        return f.saturated(f.let(f.call(function, "quantizer", parameters, x), cycles=18))
    if is_a_shift(op):
        function, shift = shifter(op)
        return f.saturated(f.let(f.call(function, "fixed_point", shift, x), cycles=18))
    if op.by_reciprocal:
        steps = f"aotc_rounded({x} * {f.number('reciprocal', float(1 / scale))})"
    else:
        steps = f"{x} / {f.number('scale', float(scale))}"
    low, high = (f.number("bound", float(bound - op.zero_point)) for bound in f.clamp())
    limited = f.let(f"aotc_limit({steps}, {low}, {high})", FLOAT, cycles=25)
    nearest = "aotc_nearest_even" if op.rounding is Rounding.EVEN else "aotc_nearest_away"
    return f"{nearest}({limited}) + {f.number('offset', op.zero_point)}"


def _combined(a: str, sign: str, b: str, dtype: DType) -> str:
    if dtype is not FLOAT:
        return wrapping(a, sign, b, dtype)
    return f"aotc_rounded({a} * {b})" if sign == "*" else f"{a} {sign} {b}"


def _quotient(a: str, b: str, dtype: DType) -> str:
    return f"{b} == 0 ? 0 : {b} == -1 ? {wrapping('0', '-', a, dtype)} : ({register_type(dtype)})({a} / {b})"


def _libm(f: Formula, expression: str) -> str:
    f.calls_libm, f.cycles = True, f.cycles + 100
    return expression
