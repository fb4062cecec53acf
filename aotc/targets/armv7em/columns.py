"""Arithmetic between each vector and one element of a column, as in the layer norm that Keras spells out.

The column's element settles a line in the other operand, which then takes one `mla` for each element.
"""

from functools import partial

import numpy as np

from aotc.asm import Function, Register, Routine
from aotc.asm.armv7em import ARMV7EM
from aotc.ir import Array
from aotc.kernels.contract import Job, require, required
from aotc.kernels.elementwise.tiles import BINARY_PARAMETERS, BinaryMicroKernel, BinaryTile
from aotc.kernels.requantize.staircase import Staircase
from aotc.kernels.tiles import Tile
from aotc.ops.binary import Additive, Mul, SquaredDifference
from aotc.targets.armv7em.requantize import cheapest_epilogue
from aotc.targets.armv7em.runs import clamp_of

_BATCH = 4  # elements whose loads follow each other


class _Scaling:
    """An epilogue whose constants are in the code."""

    def __init__(self, stairs: Staircase) -> None:
        found = cheapest_epilogue(stairs, np.zeros(1, np.int64))
        self.epilogue = required(found, "The upper word of one product gives the results.")
        self.offset = int(self.epilogue.offsets[0])  # which a sum gains first

    def load(self, asm: Function) -> None:
        multiplier, control = self.epilogue.constants[0]
        self.registers = asm.constant("multiplier", multiplier), asm.constant("control", control)

    def apply(self, asm: Function, total: Register) -> None:
        self.epilogue.shape.requantize(asm, total, *self.registers, scale_bits=0)


class _ByColumn(BinaryMicroKernel):
    def __init__(self, job: Job, tile: Tile) -> None:
        super().__init__(job, tile)
        binary = self.binary
        self.column = required(binary.column, "One operand has an element for each vector.")
        self.is_first = self.column is binary.a
        self.other, self.clamp = binary.b if self.is_first else binary.a, clamp_of(binary)

    def prepare(self, asm: Function) -> None:
        """Takes the registers that all vectors share."""
        raise NotImplementedError

    def line(self, asm: Function, element: Register) -> tuple[Register, Register]:
        """The slope and the intercept for one element of the column."""
        raise NotImplementedError

    def finish(self, asm: Function, total: Register) -> None:
        raise NotImplementedError

    def constants(self) -> Array:
        return np.zeros(0, np.int8)

    def generate(self) -> Routine:
        binary = self.binary
        summary = f"{binary.runs} vectors of {binary.period}, each with one element of a column."
        asm = Function(ARMV7EM, f"aotc_{binary.op.name}_by_column", BINARY_PARAMETERS, summary)
        unused, a, b, out = asm.arguments
        column, source = (a, b) if self.is_first else (b, a)
        asm.release(unused)
        self.prepare(asm)
        with asm.repeated(binary.runs), asm.stepping(source, binary.period * (not any(binary.repeats))):
            asm.stream("ldrsb", element := asm.take("element"), column)
            slope, intercept = self.line(asm, element)

            def batch(count: int) -> None:
                values = asm.take_many("value", count)
                for value in values:
                    asm.stream("ldrsb", value, source)
                for value in values:
                    asm("mla", value, value, slope, intercept)
                    self.finish(asm, value)
                    asm.stream("strb", value, out)

            asm.in_batches(binary.period, _BATCH, batch)
        return asm.finish()


class DspColumnAdd(_ByColumn):
    def __init__(self, job: Job, tile: Tile) -> None:
        super().__init__(job, tile)
        self.plane = required(self.binary.addition.narrow_plane, "One rounding of a 32-bit total gives the results.")

    def prepare(self, asm: Function) -> None:
        of_column, of_other = self.plane[:2][:: 1 if self.is_first else -1]
        self.of_column, self.slope = asm.constant("of_column", of_column), asm.constant("slope", of_other)
        self.addend = asm.constant("addend", self.plane.addend)

    def line(self, asm: Function, element: Register) -> tuple[Register, Register]:
        asm("mla", element, element, self.of_column, self.addend)
        return self.slope, element

    def finish(self, asm: Function, total: Register) -> None:
        asm("ssat", total, 8, total, f"asr #{self.plane.shift}")


class DspColumnMul(_ByColumn):
    def __init__(self, job: Job, tile: Tile) -> None:
        super().__init__(job, tile)
        self.scaling = _Scaling(self.binary.products[0])

    def prepare(self, asm: Function) -> None:
        self.scaling.load(asm)
        self.offset = asm.constant("offset", self.scaling.offset)

    def line(self, asm: Function, element: Register) -> tuple[Register, Register]:
        asm.add_constant(element, element, -self.column.type.zero_point)
        intercept = asm.constant("intercept", -self.other.type.zero_point)
        asm("mla", intercept, intercept, element, self.offset)
        return element, intercept

    def finish(self, asm: Function, total: Register) -> None:
        self.scaling.apply(asm, total)


class DspColumnSquaredDifference(_ByColumn):
    """The vectors have the greater scale, so their multiplier to the common one is exactly a half."""

    def __init__(self, job: Job, tile: Tile) -> None:
        super().__init__(job, tile)
        require(self.other.type.scale >= self.column.type.scale, "The column's scale is not the greater.")
        self.headroom, _, (of_square, *of_terms) = self.binary.staged_sum
        self.scaling, self.term = _Scaling(of_square), _Scaling(of_terms[not self.is_first])

    def prepare(self, asm: Function) -> None:
        self.scaling.load(asm)
        self.offset, self.slope = (
            asm.constant("offset", self.scaling.offset),
            asm.constant("half", 1 << self.headroom - 1),
        )

    def line(self, asm: Function, element: Register) -> tuple[Register, Register]:
        asm("lsl", element, element, self.headroom)
        asm.add_constant(element, element, self.term.offset - (self.column.type.zero_point << self.headroom))
        with asm.scope():
            self.term.load(asm)
            self.term.apply(asm, element)
        asm("rsb", element, element, 0)
        asm.add_constant(element, element, -self.other.type.zero_point << self.headroom - 1)
        return self.slope, element

    def finish(self, asm: Function, total: Register) -> None:
        asm("mla", total, total, total, self.offset)
        self.scaling.apply(asm, total)


_tile = partial(BinaryTile, isa=ARMV7EM, channels=_BATCH, takes_columns=True)
TILES = [
    _tile(generator=DspColumnAdd, computes=(Additive,)),
    _tile(generator=DspColumnMul, computes=(Mul,)),
    _tile(generator=DspColumnSquaredDifference, computes=(SquaredDifference,)),
]
