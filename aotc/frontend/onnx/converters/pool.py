"""Pools over a sliding window. Global ones are reductions."""

from aotc.errors import InputError
from aotc.frontend.composing.composer import is_float
from aotc.frontend.composing.pool import average_pool_of, max_pool_of, rounded_up
from aotc.frontend.onnx.converters.window import read_window
from aotc.frontend.onnx.layer import MICROSOFT, Layer, converts
from aotc.ir import Shape, Tensor
from aotc.ops.conversion import Dequantize
from aotc.ops.movement import Reinterpret
from aotc.ops.window import Window
from aotc.quantize.reals import Target


@converts("MaxPool", ignoring=["storage_order"])
def max_pool(layer: Layer) -> Tensor:
    x = layer.tensor()
    window = _rounded_up(layer, read_window(layer, x.shape[2:]), x.shape[2:])
    op = max_pool_of(window)
    if is_float(x) or not op.dilations:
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
    return layer.add(average_pool_of(window, counted if layer.attribute("count_include_pad", 0) else ()), x)


def _rounded_up(layer: Layer, window: Window, spatial: Shape) -> Window:
    return rounded_up(window, spatial) if layer.attribute("ceil_mode", 0) else window
