"""Normalisations: with fixed statistics, or with those of the tensor itself."""

import math

import numpy as np

from aotc.errors import InputError
from aotc.frontend.onnx.affine import affine
from aotc.frontend.onnx.converters.movement import reshaped
from aotc.frontend.onnx.layer import Layer, Operand, axis_within, converts
from aotc.frontend.onnx.reals import Real, accepts
from aotc.ir import Array, Shape, Tensor
from aotc.ops.movement import Reshape
from aotc.ops.plain import Function, Operation, Unary
from aotc.ops.reduction import Mean
from aotc.ops.standardization import Standardize


@converts("BatchNormalization", ignoring=["momentum"])
def batch_normalization(layer: Layer) -> Real:
    x = layer.real()
    gains, offsets, mean, variance = (_by_channel(layer.constant(index), x) for index in range(1, 5))
    gains = gains / np.sqrt(variance + layer.attribute("epsilon", 1e-5))
    return affine(layer, x, gains, offsets - mean * gains)


def _by_channel(constant: Array, x: Real) -> Array:
    return constant.astype(np.float64).reshape(-1, *[1] * (len(x.shape) - 2))


@converts("LayerNormalization", "RMSNormalization", ignoring=["stash_type"])
def layer_normalization(layer: Layer) -> Operand:
    x = layer.real()
    axes = tuple(range(axis_within(layer.attribute("axis", -1), len(x.shape)), len(x.shape)))
    op = Standardize(axes=axes, epsilon=layer.attribute("epsilon", 1e-5), centered=layer.code == "LayerNormalization")
    offsets = layer.constant(2) if layer.has(2) else np.zeros(())
    return affine(layer, _standardized(layer, x, op), layer.constant(1), offsets)


@converts("InstanceNormalization", "GroupNormalization", ignoring=["stash_type"])
def group_normalization(layer: Layer) -> Operand:
    x = layer.real()
    gains, offsets, groups = layer.constant(1), layer.constant(2), layer.attribute("num_groups", x.shape[1])
    # PyTorch flattens each group, which hides the channel axis from layout conversion.
    image = _before_grouping(layer, x)
    grouped = (x.shape[0], groups, image.shape[1] // groups, *image.shape[2:])
    op = Standardize(axes=tuple(range(2, len(grouped))), epsilon=layer.attribute("epsilon", 1e-5))
    result = reshaped(layer, _standardized(layer, reshaped(layer, image, grouped), op), x.shape)
    gains, offsets = (_by_channel(each.repeat(x.shape[1] // each.size), x) for each in (gains, offsets))
    return affine(layer, result, gains, offsets)


def _before_grouping(layer: Layer, x: Real) -> Real:
    node = layer.builder.producers.get(x.narrow) if x.narrow else None
    if not node or not isinstance(node.op, Reshape):
        return x
    shape = node.inputs[0].shape
    is_grouping = len(shape) > len(x.shape) and shape[0] == x.shape[0] and shape[1] % x.shape[1] == 0
    return Real.of_stored(layer, node.inputs[0]) if is_grouping else x


@converts("LpNormalization")
def lp_normalization(layer: Layer) -> Operand:
    x = layer.real()
    if layer.attribute("p", 2) != 2:
        raise InputError("Only the L2 norm is supported. Divide by a sum of absolute values instead.")
    axes: Shape = (axis_within(layer.attribute("axis", -1), len(x.shape)),)
    by_root_mean_square = _standardized(layer, x, Standardize(axes=axes, epsilon=1e-24, centered=False))
    return affine(layer, by_root_mean_square, np.array(1 / math.sqrt(x.shape[axes[0]])), np.zeros(()))


def _standardized(layer: Layer, x: Real, op: Standardize) -> Real:
    if x.narrow and accepts(op, x.narrow):
        return Real.of_stored(layer, layer.add(op, x.narrow))
    mean, floats = Mean(axes=op.axes, keep_dims=True), x.floats
    if op.centered:
        floats = layer.arithmetic(Operation.SUB, floats, layer.add(mean, floats))
    variance = layer.add(mean, layer.add(Unary(function=Function.SQUARE), floats))
    epsilon = Tensor.constant("epsilon", np.array(op.epsilon, np.float32))
    inverse = layer.add(Unary(function=Function.RSQRT), layer.arithmetic(Operation.ADD, variance, epsilon))
    return Real.of_floats(layer, layer.arithmetic(Operation.MUL, floats, inverse))
