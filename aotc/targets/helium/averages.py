"""Averages as staircases, so that they end as convolutions do."""

from typing import NamedTuple

import numpy as np

from aotc.ir import TensorType
from aotc.kernels.contract import require
from aotc.kernels.requantize.rescaler import Bounds
from aotc.kernels.streamed.rescaling import uniform_staircase
from aotc.ops.fixed_point import Multiplier, Rounding
from aotc.ops.pool import AveragePool
from aotc.targets.helium.scaling import Scaling

_MAX_DIVISOR = 2047  # beyond it, a 31-bit reciprocal could take a sum of bytes past a tie


class Average(NamedTuple):
    """The scaling applies to the sum of the stored values less `origin`."""

    origin: int
    scaling: Scaling


def sum_bounds(count: int, origin: int) -> Bounds:
    return (-128 - origin) * count, (127 - origin) * count


def pool_average(op: AveragePool, x: TensorType, output: TensorType, count: int, clamp: Bounds) -> Average:
    """For windows that all divide by `count`."""
    if op.rounding is Rounding.EVEN:
        origin, zero_point, multiplier = x.zero_point, output.zero_point, op.multiplier(x, count)
    else:
        # A reciprocal that is a little too large takes ties away from zero, which is up if no sum is negative.
        require(1 < count <= _MAX_DIVISOR, "A reciprocal divides exactly.")
        origin = zero_point = -128 * op.ties_up
        multiplier = Multiplier(np.array(2**31 // count + 1), np.array(0))
    stairs = uniform_staircase(multiplier, op.rounding, sum_bounds(count, origin), zero_point, clamp)
    return Average(origin, Scaling(stairs))
