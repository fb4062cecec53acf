"""Reductions."""

from aotc.errors import InputError
from aotc.frontend.tflite.layer import Layer, converts
from aotc.ir import Shape, Tensor
from aotc.ops.reduction import ArgMax, ArgMin, Mean, ReduceMax, ReduceMin, Sum
from aotc.ops.rescaling import NARROW


@converts("MEAN", "SUM")
def mean_or_sum(layer: Layer) -> Tensor:
    x, op, keep_dims = layer.input(), Mean if layer.code == "MEAN" else Sum, bool(layer.option("keep_dims"))
    axes = _axes(layer)
    if not axes:  # it still requantizes
        x, axes, keep_dims = layer.reshape(x, (*x.shape, 1)), (-1,), False
    if x.type.dtype not in NARROW:
        return layer.as_declared(layer.add(op(axes=axes, keep_dims=keep_dims), x))
    output = layer.output_quant()
    reduction = op(axes=axes, keep_dims=keep_dims, scale=output.scale, zero_point=output.zero_point)
    return layer.as_declared(layer.add(reduction, x))


@converts("REDUCE_MAX", "REDUCE_MIN", "REDUCE_ANY", "REDUCE_ALL")
def extreme(layer: Layer) -> Tensor:
    op = ReduceMax if layer.code in ("REDUCE_MAX", "REDUCE_ANY") else ReduceMin
    x, axes, keep_dims = layer.input(), _axes(layer), bool(layer.option("keep_dims"))
    return layer.as_declared(layer.add(op(axes=axes, keep_dims=keep_dims), x) if axes else x)


@converts("ARG_MAX", "ARG_MIN", ignoring=["output_type"])  # the tensor's own type decides
def extreme_position(layer: Layer) -> Tensor:
    op = ArgMax if layer.code == "ARG_MAX" else ArgMin
    return layer.add(op(axes=_axes(layer), dtype=layer.output().dtype), layer.input())


def _axes(layer: Layer) -> Shape:
    """TFLite allows an axis to be named twice."""
    axes, rank = layer.integers(1), layer.input().type.rank
    if rank and not all(-rank <= axis < rank for axis in axes):
        raise InputError(f"Its axes {list(axes)} are not all among its input's {rank}.")
    return tuple(sorted({axis % rank for axis in axes})) if rank else ()
