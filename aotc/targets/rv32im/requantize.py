"""Requantization as `(mulh(4 * sum, multiplier) + addend) >> (shift + 1)`.

The high word of four times the sum keeps every bit that the roundings look at, so the low word is never needed.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from aotc.asm import Address, Function, Register, at
from aotc.ir import Array
from aotc.kernels.code import load_fields
from aotc.kernels.contract import Job, required
from aotc.kernels.linear import linear_layer
from aotc.kernels.requantize.ladder import Datapath, LeftShift, first_exact
from aotc.kernels.requantize.rungs import Rung
from aotc.kernels.requantize.staircase import Staircase
from aotc.ops.fixed_point import Rounding
from aotc.targets.rv32im.streams import Header, with_header

_LARGEST_SHIFT = 22  # leaves room for the zero point in the addend
_ONE_ROUNDING = Datapath(left_shift=LeftShift.NONE, largest_shift=_LARGEST_SHIFT, largest_sum=2**29 - 1)
_TWO_ROUNDINGS = replace(_ONE_ROUNDING, least_shift=1)
_DOUBLE_LADDER = {Rung.TWICE_UP: _TWO_ROUNDINGS, Rung.TWICE_AWAY: _TWO_ROUNDINGS, Rung.NEARLY_EVEN: _ONE_ROUNDING}
_SINGLE_LADDER = {Rung.ONCE: _ONE_ROUNDING, Rung.NEARLY_EVEN: _ONE_ROUNDING}
# What the addend has besides a half and the zero point.
_NUDGES = {Rung.ONCE: 0, Rung.TWICE_UP: 1, Rung.TWICE_AWAY: 1, Rung.NEARLY_EVEN: -1}


@dataclass(frozen=True)
class Form:
    """All that an epilogue's code depends on."""

    rung: Rung
    has_relu: bool
    is_per_channel: bool

    @property
    def corrects_ties(self) -> bool:
        return self.rung in (Rung.TWICE_AWAY, Rung.NEARLY_EVEN)

    @property
    def skips_negatives(self) -> bool:
        """They give the least output, and are not multiplied at all."""
        return self.has_relu and not self.corrects_ties

    @property
    def word_bytes(self) -> int:
        """Of each filter in the stream of words: its bias, and its multiplier."""
        return 4 + 4 * self.is_per_channel


class Epilogue:
    def __init__(self, stairs: Staircase) -> None:
        found = first_exact(stairs, _DOUBLE_LADDER if stairs.rounding is Rounding.DOUBLE else _SINGLE_LADDER)
        found = required(found, "The sums fit 30 bits, and the high word of one product gives the layer's results.")
        self.stairs, self.multiplier = stairs, found.multiplier
        self.shift = np.where(stairs.mantissa == 0, _LARGEST_SHIFT, found.right)
        self.form = Form(found.rung, stairs.low == stairs.zero_point, not stairs.is_per_tensor)

    def with_header(self, bytes_: Array, words: Array, length: int, filters: int) -> Array:
        scaling = {"multiplier": int(self.multiplier[0]), "shift": int(self.shift[0])}
        return with_header(self.stairs, bytes_, words, length=length, filters=filters, **scaling)

    def channel_constants(self, filters: Array) -> tuple[Array, Array]:
        """Shifts `[filter, 1]` for the bytes, and multipliers for the words. With one for all, `[filter, 0]`."""
        columns = slice(0 if self.stairs.is_per_tensor else 1)
        return self.shift[filters, None][:, columns], self.multiplier[filters, None][:, columns]


def epilogue_of(job: Job) -> Epilogue:
    """For `Job.shared`."""
    return Epilogue(required(job.shared(linear_layer).staircase, "The sums are requantized."))


class EpilogueWriter:
    """Turns sums into stored outputs. It takes registers in the scope in which it is made."""

    def __init__(self, asm: Function, form: Form, header: Register) -> None:
        self.asm, self.form = asm, form
        self.half_steps, self.low, self.high = load_fields(asm, header, Header, "zero_point", "low", "high")
        asm("slli", self.half_steps, self.half_steps, 1, note="the zero point and a half, in half steps")
        asm("addi", self.half_steps, self.half_steps, 1)
        if not self.form.is_per_channel:
            self._load(*(at(header, Header.offset_of(name)) for name in ("multiplier", "shift")))
            asm.release(self.half_steps)

    @contextmanager
    def channel(self, multiplier: Address, shift: Address) -> Iterator[None]:
        """`store` works inside."""
        with self.asm.scope():
            if self.form.is_per_channel:
                self._load(multiplier, shift)
            yield

    def store(self, total: Register, address: Address) -> None:
        """Spoils `total`."""
        asm = self.asm
        if self.form.skips_negatives:
            asm("sb", self.low, address)
            with asm.skipped_if("bltz", total, taken=0.5):
                self._scale(total)
                limit(asm, total, "bgt", self.high)
                asm("sb", total, address)
        else:
            self._scale(total)
            limit(asm, total, "blt", self.low, taken=self.form.has_relu / 2)
            limit(asm, total, "bgt", self.high)
            asm("sb", total, address)

    def _load(self, multiplier: Address, shift: Address) -> None:
        asm = self.asm
        self.multiplier, self.shift, self.addend = map(asm.take, ("multiplier", "shift", "addend"))
        asm("lbu", self.shift, shift)
        asm("lw", self.multiplier, multiplier)
        asm("sll", self.addend, self.half_steps, self.shift)
        asm.advance(self.addend, _NUDGES[self.form.rung])
        asm("addi", self.shift, self.shift, 1)

    def _scale(self, total: Register) -> None:
        asm, rung = self.asm, self.form.rung
        with asm.scope():
            asm("slli", total, total, 2)
            if rung is Rung.TWICE_AWAY:
                asm("srai", correction := asm.take("sign"), total, 31)
                asm("slli", correction, correction, 1)
            asm("mulh", total, total, self.multiplier)
            if rung is Rung.NEARLY_EVEN:
                asm("sra", correction := asm.take("parity"), total, self.shift)
                asm("andi", correction, correction, 1)
            if self.form.corrects_ties:
                asm("add", total, total, correction)
            asm("add", total, total, self.addend)
            asm("sra", total, total, self.shift)


def limit(asm: Function, value: Register, passes: str, bound: Register, taken: float = 0) -> None:
    """One side of a clamp, which seldom acts. `passes` is the branch for a value beyond the bound."""
    with asm.detour_if(passes, value, bound, taken=taken):
        asm.move(value, bound)
