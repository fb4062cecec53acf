"""Pools over a sliding window. Global ones are reductions."""

from dataclasses import replace

from aotc.errors import InputError
from aotc.frontend.onnx.converters.window import read_window
from aotc.frontend.onnx.layer import MICROSOFT, Layer, converts, is_float
from aotc.ir import Shape, Tensor
from aotc.ops.conversion import Dequantize
from aotc.ops.fixed_point import Rounding
from aotc.ops.movement import Reinterpret
from aotc.ops.pool import AveragePool, MaxPool
from aotc.ops.window import Layout, Window
from aotc.quantize.reals import Target


@converts("MaxPool", ignoring=["storage_order"])
def max_pool(layer: Layer) -> Tensor:
    x = layer.tensor()
    window = _rounded_up(layer, read_window(layer, x.shape[2:]), x.shape[2:])
    op = MaxPool(size=window.size, strides=window.strides, padding=window.padding, layout=Layout.NCHW)
    if max(window.dilations) == 1:
        return layer.add(op, x)
    op = replace(op, dilations=window.dilations)
    if is_float(x):
        return layer.add(op, x)
    # Only floats are pooled with gaps. The pair around them is folded away.
    x = x if x.type.quant else layer.add(Reinterpret(scale=1.0), x)
    return layer.add(Target.of(x).quantize, layer.add(op, layer.add(Dequantize(), x)))


@converts("AveragePool")
def average_pool(layer: Layer) -> Tensor:
    x = layer.floats()
    explicit = read_window(layer, x.shape[2:])
    if max(explicit.dilations) > 1:
        raise InputError("Dilated average pools are not supported. Use a depthwise convolution.")
    window = _rounded_up(layer, explicit, x.shape[2:])
    # ONNX Runtime's own quantized pool also counts what hangs over in ceil mode.
    counted = window.padding if layer.operator.startswith(MICROSOFT) else explicit.padding
    counts_padding = layer.attribute("count_include_pad", 0) and any(map(any, counted))
    op = AveragePool(
        size=window.size,
        strides=window.strides,
        padding=window.padding,
        counted_padding=counted if counts_padding else (),
        layout=Layout.NCHW,
        rounding=Rounding.EVEN,
    )
    return layer.add(op, x)


def _rounded_up(layer: Layer, window: Window, spatial: Shape) -> Window:
    """In ceil mode, a last window that starts inside the input may hang over its padding."""
    if not layer.attribute("ceil_mode", 0):
        return window
    padding = []
    for axis, positions in enumerate(window.positions(spatial)):
        (before, after), stride = window.padding[axis], window.strides[axis]
        overhang = positions * stride + window.extent[axis] - (before + spatial[axis] + after)
        is_partial = overhang < stride and positions * stride < before + spatial[axis]
        padding.append((before, after + overhang * is_partial))
    return replace(window, padding=tuple(padding))
