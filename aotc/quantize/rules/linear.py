"""Convolutions and matrix products. They give exact sums, which a later quantize turns into a requantization."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from aotc.errors import InputError
from aotc.ir import DType, Quant, Tensor
from aotc.ops.fixed_point import Rounding
from aotc.ops.linear import Conv1D, Conv2D, Dense, Linear
from aotc.ops.matmul import MatMul
from aotc.ops.movement import Transpose
from aotc.ops.plain import Operation
from aotc.ops.rescaling import BYTES
from aotc.ops.tail import BiasAdd
from aotc.ops.transposed import ConvTranspose
from aotc.quantize.affine import add_constant
from aotc.quantize.reals import Emitter, Real, Target, accepts
from aotc.quantize.rule import folds
from aotc.quantize.rules.movement import reshape

_WEIGHTS = (DType.INT4, *BYTES)


@folds(Conv1D, Conv2D, ConvTranspose)
def convolution(emitter: Emitter, op: Linear, x: Real, weights: Real) -> Real:
    source = x.narrow_or_finer()
    stored = weights.stored if weights.stored and weights.stored.type.dtype in _WEIGHTS else None
    if source is None or (stored is None and weights.constant is None):
        raise InputError(
            f"Its {'weights are' if source else 'input is'} not quantized. Quantize every convolution; "
            "with onnxruntime, use the QDQ format."
        )
    if stored and stored.type.quant and stored.type.quant.axis:
        raise InputError("Its weights have several scales in one filter. Quantize them per output channel.")
    if stored and (stored.is_constant or not isinstance(op, ConvTranspose)):
        return _sums(emitter, op, source, stored)
    if weights.constant is None:
        raise InputError("Its weights are computed at run time, and must be constants.")
    parts = [_sums(emitter, op, source, part).floats for part in _two_bytes_of(weights.floats)]
    return Real.of_floats(emitter, emitter.arithmetic(Operation.ADD, *parts))


def _two_bytes_of(weights: Tensor) -> Iterator[Tensor]:
    """Weights that the quantizer passed over, as the sum of two int8 tensors, which is exact to about 16 bits."""
    rest = weights.value.data.astype(np.float64)
    for _ in range(2):
        scales = np.maximum(np.abs(rest).max(tuple(range(1, rest.ndim)), keepdims=True) / 127, 1e-20)
        stored = np.rint(rest / scales)
        rest = rest - stored * scales
        yield Tensor.constant(weights.name, stored.astype(np.int8), Quant.per_axis(scales.ravel(), 0, 0))


def _sums(emitter: Emitter, op: Linear, x: Tensor, weights: Tensor) -> Real:
    if x.type.dtype is DType.INT16:
        magnitudes = np.abs(weights.value.centered) if weights.is_constant else np.full(weights.shape, 255)
        if magnitudes.reshape(len(magnitudes), -1).sum(1).max() * (2**15 + abs(x.type.zero_point)) >= 2**30:
            op = replace(op, accumulator=DType.INT64)
    return Real.of_stored(emitter, emitter.add(op, x, weights))


@folds(BiasAdd)
def bias_add(emitter: Emitter, op: BiasAdd, x: Real, bias: Real) -> Real:
    if (values := bias.exact_constant) is not None:
        trailing_axes = len(x.shape) - 1 - op.axis % len(x.shape)
        return add_constant(emitter, x, values.reshape(-1, *[1] * trailing_axes))
    sums, whole = x.stored, bias.stored
    if sums and whole and accepts(op, sums, whole) and np.allclose(whole.type.scale, sums.type.scales, 1e-6, 0):
        return Real.of_stored(emitter, emitter.add(op, sums, whole))
    return Real.of_floats(emitter, emitter.add(op, x.floats, bias.floats))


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
        if not (left and right and target.dtype in BYTES):
            return None
        if left.type.dtype in BYTES and right.type.dtype in BYTES:
            op = MatMul(scale=target.scale, zero_point=target.zero_point, rounding=Rounding.EVEN)
            return emitter.add(op, *filter(None, (emitter.as_dtype(x, target.dtype) for x in (left, right))))
        op = MatMul(scale=target.scale / 128, rounding=Rounding.REDUCED)
        left, right = map(emitter.in_16_bits, (left, right))
        return emitter.requantize(emitter.add(op, left, right), target) if accepts(op, left, right) else None

    floats = emitter.add(MatMul(), a.floats, b.floats)
    return Real(emitter, floats.shape, lambda: floats, in_integers)


def _flipped(emitter: Emitter, x: Real) -> Real:
    *outer, rows, columns = range(len(x.shape))
    return reshape(emitter, Transpose(permutation=(*outer, columns, rows)), x)
