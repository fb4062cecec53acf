"""Requantization as `(mulh(sum << prescale, multiplier) + addend) >> (shift + 1)`.

The high word of four times the sum keeps every bit that two roundings look at. One rounding needs only the bit below
the point, so its sums may fill their word. The low word is computed only to tell a tie, or to give two more bits
of a sum that is too large to quadruple. A sum that comes shifted further than it needs can stay so, if the addend has
the room.

A *line* is `(mulh(sum - origin, multiplier) >> multiplier) + zero point + 1`. The origin has all the rounding, in the
bits below a sum that comes shifted.
"""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

import numpy as np

from aotc.asm import Address, Function, Register, at
from aotc.asm.rv32im import STORES, ZERO
from aotc.ir import Array, DType
from aotc.kernels.code import load_fields
from aotc.kernels.contract import Job, require, required
from aotc.kernels.gemm.triples import GAP
from aotc.kernels.linear import linear_layer
from aotc.kernels.linear_tiles import staircase_in_int32
from aotc.kernels.requantize.ladder import Datapath, Ladder, LeftShift, first_exact
from aotc.kernels.requantize.lines import offset_lines
from aotc.kernels.requantize.rungs import Rung
from aotc.kernels.requantize.staircase import Staircase
from aotc.ops.fixed_point import Rounding
from aotc.targets.rv32im.streams import Header, with_header

ACTIVATIONS = (DType.INT8, DType.INT16)
_ROOM_BITS = 30  # of the addend, which holds the zero point
_SHIFT_BITS = 5  # of its register, that a shift reads
_NEEDS_ONE_BIT = (Rung.ONCE, Rung.EVEN)  # below the point
# What the addend has besides a half and the zero point.
_NUDGES = {Rung.TWICE_UP: 1, Rung.TWICE_AWAY: 1, Rung.NEARLY_EVEN: -1, Rung.EVEN: -1}


def _ladder(stairs: Staircase, largest_shift: int) -> Ladder:
    quadrupled = Datapath(left_shift=LeftShift.NONE, largest_shift=largest_shift, largest_sum=2**29 - 1)
    if stairs.rounding is Rounding.DOUBLE and stairs.exponent.min() < 0:
        twice, mixed = replace(quadrupled, least_shift=1), replace(quadrupled, left_shift=LeftShift.SHARED)
        ladder = {Rung.TWICE_UP: twice, Rung.TWICE_AWAY: twice, Rung.NEARLY_EVEN: quadrupled}
        return ladder | {Rung.DOUBLE: mixed} if stairs.exponent.max() >= 0 else ladder
    whole = Datapath(left_shift=LeftShift.SHARED, least_shift=2, largest_shift=largest_shift + 2, largest_sum=2**31 - 1)
    return {Rung.ONCE: whole, Rung.NEARLY_EVEN: quadrupled, Rung.EVEN: whole}


def _with_surplus(ladder: Ladder, scale_bits: int) -> Ladder:
    """The rungs that can keep all the bits of a sum that comes shifted, with the room that the addend then has."""
    surplus = {Rung.ONCE: scale_bits, Rung.TWICE_UP: scale_bits - 2, Rung.TWICE_AWAY: scale_bits - 2}
    return {
        rung: replace(datapath, largest_shift=datapath.largest_shift - surplus[rung])
        for rung, datapath in ladder.items()
        if rung in surplus
    }


def _can_borrow_bits(stairs: Staircase) -> bool:
    """Whether the product's bits from 30 up fit a word, with the addend."""
    addend = (abs(2 * stairs.zero_point + 1) + 1) * 2.0**-stairs.exponent
    return bool(stairs.exponent.max() < 0 and (stairs.reach() * stairs.multiplier / 2**30 + addend).max() < 2**31)


@dataclass(frozen=True)
class Form:
    """All that an epilogue's code depends on."""

    rung: Rung
    prescale: int
    has_relu: bool  # if so negative sums give the least output, and are not multiplied at all
    is_per_channel: bool
    has_fraction: bool  # of the bias, which is added to the prescaled sum
    out_bytes: int
    scale_bits: int = 0  # by which the sums come shifted
    surplus: int = 0  # of those, how many are kept beyond the prescale, which saves a shift

    @property
    def is_lean(self) -> bool:
        """Whether a channel takes at most three registers, and a sum at most one more."""
        if self.rung is Rung.LINE:
            return True
        return self.rung in (Rung.ONCE, Rung.TWICE_UP, Rung.TWICE_AWAY) and not self.has_fraction and self.surplus > 0

    @property
    def shift_bytes(self) -> int:
        """Of each filter in the stream of bytes."""
        return self.is_per_channel and self.rung is not Rung.LINE

    @property
    def word_bytes(self) -> int:
        """Of each filter in the stream of words: its bias, its multiplier, and its fraction."""
        return 4 * (1 + self.is_per_channel + self.has_fraction)


