"""The last step of most arithmetic kernels: a multiplier, a zero point and a clamp, in the cheapest exact form."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from aotc.ir import DType, TensorType
from aotc.kernels.code import Definition, Struct, define
from aotc.kernels.contract import require
from aotc.kernels.requantize.ladder import Datapath, first_exact
from aotc.kernels.requantize.rungs import Rung
from aotc.kernels.requantize.staircase import Bounds, uniform_staircase
from aotc.ops.fixed_point import Multiplier, Rounding

INT32 = DType.INT32.limits
_LADDER = {
    Rung.ONCE: Datapath(least_shift=2, largest_sum=INT32[1]),
    Rung.TWICE_AWAY: Datapath(least_shift=1, largest_sum=INT32[1]),
}
_CYCLES = {
    "offset": 3,
    "short": 7,
    "signed": 9,
    "halving": 9,
    "once": 7,
    "twice": 11,
    "double": 18,
    "even": 28,
    "reduced": 30,
}


@dataclass(frozen=True, kw_only=True, eq=False)
class Rescale(Struct):
    mantissa: int = 0  # the short forms split it, and keep the rest in `fraction`
    fraction: int = 0
    exponent: int = 0  # a right shift, except in the general forms
    gain: int = 0  # of the input, where the multiplier is too large for a right shift
    addend: int = 0
    zero_point: int = 0
    low: int
    high: int


class Rescaler:
    """`int32_t function(const aotc_rescale *r, x)`, which is exact for any `x` within `inputs`."""

    def __init__(
        self, multiplier: Multiplier, rounding: Rounding, inputs: Bounds, output: TensorType, clamp: Bounds
    ) -> None:
        self._multiplier, self._rounding = multiplier, rounding
        self._inputs, self._output, self._clamp = inputs, output, clamp
        is_unbounded = rounding is Rounding.EVEN and output.dtype is DType.INT32
        require(not (is_unbounded and output.zero_point), "An int32 result of even rounding has a zero point of 0.")
        self.form, self.parameters = self._exact_power() or self._short() or self._one_product() or self._general()
        self.cycles = _CYCLES[self.form]

    @property
    def function(self) -> Definition:
        # Compilers find a saturating instruction only for bounds that they can see.
        is_general = self.form in list(Rounding)
        saturates = self._clamp == self._output.dtype.limits and not is_general and self._output.dtype.size <= 2
        name = f"aotc_rescale_{self.form}" + (f"_{self._output.dtype}" if saturates else "")
        bounds = self._clamp if saturates else ("r->low", "r->high")
        template = Path(__file__).with_name("rescaler.c.j2")
        return define(template, name, frame_bytes=0, Rescale=Rescale, form=self.form, bounds=bounds)

    def _exact_power(self) -> tuple[str, Rescale] | None:
        mantissa, shift = self._multiplier.mantissa.item(), 1 - self._multiplier.exponent.item()
        zero_point, (low, high) = self._output.zero_point, self._clamp
        if mantissa != 2**30 or max(map(abs, self._inputs)) + abs(zero_point) >= 2**30:
            return None
        if shift == 0:
            return "offset", Rescale(zero_point=zero_point, low=low, high=high)
        if 0 < shift < 31 and self._rounding is Rounding.EVEN:
            addend = (1 << (shift - 1)) - 1
            return "halving", Rescale(exponent=shift, addend=addend, zero_point=zero_point, low=low, high=high)
        return None

    def _short(self) -> tuple[str, Rescale] | None:
        """Two 32-bit products in place of one of 64 bits, if trying every input shows them to be enough."""
        mantissa, shift = self._multiplier.mantissa.item(), 15 - self._multiplier.exponent.item()
        if max(map(abs, self._inputs)) >= 2**16 or not 1 <= shift <= 30:
            return None
        x, zero_point, (low, high) = (
            np.arange(self._inputs[0], self._inputs[1] + 1),
            self._output.zero_point,
            self._clamp,
        )
        upper = (mantissa + 2**15) >> 16
        fraction = mantissa - (upper << 16)
        product = x * upper + (x * fraction >> 16)
        expected = np.clip(self._multiplier.apply(x, self._rounding) + zero_point, low, high)
        first_rounding = 2**14 if self._rounding is Rounding.DOUBLE and shift > 15 else 0
        addend = (zero_point << shift) + (1 << (shift - 1)) + first_rounding
        for form, total in ("short", product + addend), ("signed", product + addend - (x < 0) * 2**15):
            fits = max(np.abs(total).max(), np.abs(product).max(), abs(addend)) + 2**16 < 2**31
            if fits and np.array_equal(np.clip(total >> shift, low, high), expected):
                return form, Rescale(
                    mantissa=upper, fraction=fraction, exponent=shift, addend=addend, low=low, high=high
                )
        return None

    def _one_product(self) -> tuple[str, Rescale] | None:
        """The high word of the product, an addend with the zero point in it, and a shift."""
        zero_point, (low, high) = self._output.zero_point, self._clamp
        stairs = uniform_staircase(
            self._multiplier, self._rounding, self._inputs, zero_point, self._clamp, self._output.dtype
        )
        if self._output.dtype.size > 2 or not (found := first_exact(stairs, _LADDER)):
            return None
        form, shift = ("once", found.right.item() - 1) if found.rung is Rung.ONCE else ("twice", found.right.item())
        addend, gain = 2 * zero_point + 1 << shift - 1, 1 << found.left.item()
        greatest = (max(map(abs, self._inputs)) * gain * found.multiplier.item() >> 31 + (form == "once")) + 2
        if greatest + abs(addend) >= 2**31 or gain >= 2**31:
            return None
        return form, Rescale(
            mantissa=found.multiplier.item(), exponent=shift, gain=gain, addend=addend, low=low, high=high
        )

    def _general(self) -> tuple[str, Rescale]:
        low, high = centered_bounds(self._clamp, self._output.zero_point)
        mantissa, exponent = self._multiplier.mantissa.item(), self._multiplier.exponent.item()
        parameters = Rescale(
            mantissa=mantissa, exponent=exponent, zero_point=self._output.zero_point, low=low, high=high
        )
        return self._rounding.value, parameters


def initialiser(parameters: Struct) -> str:
    """A struct of integers as C, for a hot loop in which the compiler is to see their values."""
    fields = (f".{name} = {integer(value)}" for name, value in parameters.values().items() if value)
    return f"{{{', '.join(fields) or 0}}}"


def integer(value: int) -> str:
    return "INT32_MIN" if value == INT32[0] else str(value)


def centered_bounds(bounds: Bounds, zero_point: int) -> Bounds:
    """Less the zero point, and within int32. Clamping to these first keeps adding it from overflowing."""
    return max(bounds[0] - zero_point, INT32[0]), min(bounds[1] - zero_point, INT32[1])
