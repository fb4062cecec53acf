"""Pools over a sliding window. Global ones are reductions."""

import functools
import itertools
import math
from dataclasses import replace

import numpy as np

from aotc.errors import InputError
from aotc.frontend.limits import check_count
from aotc.frontend.onnx.bounds import Samples
from aotc.frontend.onnx.converters.window import read_window
from aotc.frontend.onnx.layer import MICROSOFT, Layer, Operand, converts
from aotc.frontend.onnx.reals import Real, Target, blended, rearranged
from aotc.ir import DType, Shape, Tensor
from aotc.ops.fixed_point import Rounding
from aotc.ops.movement import Pad, Slice
from aotc.ops.plain import Maximum
from aotc.ops.pool import AveragePool, MaxPool
from aotc.ops.window import Layout, Window

_MOST_TAPS = 4096


@converts("MaxPool", ignoring=["storage_order"])
def max_pool(layer: Layer) -> Operand:
    x = layer.value()
    window = _rounded_up(layer, read_window(layer, x.shape[2:]), x.shape[2:])

    def pool(tensor: Tensor) -> Tensor:
        if tensor.type.dtype is DType.FLOAT32 or max(window.dilations) > 1:
            return _greatest_of_taps(layer, tensor, window)
        op = MaxPool(size=window.size, strides=window.strides, padding=window.padding, layout=Layout.NCHW)
        return layer.add(op, tensor)

    return rearranged(layer, x, pool)


def _greatest_of_taps(layer: Layer, x: Tensor, window: Window) -> Tensor:
    check_count("positions in a max pool that is dilated or in float", math.prod(window.size), _MOST_TAPS)
    shape = (*x.shape[:2], *window.positions(x.shape[2:]))
    if any(map(any, window.padding)):
        least = _float_below(layer, x) if x.type.dtype is DType.FLOAT32 else x.type.dtype.limits[0]
        x = layer.add(Pad(padding=((0, 0), (0, 0), *window.padding), value=least), x)
    starts = itertools.product(*map(range, [0] * len(window.size), window.extent, window.dilations))
    taps = (layer.add(Slice(starts=(0, 0, *start), shape=shape, steps=(1, 1, *window.strides)), x) for start in starts)
    return functools.reduce(functools.partial(layer.add, Maximum()), taps)


def _float_below(layer: Layer, x: Tensor) -> float:
    """Finite if possible, so that the pool's range stays known."""
    reach = 2 * Samples(layer.builder).greatest_magnitude(x)
    return -float(np.float32(reach)) if reach < 1e30 else -np.inf


@converts("AveragePool")
def average_pool(layer: Layer) -> Real:
    x = layer.real()
    explicit = read_window(layer, x.shape[2:])
    if max(explicit.dilations) > 1:
        raise InputError("Dilated average pools are not supported. Use a depthwise convolution.")
    window = _rounded_up(layer, explicit, x.shape[2:])
    # ONNX Runtime's own quantized pool also counts what hangs over in ceil mode.
    counted = window.padding if layer.operator.startswith(MICROSOFT) else explicit.padding
    counts_padding = layer.attribute("count_include_pad", 0) and any(map(any, counted))

    def pool(tensor: Tensor, target: Target) -> Tensor:
        op = AveragePool(
            size=window.size,
            strides=window.strides,
            padding=window.padding,
            counted_padding=counted if counts_padding else (),
            layout=Layout.NCHW,
            rounding=Rounding.EVEN,
            scale=target.scale,
            zero_point=target.zero_point,
        )
        return layer.add(op, tensor)

    return blended(layer, x, pool)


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