class Epilogue:
    def __init__(self, whole: Staircase, scale_bits: int = 0) -> None:
        stairs, bits = whole.finer, whole.fraction_bits
        largest_shift = _ROOM_BITS - (8 if stairs.dtype.size == 1 else abs(2 * stairs.zero_point + 1).bit_length())
        ladder = _ladder(stairs, largest_shift)
        unshifted = first_exact(stairs, _with_surplus(ladder, scale_bits)) if scale_bits and not bits else None
        found = unshifted or first_exact(stairs, ladder)
        borrows_bits = not found and _can_borrow_bits(stairs)
        if borrows_bits:
            found = first_exact(stairs, {Rung.TWICE_AWAY: Datapath(least_shift=1, largest_shift=largest_shift)})
        found = required(found, "The scaled sums fit a word, and one product gives the layer's results.")
        spare_bits = 0 if found.rung in _NEEDS_ONE_BIT else 2
        self.stairs, self.multiplier = stairs, found.multiplier
        prescale, has_relu = 0 if borrows_bits else int(found.left[0]) + spare_bits, stairs.low == stairs.zero_point
        surplus = max(scale_bits - prescale, 0) if unshifted else 0
        self.shift = np.where(stairs.mantissa == 0, largest_shift, found.right + spare_bits - 2 + surplus)
        require(prescale + bits < 32, "The multipliers are under 2**29.")
        self.fraction = np.broadcast_to(whole.fraction << prescale, self.shift.shape)
        layout = not whole.is_per_tensor, bits > 0, stairs.dtype.size
        self.form = Form(found.rung, prescale + bits, has_relu, *layout, scale_bits, surplus)

    def with_header(self, bytes_: Array, words: Array, length: int, filters: int) -> Array:
        scaling = {"multiplier": int(self.multiplier[0]), "shift": int(self.shift[0])}
        return with_header(self.stairs, bytes_, words, length=length, filters=filters, **scaling)

    def header(self) -> Array:
        """Alone, for a layer with one multiplier and no weights."""
        return self.with_header(np.zeros(0), np.zeros(0), 0, 0)

    def channel_constants(self, filters: Array) -> tuple[Array, Array]:
        """Columns for the bytes and for the words. With one multiplier for all filters there are none."""
        shifts, words = self.shift[filters, None], np.column_stack([self.multiplier, self.fraction])[filters]
        return shifts[:, : int(self.form.shift_bytes)], words[:, : self.form.word_bytes // 4 - 1]


class _LineEpilogue(Epilogue):
    def __init__(self, stairs: Staircase, scale_bits: int, multiplier: Array) -> None:
        self.stairs, self.multiplier = replace(stairs, zero_point=stairs.zero_point + 1), multiplier  # as it is added
        self.shift = self.fraction = np.zeros_like(multiplier)
        has_relu = stairs.low == stairs.zero_point
        self.form = Form(Rung.LINE, scale_bits, has_relu, True, False, stairs.dtype.size, scale_bits)


class Unbiased(NamedTuple):
    """For sums that come shifted and without their bias. That saves an addition for each that a ReLU ends."""

    epilogue: Epilogue
    origins: Array  # of each filter, for `EpilogueWriter.store`


def unbiased(job: Job, scale_bits: int) -> Unbiased | None:
    """None unless the origins fit a word, and the sums do, with the bias and without.

    One multiplier for all channels gains nothing by a line, and negative sums that round twice seldom lie on one.
    """
    stairs, bias = job.shared(staircase_in_int32), job.shared(linear_layer).folded_bias.astype(np.int64)
    sums = np.stack([stairs.least_sum, stairs.greatest_sum])
    if np.abs([sums, sums - bias]).max() >= 2**31 >> scale_bits:
        return None
    is_bent = stairs.rounding is Rounding.DOUBLE and stairs.low < stairs.zero_point
    tries_lines = scale_bits and not stairs.is_per_tensor and not is_bent
    lines = offset_lines(stairs, scale_bits, _SHIFT_BITS) if tries_lines else None
    epilogue = _LineEpilogue(stairs, scale_bits, lines.multiplier) if lines else Epilogue(stairs, scale_bits)
    origins = -(bias << scale_bits) - (lines.offset if lines else 0)
    return Unbiased(epilogue, origins) if np.abs(origins).max() < 2**31 else None


def lanes_of(job: Job) -> Unbiased | None:
    """For `Job.shared`: the sums come shifted as a triple's do."""
    return unbiased(job, GAP)


def epilogue_of(job: Job) -> Epilogue:
    """For `Job.shared`. A tile must saturate the sums if they do not fit a word."""
    return Epilogue(job.shared(staircase_in_int32))


class EpilogueWriter:
    """Turns sums into stored outputs. It takes registers in the scope in which it is made."""

    _is_spilled = False

    def __init__(self, asm: Function, form: Form, header: Register, fills: bool = False) -> None:
        """Under a ReLU, the caller may promise that it `fills` the outputs with words of `low` beforehand."""
        self.asm, self.form, self.is_filled = asm, form, fills and form.has_relu
        low = "low_word" if self.is_filled else "low"
        level = "zero_point" if form.rung is Rung.LINE else "half_steps"
        self.level, self.low, self.high = load_fields(asm, header, Header, level, low, "high")
        if not self.form.is_per_channel:
            self._load(*(at(header, Header.offset_of(name)) for name in ("multiplier", "shift")))
            asm.release(self.level)

    def spill_half_steps(self) -> None:
        """Frees a register, for a load in each `channel`."""
        if self.form.shift_bytes:
            self.asm.spill(self.level)
            self._is_spilled = True

    @contextmanager
    def channel(self, multiplier: Address, shift: Address) -> Iterator[None]:
        """`store` works inside."""
        with self.asm.scope():
            if self.form.is_per_channel:
                self._load(multiplier, shift)
            yield

    def store(self, total: Register, address: Address, origin: Register = ZERO) -> None:
        """Spoils `total`. One that is `Unbiased` counts from its `origin`."""
        asm, store, has_relu = self.asm, STORES[self.form.out_bytes], self.form.has_relu
        if has_relu and not self.is_filled:
            asm(store, self.low, address)
        with asm.skipped_if("blt", total, origin, taken=0.5) if has_relu else nullcontext():
            if origin != ZERO:
                asm("sub", total, total, origin)
            self._scale(total)
            if not has_relu:
                limit(asm, total, "blt", self.low)
            limit(asm, total, "bgt", self.high)
            asm(store, total, address)

    def _load(self, multiplier: Address, shift: Address) -> None:
        asm = self.asm
        if self.form.rung is Rung.LINE:
            self.multiplier = asm.load("multiplier", multiplier)
            return
        self.multiplier, self.shift, self.addend = map(asm.take, ("multiplier", "shift", "addend"))
        asm("lbu", self.shift, shift)
        if self._is_spilled:
            asm("lw", self.addend, asm.slot(self.level.role))
        asm("lw", self.multiplier, multiplier)
        if self.form.has_fraction:
            self.fraction = asm.load("fraction", at(multiplier.base, cast(int, multiplier.offset) + 4))
        asm("sll", self.addend, self.addend if self._is_spilled else self.level, self.shift)
        asm.advance(self.addend, _NUDGES.get(self.form.rung, 0) << self.form.surplus)
        if self.form.rung is Rung.DOUBLE:
            self.step = asm.constant("step", left := self.form.prescale - 2)
            asm("sltu", self.step, self.step, self.shift, note="whether this channel rounds twice")
            asm("slli", self.step, self.step, left)
            asm("add", self.addend, self.addend, self.step)
            asm("slli", self.step, self.step, 1, note="one step of its first rounding")
        asm("addi", self.shift, self.shift, 1)

    def _scale(self, total: Register) -> None:
        asm, rung = self.asm, self.form.rung
        if rung is Rung.LINE:
            asm("mulh", total, total, self.multiplier)
            asm("sra", total, total, self.multiplier)
            asm("add", total, total, self.level)
            return
        with asm.scope():
            if shift := self.form.prescale + self.form.surplus - self.form.scale_bits:
                asm("slli" if shift > 0 else "srai", total, total, abs(shift))
            if self.form.has_fraction:
                asm("add", total, total, self.fraction)
            if rounds_away := rung in (Rung.TWICE_AWAY, Rung.DOUBLE) and not self.form.has_relu:
                asm("srai", sign := asm.take("sign"), total, 31)
                if rung is Rung.DOUBLE:
                    asm("mul", sign, sign, self.step)
                else:
                    asm("slli", sign, sign, 1 + self.form.surplus)
            if rung is Rung.EVEN:
                asm("mul", is_inexact := asm.take("is_inexact"), total, self.multiplier)
                asm("sltu", is_inexact, ZERO, is_inexact)
            if borrows_bits := rung is Rung.TWICE_AWAY and not self.form.prescale:
                asm("mul", low_bits := asm.take("low_bits"), total, self.multiplier)
                asm("srli", low_bits, low_bits, 30)
            asm("mulh", total, total, self.multiplier)
            if borrows_bits:
                asm("slli", total, total, 2)
                asm("add", total, total, low_bits)
            if rounds_away:
                asm("add", total, total, sign)
            if rung in (Rung.NEARLY_EVEN, Rung.EVEN):
                asm("sra", parity := asm.take("parity"), total, self.shift)
                asm("andi", parity, parity, 1)
                if rung is Rung.EVEN:
                    asm("or", parity, parity, is_inexact)
                asm("add", total, total, parity)
            asm("add", total, total, self.addend)
            asm("sra", total, total, self.shift)


def limit(asm: Function, value: Register, passes: str, bound: Register, taken: float = 0) -> None:
    """One side of a clamp, which seldom acts. `passes` is the branch for a value beyond the bound."""
    with asm.detour_if(passes, value, bound, taken=taken):
        asm.move(value, bound)
