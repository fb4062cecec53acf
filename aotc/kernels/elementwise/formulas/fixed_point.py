"""Quantization of floats to a scale that is a power of two, such as a cell's state has, in integer arithmetic."""

import math
from dataclasses import dataclass
from pathlib import Path

from aotc.kernels.code import Definition, Struct, define
from aotc.ops.conversion import Quantize
from aotc.ops.fixed_point import Rounding


@dataclass(frozen=True, kw_only=True, eq=False)
class FixedPoint(Struct):
    shift: int  # of a mantissa, less its float's biased exponent


def is_a_shift(op: Quantize) -> bool:
    return math.frexp(op.scale)[0] == 0.5 and 2.0**-100 < op.scale < 2.0**100 and op.rounding is Rounding.EVEN


def shifter(op: Quantize) -> tuple[Definition, FixedPoint]:
    """`int32_t function(const aotc_fixed_point *p, float x)`, less the zero point."""
    template = Path(__file__).with_name("fixed_point.c.j2")
    function = define(template, "aotc_to_fixed_point", frame_bytes=0, FixedPoint=FixedPoint)
    return function, FixedPoint(shift=150 + round(math.log2(op.scale)))
