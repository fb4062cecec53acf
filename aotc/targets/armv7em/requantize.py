"""Requantization in two to ten instructions, from the high word of one product. Clamps are left to `clamp`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from aotc.asm import Function, Register
from aotc.asm.thumb import SUFFIXES
from aotc.ir import Array, DType
from aotc.kernels.requantize.ladder import Datapath, LeftShift, first_exact
from aotc.kernels.requantize.lines import FINE_BITS, Lines, fitted_lines, fixed_lines, level_lines, whole_level_lines
from aotc.kernels.requantize.reduced import reduced_product
from aotc.kernels.requantize.rungs import Rung
from aotc.kernels.requantize.staircase import Staircase
from aotc.ops.fixed_point import Rounding

_SHIFT_BITS = 8  # a shift by a register reads this much of it
_LARGEST_SUM = 2**30 - 1  # which is doubled, so that `smmulr` rounds where TFLite does
_MOST_LEFT_SHIFT = 8
# These suit most layers, which can then share their code. One scale for all channels needs fewer bits.
_USUAL_SHIFT, _USUAL_SHARED_SHIFT = 5, 1
_LARGEST_IMMEDIATE_SHIFT = 21  # which leaves room for a byte's zero point above it
_TWO_ROUNDINGS = {
    Rung.TWICE_AWAY: Datapath(left_shift=LeftShift.NONE, least_shift=1, largest_sum=_LARGEST_SUM, has_zero_points=True),
    Rung.DOUBLE: Datapath(largest_sum=_LARGEST_SUM),
}


@dataclass(frozen=True)
class Form:
    """All that the code depends on."""

    rung: Rung
    dtype: DType
    is_rectified: bool  # it saturates at 0, not at the type's least value
    shift: int = 0  # that the saturation makes, if all channels share it. A fixed line adds its `scale_bits`.
    left_shift: int = 0  # of the sum before a reduced product, whose multiplier is under a quarter
    takes_zero_point: bool = False  # in a register of its own, and the control is then a second multiplier

    @classmethod
    def of(cls, rung: Rung, stairs: Staircase, shift: int = 0) -> Self:
        return cls(rung, stairs.dtype, is_rectified(stairs), shift)

    def __str__(self) -> str:
        return "_".join([self.rung, *[self.dtype] * (self.dtype is not DType.INT8), *["relu"] * self.is_rectified])

    @property
    def store(self) -> str:
        return f"str{SUFFIXES[self.dtype.size]}"

    def constant_words(self, scale_bits: int) -> int:
        """The multiplier, and the control unless that of the channel before serves."""
        return 1 if self.rung is Rung.FIXED_LINE and scale_bits >= FINE_BITS else 2

    def requantize(
        self,
        asm: Function,
        total: Register,
        multiplier: Register,
        control: Register,
        scale_bits: int,
        high: Register | None = None,
        zero_point: Register | None = None,
    ) -> None:
        """In place, leaving the flags alone. `high` is the upper word of a 64-bit sum."""
        if self.rung in (Rung.LINE, Rung.FIXED_LINE):
            asm("smmla", total, total, multiplier, control)
            if self.rung is Rung.LINE:
                asm("asr", total, total, control)
            self._saturate(asm, total, 0 if self.rung is Rung.LINE else self.shift + scale_bits)
            return
        if high:
            with asm.scope():
                asm("umull", asm.take("unwanted"), total, total, multiplier)
            asm("mla", total, high, multiplier, total)
        elif self.rung is Rung.REDUCED:
            if self.left_shift:
                asm("lsl", total, total, self.left_shift)
            asm("smmul", total, total, multiplier)
        elif self.rung is Rung.DOUBLE:
            if scale_bits:
                asm("asr", total, total, scale_bits)
            asm("ror", control, control, 8)
            asm("lsl", total, total, control)
            asm("ror", control, control, 24)
            asm("smmulr", total, total, multiplier)
            asm("lsl", total, total, 1, note="so that a right shift of 0 needs no case of its own")
            asm("add", total, total, total, "asr #31", note="ties go away from zero")
        else:
            if scale_bits != 1:
                asm("asr" if scale_bits else "lsl", total, total, abs(scale_bits - 1), note="twice the sum")
            if zero_point:
                asm("smmulr", total, total, multiplier)
                asm("smmlar", total, total, control, zero_point)
                self._saturate(asm, total, 0)
                return
            if self.shift:
                with asm.scope():
                    asm("smmlar", rounded := asm.take("rounded"), total, multiplier, control)
                    asm("add", total, rounded, total, "asr #31", note="ties go away from zero")
                self._saturate(asm, total, self.shift)
                return
            asm("smmulr", total, total, multiplier)
            asm("add", total, total, total, "asr #31", note="ties go away from zero")
        asm("asr", total, total, control)
        asm("add", total, total, control, "asr #16" if self.rung is Rung.DOUBLE else "asr #8")
        self._saturate(asm, total, 1)

    def _saturate(self, asm: Function, total: Register, shift: int) -> None:
        bits = 8 * self.dtype.size - self.is_rectified
        asm("usat" if self.is_rectified else "ssat", total, bits, total, *[f"asr #{shift}"] * bool(shift))


@dataclass(frozen=True, eq=False)
class Epilogue:
    """A channel's accumulator holds `sign * ((sum << scale_bits) + offset)`, with the bias in the sum."""

    shape: Form
    scale_bits: Array
    offsets: Array
    multipliers: Array
    controls: Array
    signs: Array | int = 1

    @property
    def constants(self) -> Array:
        """`[channel, 2]`, as `requantize` takes them."""
        return np.stack([self.signs * self.multipliers, self.controls], axis=1)


