"""Additions, products and PReLU in four lanes, in loops whose last trip the core masks by itself."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from aotc.ir import Array, DType, Tensor
from aotc.kernels.code import Definition, Int8s
from aotc.kernels.contract import Job, require, required
from aotc.kernels.staircase import Staircase
from aotc.kernels.streamed.binary import MICRO_PARAMETERS, BinaryParams, StreamedBinary
from aotc.kernels.streamed.rescaling import uniform_staircase
from aotc.ops.binary import Additive, Mul, Prelu
from aotc.ops.fixed_point import Rounding
from aotc.targets.assembly import Register
from aotc.targets.helium.builder import ELEMENTS, Builder, Routine
from aotc.targets.helium.scaling import SUM_LANES, Finisher, Scaling, clamp_bytes
from aotc.targets.thumb import at

_LOW_BITS = 12  # of a wide plane's terms, which leaves the rest within 32 bits
_Combine = Callable[[Register, Register], None]  # from a vector of each operand to results in the first


@dataclass(frozen=True, kw_only=True, eq=False)
class ScaledParams(BinaryParams):
    scalings: Int8s


class _HeliumBinary(StreamedBinary):
    def prepare(self, asm: Builder, constants: Register) -> _Combine:
        """Emits what comes before the loops. `constants` points to `scalings`."""
        raise NotImplementedError

    def scalings(self) -> Array | None:
        return None

    @cached_property
    def routine(self) -> Routine:
        binary, size = self.binary, self.binary.output.type.dtype.size
        asm = Builder(f"aotc_{binary.op.name}_row", MICRO_PARAMETERS, f"A row of {self.runs} by {self.period}.")
        constants, a, b, out = asm.arguments
        asm("ldr", constants, at(constants, ScaledParams.offset_of("scalings")))
        combine, access, nbytes = self.prepare(asm, constants), ELEMENTS[size][SUM_LANES], self.period * size
        with (
            asm.repeated(self.runs),
            asm.stepping(a, 0 if binary.repeats[0] else nbytes),
            asm.stepping(b, 0 if binary.repeats[1] else nbytes),
            asm.stepping(out, nbytes),
            asm.hardware_loop(self.period, masked_lanes=SUM_LANES),
            asm.stepping(constants, 0),
        ):
            asm.load(access, a, results := asm.vector("a"))
            asm.load(access, b, others := asm.vector("b"))
            combine(results, others)
            asm.store(access, out, results)
        return asm.finish()

    def row_cycles(self) -> float:
        return self.routine.call_cycles

    def micro_kernel(self) -> Definition:
        return self.routine.definition

    def parameters(self, **common: Any) -> BinaryParams:
        return ScaledParams(scalings=self.scalings(), **common)


class _Terms:
    """`a * of_a + b * of_b + addend`, with its constants in registers."""

    def __init__(self, asm: Builder, of_a: int, of_b: int, addend: int) -> None:
        self.asm, self.of_a = asm, asm.vector("of_a")
        with asm.scope():
            asm("vdup.32", self.of_a, asm.constant("of_a", of_a))
        self.of_b, self.addend = asm.constant("of_b", of_b), asm.constant("addend", addend)

    def evaluate(self, a: Register, b: Register) -> None:
        """Into `a`."""
        self.asm("vmlas.s32", a, self.of_a, self.addend)
        self.asm("vmla.s32", a, b, self.of_b)


class HeliumAdd(_HeliumBinary):
    """By a plane. A wide one is summed in two parts, of which the lower only carries into the upper."""

    computes = (Additive,)

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        addition = self.binary.addition
        self.plane = plane = required(addition.narrow_plane or addition.wide_plane, "One rounding gives the results.")
        self.is_wide = addition.narrow_plane is None
        reach = 128 * (abs(plane.of_a) + abs(plane.of_b) + 2**_LOW_BITS * 3) + abs(plane.addend)
        fits = plane.shift >= _LOW_BITS and reach >> _LOW_BITS < 2**31
        require(fits or not self.is_wide, "The upper part fits int32.")

    def prepare(self, asm: Builder, constants: Register) -> _Combine:
        plane, low_bits = self.plane, _LOW_BITS * self.is_wide
        factors = plane.of_a, plane.of_b, plane.addend
        upper = _Terms(asm, *(each >> low_bits for each in factors))
        lower = _Terms(asm, *(each % 2**low_bits for each in factors)) if self.is_wide else None
        to_top, from_top = asm.constant("to_top_byte", 24 + low_bits - plane.shift), asm.constant("from_top_byte", 2**7)

        def combine(sums: Register, others: Register) -> None:
            if lower:
                asm("vmov", carries := asm.vector("carries"), sums)
                lower.evaluate(carries, others)
                asm("vshr.s32", carries, carries, low_bits)
            upper.evaluate(sums, others)
            if lower:
                asm("vadd.i32", sums, sums, carries)
            asm("vqshl.s32", sums, to_top, note="saturates")
            asm("vqdmulh.s32", sums, sums, from_top)
            clamp_bytes(asm, sums, *self.binary.clamp)

        return combine


class _Scaled(_HeliumBinary):
    """Scales terms of the centred operands, each by its own staircase. The first staircase finishes the output."""

    dtypes = (DType.INT8, DType.INT16)

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        output = self.binary.output.type
        require(output.dtype is DType.INT8 or not output.zero_point, "An int16 output has a zero point of 0.")
        scalings = [Scaling(stairs) for stairs in self.staircases()]
        self.terms = [(each, each.tail(may_be_scalar=len(scalings) == 1)) for each in scalings]

    def staircases(self) -> Sequence[Staircase]:
        return self.binary.products

    def evaluate(self, asm: Builder, finishers: Sequence[Finisher], a: Register, b: Register) -> None:
        """Into `a`. It scales by the last staircase first."""
        raise NotImplementedError

    def prepare(self, asm: Builder, constants: Register) -> _Combine:
        finishers = [Finisher(asm, tail, constants) for _, tail in self.terms]
        zero_points = [_zero_point(asm, x) for x in (self.binary.a, self.binary.b)]

        def combine(a: Register, b: Register) -> None:
            for values, zero_point in zip((a, b), zero_points, strict=True):
                if zero_point:
                    asm("vsub.i32", values, values, zero_point)
            self.evaluate(asm, finishers, a, b)
            finishers[0].to_elements(a)

        return combine

    def scalings(self) -> Array:
        lanes = (part for each, tail in reversed(self.terms) for part in each.lanes(tail, np.zeros(SUM_LANES, int)))
        return np.concatenate([*(each.header(tail) for each, tail in self.terms), *lanes])


def _zero_point(asm: Builder, x: Tensor) -> Register | None:
    return asm.constant("zero_point", x.type.zero_point) if x.type.zero_point else None


class HeliumMul(_Scaled):
    computes = (Mul,)

    def evaluate(self, asm: Builder, finishers: Sequence[Finisher], a: Register, b: Register) -> None:
        asm("vmul.i32", a, a, b)
        finishers[0].scale(a)


class HeliumPrelu(_Scaled):
    """The sum of a term for each sign, of which one is zero."""

    computes = (Prelu,)

    def evaluate(self, asm: Builder, finishers: Sequence[Finisher], a: Register, b: Register) -> None:
        asm("vmov.i32", positive := asm.vector("positive"), 0)
        asm("vmax.s32", positive, positive, a)
        asm("vsub.i32", a, a, positive)
        asm("vmul.i32", a, a, b)
        finishers[1].scale(positive)
        finishers[0].scale(a)
        asm("vadd.i32", a, a, positive)


class HeliumStagedAdd(_Scaled):
    """Double rounding step by step, for int16 and for where no plane is exact."""

    computes = (Additive,)

    @property
    def op(self) -> Additive:
        assert isinstance(self.binary.op, Additive)
        return self.binary.op

    def staircases(self) -> Sequence[Staircase]:
        require(self.op.rounding is Rounding.DOUBLE, "The rounding is double.")
        of_a, of_b, to_output = self.op.staged_multipliers(self.binary.a.type, self.binary.b.type)
        words, unclamped = DType.INT32.limits, DType.INT16.limits
        widened = (uniform_staircase(each, Rounding.DOUBLE, words, 0, unclamped, DType.INT16) for each in (of_a, of_b))
        return [self.binary.staircase(to_output, words), *widened]

    def evaluate(self, asm: Builder, finishers: Sequence[Finisher], a: Register, b: Register) -> None:
        for values, finisher in (b, finishers[2]), (a, finishers[1]):
            asm("vshl.i32", values, values, self.op.headroom(self.binary.a.type))
            finisher.scale(values)
        asm("vadd.i32" if self.op.sign > 0 else "vsub.i32", a, a, b)
        finishers[0].scale(a)


KERNELS = [HeliumAdd, HeliumStagedAdd, HeliumMul, HeliumPrelu]
