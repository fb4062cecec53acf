"""Additions, products, PReLU and tables, in loops whose last trip the core masks by itself."""

from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from aotc.asm import Function, Register, Routine, at
from aotc.asm.helium import HELIUM, LOADS, STORES, VECTOR_BYTES, hardware_loop, splat, vector
from aotc.asm.instruction_set import WORD
from aotc.asm.thumb import SUFFIXES
from aotc.asm.weaving import weave
from aotc.ir import Array, DType, Tensor
from aotc.kernels.code import load_fields
from aotc.kernels.contract import Job, require
from aotc.kernels.elementwise.binary import Binary
from aotc.kernels.elementwise.tiles import (
    BINARY_PARAMETERS,
    TABLE_PARAMETERS,
    BinaryMicroKernel,
    BinaryTile,
    PlaneHeader,
    PlaneMicroKernel,
    RowMicroKernel,
    TableTile,
)
from aotc.kernels.requantize.staircase import Bounds, Staircase
from aotc.kernels.tiles import Tile
from aotc.ops.binary import Additive, Mul, Prelu, SquaredDifference
from aotc.targets.helium.requantize import SUM_LANES, Epilogue, EpilogueWriter, clamp_bytes, lower_even_ties

_LONG_ROW = 128  # elements, which repay a loop of several vectors
_HEADROOM = 13  # bits by which centred halfwords can be shifted, so that the high words of two products add up


