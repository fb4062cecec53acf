"""A function of 16-bit elements, as straight pieces that are as short as its curve needs."""

import itertools
from dataclasses import dataclass
from typing import Self

import numpy as np

from aotc.ir import Array, DType, Quant, TensorType, Value, requires
from aotc.ops.elementwise import Elementwise
from aotc.ops.fixed_point import saturate
from aotc.ops.rescaling import NARROW

FRACTION_BITS = 14
MOST_PIECES = 1024
_LEAST, _END = -(2**15), 2**15
_TOLERANCES = (1 / 8, 1 / 4, 1 / 2)  # in steps of the result, before it is rounded


@dataclass(frozen=True, kw_only=True)
class Piecewise(Elementwise):
    """From `starts[i]` on, the result is `(values[i] + slopes[i] * (x - starts[i])) >> 14` steps, saturated."""

    name = "piecewise"
    means_real_numbers = True
    starts: tuple[int, ...]
    values: tuple[int, ...]
    slopes: tuple[int, ...]
    dtype: DType = DType.INT16
    scale: float
    zero_point: int = 0

    @requires("The input is int16 with one scale, and the output has 8 or 16 bits.")
    def _types_fit(self, x: TensorType) -> bool:
        return x.dtype is DType.INT16 and x.is_per_tensor and self.dtype in NARROW

    @requires("`starts` rise from -32,768 within int16. Each piece has a value and a slope, and stays within int32.")
    def _covers_input(self, x: TensorType) -> bool:
        lengths = [end - start for start, end in itertools.pairwise([*self.starts, _END])]
        if self.starts[:1] != (_LEAST,) or min(lengths) < 1 or not len(lengths) == len(self.values) == len(self.slopes):
            return False
        pieces = zip(self.values, self.slopes, lengths, strict=True)
        ends = ((value, slope, slope * (n - 1), value + slope * (n - 1)) for value, slope, n in pieces)
        return all(abs(number) < 2**31 for each in ends for number in each)

    @classmethod
    def through(cls, reals: Array, result: TensorType) -> Self | None:
        """From the real result for each int16, least first. None if it takes too many pieces to be within a step."""
        steps = np.nan_to_num(reals.astype(np.float64) / result.scale, nan=-np.inf)
        least, greatest = (limit - result.zero_point for limit in result.dtype.limits)
        wanted = np.clip(steps, least, greatest) * 2**FRACTION_BITS
        pieces = next(filter(None, (_pieces(wanted, each * 2**FRACTION_BITS) for each in _TOLERANCES)), None)
        if pieces is None:
            return None
        starts, values, slopes = zip(*pieces, strict=True)
        return cls(
            starts=starts,
            values=values,
            slopes=slopes,
            dtype=result.dtype,
            scale=result.scale,
            zero_point=result.zero_point,
        )

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(x.shape, self.dtype, Quant.per_tensor(self.scale, self.zero_point))

    def evaluate(self, x: Value) -> Array:
        starts, values, slopes = (np.array(each, np.int64) for each in (self.starts, self.values, self.slopes))
        piece, stored = np.searchsorted(starts, x.data, side="right") - 1, x.data.astype(np.int64)
        fine = np.asarray(values[piece] + slopes[piece] * (stored - starts[piece]), np.int64)
        return saturate((fine >> FRACTION_BITS) + self.zero_point, self.dtype)


def _pieces(wanted: Array, tolerance: float) -> list[tuple[int, int, int]] | None:
    """Halves each span until a line fits it. A line's errors average to zero, so that no bias builds up."""
    pieces, waiting = list[tuple[int, int, int]](), [(0, len(wanted))]
    while waiting:
        if len(pieces) == MOST_PIECES:
            return None
        start, end = waiting.pop()
        slope = round((wanted[end - 1] - wanted[start]) / max(end - start - 1, 1))
        intercepts = wanted[start:end] - slope * np.arange(end - start)
        value = round(intercepts.mean())
        if np.abs(intercepts - value).max() <= tolerance:
            pieces.append((start + _LEAST, value + (1 << FRACTION_BITS - 1), slope))
        else:
            middle = (start + end) // 2
            waiting += [(middle, end), (start, middle)]
    return pieces
