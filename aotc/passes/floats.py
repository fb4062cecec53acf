"""Brings float layers into the form that their kernels fuse: a sum of products, a bias, and clamps."""

import math
from typing import cast

import numpy as np

from aotc.ir import Array, DType, Graph, Node, Tensor
from aotc.ops.linear import Dense, Linear
from aotc.ops.matmul import MatMul
from aotc.ops.plain import Arithmetic, Maximum, Minimum, Operation
from aotc.ops.standardization import BatchNorm
from aotc.ops.tail import BiasAdd, Clamp
from aotc.passes.rewrite import Rewriter, rewrite


def lower_float_layers(graph: Graph) -> Graph:
    """Makes a batch norm a product and a sum, and a matrix product `dense` exactly if its weights are constant."""

    def lower(rewriter: Rewriter, node: Node) -> Tensor | None:
        if len(node.inputs) < 2 or node.inputs[0].type.dtype is not DType.FLOAT32:
            return None
        op, (x, *others), name = node.op, node.inputs, node.outputs[0].name
        if type(op) is BatchNorm and all(each.is_constant for each in others):
            with np.errstate(all="ignore"):
                affine = op.as_affine(x.type.rank, *(each.value.data for each in others))
            for operation, constant in zip((Operation.MUL, Operation.ADD), affine, strict=True):
                x = rewriter.add(Arithmetic(operation=operation), x, _floats(name, constant), name=name)
            return x
        if type(op) is MatMul and (b := others[0]).data is not None and not op.transpose_a:
            if b.type.rank > x.type.rank or math.prod(b.shape[:-2]) > 1:
                return None
            matrix = b.data.reshape(b.shape[-2:])
            return rewriter.add(Dense(), x, _floats(b.name, matrix if op.transpose_b else matrix.T), name=name)
        if type(op) is Dense and not others[0].is_constant and x.type.rank > 1:
            return rewriter.add(MatMul(transpose_b=True), *node.inputs, name=name)
        return None

    return rewrite(graph, lower)


def fold_float_tails(graph: Graph) -> Graph:
    """Folds what scales or shifts each channel of a float layer, as a batch norm does, into its weights and bias.

    The weights are rounded once more, which is within the error bound of the sum. A maximum or a minimum with one
    number after such a layer becomes a clamp.
    """

    def fold(rewriter: Rewriter, node: Node) -> Tensor | None:
        if len(node.inputs) != 2 or node.outputs[0].type.dtype is not DType.FLOAT32:
            return None
        op, (x, constant) = node.op, sorted(node.inputs, key=lambda each: each.is_constant)
        if constant.data is None or x.shape != node.outputs[0].shape or not (layer := _layer_before(rewriter, x)):
            return None
        if type(op) in (Maximum, Minimum) and constant.data.size == 1 and np.isfinite(bound := constant.data.item()):
            low, high = (bound, math.inf) if type(op) is Maximum else (-math.inf, bound)
            return rewriter.add(Clamp(low=low, high=high), x, name=node.output.name)
        if type(op) is Arithmetic and not layer[-1].is_clamp:
            with np.errstate(all="ignore"):
                return _folded(rewriter, layer, node, op.operation, constant)
        return None

    return rewrite(graph, fold)


def _layer_before(rewriter: Rewriter, x: Tensor) -> list[Node]:
    """The sum with constant weights, the biases and the clamps that give this to no other node. Empty if none do."""
    stages: list[Node] = []
    while (node := rewriter.private_producer(x)) and all(each.is_constant for each in node.inputs[1:]):
        stages.insert(0, node)
        if node.op.has_filters:
            return stages
        if not (node.is_clamp or type(node.op) is BiasAdd):
            break
        x = node.inputs[0]
    return []


def _folded(rewriter: Rewriter, layer: list[Node], node: Node, operation: Operation, constant: Tensor) -> Tensor | None:
    (linear, *biases), rank = layer, node.output.type.rank
    (x, weights), axis = linear.inputs, cast(Linear, linear.op).filter_axis(rank)
    shape = (1,) * (rank - constant.type.rank) + constant.shape
    are_biases = all(not each.is_clamp and each.op.bias_axis(each.output.type) == axis for each in biases)
    if not are_biases or shape[axis] != constant.type.elements:
        return None
    values = np.broadcast_to(constant.value.data.ravel().astype(np.float64), weights.shape[0])
    if (affine := _as_affine(operation, values, constant is node.inputs[0])) is None:
        return None
    factors, addends = affine
    scaled = _floats(weights.name, (weights.value.data.T * factors).T)
    bias = _floats("bias", sum(each.inputs[1].value.data for each in biases) * factors + addends)
    if not (np.isfinite(scaled.value.data).all() and np.isfinite(bias.value.data).all()):
        return None
    origins = [name for each in (*layer, node) for name in each.origins]
    sums = rewriter.add(linear.op, x, scaled, name=linear.output.name, origins=origins)
    return rewriter.add(BiasAdd(axis=axis), sums, bias, name=node.output.name, origins=origins)


def _as_affine(operation: Operation, values: Array, is_first: bool) -> tuple[Array, Array] | None:
    """The factors and the addends, if it has them with a constant as its first or its second operand."""
    ones, zeros = np.ones_like(values), np.zeros_like(values)
    return {
        Operation.ADD: (ones, values),
        Operation.SUB: (-ones, values) if is_first else (ones, -values),
        Operation.MUL: (values, zeros),
        Operation.DIV: None if is_first else (1 / values, zeros),
    }.get(operation)


def _floats(name: str, values: Array) -> Tensor:
    with np.errstate(over="ignore"):
        return Tensor.constant(name, np.array(values, np.float32, order="C"))