def control_word(zero_point: Array | int, shift: Array) -> Array:
    """For `TWICE_AWAY` and `REDUCED`. The shift leaves twice the result."""
    return np.asarray((2 * zero_point + 1) * 256 + shift)


def is_rectified(stairs: Staircase) -> bool:
    return (stairs.low, stairs.high) == (0, stairs.dtype.limits[1])


def cheapest_epilogue(stairs: Staircase, scale_bits: Array) -> Epilogue | None:
    """For sums of 32 bits."""
    if lines := fitted_lines(stairs, scale_bits, _SHIFT_BITS):
        return _of_lines(Form.of(Rung.LINE, stairs), lines)
    return _literal_epilogue(stairs, scale_bits)


def shared_epilogue(stairs: Staircase, scale_bits: Array) -> Epilogue | None:
    """One whose constants are the same for all channels."""
    epilogue = _literal_epilogue(stairs, scale_bits)
    return epilogue if epilogue and not np.ptp(epilogue.constants, axis=0).any() else None


def wide_epilogue(stairs: Staircase, scale_bits: Array) -> Epilogue | None:
    """For sums of 64 bits."""
    return _reduced_epilogue(stairs, scale_bits, sum_bits=64)


def fixed_epilogue(stairs: Staircase, most_bits: int, low_halves: Array) -> Epilogue | None:
    """One whose shift is an immediate. See `fixed_lines`."""
    lines = fixed_lines(stairs, most_bits, low_halves)
    return _of_lines(Form.of(Rung.FIXED_LINE, stairs, int(lines.shift[0])), lines) if lines else None


def level_epilogue(stairs: Staircase, scale_bits: Array, usual_shift: int = _USUAL_SHIFT) -> Epilogue | None:
    """One whose shift is an immediate, for sums whose scale is given. See `level_lines`."""
    return _first_level(stairs, usual_shift, partial(level_lines, stairs, scale_bits))


def whole_epilogue(stairs: Staircase, scale_bits: int) -> Epilogue | None:
    """The cheapest for sums that are scaled only after their offsets have been added. Each channel has two words."""
    scales = np.full(len(stairs.mantissa), scale_bits)
    if not (lines := fitted_lines(stairs, scales, _SHIFT_BITS, zero_bits=scale_bits)):
        return _literal_epilogue(stairs, scales)
    level = _first_level(stairs, _USUAL_SHIFT, partial(whole_level_lines, stairs, scale_bits))
    return level or _of_lines(Form.of(Rung.LINE, stairs), lines)


def _first_level(stairs: Staircase, usual_shift: int, fit: Callable[[int], Lines | None]) -> Epilogue | None:
    greatest = -1 - int(stairs.exponent[~stairs.is_constant].max(initial=-31))
    for shift in sorted({min(greatest, usual_shift), greatest}):
        if shift >= 0 and (lines := fit(shift)):
            return _of_lines(Form.of(Rung.FIXED_LINE, stairs, shift), lines)
    return None


