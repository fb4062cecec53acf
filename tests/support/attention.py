"""Products of two activations, alone and as attention is exported."""

import math

import numpy as np

from aotc.ir import DType, Tensor
from aotc.ops.binary import Add
from aotc.ops.fixed_point import Rounding
from aotc.ops.matmul import MatMul, StridedMatMul
from aotc.ops.movement import Reshape, Slice, Transpose
from aotc.ops.plain import Arithmetic, Operation
from aotc.ops.softmax import Softmax
from aotc.ops.tail import Clamp, Relu
from tests.support.graphs import Network, random_values

_LENGTHS = (1, 2, 3, 4, 5, 7, 8, 8, 9, 12, 16, 16, 17, 24, 32, 33, 40, 49, 64, 71)


def product_attributes(net, a, b, depth):
    """A scale that spreads the results over their range, or at times a power of two, at which sums land on ties."""
    if not a.type.quant:
        return {}
    is_wide = DType.INT16 in (a.type.dtype, b.type.dtype)
    spread = math.prod(256**x.type.dtype.size / 3 for x in (a, b)) * math.sqrt(depth) / 256**a.type.dtype.size * 6
    ratio = net.pick(spread, spread, spread * 4, 2 ** round(math.log2(spread)), spread / 30, net.pick(0.7, 3))
    rounding = Rounding.REDUCED if is_wide else net.pick(Rounding.DOUBLE, Rounding.EVEN)
    scale = a.type.scale * b.type.scale * ratio
    return {"scale": scale, "zero_point": net.zero_point(a.type.dtype), "rounding": rounding}


def strided_product(rng, dtype):
    """Heads lie side by side in rows that may hold more, and either axis of `b` is along its rows."""
    net = Network(rng)
    batch, tokens, heads = net.pick(1, 1, 1, 2), net.pick(1, 2, 4, 7), net.pick(1, 2, 3)
    depth, columns, is_dot = net.pick(*_LENGTHS), net.pick(*_LENGTHS), net.pick(True, False)
    (a_start, a_row), (b_start, b_row) = (
        (start := net.pick(0, 0, 4, 1, length), start + heads * length + net.pick(0, 0, 0, 4, 3, 300, 600))
        for length in (depth, depth if is_dot else columns)
    )
    keys = columns if is_dot else depth
    a, b = net.input((batch, tokens, a_row), dtype), net.input((batch, keys, b_row), dtype)
    op = StridedMatMul(
        shape=(batch, tokens, heads, columns),
        depth=depth,
        a_start=a_start,
        a_steps=(tokens * a_row, a_row, depth, 1),
        b_start=b_start,
        b_steps=(keys * b_row, 0, *((depth, 1, b_row) if is_dot else (columns, b_row, 1))),
        **product_attributes(net, a, b, depth),
    )
    y = net.builder.add(op, a, b)
    activation = net.pick(None, None, None, Relu(), Clamp(low=-100, high=90)) if y.type.quant else None
    return net.builder.finish({"y": net.builder.add(activation, y) if activation else y})


def strided_products(count, seed=0, dtype=DType.INT8):
    rng = np.random.default_rng(seed)
    return [strided_product(rng, dtype) for _ in range(count)]


def attention(net, x, heads, depth, swaps_back=None, masks=True):
    """Over `[batch, token, channel]`, in any of the spellings that exporters have."""
    add, (batch, tokens, _), width = net.builder.add, x.shape, heads * depth
    if net.pick(True, False):
        joined = net.dense(x, 3 * width, activation="none")
        parts = [add(Slice(starts=(0, 0, i * width), shape=(batch, tokens, width)), joined) for i in range(3)]
    else:
        parts = [net.dense(x, width, activation="none") for _ in range(3)]
    leading = net.pick((batch, heads), (batch * heads,))

    def by_head(part, is_transposed=False):
        part = add(Reshape(shape=(batch, tokens, heads, depth)), part)
        part = add(Transpose(permutation=(0, 2, 3, 1) if is_transposed else (0, 2, 1, 3)), part)
        return add(Reshape(shape=(*leading, *part.shape[2:])), part)

    transposes = net.pick(True, False)
    query, key, value = by_head(parts[0]), by_head(parts[1], not transposes), by_head(parts[2])
    scores = add(MatMul(transpose_b=transposes, **product_attributes(net, query, key, depth)), query, key)
    of_keys = (*leading[:-1], 1, 1, tokens)
    if masks and (shape := net.pick(None, None, (tokens, tokens), of_keys, scores.shape)):
        masking = Add(scale=scores.type.scale) if scores.type.quant else Arithmetic(operation=Operation.ADD)
        scores = add(masking, scores, _mask(net, scores.type.with_shape(shape)))
    steepness = 12 / (scores.type.scale * 256**scores.type.dtype.size)
    weights = add(Softmax(beta=steepness, dtype=scores.type.dtype) if scores.type.quant else Softmax(), scores)
    y = add(MatMul(**product_attributes(net, weights, value, 1)), weights, value)
    if net.pick(True, True, True, False) if swaps_back is None else swaps_back:
        y = add(Transpose(permutation=(0, 2, 1, 3)), add(Reshape(shape=(batch, heads, tokens, depth)), y))
    return add(Reshape(shape=(batch, tokens, width)), y)


def _mask(net, type):
    if net.pick(True, False):
        return Tensor("mask", type, random_values(net.rng, type))
    return net.builder.input(f"in{len(net.builder.inputs)}", type)