class _Row(NamedTuple):
    """All that the loops over a row depend on."""

    runs: int
    period: int
    repeats: tuple[bool, bool]
    columns: tuple[bool, bool]
    size: int  # of an element

    @classmethod
    def of(cls, binary: Binary) -> "_Row":
        columns = binary.a is binary.column, binary.b is binary.column
        return cls(binary.runs, binary.period, binary.repeats, columns, binary.output.type.dtype.size)

    def unrolling(self, vectors: int) -> int:
        return vectors if self.period % (vectors * SUM_LANES) == 0 and self.runs * self.period >= _LONG_ROW else 1

    def function(self, name: str) -> Function:
        return Function(HELIUM, f"aotc_{name}_row", BINARY_PARAMETERS, f"A row of {self.runs} by {self.period}.")

    def vectors(self, asm: Function, unrolled: int = 1) -> Iterator[tuple[Register, Register]]:
        """Of each operand. The body leaves its results in the first, and reads the same constants each time."""
        constants, *sources, out = asm.arguments
        steps = [
            1 if is_column else self.period * (not repeats)
            for repeats, is_column in zip(self.repeats, self.columns, strict=True)
        ]
        with (
            asm.repeated(self.runs),
            asm.stepping(sources[0], steps[0] * self.size),
            asm.stepping(sources[1], steps[1] * self.size),
            asm.stepping(out, self.period * self.size),
        ):
            if any(self.columns):
                asm.stream(f"ldrs{SUFFIXES[self.size]}", element := asm.take("element"), sources[self.columns[1]])
            trips, masked_lanes = (
                (self.period // (unrolled * SUM_LANES), 0) if unrolled > 1 else (self.period, SUM_LANES)
            )
            with hardware_loop(asm, trips, masked_lanes):
                for _ in range(unrolled):
                    with asm.scope(), asm.stepping(constants, 0):
                        operands = vector(asm, "a"), vector(asm, "b")
                        for values, source, is_column in zip(operands, sources, self.columns, strict=True):
                            if is_column:
                                asm("vdup.32", values, element)
                            else:
                                asm.stream(LOADS[self.size][SUM_LANES], values, source)
                        yield operands
                        asm.stream(STORES[self.size][SUM_LANES], operands[0], out)


class HeliumAdd(PlaneMicroKernel):
    def generate(self) -> Routine:
        return _add(_Row.of(self.binary), self.binary.clamp)


@cache
def _add(row: _Row, clamp: Bounds) -> Routine:
    asm = row.function("add")
    header, of_a = asm.arguments[0], vector(asm, "of_a")
    with asm.scope():
        asm("vdup.32", of_a, *load_fields(asm, header, PlaneHeader, "of_a"))
    of_b, addend, to_top = load_fields(asm, header, PlaneHeader, "of_b", "addend", "shift")
    asm("rsb", to_top, to_top, 24)
    from_top = asm.constant("from_top_byte", 2**7)
    for a, b in row.vectors(asm, unrolled := row.unrolling(4)):
        asm("vmlas.s32", a, of_a, addend)
        asm("vmla.s32", a, b, of_b)
        asm("vqshl.s32", a, to_top, note="to the top byte, saturating")
        asm("vqdmulh.s32", a, a, from_top)
        clamp_bytes(asm, a, *clamp)
    return _finish(asm, unrolled)


def _finish(asm: Function, unrolled: int) -> Routine:
    asm.stores_apart = True
    return weave(asm.finish(is_in_order=True)) if unrolled > 1 else asm.finish()


class _Scaled(BinaryMicroKernel):
    """Scales terms of the centred operands, each by its own staircase. The first staircase finishes the output."""

    def __init__(self, job: Job, tile: Tile) -> None:
        super().__init__(job, tile)
        output = self.binary.output.type
        require(output.dtype is DType.INT8 or not output.zero_point, "An int16 output has a zero point of 0.")
        epilogues = [Epilogue(stairs) for stairs in self.staircases()]
        self.terms = [(each, each.form(may_be_scalar=len(epilogues) == 1)) for each in epilogues]

    def staircases(self) -> Sequence[Staircase]:
        return self.binary.products

    def evaluate(self, asm: Function, writers: Sequence[EpilogueWriter], a: Register, b: Register) -> None:
        """Into `a`. It scales by the last staircase first."""
        raise NotImplementedError

    def generate(self) -> Routine:
        binary, row = self.binary, _Row.of(self.binary)
        asm = row.function(binary.op.name)
        writers = [EpilogueWriter(asm, form, asm.arguments[0]) for _, form in self.terms]
        centres = _zero_points(asm, binary.a, binary.b)
        for a, b in row.vectors(asm, unrolled := row.unrolling(2)):
            for values, centre in zip((a, b), centres, strict=True):
                if centre:
                    asm("vsub.i32", values, values, centre)
            self.evaluate(asm, writers, a, b)
            writers[0].to_elements(a)
        return _finish(asm, unrolled)

    def constants(self) -> Array:
        lanes = (part for each, form in reversed(self.terms) for part in each.lanes(form, np.zeros(SUM_LANES, int)))
        return np.concatenate([*(each.header(form) for each, form in self.terms), *lanes])


class HeliumMul(_Scaled):
    def evaluate(self, asm: Function, writers: Sequence[EpilogueWriter], a: Register, b: Register) -> None:
        asm("vmul.i32", a, a, b)
        writers[0].scale(a)


class HeliumPrelu(_Scaled):
    """The sum of a term for each sign, of which one is zero."""

    def evaluate(self, asm: Function, writers: Sequence[EpilogueWriter], a: Register, b: Register) -> None:
        asm("vmov.i32", positive := vector(asm, "positive"), 0)
        asm("vmax.s32", positive, positive, a)
        asm("vsub.i32", a, a, positive)
        asm("vmul.i32", a, a, b)
        writers[1].scale(positive)
        writers[0].scale(a)
        asm("vadd.i32", a, a, positive)


class HeliumStagedAdd(_Scaled):
    """Double rounding step by step, for int16, for where no plane is exact, and for a squared difference."""

    def staircases(self) -> Sequence[Staircase]:
        return self.binary.staged_sum.staircases

    def evaluate(self, asm: Function, writers: Sequence[EpilogueWriter], a: Register, b: Register) -> None:
        staged = self.binary.staged_sum
        for values, writer in (b, writers[2]), (a, writers[1]):
            asm("vshl.i32", values, values, staged.headroom)
            writer.scale(values)
        asm("vadd.i32" if staged.sign > 0 else "vsub.i32", a, a, b)
        if isinstance(self.binary.op, SquaredDifference):
            asm("vmul.i32", a, a, a)
        writers[0].scale(a)


class HeliumEvenAdd(BinaryMicroKernel):
    """One rounding of a total of 48 bits, for int16 and for where no plane is exact."""

    def __init__(self, job: Job, tile: Tile) -> None:
        super().__init__(job, tile)
        *self.factors, shift = self.binary.even_sum
        self.shift = shift + _HEADROOM - 31  # of the high word
        require(0 < self.shift < 32, "The greater scale is from 2**-19 to 2**12 times the output's.")

    def constants(self) -> Array:
        return np.array(self.factors, np.int32)

    def generate(self) -> Routine:
        binary, row = self.binary, _Row.of(self.binary)
        asm = row.function("even_add")
        factors = [asm.load("factor", at(asm.arguments[0], WORD * i)) for i in range(2)]
        gain, top_bit = asm.constant("gain", 1 << _HEADROOM), asm.constant("top_bit", 1 << 31)
        *centres, zero_point = _zero_points(asm, binary.a, binary.b, binary.output)
        bounds = [splat(asm, "bound", bound) for bound in binary.clamp]
        for a, b in row.vectors(asm, unrolled := row.unrolling(2)):
            for values, centre in zip((a, b), centres, strict=True):
                if centre:
                    asm("vsub.i32", values, values, centre)
                asm("vmul.i32", values, values, gain)
            asm("vmul.i32", low := vector(asm, "low_word"), a, factors[0])
            asm("vmla.s32", low, b, factors[1])
            asm("vqdmulh.s32", a, a, factors[0])
            asm("vqdmlah.s32", a, b, factors[1])
            asm("vmla.s32", low, a, top_bit, note="whose top bit is then the carry that the high word lacks")
            asm("vshr.u32", b, low, 31)
            asm("vadd.i32", a, a, b)
            asm("vshr.s32", b, a, self.shift)
            lower_even_ties(asm, a, low, floor=b)
            asm("vrshr.s32", a, a, self.shift)
            if zero_point:
                asm("vadd.i32", a, a, zero_point)
            asm("vmax.s32", a, a, bounds[0])
            asm("vmin.s32", a, a, bounds[1])
        return _finish(asm, unrolled)


def _zero_points(asm: Function, *tensors: Tensor) -> list[Register | None]:
    return [asm.constant("zero_point", x.type.zero_point) if x.type.zero_point else None for x in tensors]


class HeliumLookUp(RowMicroKernel):
    def generate(self) -> Routine:
        return _look_up()


@cache
def _look_up() -> Routine:
    asm = Function(HELIUM, "aotc_look_up", TABLE_PARAMETERS, "Replaces each byte, read as unsigned, with its entry.")
    table, source, out, count = asm.arguments
    with hardware_loop(asm, count, masked_lanes=VECTOR_BYTES, trips="tiles"):
        asm.stream(LOADS[1][VECTOR_BYTES], indices := vector(asm, "indices"), source)
        asm("vldrb.u8.gather", entries := vector(asm, "entries"), at(table, indices))
        asm.stream(STORES[1][VECTOR_BYTES], entries, out)
    return asm.finish()


_binary = partial(BinaryTile, isa=HELIUM, channels=SUM_LANES, takes_columns=True)
_scaled = partial(_binary, activations=(DType.INT8, DType.INT16))
TILES = [
    _binary(generator=HeliumAdd, computes=(Additive,)),
    _scaled(generator=HeliumStagedAdd, computes=(Additive,)),
    _scaled(generator=HeliumEvenAdd, computes=(Additive,)),
    _scaled(generator=HeliumMul, computes=(Mul,)),
    _scaled(generator=HeliumPrelu, computes=(Prelu,)),
    _binary(generator=HeliumStagedAdd, computes=(SquaredDifference,)),
    TableTile(isa=HELIUM, generator=HeliumLookUp, channels=VECTOR_BYTES),
]
