"""Layers on one element at a time."""

import numpy as np

from aotc.frontend.composing.composer import Composer, is_float
from aotc.frontend.composing.movement import alike, broadcast
from aotc.ir import DType, Tensor
from aotc.ops.conversion import Cast, Dequantize
from aotc.ops.movement import Reinterpret
from aotc.ops.plain import Compare, Relation, Select
from aotc.ops.rescaling import NARROW
from aotc.ops.tail import Clamp, Relu


def clipped(layer: Composer, x: Tensor, low: float, high: float) -> Tensor:
    low = min(low, high)
    if not is_float(x):
        least, greatest = limits = x.type.dtype.limits
        low, high = (int(max(least, min(bound, greatest))) for bound in (low, high))
        return x if (low, high) == limits else layer.add(Clamp(low=low, high=high), x)
    if high == np.inf and low in (0, -np.inf):
        return x if low else layer.add(Relu(), x)
    return layer.add(Clamp(low=low, high=high), x)


def chosen(layer: Composer, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    if (data := condition.data) is not None and (data == data.flat[0]).all():
        return broadcast(layer, a if data.flat[0] else b, np.broadcast_shapes(condition.shape, a.shape, b.shape))
    return layer.add(Select(), condition, *alike(layer, [a, b]))


def negated(layer: Composer, x: Tensor) -> Tensor:
    return layer.add(Compare(relation=Relation.EQUAL), x, Tensor.constant("false", np.array(False)))


def cast(layer: Composer, x: Tensor, dtype: DType) -> Tensor:
    if dtype is x.type.dtype:
        return x
    if dtype is DType.FLOAT32 and x.type.dtype in NARROW:
        return layer.add(Dequantize(), layer.add(Reinterpret(scale=1.0), x))
    return layer.add(Cast(dtype=dtype), x)
