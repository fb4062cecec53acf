"""Formulas for arithmetic on quantized numbers."""

import numpy as np

from aotc.ir import DType, Node, Tensor
from aotc.kernels.contract import require
from aotc.kernels.elementwise.addition import Addition
from aotc.kernels.elementwise.formulas.formula import Formula, wrapping, writes
from aotc.kernels.elementwise.portable.add import PairAdder
from aotc.kernels.requantize.staircase import Bounds
from aotc.ops.activations import Abs, LeakyRelu, Logistic, Sigmoidal, Tanh
from aotc.ops.binary import Add, Additive, Affine, Div, Mul, Prelu, SquaredDifference, Sub
from aotc.ops.elementwise import every_byte
from aotc.ops.fixed_math import sigmoid_samples
from aotc.ops.fixed_point import Multiplier, Rounding
from aotc.ops.piecewise import Piecewise
from aotc.ops.reference import apply
from aotc.ops.table import InterpolatedTable
from aotc.ops.tail import Requantize


@writes(Requantize)
def requantize(f: Formula, op: Requantize, node: Node) -> str:
    x = node.inputs[0]
    inputs, multiplier = f.bounds(x), op.multiplier(x.type)
    fits = inputs[0] >= -(2**31) and inputs[1] < 2**31
    require(
        fits or op.rounding is Rounding.DOUBLE or x.type.dtype is DType.INT64, "The input less its zero point fits."
    )
    if x.type.is_per_tensor:
        return f.rescaled(f.centered(x), inputs, multiplier, op.rounding)
    require(op.dtype.size <= 2 or op.rounding is not Rounding.EVEN or not op.zero_point, "The zero point is 0.")
    return f.uncentered(f.scaled(f.centered(x), multiplier, op.rounding))


@writes(Add, Sub)
def add(f: Formula, op: Additive, node: Node) -> str:
    a, b = node.inputs
    if a.type.dtype is DType.INT8:
        addition = Addition(op, a, b, node.output, *f.clamp())
        if addition.narrow_plane or addition.wide_plane:
            adder = PairAdder(addition)
            f.cycles += adder.cycles
            return f.call(adder.function, "sum", adder.parameters, f.stored(a), f.stored(b))
    if op.rounding is Rounding.EVEN:
        *factors, shift = op.aligned_multipliers(a.type, b.type)  # layers have few shifts, and a variable one is slow
        of_a, of_b = (f.number("factor", each) for each in factors)
        total = f.let(f"(int64_t){f.centered(a)} * {of_a} + (int64_t){f.centered(b)} * {of_b}", DType.INT64, cycles=6)
        return f.uncentered(f.let(f"aotc_saturate(aotc_shift_to_even({total}, {shift}))", cycles=20))
    from_a, from_b, to_output = op.staged_multipliers(a.type, b.type)
    left, right = (_widened(f, x, op.headroom(a.type), each, op.rounding) for x, each in ((a, from_a), (b, from_b)))
    total = f.let(wrapping(left, "+" if op.sign > 0 else "-", right, DType.INT32))
    return f.rescaled(total, DType.INT32.limits, to_output, op.rounding)


@writes(SquaredDifference)
def squared_difference(f: Formula, op: SquaredDifference, node: Node) -> str:
    a, b = node.inputs
    from_a, from_b, to_output = op.staged_multipliers(a.type, b.type)
    left, right = (_widened(f, x, op.headroom(a.type), each, op.rounding) for x, each in ((a, from_a), (b, from_b)))
    difference = f.let(f"{left} - {right}")
    return f.rescaled(wrapping(difference, "*", difference, DType.INT32), DType.INT32.limits, to_output, op.rounding)


@writes(Mul)
def mul(f: Formula, op: Mul | Prelu, node: Node) -> str:
    a, b = node.inputs
    product = f"{f.centered(a)} * {f.centered(b)}"
    return f.rescaled(product, _product_bounds(f.bounds(a), f.bounds(b)), op.multiplier(a.type, b.type), op.rounding)


@writes(Prelu)
def prelu(f: Formula, op: Prelu, node: Node) -> str:
    a, b = node.inputs
    x, (least, greatest) = f.centered(a), f.bounds(a)
    products = _product_bounds((min(least, 0), 0), f.bounds(b))
    negative = f.rescaled(f"{x} * {f.centered(b)}", products, op.multiplier(a.type, b.type), op.rounding)
    return f"{x} < 0 ? {negative} : {f.rescaled(x, (0, max(greatest, 0)), op.positive_multiplier(a.type), op.rounding)}"


