"""Normalisations: with fixed statistics, or with those of the tensor itself."""

import math

from aotc.errors import InputError
from aotc.frontend.composing.composer import axis_within
from aotc.frontend.composing.normalization import group_normalized, scaled_and_shifted
from aotc.frontend.onnx.layer import Layer, converts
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
    return scaled_and_shifted(layer, layer.add(op, x), layer.constant(1), layer.constant(2) if layer.has(2) else None)


@converts("InstanceNormalization", "GroupNormalization", ignoring=["stash_type"])
def group_normalization(layer: Layer) -> Tensor:
    x = layer.floats()
    groups, epsilon = layer.attribute("num_groups", x.shape[1]), layer.attribute("epsilon", 1e-5)
    return group_normalized(layer, x, groups, epsilon, layer.constant(1), layer.constant(2))


@converts("LpNormalization")
def lp_normalization(layer: Layer) -> Tensor:
    x = layer.floats()
    if layer.attribute("p", 2) != 2:
        raise InputError("Only the L2 norm is supported. Divide by a sum of absolute values instead.")
    axis = axis_within(layer.attribute("axis", -1), x.type.rank)
    by_root_mean_square = layer.add(Standardize(axes=(axis,), epsilon=1e-24, centered=False), x)
    return layer.arithmetic(Operation.DIV, by_root_mean_square, math.sqrt(x.shape[axis]))
