"""Requantization by the fixed-point instructions.

`vsmul` and then `vnclip` are TFLite's two roundings but for negative ties. If the first rounds down they are one
rounding, and if it rounds to odd and the second to even, they are ONNX's.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from aotc.asm import Register, at
from aotc.asm.rv32im import ZERO
from aotc.asm.zve32x import RoundingMode, Vectors
from aotc.ir import Array
from aotc.kernels.code import load_fields
from aotc.kernels.contract import Job, require, required
from aotc.kernels.linear import linear_layer
from aotc.kernels.requantize.ladder import Datapath, LeftShift, first_exact
from aotc.kernels.requantize.rungs import Rung
from aotc.kernels.requantize.staircase import Staircase
from aotc.targets.rv32im.streams import Header, with_header

_FRACTION = Datapath(left_shift=LeftShift.SHARED, largest_sum=2**31 - 1)
_LADDER = {
    Rung.TWICE_UP: _FRACTION,
    Rung.EVEN: replace(_FRACTION, least_shift=2),  # rounding to odd needs two bits more
    Rung.TWICE_AWAY: _FRACTION,
    Rung.ONCE: replace(_FRACTION, least_shift=1),
}
# Of the multiplication and of the shift, where they do not both round to the nearest with ties up.
_MODES = {
    Rung.EVEN: (RoundingMode.ODD, RoundingMode.NEAREST_EVEN),
    Rung.ONCE: (RoundingMode.DOWN, RoundingMode.NEAREST_UP),
}
_NONE = np.zeros(0, np.int8)


@dataclass(frozen=True)
class Form:
    """All that an epilogue's code depends on."""

    rung: Rung
    lift: int  # the left shift of every sum that makes all multipliers fractions
    is_per_channel: bool
    bits: int  # of an output
    clamps: bool  # beyond saturating
    fraction_bits: int  # of the bias, which then joins the sums last

    @property
    def rounds_up(self) -> bool:
        """Whether it leaves the rounding mode at the nearest with ties up."""
        return self.rung not in _MODES


class Epilogue:
    def __init__(self, stairs: Staircase) -> None:
        require(stairs.dtype.size == 1 or not stairs.zero_point, "An int16 output has a zero point of 0.")
        found = first_exact(stairs.finer, _LADDER)
        found = required(found, "A fractional multiplication and a right shift give the layer's results.")
        self.stairs, self.multiplier, self.shift = stairs, found.multiplier, found.right
        is_per_channel, clamps = not stairs.is_per_tensor, not stairs.clamps_to_type
        self.form = Form(
            found.rung, int(found.left[0]), is_per_channel, 8 * stairs.dtype.size, clamps, stairs.fraction_bits
        )

    def header(self, bytes_: Array = _NONE, words: Array = _NONE, length: int = 0, filters: int = 0) -> Array:
        """With the streams, if there are any."""
        scaling = {"multiplier": int(self.multiplier[0]), "shift": int(self.shift[0])}
        return with_header(self.stairs, bytes_, words, length=length, filters=filters, **scaling)

    def pack(self, filters: Array, lanes: int, weights: Array, bias: Array, length: int) -> Array:
        """Block by block: `weights[i, filter]` then the shifts as bytes, and the bias then the multipliers as words."""
        bytes_, words = weights, ((bias.astype(np.int64) << self.stairs.fraction_bits) + self.stairs.fraction)[None]
        if self.form.is_per_channel:
            bytes_, words = np.vstack([bytes_, self.shift]), np.vstack([words, self.multiplier])
        blocks = np.split(filters, range(lanes, len(filters), lanes))
        return self.header(_by_block(bytes_, blocks), _by_block(words, blocks), length, len(filters))


def _by_block(table: Array, blocks: Sequence[Array]) -> Array:
    return np.concatenate([table[:, block].ravel() for block in blocks])


def epilogue_of(job: Job) -> Epilogue:
    """For `Job.shared`."""
    return Epilogue(required(job.shared(linear_layer).staircase, "The sums are requantized."))


