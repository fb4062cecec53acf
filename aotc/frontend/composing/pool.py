"""Pools of NCHW images."""

from dataclasses import replace

from aotc.ir import Shape
from aotc.ops.fixed_point import Rounding
from aotc.ops.pool import AveragePool, MaxPool
from aotc.ops.window import Layout, Padding, Window


def max_pool_of(window: Window) -> MaxPool:
    dilations = window.dilations if max(window.dilations) > 1 else ()
    return MaxPool(
        size=window.size, strides=window.strides, dilations=dilations, padding=window.padding, layout=Layout.NCHW
    )


def average_pool_of(window: Window, counted_padding: Padding) -> AveragePool:
    return AveragePool(
        size=window.size,
        strides=window.strides,
        padding=window.padding,
        counted_padding=counted_padding if any(map(any, counted_padding)) else (),
        layout=Layout.NCHW,
        rounding=Rounding.EVEN,
    )


def rounded_up(window: Window, spatial: Shape) -> Window:
    """In ceil mode, a last window that starts inside the input may hang over its padding."""
    padding = []
    for axis, positions in enumerate(window.positions(spatial)):
        (before, after), stride = window.padding[axis], window.strides[axis]
        overhang = positions * stride + window.extent[axis] - (before + spatial[axis] + after)
        is_partial = overhang < stride and positions * stride < before + spatial[axis]
        padding.append((before, after + overhang * is_partial))
    return replace(window, padding=tuple(padding))