@writes(Div)
def div(f: Formula, op: Div, node: Node) -> str:
    a, b = node.inputs
    ratio = op.multiplier(a.type, b.type)
    multiplier = f"{f.number('mantissa', ratio.mantissa.item())}, {f.number('exponent', ratio.exponent.item())}"
    quotient = f"aotc_quotient({f.centered(a)}, {f.centered(b)}, {multiplier}, {int(op.rounding is Rounding.EVEN)})"
    return f.uncentered(f.let(quotient, cycles=150))


@writes(Affine)
def affine(f: Formula, op: Affine, node: Node) -> str:
    x, gains, offsets = node.inputs
    total = f.let(f"(int64_t){f.centered(x)} * {f.stored(gains)} + {f.stored(offsets)}", DType.INT64, cycles=4)
    return f.uncentered(f.let(f"aotc_saturate(aotc_shift_to_even({total}, {f.number('shift', op.shift)}))", cycles=20))


@writes(LeakyRelu, Abs)
def rectifier(f: Formula, op: LeakyRelu | Abs, node: Node) -> str:
    source = node.inputs[0]
    if source.type.dtype.size == 1:
        return f.looked_up(source, apply(op, every_byte(source.type))[0].data)
    x, reach = f.centered(source), max(map(abs, f.bounds(source)))
    if isinstance(op, Abs):
        return f.rescaled(f"{x} < 0 ? -{x} : {x}", (0, reach), op.multiplier(source.type), Rounding.DOUBLE)
    positive = f.rescaled(x, (0, reach), op.multiplier(source.type), Rounding.DOUBLE)
    slope = op.multiplier(source.type, abs(op.alpha))
    if op.alpha < 0:
        return f"{x} < 0 ? {f.uncentered('-' + f.scaled(x, slope, Rounding.DOUBLE))} : {positive}"
    return f"{x} < 0 ? {f.rescaled(x, (-reach, 0), slope, Rounding.DOUBLE)} : {positive}"


@writes(Logistic, Tanh)
def sigmoidal(f: Formula, op: Sigmoidal, node: Node) -> str:
    x = node.inputs[0]
    if x.type.dtype.size == 1:
        return f.looked_up(x, apply(op, every_byte(x.type))[0].data)
    multiplier, shift = op.table_scaling(x.type.scale)
    product = f"{f.stored(x)} * {f.number('multiplier', multiplier)} + {f.number('half', 1 << shift >> 1)}"
    argument = f.let(f"({product}) >> {f.number('shift', shift)}", cycles=20)
    return f"aotc_{op.name}_q15({f.table('samples', sigmoid_samples().astype(np.int16))}, {argument})"


@writes(InterpolatedTable)
def interpolated_table(f: Formula, op: InterpolatedTable, node: Node) -> str:
    f.cycles += 12
    return f"aotc_interpolate({f.table('samples', np.array(op.samples, np.int16))}, {f.stored(node.inputs[0])})"


@writes(Piecewise)
def piecewise(f: Formula, op: Piecewise, node: Node) -> str:
    starts = f.table("starts", np.array(op.starts, np.int16))
    lines = f.table("lines", np.array([op.values, op.slopes], np.int32).T.ravel())
    steps = f"aotc_along_pieces({starts}, {lines}, {f.number('count', len(op.starts))}, {f.stored(node.inputs[0])})"
    return f.saturated(f.let(steps, cycles=12 + 10 * len(op.starts).bit_length()))


def _widened(f: Formula, x: Tensor, bits: int, multiplier: Multiplier, rounding: Rounding) -> str:
    """An operand at the common scale. For the coarser of two, that is simply half."""
    if x.is_constant:
        return f.constant("constant", multiplier.apply(x.value.centered << bits, rounding).astype(np.int32))
    if bits and multiplier.mantissa == 2**30 and multiplier.exponent == 0:
        return f.let(f"{f.centered(x)} * {1 << (bits - 1)}")
    return f.scaled(f"{f.centered(x)} * {1 << bits}", multiplier, rounding)


def _product_bounds(a: Bounds, b: Bounds) -> Bounds:
    products = [m * n for m in a for n in b]
    return min(products), max(products)
