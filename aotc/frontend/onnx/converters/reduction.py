"""Reductions, and softmax."""

from aotc.frontend.composing.composer import axis_within
from aotc.frontend.composing.reduction import log_sum_exp, product_over
from aotc.frontend.onnx.layer import Layer, converts
from aotc.ir import DType, Shape, Tensor
from aotc.ops.reduction import ArgMax, ArgMin, Mean, ReduceMax, ReduceMin, Sum
from aotc.ops.scan import CumSum
from aotc.ops.softmax import LogSoftmax, Softmax


def _axes(layer: Layer, rank: int) -> tuple[Shape, bool]:
    """The axes to reduce, and whether they remain."""
    if layer.code.startswith("Global"):
        return tuple(range(2, rank)), True
    axes = layer.integers(1, "axes")
    if not layer.attribute("noop_with_empty_axes", 0):
        axes = axes or tuple(range(rank))
    return tuple(sorted({axis_within(axis, rank) for axis in axes})), bool(layer.attribute("keepdims", 1))


@converts("ReduceSum", "ReduceMean", "GlobalAveragePool")
def summing(layer: Layer) -> Tensor:
    x = layer.tensor()
    axes, keep_dims = _axes(layer, len(x.shape))
    op = (Sum if layer.code == "ReduceSum" else Mean)(axes=axes, keep_dims=keep_dims)
    return layer.add(op, x) if axes else x


@converts("ReduceL1", "ReduceL2", "ReduceSumSquare")
def norm(layer: Layer) -> Tensor:
    x = layer.floats()
    terms = layer.standing_for("Abs", x) if layer.code == "ReduceL1" else layer.standing_for("Mul", x, x)
    total = layer.standing_for("ReduceSum", terms, *layer.operands[1:])
    return layer.standing_for("Sqrt", total) if layer.code == "ReduceL2" else total


@converts("ReduceLogSum", "ReduceLogSumExp")
def log_of_sum(layer: Layer) -> Tensor:
    x, axes = layer.floats(), layer.operands[1:]
    if layer.code == "ReduceLogSum":
        return layer.standing_for("Log", layer.standing_for("ReduceSum", x, *axes))
    return log_sum_exp(layer, x, *_axes(layer, x.type.rank))


@converts("ReduceProd")
def product(layer: Layer) -> Tensor:
    x = layer.tensor()
    return product_over(layer, x, *_axes(layer, x.type.rank))


@converts("ReduceMax", "ReduceMin", "GlobalMaxPool")
def extreme(layer: Layer) -> Tensor:
    x = layer.tensor()
    axes, keep_dims = _axes(layer, len(x.shape))
    op = (ReduceMin if layer.code == "ReduceMin" else ReduceMax)(axes=axes, keep_dims=keep_dims)
    return layer.add(op, x) if axes else x


@converts("CumSum")
def running_total(layer: Layer) -> Tensor:
    x, (axis,) = layer.floats(), layer.integers(1)
    exclusive, reverse = (bool(layer.attribute(name, 0)) for name in ("exclusive", "reverse"))
    return layer.add(CumSum(axis=axis_within(axis, x.type.rank), exclusive=exclusive, reverse=reverse), x)


@converts("ArgMax", "ArgMin")
def position(layer: Layer) -> Tensor:
    x, axes, keep_dims = layer.tensor(), (layer.attribute("axis", 0),), bool(layer.attribute("keepdims", 1))
    op = (ArgMax if layer.code == "ArgMax" else ArgMin)(axes=axes, keep_dims=keep_dims, dtype=DType.INT64)
    return layer.add(op, x)


@converts("Softmax", "LogSoftmax")
def softmax(layer: Layer) -> Tensor:
    x = layer.floats()
    axis = axis_within(layer.attribute("axis", 1 if layer.opset < 13 else -1), len(x.shape))
    op = (Softmax if layer.code == "Softmax" else LogSoftmax)(axis=axis)
    if layer.opset < 13 and max(x.shape[axis + 1 :], default=1) > 1:  # then it ran over all axes from that one on
        return layer.reshape(layer.add(op, layer.reshape(x, (*x.shape[:axis], -1))), x.shape)
    return layer.add(op, x)
