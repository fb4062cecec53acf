"""Reductions, and softmax."""

import math

from aotc.errors import InputError
from aotc.frontend.composing.composer import axis_within, is_float
from aotc.frontend.composing.reduction import log_sum_exp, product_over
from aotc.frontend.pt2.converters.elementwise import apply, power
from aotc.frontend.pt2.layer import Dims, Layer, axes_of, converts
from aotc.ir import DType, Tensor
from aotc.ops.plain import Operation
from aotc.ops.reduction import ArgMax, ArgMin, Mean, ReduceMax, ReduceMin, Reduction, Sum
from aotc.ops.scan import CumSum
from aotc.ops.softmax import LogSoftmax, Softmax


def _reduced(layer: Layer, kind: type[Reduction], x: Tensor, dim: Dims, keepdim: bool) -> Tensor:
    return layer.add(kind(axes=axes_of(x, dim), keep_dims=keepdim), x) if x.shape else x


@converts("sum")
def total(layer: Layer, x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return _reduced(layer, Sum, x if is_float(x) else layer.tensor(x, DType.INT32), dim, keepdim)


@converts("mean")
def mean(layer: Layer, x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return _reduced(layer, Mean, layer.tensor(x), dim, keepdim)


@converts("amax", "amin", "max.default", "min.default")
def extreme(layer: Layer, x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return _reduced(layer, ReduceMax if "max" in layer.operator else ReduceMin, x, dim, keepdim)


@converts("any", "all")
def quantifier(layer: Layer, x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return _reduced(
        layer, ReduceMax if layer.operator == "any" else ReduceMin, layer.tensor(x, DType.BOOL), dim, keepdim
    )


@converts("argmax", "argmin")
def position(layer: Layer, x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    kind = ArgMax if "max" in layer.operator else ArgMin
    if dim is None:
        return layer.reshape(position(layer, layer.reshape(x, (-1,)), 0), (1,) * x.type.rank * keepdim)
    return layer.add(kind(axes=axes_of(x, dim), keep_dims=keepdim, dtype=DType.INT64), x)


@converts("max.dim", "min.dim")
def extreme_and_position(layer: Layer, x: Tensor, dim: int, keepdim: bool = False) -> list[Tensor]:
    return [extreme(layer, x, dim, keepdim), position(layer, x, dim, keepdim)]


@converts("var", "std", "var_mean", "std_mean")
def variance(
    layer: Layer,
    x: Tensor,
    *,
    dim: Dims = None,
    unbiased: bool = True,
    correction: float | None = None,
    keepdim: bool = False,
) -> list[Tensor]:
    centre, count = mean(layer, x, dim, True), math.prod(x.shape[axis] for axis in axes_of(x, dim))
    squares = total(layer, apply(layer, "square", layer.arithmetic(Operation.SUB, x, centre)), dim, keepdim)
    result = layer.arithmetic(Operation.DIV, squares, max(count - (unbiased if correction is None else correction), 0))
    return [apply(layer, "sqrt", result) if "std" in layer.operator else result, layer.reshape(centre, result.shape)]


@converts("linalg_vector_norm", "norm")
def norm(layer: Layer, x: Tensor, p: float | None = 2, dim: Dims = None, keepdim: bool = False) -> Tensor:
    p = 2 if p is None else p
    if p == 0:
        raise InputError("The norm of order 0 is not supported. Sum a comparison with 0.")
    magnitudes = x if p == 2 else apply(layer, "abs", x)
    if math.isinf(p):
        return _reduced(layer, ReduceMax if p > 0 else ReduceMin, magnitudes, dim, keepdim)
    return power(layer, total(layer, power(layer, magnitudes, p), dim, keepdim), 1 / p)


@converts("_weight_norm", "_weight_norm_interface")
def weight_norm(layer: Layer, v: Tensor, g: Tensor, dim: int = 0) -> Tensor:
    lengths = norm(layer, v, 2, tuple(axis for axis in range(v.type.rank) if axis != dim), keepdim=True)
    return layer.arithmetic(Operation.MUL, v, layer.arithmetic(Operation.DIV, g, lengths))


@converts("logsumexp")
def log_of_sum(layer: Layer, x: Tensor, dim: Dims, keepdim: bool = False) -> Tensor:
    return log_sum_exp(layer, x, axes_of(x, dim), keepdim)


@converts("prod")
def product(layer: Layer, x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return product_over(layer, x, axes_of(x, dim), keepdim)


@converts("cumsum")
def running_total(layer: Layer, x: Tensor, dim: int) -> Tensor:
    return layer.add(CumSum(axis=axis_within(dim, x.type.rank)), layer.tensor(x))


@converts("softmax", "_softmax", "_safe_softmax", "log_softmax", "_log_softmax")
def softmax(layer: Layer, x: Tensor, dim: int) -> Tensor:
    return layer.add((LogSoftmax if "log" in layer.operator else Softmax)(axis=axis_within(dim, x.type.rank)), x)