class EpilogueWriter:
    """Turns groups of sums into outputs, in place. Its methods take registers in the scope that they are called in."""

    def __init__(self, vectors: Vectors, form: Form, header: Register, offset: int = 0, finishes: bool = True) -> None:
        """The `Header` is at this offset. One that only scales, and never `finishes`, takes fewer registers."""
        self.vectors, self.asm, self.form = vectors, vectors.asm, form
        names = [] if form.is_per_channel else ["multiplier", "shift"]
        names += ["zero_point"] * (finishes and form.bits == 8) + ["low", "high"] * (finishes and form.clamps)
        self.fields = dict(zip(names, load_fields(self.asm, header, Header, *names, offset=offset), strict=True))
        self._operand = "v" if form.is_per_channel else "x"
        vectors.rounding(RoundingMode.NEAREST_UP)

    def start(self, sums: Sequence[Register], bias: Register) -> None:
        """`bias` points to the block's."""
        for total in sums:
            if self.form.fraction_bits:
                self.vectors.elements(32)
                self.asm("vmv.v.x", total, ZERO)
            else:
                self.asm("vle32.v", total, at(bias), note="the bias")

    def complete(self, sums: Sequence[Register], bias: Register) -> None:
        """Adds the bias, if `start` could not."""
        if self.form.fraction_bits:
            with self.asm.scope():
                self.asm("vle32.v", finer := self.vectors.group("bias", 32), at(bias))
                self.vectors.elements(32)
                for total in sums:
                    self.asm("vsll.vi", total, total, self.form.fraction_bits)
                    self.asm("vadd.vv", total, total, finer)

    def load_multipliers(self, words: Register, count: Register) -> Register:
        if self.form.is_per_channel:
            return load_words(self.vectors, "multipliers", words, count)
        return self.fields["multiplier"]

    def load_shifts(self, bytes_: Register, count: Register) -> Register:
        if not self.form.is_per_channel:
            return self.fields["shift"]
        asm, shifts = self.asm, self.vectors.group("shifts", 16)
        with asm.scope():
            asm("vle8.v", stored := self.vectors.group("stored", 8), at(bytes_))
            asm("add", bytes_, bytes_, count)
            self.vectors.elements(16)
            asm("vzext.vf2", shifts, stored)
        return shifts

    def multiply(self, sums: Sequence[Register], multipliers: Register) -> None:
        asm, form = self.asm, self.form
        self.vectors.elements(32)
        self._round(0)
        for total in sums:
            if form.lift:
                asm("vsll.vi", total, total, form.lift)
            asm(f"vsmul.v{self._operand}", total, total, multipliers)
            if form.rung is Rung.TWICE_AWAY:
                with asm.scope():
                    asm("vsra.vi", signs := self.vectors.group("signs", 32), total, 31)
                    asm("vadd.vv", total, total, signs)

    def narrow(self, sums: Sequence[Register], shifts: Register) -> None:
        self._to_halfwords(sums, shifts)
        self.finish(sums)

    def scale_uniformly(self, sums: Register, bits: int = 16) -> None:
        """To halfwords or to words, by the one multiplier. Another writer may have changed the rounding mode."""
        if self.form.rounds_up:
            self.vectors.rounding(RoundingMode.NEAREST_UP)
        self.multiply([sums], self.fields["multiplier"])
        if bits == 16:
            self._to_halfwords([sums], self.fields["shift"])
        else:
            self._round(1)
            self.asm("vssra.vx", sums, sums, self.fields["shift"])

    def finish(self, sums: Sequence[Register]) -> None:
        """From halfwords, which lack the zero point."""
        asm, are_bytes = self.asm, self.form.bits == 8
        for total in sums if are_bytes else ():
            asm("vsadd.vx", total, total, self.fields["zero_point"])
        self.vectors.elements(self.form.bits)
        for total in sums:
            if are_bytes:
                asm("vnclip.wi", total, total, 0)
            if self.form.clamps:
                asm("vmax.vx", total, total, self.fields["low"])
                asm("vmin.vx", total, total, self.fields["high"])

    def _to_halfwords(self, sums: Sequence[Register], shifts: Register) -> None:
        self.vectors.elements(16)
        self._round(1)
        for total in sums:
            self.asm(f"vnclip.w{self._operand}", total, total, shifts)

    def _round(self, step: int) -> None:
        if modes := _MODES.get(self.form.rung):
            self.vectors.rounding(modes[step])


def load_words(vectors: Vectors, role: str, words: Register, count: Register) -> Register:
    """The stream's next vector."""
    vectors.asm("vle32.v", group := vectors.group(role, 32), at(words))
    vectors.skip(count, 4, words)
    return group
