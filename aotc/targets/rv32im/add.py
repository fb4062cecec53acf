"""Addition and subtraction of int8 tensors."""

import math
from functools import cache

from aotc.asm import Function, Routine, at
from aotc.asm.rv32im import RV32IM
from aotc.kernels.code import load_fields
from aotc.kernels.elementwise.tiles import BINARY_PARAMETERS, BinaryTile, PlaneHeader, PlaneMicroKernel
from aotc.ops.binary import Additive
from aotc.targets.rv32im.requantize import limit
from aotc.targets.rv32im.runs import each_run


class ScalarAdd(PlaneMicroKernel):
    @property
    def unrolled(self) -> int:
        return math.gcd(self.binary.period, self.tile.channels)

    def counts(self) -> dict[str, float]:
        return {"runs": self.binary.runs, "tiles": self.binary.period // self.unrolled}

    def generate(self) -> Routine:
        binary = self.binary
        return _add_row(self.unrolled, binary.repeats, binary.runs > 1, binary.clamp[0] == binary.op.zero_point)


@cache
def _add_row(unrolled: int, repeats: tuple[bool, bool], has_runs: bool, has_relu: bool) -> Routine:
    asm = Function(RV32IM, "aotc_add_row", BINARY_PARAMETERS, f"Adds two rows, {unrolled} elements at a time.")
    header, a, b, out = asm.arguments
    names = "low", "high", "of_a", "of_b", "addend", "shift"
    low, high, of_a, of_b, addend, shift = load_fields(asm, header, PlaneHeader, *names)
    with each_run(asm, repeats, has_runs) as end:
        asm("add", end, end, out)
        with asm.until(out, end, "tiles"):
            x, y = asm.take("x"), asm.take("y")
            for offset in range(unrolled):
                asm("lb", x, at(a, offset))
                asm("lb", y, at(b, offset))
                asm("sb", low, at(out, offset))
                asm("mul", x, x, of_a)
                asm("mul", y, y, of_b)
                asm("add", x, x, addend)
                asm("add", x, x, y)
                asm("sra", x, x, shift)
                with asm.skipped_if("blt", x, low, taken=has_relu / 2):
                    limit(asm, x, "bgt", high)
                    asm("sb", x, at(out, offset))
            for pointer in (a, b, out):
                asm.advance(pointer, unrolled)
    return asm.finish()


TILES = [BinaryTile(isa=RV32IM, generator=ScalarAdd, computes=(Additive,), channels=8)]
