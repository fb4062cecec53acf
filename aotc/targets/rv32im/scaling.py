"""Requantization as `(mulh(4 * sum, multiplier) + addend) >> (shift + 1)`, proved against the layer's staircase.

The high word of four times the sum keeps every bit that the roundings look at, so the low word is never needed.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from aotc.ir import Array
from aotc.kernels.contract import Job, require, required
from aotc.kernels.linear import linear_layer
from aotc.kernels.requantize.staircase import Staircase
from aotc.kernels.streamed.base import TileParams
from aotc.ops.fixed_point import Rounding
from aotc.targets.assembly import Address, Register
from aotc.targets.riscv import Routine, at

_LARGEST_SUM = 2**29
_LARGEST_SHIFT = 22  # leaves room for the zero point in the addend


class Form(Enum):
    """From the cheapest."""

    RECTIFIED = auto()  # a negative sum gives the least output, and is not multiplied at all
    LINE = auto()
    TIES_AWAY = auto()  # a negative sum has a smaller addend
    TIES_EVEN = auto()  # an even result has a smaller addend


_CYCLES = {Form.RECTIFIED: 8, Form.LINE: 12, Form.TIES_AWAY: 15, Form.TIES_EVEN: 15}


@dataclass(frozen=True, eq=False)
class Scaling:
    stairs: Staircase
    multiplier: Array
    shift: Array
    form: Form

    @property
    def nudge(self) -> int:
        """What the addend has besides a half and the zero point."""
        return -1 if self.form is Form.TIES_EVEN else int(self.stairs.rounding is Rounding.DOUBLE)

    @property
    def cycles(self) -> int:
        """For one output, store included."""
        return _CYCLES[self.form]

    def evaluate(self, sums: Array) -> Array:
        """What the instructions compute from `sums[channel, i]`."""
        stairs, shift = self.stairs, self.shift[:, None]
        high = sums * self.multiplier[:, None] >> 30
        if self.form is Form.TIES_AWAY:
            high = high - 2 * (sums < 0)
        elif self.form is Form.TIES_EVEN:
            high = high + (high >> shift + 1 & 1)
        outputs = high + (2 * stairs.zero_point + 1 << shift) + self.nudge >> shift + 1
        return np.asarray(np.where(sums < 0, stairs.low, outputs) if self.form is Form.RECTIFIED else outputs)

    def tile_parameters(self, length: int, filters: int) -> TileParams:
        return TileParams.of(self.stairs, length, filters, self.multiplier, self.shift)

    def channel_constants(self, filters: Array) -> tuple[Array, Array]:
        """Shifts `[filter, 1]` for the bytes, and multipliers for the words. With one for all, `[filter, 0]`."""
        columns = slice(0 if self.stairs.is_per_tensor else 1)
        return self.shift[filters, None][:, columns], self.multiplier[filters, None][:, columns]


def exact_scaling(job: Job) -> Scaling:
    """For `Job.shared`."""
    stairs = required(job.shared(linear_layer).staircase, "The sums are requantized.")
    require(max(-stairs.least_sum.min(), stairs.greatest_sum.max()) < _LARGEST_SUM, "The sums fit 30 bits.")
    shift = np.where(stairs.mantissa == 0, _LARGEST_SHIFT, np.maximum(-stairs.exponent, 0))
    excess = np.maximum(shift - _LARGEST_SHIFT, 0)
    forms = (form for form in Form if form is not Form.RECTIFIED or stairs.low == stairs.zero_point)
    candidates = (Scaling(stairs, stairs.mantissa >> excess, shift - excess, form) for form in forms)
    exact = next((each for each in candidates if stairs.is_exactly(each.evaluate)), None)
    return required(exact, "The high word of one product gives the layer's results.")


class Finisher:
    """Turns sums into stored outputs. It takes registers in the scope in which it is made."""

    def __init__(self, asm: Routine, scaling: Scaling, parameters: Register) -> None:
        self.asm, self.scaling = asm, scaling
        self.is_per_channel = not scaling.stairs.is_per_tensor
        self.half_steps, self.low, self.high = asm.fields(
            parameters, TileParams, ["zero_point", "low", "high"]
        ).values()
        asm("slli", self.half_steps, self.half_steps, 1, note="the zero point and a half, in half steps")
        asm("addi", self.half_steps, self.half_steps, 1)
        if not self.is_per_channel:
            self._load(*(at(parameters, TileParams.offset_of(name)) for name in ("multiplier", "shift")))
            asm.release(self.half_steps)

    @contextmanager
    def channel(self, multiplier: Address, shift: Address) -> Iterator[None]:
        """`store` works inside."""
        with self.asm.scope():
            if self.is_per_channel:
                self._load(multiplier, shift)
            yield

    def store(self, total: Register, address: Address) -> None:
        """Spoils `total`."""
        asm = self.asm
        if self.scaling.form is Form.RECTIFIED:
            asm("sb", self.low, address)
            with asm.skipped_if("bltz", total):
                self._scale(total)
                limit(asm, total, "bgt", self.high)
                asm("sb", total, address)
        else:
            self._scale(total)
            limit(asm, total, "blt", self.low)
            limit(asm, total, "bgt", self.high)
            asm("sb", total, address)

    def _load(self, multiplier: Address, shift: Address) -> None:
        asm = self.asm
        self.multiplier, self.shift, self.addend = map(asm.take, ("multiplier", "shift", "addend"))
        asm("lbu", self.shift, shift)
        asm("lw", self.multiplier, multiplier)
        asm("sll", self.addend, self.half_steps, self.shift)
        asm.advance(self.addend, self.scaling.nudge)
        asm("addi", self.shift, self.shift, 1)

    def _scale(self, total: Register) -> None:
        asm, form = self.asm, self.scaling.form
        with asm.scope():
            asm("slli", total, total, 2)
            if form is Form.TIES_AWAY:
                asm("srai", correction := asm.take("sign"), total, 31)
                asm("slli", correction, correction, 1)
            asm("mulh", total, total, self.multiplier)
            if form is Form.TIES_EVEN:
                asm("sra", correction := asm.take("parity"), total, self.shift)
                asm("andi", correction, correction, 1)
            if form in (Form.TIES_AWAY, Form.TIES_EVEN):
                asm("add", total, total, correction)
            asm("add", total, total, self.addend)
            asm("sra", total, total, self.shift)


def limit(asm: Routine, value: Register, passes: str, bound: Register) -> None:
    """One side of a clamp, which seldom acts. `passes` is the branch for a value beyond the bound."""
    with asm.detour_if(passes, value, bound):
        asm("mv", value, bound)
