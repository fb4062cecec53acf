"""Requantization by the fixed-point instructions.

`vsmul` and then `vnclip` are TFLite's two roundings but for negative ties. If the first rounds to odd and the second
to even, together they are ONNX's one.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from aotc.ir import Array
from aotc.kernels.contract import Job, required
from aotc.kernels.linear import linear_layer
from aotc.kernels.requantize.ladder import Datapath, LeftShift, first_exact
from aotc.kernels.requantize.rungs import Rung
from aotc.kernels.requantize.staircase import Staircase
from aotc.kernels.streamed.base import TileParams
from aotc.targets.assembly import Register
from aotc.targets.riscv import at
from aotc.targets.zve32x.vectors import RoundingMode, VectorRoutine, group_size, lanes_at

_FRACTION = Datapath(left_shift=LeftShift.SHARED, largest_sum=2**31 - 1)
_LADDER = {
    Rung.TWICE_UP: _FRACTION,
    Rung.EVEN: replace(_FRACTION, least_shift=2),  # rounding to odd needs two bits more
    Rung.TWICE_AWAY: _FRACTION,
}


class Epilogue:
    def __init__(self, stairs: Staircase) -> None:
        found = first_exact(stairs, _LADDER)
        found = required(found, "A fractional multiplication and a right shift give the layer's results.")
        self.stairs, self.rung, self.multiplier, self.shift = stairs, found.rung, found.multiplier, found.right
        self.lift = int(found.left[0])  # the left shift of every sum that makes all multipliers fractions

    def cycles(self, lanes: int) -> float:
        """For one vector of outputs, store included."""
        words = (4 if self.rung is Rung.TWICE_AWAY else 2) + (self.lift > 0)
        bytes_ = 1 if self.stairs.clamps_to_type else 3
        return words * group_size(lanes, 32) + 2 * group_size(lanes, 16) + bytes_ * group_size(lanes, 8)

    def tile_parameters(self, length: int, filters: int) -> TileParams:
        return TileParams.of(self.stairs, length, filters, self.multiplier, self.shift)

    def pack(self, filters: Array, lanes: int, matrix: Array, bias: Array) -> tuple[Array, Array]:
        """Block by block: each tap's weights then the shifts as bytes, and the bias then the multipliers as words."""
        bytes_, words = matrix.T, bias[None]
        if not self.stairs.is_per_tensor:
            bytes_, words = np.vstack([bytes_, self.shift]), np.vstack([words, self.multiplier])
        blocks = np.split(filters, range(lanes, len(filters), lanes))
        return _by_block(bytes_, blocks), _by_block(words, blocks)


def _by_block(table: Array, blocks: Sequence[Array]) -> Array:
    return np.concatenate([table[:, block].ravel() for block in blocks])


def epilogue_of(job: Job) -> Epilogue:
    """For `Job.shared`."""
    return Epilogue(required(job.shared(linear_layer).staircase, "The sums are requantized."))


class EpilogueWriter:
    """Turns groups of sums into bytes, in place. Its methods take registers in the scope that they are called in."""

    def __init__(self, asm: VectorRoutine, epilogue: Epilogue, parameters: Register, offset: int = 0) -> None:
        """`TileParams` are at this offset from `parameters`."""
        self.asm, self.rung, self.is_per_tensor = asm, epilogue.rung, epilogue.stairs.is_per_tensor
        self._lift = epilogue.lift
        names = ["zero_point"]
        names += ["multiplier", "shift"] if self.is_per_tensor else []
        names += [] if epilogue.stairs.clamps_to_type else ["low", "high"]
        self.fields = {name: asm.load(name, at(parameters, offset + TileParams.offset_of(name))) for name in names}
        self._operand = "x" if self.is_per_tensor else "v"
        asm.rounding(RoundingMode.NEAREST_UP)

    def load_multipliers(self, words: Register, count: Register) -> Register:
        return self.fields["multiplier"] if self.is_per_tensor else load_words(self.asm, "multipliers", words, count)

    def load_shifts(self, bytes_: Register, count: Register) -> Register:
        if self.is_per_tensor:
            return self.fields["shift"]
        asm, shifts = self.asm, self.asm.group("shifts", 16)
        with asm.scope():
            asm("vle8.v", stored := asm.group("stored", 8), lanes_at(bytes_))
            asm("add", bytes_, bytes_, count)
            asm.elements(16)
            asm("vzext.vf2", shifts, stored)
        return shifts

    def multiply(self, sums: Sequence[Register], multipliers: Register) -> None:
        asm = self.asm
        asm.elements(32)
        if self.rung is Rung.EVEN:
            asm.rounding(RoundingMode.ODD)
        for total in sums:
            if self._lift:
                asm("vsll.vi", total, total, self._lift)
            asm(f"vsmul.v{self._operand}", total, total, multipliers)
            if self.rung is Rung.TWICE_AWAY:
                with asm.scope():
                    asm("vsra.vi", signs := asm.group("signs", 32), total, 31)
                    asm("vadd.vv", total, total, signs)

    def narrow(self, sums: Sequence[Register], shifts: Register) -> None:
        self._to_halfwords(sums, shifts)
        self.to_bytes(sums)

    def scale_uniformly(self, sums: Register) -> None:
        """To halfwords, by the one multiplier. Another writer may have changed the rounding mode."""
        if self.rung is not Rung.EVEN:
            self.asm.rounding(RoundingMode.NEAREST_UP)
        self.multiply([sums], self.fields["multiplier"])
        self._to_halfwords([sums], self.fields["shift"])

    def _to_halfwords(self, sums: Sequence[Register], shifts: Register) -> None:
        asm = self.asm
        asm.elements(16)
        if self.rung is Rung.EVEN:
            asm.rounding(RoundingMode.NEAREST_EVEN)
        for total in sums:
            asm(f"vnclip.w{self._operand}", total, total, shifts)

    def to_bytes(self, sums: Sequence[Register]) -> None:
        """From halfwords, which lack the zero point."""
        asm = self.asm
        for total in sums:
            asm("vsadd.vx", total, total, self.fields["zero_point"])
        asm.elements(8)
        for total in sums:
            asm("vnclip.wi", total, total, 0)
            if "low" in self.fields:
                asm("vmax.vx", total, total, self.fields["low"])
                asm("vmin.vx", total, total, self.fields["high"])


def load_words(asm: VectorRoutine, role: str, words: Register, count: Register) -> Register:
    """The stream's next vector."""
    asm("vle32.v", group := asm.group(role, 32), lanes_at(words))
    skip_words(asm, words, count)
    return group


def skip_words(asm: VectorRoutine, words: Register, count: Register) -> None:
    with asm.scope():
        asm("slli", nbytes := asm.take("nbytes"), count, 2)
        asm("add", words, words, nbytes)