def levelled(epilogue: Epilogue, stairs: Staircase) -> Epilogue:
    """A `level_epilogue` in place of a line, if there is one."""
    found = epilogue.shape.rung is Rung.LINE and level_epilogue(stairs, epilogue.scale_bits)
    return replace(found, signs=epilogue.signs) if found else epilogue


def shared_level_epilogue(stairs: Staircase, scale_bits: Array) -> Epilogue | None:
    """The same for a staircase that `is_per_tensor`, with one set of constants for every pair of channels."""
    ends = np.full(2, stairs.least_sum.min()), np.full(2, stairs.greatest_sum.max())
    pair = replace(
        stairs, mantissa=stairs.mantissa[:2], exponent=stairs.exponent[:2], least_sum=ends[0], greatest_sum=ends[1]
    )
    if not (found := level_epilogue(pair, scale_bits[:2], _USUAL_SHARED_SHIFT)):
        return None
    columns = (np.resize(each, len(scale_bits)) for each in (found.offsets, found.multipliers, found.controls))
    return Epilogue(found.shape, scale_bits, *columns)


def with_immediate_shift(shared: Epilogue) -> Epilogue | None:
    """A shared one that rounds twice, in two instructions fewer and one register more."""
    twice_zero_point, less_one = divmod(int(shared.controls[0]), 256)
    form = shared.shape
    if form.rung is not Rung.TWICE_AWAY or form.dtype.size > 1 or less_one >= _LARGEST_IMMEDIATE_SHIFT:
        return None
    controls = np.full_like(shared.controls, twice_zero_point << less_one)
    return replace(shared, shape=replace(form, shift=less_one + 1), controls=controls)


def with_second_product(epilogue: Epilogue, stairs: Staircase) -> Epilogue | None:
    """One that rounds twice, in two instructions fewer and one register more.

    The shift is a rounded product with `2 ** (32 - shift) + 1`. The 1 takes ties away from zero, and moves nothing else
    that is under `2 ** (32 - shift)`. Whatever is not must saturate.
    """
    if epilogue.shape.rung is not Rung.TWICE_AWAY or (epilogue.controls >> _SHIFT_BITS + 1 != stairs.zero_point).any():
        return None
    shifts = np.where(epilogue.multipliers == 0, 2, epilogue.controls % (1 << _SHIFT_BITS) + 1)
    is_small = (stairs.reach(0) < 1 << 32 - shifts) | (2 * shifts + 8 * stairs.dtype.size <= 32)
    if shifts.min() < 2 or not is_small.all():
        return None
    return replace(epilogue, shape=replace(epilogue.shape, takes_zero_point=True), controls=(1 << 32 - shifts) + 1)


def _of_lines(shape: Form, lines: Lines) -> Epilogue:
    return Epilogue(shape, lines.scale_bits, lines.offset, lines.multiplier, lines.addend)


def _literal_epilogue(stairs: Staircase, scale_bits: Array) -> Epilogue | None:
    """One with the model's own multipliers."""
    if stairs.rounding is not Rounding.DOUBLE:
        return _reduced_epilogue(stairs, scale_bits, sum_bits=32)
    if not (found := first_exact(stairs, _TWO_ROUNDINGS, scale_bits)):
        return None
    if found.rung is Rung.TWICE_AWAY:
        controls = control_word(found.zero_point, found.right - 1)
    elif abs(stairs.zero_point) < 2**14:
        # From the low end: a byte for each of the right and the left shift, then the zero point and a half.
        controls = (2 * found.zero_point + 1 << 16) + (found.left + 1 << 8) + found.right
    else:
        return None
    shape = Form.of(found.rung, stairs)
    return Epilogue(shape, scale_bits, np.zeros_like(controls), found.multiplier, controls)


def _reduced_epilogue(stairs: Staircase, scale_bits: Array, sum_bits: int) -> Epilogue | None:
    for left in range(_MOST_LEFT_SHIFT + 1 if sum_bits == 32 else 1):
        if found := reduced_product(stairs, scale_bits + left, sum_bits):
            shape = replace(Form.of(Rung.REDUCED, stairs), left_shift=left)
            controls = control_word(stairs.zero_point, found.shift)
            return Epilogue(shape, scale_bits, np.zeros_like(controls), found.multiplier, controls)
    return None
