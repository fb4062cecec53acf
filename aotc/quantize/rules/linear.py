"""Convolutions and matrix products. They give exact sums, which a later quantize turns into a requantization."""

from dataclasses import replace

import numpy as np

from aotc.ir import DType, Tensor
from aotc.ops.fixed_point import Rounding
from aotc.ops.linear import Conv1D, Conv2D, Dense, Linear
from aotc.ops.matmul import MatMul
from aotc.ops.movement import Transpose
from aotc.ops.rescaling import BYTES
from aotc.ops.tail import BiasAdd
from aotc.ops.transposed import ConvTranspose
from aotc.quantize.affine import affine
from aotc.quantize.reals import Emitter, Real, Target, accepts
from aotc.quantize.rule import folds
from aotc.quantize.rules.movement import reshape


@folds(Conv1D, Conv2D, ConvTranspose)
def convolution(emitter: Emitter, op: Linear, x: Real, weights: Real) -> Real:
    """In float, unless both its weights and its input have an integer form."""
    stored = weights.stored
    if stored and (stored.is_constant or not isinstance(op, ConvTranspose)):
        source = x.narrow_or_finer()
        if source and accepts(op, source, stored):
            return _sums(emitter, op, source, stored)
    return Real.of_floats(emitter, emitter.add(op, x.floats, weights.floats))


def _sums(emitter: Emitter, op: Linear, x: Tensor, weights: Tensor) -> Real:
    if x.type.dtype is DType.INT16:
        magnitudes = np.abs(weights.value.centered) if weights.is_constant else np.full(weights.shape, 255)
        if magnitudes.reshape(len(magnitudes), -1).sum(1).max() * (2**15 + abs(x.type.zero_point)) >= 2**30:
            op = replace(op, accumulator=DType.INT64)
    return Real.of_stored(emitter, emitter.add(op, x, weights))


@folds(BiasAdd)
def bias_add(emitter: Emitter, op: BiasAdd, x: Real, bias: Real) -> Real:
    def in_float() -> Tensor:
        return emitter.add(op, x.floats, bias.floats)

    if (values := bias.exact_constant) is not None:
        trailing_axes = len(x.shape) - 1 - op.axis % len(x.shape)
        return affine(emitter, x, np.ones(()), values.reshape(-1, *[1] * trailing_axes), in_float)
    sums, whole = x.stored, bias.stored
    if sums and whole and accepts(op, sums, whole) and np.allclose(whole.type.scale, sums.type.scales, 1e-6, 0):
        return Real.of_stored(emitter, emitter.add(op, sums, whole))
    return Real.of_floats(emitter, in_float())


@folds(Dense)
def dense(emitter: Emitter, op: Dense, x: Real, weights: Real) -> Real:
    if len(x.shape) == 1:
        return convolution(emitter, op, x, weights)
    return matmul(emitter, MatMul(transpose_b=True), x, weights)


@folds(MatMul)
def matmul(emitter: Emitter, op: MatMul, a: Real, b: Real) -> Real:
    a, b = (_flipped(emitter, x) if flips else x for x, flips in ((a, op.transpose_a), (b, op.transpose_b)))
    if len(b.shape) == 2 and b.constant is not None:
        weights = _flipped(emitter, b).stored
        if weights and (x := a.narrow_or_finer()) and accepts(Dense(), x, weights):
            return _sums(emitter, Dense(), x, weights)

    def in_integers(target: Target) -> Tensor | None:
        left, right = (x.narrow_or_finer() if x.constant is None else x.narrow for x in (a, b))
        if not (left and right):
            return None
        if all(each in BYTES for each in (left.type.dtype, right.type.dtype, target.dtype)):
            op = MatMul(scale=target.scale, zero_point=target.zero_point, rounding=Rounding.EVEN)
            return emitter.add(op, *filter(None, (emitter.as_dtype(x, target.dtype) for x in (left, right))))
        if target.dtype in BYTES:
            op = MatMul(scale=target.scale / 128, rounding=Rounding.REDUCED)
        else:
            op = MatMul(scale=target.scale, zero_point=target.zero_point, rounding=Rounding.REDUCED)
        left, right = map(emitter.in_16_bits, (left, right))
        return emitter.requantize(emitter.add(op, left, right), target) if accepts(op, left, right) else None

    floats = emitter.add(MatMul(), a.floats, b.floats)
    return Real(emitter, floats.shape, lambda: floats, in_integers)


def _flipped(emitter: Emitter, x: Real) -> Real:
    *outer, rows, columns = range(len(x.shape))
    return reshape(emitter, Transpose(permutation=(*outer, columns, rows)), x)
