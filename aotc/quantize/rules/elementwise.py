"""Operators on one element at a time. A chain of them on one 8-bit tensor stays float until it becomes a table."""

import functools

import numpy as np

from aotc.ir import Array, DType, Op, Tensor
from aotc.ops.binary import Add, Mul, Prelu, QuantizedBinary, Sub
from aotc.ops.fixed_point import Rounding
from aotc.ops.plain import Arithmetic, Compare, Maximum, Minimum, Operation, Relation
from aotc.ops.tail import Clamp, Relu
from aotc.quantize.affine import affine
from aotc.quantize.bounds import Samples
from aotc.quantize.reals import Emitter, Real, Target, accepts, combined
from aotc.quantize.rule import folds

_IN_INTEGERS: dict[Operation, type[QuantizedBinary]] = {
    Operation.ADD: Add,
    Operation.SUB: Sub,
    Operation.MUL: Mul,
    Operation.PRELU: Prelu,
}


@folds(Relu)
def relu(emitter: Emitter, op: Relu, x: Real) -> Real:
    return _limited(emitter, x, 0, np.inf, op)


@folds(Clamp)
def clip(emitter: Emitter, op: Clamp, x: Real) -> Real:
    return _limited(emitter, x, op.low, op.high, op)


@folds(Maximum, Minimum)
def extremum(emitter: Emitter, op: Op, a: Real, b: Real) -> Real:
    bound = None if b.stored else b.constant
    if bound is None or bound.size > 1 or bound.ndim > len(a.shape) or np.isnan(bound).any():
        return combined(emitter, [a, b], functools.partial(emitter.add, op))
    low, high = (bound.item(), np.inf) if isinstance(op, Maximum) else (-np.inf, bound.item())
    return _limited(emitter, a, low, high, op, b.floats)


def _limited(emitter: Emitter, x: Real, low: float, high: float, op: Op, *bound: Tensor) -> Real:
    def clamp(tensor: Tensor) -> Tensor:
        least, greatest = map(Target.of(tensor).nearest, (low, high))
        node = emitter.builder.producers.get(tensor)
        if node and isinstance(first := node.op, Clamp) and node.origins == emitter.origins:  # a clip's two sides
            tensor, (least, greatest) = node.inputs[0], np.clip([first.low, first.high], least, greatest).tolist()
        is_idle = (least, greatest) == tensor.type.dtype.limits
        return tensor if is_idle else emitter.add(Clamp(low=least, high=greatest), tensor)

    def in_float() -> Tensor:
        return emitter.add(op, x.floats, *bound)

    if x.constant is not None:
        return Real.of_floats(emitter, in_float())
    stored = clamp(x.narrow) if x.narrow and (low, high) == (0, np.inf) else None
    return Real(emitter, x.shape, in_float, lambda target: clamp(x.quantized(target)), stored)


@folds(Arithmetic)
def arithmetic(emitter: Emitter, op: Arithmetic, a: Real, b: Real) -> Real:
    floats, kind = emitter.add(op, a.floats, b.floats), _IN_INTEGERS.get(op.operation)
    if floats.is_constant:
        return Real.of_floats(emitter, floats)
    if not (a.narrow and b.narrow and kind) and (terms := _affine_terms(op.operation, a, b)):
        return affine(emitter, *terms, lambda: floats)
    if kind is None:
        return Real.of_floats(emitter, floats)

    def in_integers(target: Target) -> Tensor | None:
        if not (a.narrow and b.narrow) and Samples(emitter.builder).is_a_table(floats):
            return None
        if a.stays_in_float() or b.stays_in_float():
            return None
        left, right = a.narrow_or_finer(), b.narrow_or_finer()
        return left and right and _in_integers(emitter, kind, left, right, target)

    return Real(emitter, floats.shape, lambda: floats, in_integers)


def _in_integers(emitter: Emitter, kind: type[QuantizedBinary], a: Tensor, b: Tensor, target: Target) -> Tensor | None:
    """In the target's own type if the operands fit that, and otherwise in 16 bits."""
    left, right = emitter.as_dtype(a, target.dtype), b if kind is Prelu else emitter.as_dtype(b, target.dtype)
    point = target.zero_point
    if not (left and right):
        left, right, point = emitter.in_16_bits(a), emitter.in_16_bits(b), point * (target.dtype is DType.INT16)
    op = kind(scale=target.scale, zero_point=point, rounding=Rounding.EVEN)
    return emitter.requantize(emitter.add(op, left, right), target) if accepts(op, left, right) else None


def _affine_terms(operation: Operation, a: Real, b: Real) -> tuple[Real, Array, Array] | None:
    """The operand that is not a constant, its gains and its offsets."""
    one, zero = np.ones(()), np.zeros(())
    if (c := b.exact_constant) is not None:
        terms = {"add": (one, c), "sub": (one, -c), "mul": (c, zero), "div": (1 / c, zero)}
    elif (c := a.exact_constant) is not None:
        terms = {"add": (one, c), "sub": (-one, c), "mul": (c, zero)}
    else:
        return None
    return (b if b.constant is None else a, *terms[operation]) if operation in terms else None


@folds(Compare)
def compare(emitter: Emitter, op: Compare, a: Real, b: Real) -> Tensor:
    if a is b and a.stored and op.relation is Relation.NOT_EQUAL:  # integers are never NaN
        return Tensor.constant(emitter.name, np.broadcast_to(False, a.shape))
    return emitter.add(op, a.floats, b.floats)
