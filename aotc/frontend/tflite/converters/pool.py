"""Pools."""

from aotc.frontend.tflite.converters.window import read_window
from aotc.frontend.tflite.layer import Layer, converts
from aotc.ir import Tensor
from aotc.ops.pool import AveragePool, MaxPool


@converts("AVERAGE_POOL_2D", "MAX_POOL_2D")
def pool_2d(layer: Layer) -> Tensor:
    x = layer.input()
    window = read_window(layer, x, (layer.option("filter_height"), layer.option("filter_width")))
    pool = MaxPool if layer.code == "MAX_POOL_2D" else AveragePool
    return layer.activate(layer.add(pool(size=window.size, strides=window.strides, padding=window.padding), x))
