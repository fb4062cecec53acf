"""Normalisations: with fixed statistics, or with those of the tensor itself."""

import math

from aotc.errors import InputError
from aotc.frontend.onnx.layer import Layer, axis_within, converts
from aotc.ir import Tensor
from aotc.ops.plain import Operation
from aotc.ops.standardization import BatchNorm, Standardize


@converts("BatchNormalization", ignoring=["momentum"])
def batch_normalization(layer: Layer) -> Tensor:
    return layer.add(BatchNorm(axis=1, epsilon=layer.attribute("epsilon", 1e-5)), *map(layer.floats, range(5)))


@converts("LayerNormalization", "RMSNormalization", ignoring=["stash_type"])
def layer_normalization(layer: Layer) -> Tensor:
    x = layer.floats()
    axes = tuple(range(axis_within(layer.attribute("axis", -1), x.type.rank), x.type.rank))
    op = Standardize(axes=axes, epsilon=layer.attribute("epsilon", 1e-5), centered=layer.code == "LayerNormalization")
    result = layer.arithmetic(Operation.MUL, layer.add(op, x), layer.constant(1))
    return layer.arithmetic(Operation.ADD, result, layer.constant(2)) if layer.has(2) else result


@converts("InstanceNormalization", "GroupNormalization", ignoring=["stash_type"])
def group_normalization(layer: Layer) -> Tensor:
    x = layer.floats()
    batch, channels, *spatial = x.shape
    grouped = layer.reshape(x, (batch, layer.attribute("num_groups", channels), -1, *spatial))
    op = Standardize(axes=tuple(range(2, grouped.type.rank)), epsilon=layer.attribute("epsilon", 1e-5))
    result = layer.reshape(layer.add(op, grouped), x.shape)
    for operation, constant in (Operation.MUL, layer.constant(1)), (Operation.ADD, layer.constant(2)):
        by_channel = constant.repeat(channels // constant.size).reshape(-1, *[1] * len(spatial))
        result = layer.arithmetic(operation, result, by_channel)
    return result


@converts("LpNormalization")
def lp_normalization(layer: Layer) -> Tensor:
    x = layer.floats()
    if layer.attribute("p", 2) != 2:
        raise InputError("Only the L2 norm is supported. Divide by a sum of absolute values instead.")
    axis = axis_within(layer.attribute("axis", -1), x.type.rank)
    by_root_mean_square = layer.add(Standardize(axes=(axis,), epsilon=1e-24, centered=False), x)
    return layer.arithmetic(Operation.DIV, by_root_mean_square, math.sqrt(x.shape[axis]))
