"""Normalisations: with fixed statistics, with those of the tensor itself, and softmax."""

from dataclasses import replace

import numpy as np

from aotc.errors import InputError
from aotc.ir import DType, Tensor
from aotc.ops.conversion import Dequantize
from aotc.ops.fixed_point import Rounding
from aotc.ops.movement import Reshape
from aotc.ops.plain import Function, Operation, Unary
from aotc.ops.reduction import Mean, ReduceMax, Sum
from aotc.ops.rescaling import BYTES
from aotc.ops.softmax import LogSoftmax, Softmax
from aotc.ops.standardization import BatchNorm, Standardize
from aotc.quantize.affine import affine
from aotc.quantize.reals import Emitter, Real, Target, accepts
from aotc.quantize.rule import folds

_FINE_PROBABILITY = Target(DType.INT16, 2.0**-16, -(2**15))


@folds(BatchNorm)
def batch_norm(emitter: Emitter, op: BatchNorm, x: Real, *parameters: Real) -> Real:
    constants = [data for each in parameters if (data := each.constant) is not None]
    if len(constants) < len(parameters):
        raise InputError("Its statistics, gains and offsets must be constants. Export the model for inference.")
    return affine(emitter, x, *op.as_affine(len(x.shape), *constants))


@folds(Standardize)
def standardize(emitter: Emitter, op: Standardize, x: Real) -> Real:
    if x.narrow and accepts(op, x.narrow):
        whole_groups, source = _before_flattening(emitter, op, x.narrow)
        return Real.of_stored(emitter, emitter.reshape(emitter.add(whole_groups, source), x.shape))
    mean, floats = Mean(axes=op.axes, keep_dims=True), x.floats
    if op.centered:
        floats = emitter.arithmetic(Operation.SUB, floats, emitter.add(mean, floats))
    variance = emitter.add(mean, emitter.add(Unary(function=Function.SQUARE), floats))
    epsilon = Tensor.constant("epsilon", np.array(op.epsilon, np.float32))
    inverse = emitter.add(Unary(function=Function.RSQRT), emitter.arithmetic(Operation.ADD, variance, epsilon))
    return Real.of_floats(emitter, emitter.arithmetic(Operation.MUL, floats, inverse))


def _before_flattening(emitter: Emitter, op: Standardize, x: Tensor) -> tuple[Standardize, Tensor]:
    """PyTorch flattens each group of a group norm, which hides the channel axis from layout conversion."""
    source = x
    while op.axes == tuple(range(2, x.type.rank)) and (node := emitter.builder.producers.get(source)):
        if not isinstance(node.op, Reshape):
            break
        source = node.inputs[0]
        if x.type.rank <= source.type.rank <= 5 and source.shape[0] == x.shape[0] and source.shape[1] % x.shape[1] == 0:
            grouped = (*x.shape[:2], source.shape[1] // x.shape[1], *source.shape[2:])
            return replace(op, axes=tuple(range(2, len(grouped)))), emitter.reshape(source, grouped)
    return op, x


@folds(Softmax)
def softmax(emitter: Emitter, op: Softmax, x: Real) -> Real:
    def in_integers(target: Target) -> Tensor | None:
        exact = replace(
            op, dtype=target.dtype, scale=target.scale, zero_point=target.zero_point, rounding=Rounding.EVEN
        )
        fits = x.narrow and x.narrow.type.dtype in BYTES and accepts(exact, x.narrow)
        return emitter.add(exact, x.narrow) if fits and x.narrow else None

    def in_float() -> Tensor:
        if finely := in_integers(_FINE_PROBABILITY):
            return emitter.add(Dequantize(), finely)
        beta = Tensor.constant("beta", np.array(op.beta, np.float32))
        scores = x.floats if op.beta == 1 else emitter.arithmetic(Operation.MUL, x.floats, beta)
        _, exponentials, total = _exponentials(emitter, scores, op.axis)
        return emitter.arithmetic(Operation.DIV, exponentials, total)

    return Real(emitter, x.shape, in_float, in_integers)


@folds(LogSoftmax)
def log_softmax(emitter: Emitter, op: LogSoftmax, x: Real) -> Real:
    below, _, total = _exponentials(emitter, x.floats, op.axis)
    logarithm = emitter.add(Unary(function=Function.LOG), total)
    return Real.of_floats(emitter, emitter.arithmetic(Operation.SUB, below, logarithm))


def _exponentials(emitter: Emitter, x: Tensor, axis: int) -> tuple[Tensor, Tensor, Tensor]:
    """Each element less the greatest, the exponential of that, and their total."""
    below = emitter.arithmetic(Operation.SUB, x, emitter.add(ReduceMax(axes=(axis,), keep_dims=True), x))
    exponentials = emitter.add(Unary(function=Function.EXP), below)
    return below, exponentials, emitter.add(Sum(axes=(axis,), keep_dims=True), exponentials)
