"""Additions, products and PReLU in four lanes, in loops whose last trip the core masks by itself."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from aotc.ir import DType, Tensor
from aotc.kernels.code import Definition, Int8s
from aotc.kernels.contract import Job, require
from aotc.kernels.requantize.staircase import Staircase, uniform_staircase
from aotc.kernels.streamed.add import PlaneParams, StreamedAdd
from aotc.kernels.streamed.binary import MICRO_PARAMETERS, BinaryParams, StreamedBinary
from aotc.ops.binary import Additive, Mul, Prelu
from aotc.ops.fixed_point import Rounding
from aotc.targets.assembly import Register
from aotc.targets.helium.builder import ELEMENTS, Builder, Routine
from aotc.targets.helium.requantize import SUM_LANES, Epilogue, EpilogueWriter, clamp_bytes
from aotc.targets.thumb import at

_Combine = Callable[[Register, Register], None]  # from a vector of each operand to results in the first


@dataclass(frozen=True, kw_only=True, eq=False)
class ScaledParams(BinaryParams):
    constants: Int8s


class _HeliumBinary(StreamedBinary):
    def prepare(self, asm: Builder, parameters: Register) -> _Combine:
        """Emits what comes before the loops. Each trip reads on from where this leaves `parameters`."""
        raise NotImplementedError

    @cached_property
    def routine(self) -> Routine:
        binary, size = self.binary, self.binary.output.type.dtype.size
        asm = Builder(f"aotc_{binary.op.name}_row", MICRO_PARAMETERS, f"A row of {self.runs} by {self.period}.")
        parameters, a, b, out = asm.arguments
        combine, access, nbytes = self.prepare(asm, parameters), ELEMENTS[size][SUM_LANES], self.period * size
        with (
            asm.repeated(self.runs),
            asm.stepping(a, 0 if binary.repeats[0] else nbytes),
            asm.stepping(b, 0 if binary.repeats[1] else nbytes),
            asm.stepping(out, nbytes),
            asm.hardware_loop(self.period, masked_lanes=SUM_LANES),
            asm.stepping(parameters, 0),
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


class HeliumAdd(StreamedAdd, _HeliumBinary):
    def prepare(self, asm: Builder, parameters: Register) -> _Combine:
        def field(name: str) -> Register:
            asm("ldr", register := asm.take(name), at(parameters, PlaneParams.offset_of(name)))
            return register

        of_a = asm.vector("of_a")
        with asm.scope():
            asm("vdup.32", of_a, field("of_a"))
        of_b, addend, to_top = map(field, ("of_b", "addend", "shift"))
        asm("rsb", to_top, to_top, 24)
        from_top = asm.constant("from_top_byte", 2**7)

        def combine(a: Register, b: Register) -> None:
            asm("vmlas.s32", a, of_a, addend)
            asm("vmla.s32", a, b, of_b)
            asm("vqshl.s32", a, to_top, note="to the top byte, saturating")
            asm("vqdmulh.s32", a, a, from_top)
            clamp_bytes(asm, a, *self.binary.clamp)

        return combine


class _Scaled(_HeliumBinary):
    """Scales terms of the centred operands, each by its own staircase. The first staircase finishes the output."""

    dtypes = (DType.INT8, DType.INT16)

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        output = self.binary.output.type
        require(output.dtype is DType.INT8 or not output.zero_point, "An int16 output has a zero point of 0.")
        epilogues = [Epilogue(stairs) for stairs in self.staircases()]
        self.terms = [(each, each.shape(may_be_scalar=len(epilogues) == 1)) for each in epilogues]

    def staircases(self) -> Sequence[Staircase]:
        return self.binary.products

    def evaluate(self, asm: Builder, writers: Sequence[EpilogueWriter], a: Register, b: Register) -> None:
        """Into `a`. It scales by the last staircase first."""
        raise NotImplementedError

    def prepare(self, asm: Builder, parameters: Register) -> _Combine:
        asm("ldr", parameters, at(parameters, ScaledParams.offset_of("constants")))
        writers = [EpilogueWriter(asm, epilogue_shape, parameters) for _, epilogue_shape in self.terms]
        zero_points = [_zero_point(asm, x) for x in (self.binary.a, self.binary.b)]

        def combine(a: Register, b: Register) -> None:
            for values, zero_point in zip((a, b), zero_points, strict=True):
                if zero_point:
                    asm("vsub.i32", values, values, zero_point)
            self.evaluate(asm, writers, a, b)
            writers[0].to_elements(a)

        return combine

    def parameters(self, **common: Any) -> BinaryParams:
        lanes = (
            part
            for each, epilogue_shape in reversed(self.terms)
            for part in each.lanes(epilogue_shape, np.zeros(SUM_LANES, int))
        )
        headers = (each.header(epilogue_shape) for each, epilogue_shape in self.terms)
        return ScaledParams(constants=np.concatenate([*headers, *lanes]), **common)


def _zero_point(asm: Builder, x: Tensor) -> Register | None:
    return asm.constant("zero_point", x.type.zero_point) if x.type.zero_point else None


class HeliumMul(_Scaled):
    computes = (Mul,)

    def evaluate(self, asm: Builder, writers: Sequence[EpilogueWriter], a: Register, b: Register) -> None:
        asm("vmul.i32", a, a, b)
        writers[0].scale(a)


class HeliumPrelu(_Scaled):
    """The sum of a term for each sign, of which one is zero."""

    computes = (Prelu,)

    def evaluate(self, asm: Builder, writers: Sequence[EpilogueWriter], a: Register, b: Register) -> None:
        asm("vmov.i32", positive := asm.vector("positive"), 0)
        asm("vmax.s32", positive, positive, a)
        asm("vsub.i32", a, a, positive)
        asm("vmul.i32", a, a, b)
        writers[1].scale(positive)
        writers[0].scale(a)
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

    def evaluate(self, asm: Builder, writers: Sequence[EpilogueWriter], a: Register, b: Register) -> None:
        for values, writer in (b, writers[2]), (a, writers[1]):
            asm("vshl.i32", values, values, self.op.headroom(self.binary.a.type))
            writer.scale(values)
        asm("vadd.i32" if self.op.sign > 0 else "vsub.i32", a, a, b)
        writers[0].scale(a)


KERNELS = [HeliumAdd, HeliumStagedAdd, HeliumMul, HeliumPrelu]
