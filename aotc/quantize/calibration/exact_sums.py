"""Rounds the factors of float sums to so few bits that float64 adds their products up exactly, in whatever order."""

import functools
from collections.abc import Sequence

import numpy as np

from aotc.ir import Array, Node, Shape, Tensor
from aotc.ops.linear import Linear
from aotc.ops.matmul import MatMul
from aotc.quantize.calibration.floats import has_float_weights, is_float

_EXACT_BITS = 53  # of float64
_MOST_PARTS = 3
_FEW_BITS = 8
_MOST_STARVED = 0.02  # of the values, that may be left with few bits


def exact_parts(node: Node, operands: Sequence[Array]) -> list[list[Array]]:
    """For a sum of float products, the parts of each operand. The results for all their pairs add up to its own."""
    if has_float_weights(node):
        assert isinstance(node.op, Linear)
        return _of_a_layer(node.op, operands[0], node.inputs[1])
    if type(op := node.op) is MatMul and is_float(node.output):
        bits, depths = _exact_bits(op.depth_of(*node.input_types)), (-1 - op.transpose_a, op.transpose_b - 2)
        return [_parts(data, (axis,), bits) for data, axis in zip(operands, depths, strict=True)]
    return []


def _of_a_layer(op: Linear, cases: Array, weights: Tensor) -> list[list[Array]]:
    bits, axis = _exact_bits(weights.value.data[0].size), op.filter_axis(cases.ndim - 1) + 1
    x, (filters, powers) = np.moveaxis(cases, axis, -1), _leveled(weights, op.filter_axis(weights.type.rank), bits)
    groups = x.reshape(len(x), -1, x.shape[-1] // len(powers), len(powers)) * powers
    return [[np.moveaxis(each.reshape(x.shape), -1, axis) for each in _parts(groups, (1, 3), bits)], [filters]]


@functools.lru_cache(16)  # for the layers of a loop, which ask at every step
def _leveled(weights: Tensor, axis: int, bits: int) -> tuple[Array, Array]:
    """The weights less a power of two for each input channel, which goes to the input, and those powers.

    The bits that are kept are then those of the greatest products.
    """
    data = np.moveaxis(weights.value.data, axis, -1)
    columns = np.abs(data).reshape(-1, data.shape[-1]).max(0)
    powers = np.ldexp(np.sign(columns), np.frexp(columns)[1])
    filters = data / (powers + (powers == 0))
    step = _step(filters, tuple(range(1, filters.ndim)), bits)
    return np.moveaxis(np.rint(filters / step) * step, -1, axis), powers


def _exact_bits(depth: int) -> int:
    """Of each factor, for a sum of so many products."""
    return (_EXACT_BITS - depth.bit_length()) // 2


def _step(data: Array, axes: Shape, bits: int) -> Array:
    exponents = np.frexp(np.abs(data).max(axes, keepdims=True))[1]
    return np.asarray(np.ldexp(np.float32(1), np.maximum(exponents - bits, -126)))


def _parts(data: Array, axes: Shape, bits: int) -> list[Array]:
    """One, unless the values span so much that many would have few bits in it, as those of a power spectrum do."""
    parts, rest, magnitudes = list[Array](), data, np.abs(data)
    while len(parts) < _MOST_PARTS:
        step = _step(rest, axes, bits)
        parts.append(np.rint(rest / step) * step)
        rest = rest - parts[-1]
        if np.count_nonzero(np.abs(rest) * 2**_FEW_BITS > magnitudes) <= _MOST_STARVED * data.size:
            break
    return parts
