"""Multiplying by and adding constants: into a layer's scales and bias where it gave sums, or else as one `affine`."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from aotc.ir import Array, DType, Node, Quant, Shape, Tensor
from aotc.ops.binary import Affine
from aotc.ops.linear import Linear
from aotc.ops.plain import Operation
from aotc.ops.tail import BiasAdd
from aotc.quantize.reals import Emitter, Real, Target

_ONE, _ZERO = np.ones(()), np.zeros(())
_MOST_FRACTION_BITS = 8  # which leaves about the error that float32 has in the same sum


def affine(
    emitter: Emitter, x: Real, gains: Array, offsets: Array, in_float: Callable[[], Tensor] | None = None
) -> Real:
    """`x * gains + offsets`. `in_float` is for a layer that spells this in another way."""
    gains, offsets = gains.astype(np.float64), offsets.astype(np.float64)
    shape: Shape = np.broadcast_shapes(x.shape, gains.shape, offsets.shape)
    is_finite = np.isfinite(gains).all() and np.isfinite(offsets).all()

    def multiply_and_add() -> Tensor:
        result = x.floats
        for operation, constant, neutral in ((Operation.MUL, gains, 1), (Operation.ADD, offsets, 0)):
            if constant.size > 1 or constant.item() != neutral:
                operand = Tensor.constant(emitter.name, constant.astype(np.float32))
                result = emitter.arithmetic(operation, result, operand)
        return emitter.reshape(result, shape)

    if shape == x.shape and (gains == 1).all() and not offsets.any():
        return x
    floats = in_float or multiply_and_add
    if x.stored and shape == x.shape and is_finite and (sums := _into_sums(emitter, x.stored, gains, offsets)):
        return Real.of_stored(emitter, sums)
    start = x.affine or (x.narrow and (x.narrow, _ONE, _ZERO))
    if not start or not is_finite or x.constant is not None:
        return Real.of_floats(emitter, floats())
    source, gains_so_far, offsets_so_far = start
    all_gains, all_offsets = np.asarray(gains_so_far * gains), np.asarray(offsets_so_far * gains + offsets)

    def in_integers(target: Target) -> Tensor | None:
        if all_gains.size == all_offsets.size == 1 and source.type.dtype.size == 1:
            return None  # the float form becomes a table, which is both exact and faster
        op, *constants = Affine.between(source.type, target.type(shape), all_gains, all_offsets)
        return emitter.add(op, source, *(Tensor.constant(emitter.name, each) for each in constants))

    return Real(emitter, shape, floats, in_integers, affine=(source, all_gains, all_offsets))


def _into_sums(emitter: Emitter, sums: Tensor, gains: Array, offsets: Array) -> Tensor | None:
    """The layer that gave `sums` once more, with other scales and another bias; None if they cannot say it."""
    builder, bias = emitter.builder, _ZERO
    node = builder.producers.get(sums)
    if node and isinstance(node.op, BiasAdd) and node.inputs[1].data is not None:
        bias, node = node.inputs[1].data / 2**node.op.fraction_bits, builder.producers.get(node.inputs[0])
    if not (node and isinstance(node.op, Linear)):
        return None
    axis = node.op.filter_axis(sums.type.rank)
    by_filter = [each for constant in (gains, offsets) if (each := _along(constant, sums.shape, axis)) is not None]
    if len(by_filter) < 2:
        return None
    (gains, offsets), result = by_filter, node.output
    if (gains != 1).any():
        if not (weights := _scaled(node.inputs[1], gains)):
            return None
        result = builder.add(node.op, node.inputs[0], weights, name=emitter.name, origins=node.origins)
    with np.errstate(all="ignore"):
        steps = bias * np.sign(gains) + np.where(offsets == 0, 0, offsets / result.type.scales.ravel())
    if not np.abs(steps).max() < result.type.dtype.limits[1]:
        return None
    bits = _fraction_bits(builder.producers[result], steps)
    stored = np.rint(steps * 2**bits).astype(result.type.dtype.numpy)
    return emitter.add(BiasAdd(axis=axis, fraction_bits=bits), result, Tensor.constant("bias", stored))


def _fraction_bits(layer: Node, bias: Array) -> int:
    """As many as the sums leave room for; none if the bias is whole, as far as a float32 scale can say."""
    x, weights = layer.inputs
    if x.type.dtype is DType.INT16:  # its sums are fine enough, and no tile of 16 bits takes a fraction
        return 0
    is_whole = np.abs(bias - np.rint(bias)) <= np.abs(bias) * 2.0**-22 + 2.0 ** -(_MOST_FRACTION_BITS + 1)
    if is_whole.all() or weights.data is None or layer.output.type.dtype is not DType.INT32:
        return 0
    reach = max(abs(limit - x.type.zero_point) for limit in x.type.dtype.limits)
    greatest = np.abs(weights.value.centered).reshape(len(bias), -1).sum(1) * reach + np.abs(bias) + 1
    return int(np.clip(31 - np.frexp(greatest.max())[1], 0, _MOST_FRACTION_BITS))


def _along(constant: Array, shape: Shape, axis: int) -> Array | None:
    """One value for each index of `axis`, if it varies along no other."""
    lengths = (1,) * (len(shape) - constant.ndim) + constant.shape
    return np.broadcast_to(constant.ravel(), shape[axis]) if lengths[axis] == constant.size else None


def _scaled(weights: Tensor, gains: Array) -> Tensor | None:
    """The weights with each filter times its gain. The sign of a gain goes into the stored values."""
    if weights.data is None or not gains.all():
        return None
    signs = np.sign(gains).astype(np.int64).reshape(-1, *[1] * (weights.type.rank - 1))
    data, (least, greatest) = weights.value.centered * signs + weights.type.zero_points, weights.type.dtype.limits
    if data.min() < least or data.max() > greatest:
        return None
    points = np.broadcast_to(weights.type.zero_points.ravel(), gains.shape)
    quant = Quant.per_axis(weights.type.scales.ravel() * np.abs(gains), points, 0)
    return Tensor(weights.name, replace(weights.type, quant=quant), data.astype(weights.data.dtype))
