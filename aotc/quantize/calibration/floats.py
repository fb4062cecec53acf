"""What calibration asks of a float graph's nodes."""

import numpy as np

from aotc.ir import Array, DType, Node, Tensor
from aotc.ops.linear import Linear
from aotc.ops.plain import Arithmetic, Operation
from aotc.ops.standardization import BatchNorm
from aotc.ops.tail import BiasAdd

_ONE, _ZERO = np.ones(()), np.zeros(())


def has_float_weights(node: Node) -> bool:
    return isinstance(node.op, Linear) and node.inputs[1].is_constant and is_float(node.inputs[1])


def is_float(x: Tensor) -> bool:
    return x.type.dtype is DType.FLOAT32


def float_constant(name: str, data: Array) -> Tensor:
    return Tensor.constant(name, np.asarray(data, np.float32))


def affine_terms(node: Node) -> tuple[Tensor, Array, Array] | None:
    """If it gives `x * gains + offsets` for constant gains and offsets, those three."""
    op, variables = node.op, [x for x in node.inputs if not x.is_constant]
    if len(variables) != 1 or not is_float(x := variables[0]) or x.shape != node.outputs[0].shape:
        return None
    constants, is_first = (
        [each.data.astype(np.float64) for each in node.inputs if each.data is not None],
        x is node.inputs[0],
    )
    if type(op) is BatchNorm and is_first:
        return x, *op.as_affine(x.type.rank, *constants)
    if type(op) is BiasAdd and is_first:
        return x, _ONE, constants[0].reshape(-1, *[1] * (x.type.rank - 1 - op.bias_axis(x.type)))
    if type(op) is not Arithmetic:
        return None
    (c,) = constants
    if op.operation is Operation.DIV:
        return (x, 1 / c, _ZERO) if is_first and c.all() else None
    difference = (x, _ONE, -c) if is_first else (x, -_ONE, c)
    return {Operation.ADD: (x, _ONE, c), Operation.SUB: difference, Operation.MUL: (x, c, _ZERO)}.get(op.operation)


def input_channels(layer: Node) -> Array:
    """The channel that each of a layer's weights multiplies."""
    op, (x, weights) = layer.op, layer.inputs
    assert isinstance(op, Linear)
    axis, numbers = op.filter_axis(weights.type.rank), np.indices(weights.shape, sparse=True)
    filters, depth = weights.shape[0], weights.shape[axis]
    filters_in_group = filters * depth // x.shape[op.filter_axis(x.type.rank)]
    return np.broadcast_to(numbers[0] // filters_in_group * depth + numbers[axis], weights.shape)
