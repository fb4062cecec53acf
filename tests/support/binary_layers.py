"""Generated layers for the kernels that compute rows of elementwise arithmetic."""

import numpy as np

from aotc.ir import DType, Quant, Tensor, TensorType
from aotc.ops.activations import HardSwish
from aotc.ops.binary import Additive, Affine
from aotc.ops.fixed_point import Rounding
from tests.support.graphs import Network, random_values


def binary_layer(rng, kinds, dtype=DType.INT8):
    """Either operand may be a constant, or repeat. Scales in simple ratios make ties, and multipliers above 1."""
    net = Network(rng)
    kind, x = net.pick(*kinds), net.image(dtype=dtype)
    by_row = (*x.shape[:2], 1, x.shape[3])
    shape = net.pick(x.shape, x.shape[1:], x.shape[2:], x.shape[3:], by_row, (1, 1, 1, x.shape[3]), ())
    if (net.pick(True, False) and shape is not by_row) or not shape:
        type = TensorType(shape, dtype, Quant.per_tensor(net.pick(2.0**-7, x.type.scale), net.zero_point(dtype)))
        other = Tensor("constant", type, random_values(rng, type))
    else:
        other = net.input(shape, dtype)
    if issubclass(kind, Additive):
        scale = max(x.type.scale, other.type.scale) * net.pick(1, 2, 0.1, *rng.uniform(0.5, 2.5, 3))
    else:
        scale = x.type.scale * other.type.scale * 256 ** (dtype.size - 1) * net.pick(0.4, 64, *rng.uniform(20, 200, 3))
    op = kind(scale=float(scale), zero_point=net.zero_point(dtype), rounding=net.pick(Rounding.DOUBLE, Rounding.EVEN))
    return net.finish(net.activate(net.builder.add(op, *net.pick((x, other), (other, x)))))


def column_layer(rng, kinds, dtype=DType.INT8):
    """One operand has an element for each vector, and the other is whole, or one vector."""
    net = Network(rng)
    kind, shape = net.pick(*kinds), (1, net.pick(1, 3), net.pick(1, 2, 5), net.pick(2, 7, 16, 19))
    column, type = net.input((*shape[:-1], 1), dtype), TensorType(shape[-1:], dtype, Quant.per_tensor(0.02))
    other = net.pick(lambda: net.input(shape, dtype), lambda: Tensor("constant", type, random_values(rng, type)))()
    scale = 0.1 if issubclass(kind, Additive) else 0.3 * 256 ** (dtype.size - 1)
    op = kind(scale=scale * rng.uniform(0.5, 2), zero_point=net.zero_point(dtype))
    return net.finish(net.activate(net.builder.add(op, *net.pick((column, other), (other, column)))))


def with_constant(net, x, kind, shape):
    """An int8 result of `x` and a constant of this shape."""
    output = Quant.per_tensor(x.type.scale * 100 ** (x.type.dtype.size - 1) * net.rng.uniform(0.5, 2), net.zero_point())
    if kind is Affine:
        gains, offsets = net.rng.normal(0, 1, shape), net.rng.normal(0, 30 * output.scale, shape)
        op, *constants = Affine.between(x.type, TensorType(x.shape, DType.INT8, output), gains, offsets)
        return net.builder.add(op, x, *(Tensor.constant("constant", each) for each in constants))
    scale = x.type.scale * net.rng.uniform(0.2, 1) if issubclass(kind, Additive) else net.rng.uniform(0.004, 0.02)
    type = TensorType(shape, DType.INT8, Quant.per_tensor(scale, net.zero_point()))
    op = kind(scale=output.scale, zero_point=output.zero_point, rounding=net.pick(Rounding.DOUBLE, Rounding.EVEN))
    return net.builder.add(op, x, Tensor("constant", type, random_values(net.rng, type)))


def table_layers():
    networks = [(Network(np.random.default_rng(0)), shape) for shape in [(1, 3, 5, 7), (1, 1), (1, 2, 32), (1, 300)]]
    op = HardSwish(scale=0.03, zero_point=-99)
    return [net.finish(net.builder.add(op, net.input(shape))) for net, shape in networks]


def repetitions(kernels):
    """Which of the operands repeat, for each way that occurred."""
    return {kernel.binary.repeats for kernel in kernels}


EVERY_REPETITION = {(False, False), (True, False), (False, True)}
