"""Quantization of floats to 8 bits in integer arithmetic, which on a core with no FPU is many times faster."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from aotc.ir import Array, DType, TensorType, Value
from aotc.kernels.code import Definition, Int32s, Struct, define
from aotc.ops.conversion import Quantize


@dataclass(frozen=True, kw_only=True, eq=False)
class Quantizer(Struct):
    thresholds: Int32s  # the bits of the least float that is n + 1 steps from zero
    greatest: int  # the last of them
    reciprocal: int  # the top 15 bits of 1 / scale
    shift: int


def can_use_thresholds(op: Quantize) -> bool:
    return op.dtype.size == 1 and 2.0**-100 < op.scale < 2.0**100


def quantizer(op: Quantize, steps: int) -> tuple[Definition, Quantizer]:
    """`int32_t function(const aotc_quantizer *q, float x)`, less the zero point, for up to `steps` either way."""
    bounds = thresholds(op, max(steps, 1))
    fraction, exponent = math.frexp(1 / op.scale)
    parameters = Quantizer(
        thresholds=bounds, greatest=int(bounds[-1]), reciprocal=int(fraction * 2**15), shift=156 - exponent
    )
    template = Path(__file__).with_name("quantizer.c.j2")
    return define(template, "aotc_quantize_byte", frame_bytes=0, Quantizer=Quantizer), parameters


def thresholds(op: Quantize, steps: int) -> Array:
    """Each is within a few floats of its tie, and the reference says which."""
    levels = np.arange(steps)[:, None]
    candidates = ((levels + 0.5) * op.scale).astype(np.float32).view(np.int32) + np.arange(-8, 9, dtype=np.int32)
    floats = Value(TensorType(candidates.shape, DType.FLOAT32), candidates.view(np.float32))
    reached = replace(op, dtype=DType.INT16, zero_point=0).evaluate(floats) > levels
    return np.take_along_axis(candidates, reached.argmax(1)[:, None], 1).ravel()
