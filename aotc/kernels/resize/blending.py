"""A resize as whole weights along each axis, and the way from their totals to the results."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from aotc.ir import Array, DType
from aotc.kernels.code import Int32s, Struct
from aotc.kernels.contract import Job, Stages, require
from aotc.kernels.requantize.staircase import Staircase, uniform_staircase
from aotc.ops.fixed_point import Multiplier, Rounding
from aotc.ops.resample import Interpolation, Resize, Snap, Taps, blend_bits, weight_bits
from aotc.ops.window import Layout

SIGN_BIT = 31
HALFWORD_BITS = 8  # the fraction of a blend of bytes that fits a halfword


@dataclass(frozen=True, kw_only=True, eq=False)
class BlendParams(Struct):
    rows: Int32s  # for each output row, the input rows and then their weights
    columns: Int32s  # for each output pixel of a row, the offset of its first input pixel and then the weights


class Snapping(NamedTuple):
    """How a blend loses its fraction `bits`: it first gains `addend`, and `gain` too if its `bit` is set."""

    bits: int
    addend: int
    bit: int
    gain: int


class Blending:
    """For `Job.shared`. A *total* is the sum of a window's inputs, each times the weights of its row and its column.

    A *blend* is the total without its `dropped` bits. It fits a word, and has `bits` of fraction.
    """

    def __init__(self, job: Job) -> None:
        stages = Stages(job)
        self.op, node = stages.expect(Resize)
        require(self.op.interpolation is not Interpolation.NEAREST, "The resize blends.")
        require(self.op.layout is Layout.NHWC and not node.inputs[0].is_constant, "The input is a run-time NHWC image.")
        self.input, self.output = x, _ = node.inputs[0].type, node.output.type
        self.clamp = stages.take_clamps(node.output)
        stages.expect_end()
        self.channels, self.row_length = x.shape[-1], math.prod(x.shape[2:])
        self.stays_inside = self.op.interpolation is Interpolation.LINEAR and self.clamp == x.dtype.limits
        self.keeps_scale = self.op.snap is not Snap.EVEN or x.quant == self.output.quant

        one = 1 << weight_bits(x)
        rows, columns = [*self.op.taps(x), Taps(np.zeros((1, 1), np.int64), np.full((1, 1), one))][:2]
        rows, columns = _without_idle_taps(rows), _consecutive(_without_idle_taps(columns), x.shape[2:-1])
        self.rows, self.columns = _shortened(rows), _shortened(columns)
        self.height, self.width, self.pixels = len(rows.weights.T), len(columns.weights.T), len(columns.weights)
        self.is_wide = self._reach >= 2**30 and min(self.height, self.width) > 1  # along one axis, any total fits
        self.fits_halfwords = x.dtype is DType.INT8 and self._total_bits <= HALFWORD_BITS
        self.fits_halfwords &= self.stays_inside and self.keeps_scale
        if self.is_wide:
            self.rows, self.columns = rows, columns
        elif self.fits_halfwords:
            self.columns = Taps(columns.indices, self.columns.weights << HALFWORD_BITS - self._total_bits)
        may_drop = self.is_wide or self.op.snap is Snap.EVEN
        self.bits = min(self._total_bits, blend_bits(x)) if may_drop else self._total_bits
        self.dropped = self._total_bits - self.bits
        self.spare_bits = weight_bits(x) - blend_bits(x)  # by which a total down the rows is finer than a wide blend

    @property
    def _total_bits(self) -> int:
        return sum(int(taps.weights[0].sum()).bit_length() - 1 for taps in (self.rows, self.columns))

    @property
    def _reach(self) -> int:
        """Bounds any total, with or without its zero point."""
        overshoot = math.prod(int(np.abs(taps.weights).sum(1).max()) for taps in (self.rows, self.columns))
        return overshoot << 8 * self.input.dtype.size

    @property
    def is_sticky(self) -> bool:
        """Whether a blend must have its lowest bit set if any dropped one was."""
        return self.dropped > 0 and self.op.snap not in (Snap.EVEN, Snap.FLOOR, Snap.HALF_UP)

    @property
    def interpolates(self) -> bool:
        """Whether a wide total is the left one of two, plus one product of their difference."""
        return self.is_wide and self.op.interpolation is Interpolation.LINEAR and not self.is_sticky

    @property
    def pixel_weights(self) -> int:
        """In the column table."""
        return 1 if self.interpolates else self.width

    @property
    def snapping(self) -> Snapping:
        """If it `keeps_scale`."""
        bits = self.bits
        if not bits:
            return Snapping(0, 0, 0, 0)
        if self.op.snap is Snap.EVEN:
            is_odd = self.input.zero_point % 2
            return Snapping(bits, (1 << bits - 1) - 1 + is_odd, bit=bits, gain=1 - 2 * is_odd)
        negative, other = self.op.snap.offsets(bits)
        return Snapping(bits, other, bit=SIGN_BIT, gain=negative - other)

    @property
    def offset(self) -> int:
        """The blend of real zeros."""
        return self.input.zero_point << self.bits

    @property
    def multiplier(self) -> Multiplier:
        """From a blend less the `offset` to the new scale."""
        found = self.op.multiplier(self.input)
        return Multiplier(found.mantissa, found.exponent + blend_bits(self.input) - self.bits)

    @property
    def bounds(self) -> tuple[int, int]:
        """On a blend less the `offset`."""
        return -self._reach >> self.dropped, self._reach >> self.dropped

    @cached_property
    def stairs(self) -> Staircase:
        y = self.output
        return uniform_staircase(self.multiplier, Rounding.EVEN, self.bounds, y.zero_point, self.clamp, y.dtype)

    def row_table(self, scale_bits: int = 0) -> Array:
        """As in `BlendParams`."""
        indices = np.arange(self.input.shape[0])[:, None, None] * self.input.shape[1] + self.rows.indices
        return np.concatenate(np.broadcast_arrays(indices, self.rows.weights << scale_bits), -1).astype(np.int32)

    def column_table(self, pixel_step: int, scale_bits: int = 0) -> Array:
        """If it `interpolates`, there is only the right pixel's weight. That is in Q31, and negated so that 1 fits."""
        weights = self.columns.weights
        weights = -weights[:, 1:] << 31 - weight_bits(self.input) if self.interpolates else weights << scale_bits
        return np.hstack([self.columns.indices[:, :1] * pixel_step, weights]).astype(np.int32)


def _without_idle_taps(taps: Taps) -> Taps:
    """An axis that keeps its length is left with one."""
    is_used = taps.weights.any(0)
    return Taps(taps.indices[:, is_used], taps.weights[:, is_used])


def _consecutive(taps: Taps, lengths: tuple[int, ...]) -> Taps:
    """Windows at an edge move inside, and the weights of the repeated pixel are added up."""
    length = math.prod(lengths)
    count = min(int(np.ptp(taps.indices, axis=1).max()) + 1, length)
    indices = np.minimum(taps.indices[:, :1], length - count) + np.arange(count)
    return Taps(indices, ((taps.indices[:, None] == indices[..., None]) * taps.weights[:, None]).sum(-1))


def _shortened(taps: Taps) -> Taps:
    """Without the low bits that no weight uses."""
    return Taps(taps.indices, taps.weights // np.gcd.reduce(taps.weights, axis=None))
