"""Reductions, and softmax."""

from dataclasses import replace

from aotc.frontend.onnx.converters.movement import reshaped
from aotc.frontend.onnx.layer import Layer, Operand, axis_within, converts
from aotc.frontend.onnx.reals import Real, Target, accepts, rearranged
from aotc.ir import DType, Shape, Tensor
from aotc.ops.conversion import Dequantize
from aotc.ops.fixed_point import Rounding
from aotc.ops.plain import Function, Operation, Unary
from aotc.ops.reduction import ArgMax, ArgMin, Mean, ReduceMax, ReduceMin, Sum
from aotc.ops.rescaling import BYTES
from aotc.ops.softmax import Softmax

_FINE_PROBABILITY = Target(DType.INT16, 2.0**-16, -(2**15))


def _axes(layer: Layer, rank: int) -> tuple[Shape, bool]:
    """The axes to reduce, and whether they remain."""
    if layer.code.startswith("Global"):
        return tuple(range(2, rank)), True
    axes = layer.integers(1, "axes")
    if not layer.attribute("noop_with_empty_axes", 0):
        axes = axes or tuple(range(rank))
    return tuple(sorted({axis_within(axis, rank) for axis in axes})), bool(layer.attribute("keepdims", 1))


@converts("ReduceSum", "ReduceMean", "GlobalAveragePool")
def summing(layer: Layer) -> Operand:
    x = layer.value()
    axes, keep_dims = _axes(layer, len(x.shape))
    if not axes:
        return x
    op = (Sum if layer.code == "ReduceSum" else Mean)(axes=axes, keep_dims=keep_dims)
    if isinstance(x, Tensor):
        return layer.add(op, x)

    def in_integers(target: Target) -> Tensor | None:
        source = x.narrow_or_finer()
        rescaling = replace(
            op, scale=target.scale, zero_point=target.zero_point, dtype=target.dtype, rounding=Rounding.EVEN
        )
        return layer.add(rescaling, source) if source and accepts(rescaling, source) else None

    # A result that stays float is taken in 16 bits, so that the much larger input need not be converted.
    finely = None
    if x.narrow and x.narrow.type.dtype in BYTES and not x.narrow.is_constant:
        count = op.count(x.narrow.type)
        finely = in_integers(
            Target(DType.INT16, x.narrow.type.scale * (max(count, 128) if layer.code == "ReduceSum" else 1) / 128)
        )
    floats = layer.add(Dequantize(), finely) if finely else layer.add(op, x.floats)
    return Real(layer, floats.shape, lambda: floats, in_integers)


@converts("ReduceL1", "ReduceL2", "ReduceSumSquare")
def norm(layer: Layer) -> Operand:
    x = layer.real()
    terms = layer.standing_for("Abs", x) if layer.code == "ReduceL1" else layer.standing_for("Mul", x, x)
    total = layer.standing_for("ReduceSum", terms, *layer.operands[1:])
    return layer.standing_for("Sqrt", total) if layer.code == "ReduceL2" else total


@converts("ReduceMax", "ReduceMin", "GlobalMaxPool")
def extreme(layer: Layer) -> Operand:
    x = layer.value()
    axes, keep_dims = _axes(layer, len(x.shape))
    op = (ReduceMin if layer.code == "ReduceMin" else ReduceMax)(axes=axes, keep_dims=keep_dims)
    return rearranged(layer, x, lambda tensor: layer.add(op, tensor)) if axes else x


@converts("ArgMax", "ArgMin")
def position(layer: Layer) -> Tensor:
    x, axes, keep_dims = layer.value(), (layer.attribute("axis", 0),), bool(layer.attribute("keepdims", 1))
    op = (ArgMax if layer.code == "ArgMax" else ArgMin)(axes=axes, keep_dims=keep_dims, dtype=DType.INT64)
    return layer.add(op, (x.narrow or x.floats) if isinstance(x, Real) else x)


@converts("Softmax", "LogSoftmax")
def softmax(layer: Layer) -> Real:
    x = layer.real()
    axis = axis_within(layer.attribute("axis", 1 if layer.opset < 13 else -1), len(x.shape))
    if layer.opset < 13 and max(x.shape[axis + 1 :], default=1) > 1:  # then it ran over all axes from that one on
        return reshaped(layer, _softmax(layer, reshaped(layer, x, (*x.shape[:axis], -1)), axis), x.shape)
    return _softmax(layer, x, axis)


def _softmax(layer: Layer, x: Real, axis: int) -> Real:
    def in_integers(target: Target) -> Tensor | None:
        op = Softmax(
            axis=axis, dtype=target.dtype, scale=target.scale, zero_point=target.zero_point, rounding=Rounding.EVEN
        )
        fits = layer.code == "Softmax" and x.narrow and x.narrow.type.dtype in BYTES and accepts(op, x.narrow)
        return layer.add(op, x.narrow) if fits and x.narrow else None

    def in_float() -> Tensor:
        if finely := in_integers(_FINE_PROBABILITY):
            return layer.add(Dequantize(), finely)
        below = layer.arithmetic(Operation.SUB, x.floats, layer.add(ReduceMax(axes=(axis,), keep_dims=True), x.floats))
        exponentials = layer.add(Unary(function=Function.EXP), below)
        total = layer.add(Sum(axes=(axis,), keep_dims=True), exponentials)
        if layer.code == "Softmax":
            return layer.arithmetic(Operation.DIV, exponentials, total)
        return layer.arithmetic(Operation.SUB, below, layer.add(Unary(function=Function.LOG), total))

    return Real(layer, x.shape, in_float, in_integers)
