"""Reductions that the IR has no operator for."""

import functools

from aotc.frontend.composing.composer import Composer
from aotc.frontend.composing.movement import sliced
from aotc.frontend.limits import check_count
from aotc.ir import Shape, Tensor
from aotc.ops.plain import Function, Operation, Unary
from aotc.ops.reduction import ReduceMax, Sum

_MOST_FACTORS = 64


def log_sum_exp(layer: Composer, x: Tensor, axes: Shape, keep_dims: bool) -> Tensor:
    greatest = layer.add(ReduceMax(axes=axes, keep_dims=True), x)
    terms = layer.add(Unary(function=Function.EXP), layer.arithmetic(Operation.SUB, x, greatest))
    rest = layer.add(Unary(function=Function.LOG), layer.add(Sum(axes=axes, keep_dims=keep_dims), terms))
    return layer.arithmetic(Operation.ADD, rest, layer.reshape(greatest, rest.shape))


def product_over(layer: Composer, x: Tensor, axes: Shape, keep_dims: bool) -> Tensor:
    """One multiplication for each factor, which suits the few of polynomial features."""
    for axis in axes:
        check_count("factors in a product", x.shape[axis], _MOST_FACTORS)
        factors = [sliced(layer, x, {axis: range(index, index + 1)}) for index in range(x.shape[axis])]
        x = functools.reduce(functools.partial(layer.arithmetic, Operation.MUL), factors)
    return x if keep_dims else layer.reshape(x, tuple(n for axis, n in enumerate(x.shape) if axis not in axes))
