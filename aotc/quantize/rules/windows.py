"""Pools, resizes and grid samples."""

import functools
import itertools
import math
from dataclasses import replace

from aotc.errors import InputError
from aotc.ir import DType, Tensor
from aotc.ops.fixed_point import Rounding
from aotc.ops.movement import Pad, Slice
from aotc.ops.plain import Maximum
from aotc.ops.pool import AveragePool, MaxPool
from aotc.ops.resample import GridSample, Interpolation, Resize, Snap
from aotc.ops.window import Layout
from aotc.quantize.reals import Emitter, Real, Target, blended, rearranged
from aotc.quantize.rule import Operand, folds
from aotc.quantize.rules.movement import pick

_MOST_TAPS = 4096


@folds(MaxPool)
def max_pool(emitter: Emitter, op: MaxPool, x: Real) -> Real:
    def pool(tensor: Tensor) -> Tensor:
        if max(op.window.dilations) == 1:
            return emitter.add(replace(op, dilations=()), tensor)
        return emitter.add(op, tensor) if tensor.type.dtype is DType.FLOAT32 else _greatest_of_taps(emitter, op, tensor)

    return rearranged(emitter, x, pool)


def _greatest_of_taps(emitter: Emitter, op: MaxPool, x: Tensor) -> Tensor:
    window, layout = op.window, op.layout
    if math.prod(window.size) > _MOST_TAPS:
        raise InputError(f"A dilated max pool of integers has a limit of {_MOST_TAPS} positions. Shrink it.")
    shape = layout.shape(x.shape[0], window.positions(layout.spatial(x.shape)), layout.channels(x.shape))
    if any(map(any, window.padding)):
        padding = ((0, 0), *window.padding, (0, 0)) if layout is Layout.NHWC else ((0, 0), (0, 0), *window.padding)
        x = emitter.add(Pad(padding=padding, value=x.type.dtype.limits[0]), x)
    starts = itertools.product(*map(range, [0] * len(window.size), window.extent, window.dilations))
    steps = layout.shape(1, window.strides, 1)
    taps = (emitter.add(Slice(starts=layout.shape(0, start, 0), shape=shape, steps=steps), x) for start in starts)
    return functools.reduce(functools.partial(emitter.add, Maximum()), taps)


@folds(AveragePool)
def average_pool(emitter: Emitter, op: AveragePool, x: Real) -> Real:
    return _blended(emitter, replace(op, rounding=Rounding.EVEN, ties_up=False), x)


@folds(Resize)
def resize(emitter: Emitter, op: Resize, x: Real) -> Real:
    if op.interpolation is Interpolation.NEAREST:
        return pick(emitter, op, x)
    return _blended(emitter, replace(op, snap=Snap.EVEN), x)


@folds(GridSample)
def grid_sample(emitter: Emitter, op: GridSample, x: Operand, grid: Real) -> Operand:
    return _blended(emitter, op, x, grid) if isinstance(x, Real) else emitter.add(op, x, grid.floats)


def _blended(emitter: Emitter, op: AveragePool | Resize | GridSample, x: Real, *grid: Real) -> Real:
    def blend(image: Tensor, target: Target) -> Tensor:
        rescaling = replace(op, scale=target.scale, zero_point=target.zero_point)
        return emitter.add(rescaling, image, *(each.floats for each in grid))

    if source := x.narrow_or_finer():
        return blended(emitter, source, blend)
    return Real.of_floats(emitter, emitter.add(op, x.floats, *(each.floats for each in grid)))
