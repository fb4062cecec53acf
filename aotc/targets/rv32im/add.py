"""Addition and subtraction of int8 tensors."""

import math

from aotc.kernels.code import Definition
from aotc.kernels.streamed.add import PLANE_FIELDS, PlaneParams, StreamedAdd
from aotc.kernels.streamed.binary import MICRO_PARAMETERS
from aotc.targets.riscv import Routine, at
from aotc.targets.rv32im.requantize import limit
from aotc.targets.rv32im.runs import each_run


class ScalarAdd(StreamedAdd):
    @property
    def unrolled(self) -> int:
        return math.gcd(self.period, 8)

    def row_cycles(self) -> float:
        return 14 + self.runs * (6 + self.period * (11 + 6 / self.unrolled))

    def micro_kernel(self) -> Definition:
        asm = Routine("aotc_add_row", MICRO_PARAMETERS, f"Adds two rows, {self.unrolled} elements at a time.")
        parameters, a, b, out = asm.arguments
        fields = asm.fields(parameters, PlaneParams, PLANE_FIELDS)
        with each_run(asm, self.binary) as end:
            asm("add", end, end, out)
            with asm.until(out, end):
                x, y = asm.take("x"), asm.take("y")
                for offset in range(self.unrolled):
                    asm("lb", x, at(a, offset))
                    asm("lb", y, at(b, offset))
                    asm("sb", fields["low"], at(out, offset))
                    asm("mul", x, x, fields["of_a"])
                    asm("mul", y, y, fields["of_b"])
                    asm("add", x, x, fields["addend"])
                    asm("add", x, x, y)
                    asm("sra", x, x, fields["shift"])
                    with asm.skipped_if("blt", x, fields["low"]):  # as half of them are before a ReLU
                        limit(asm, x, "bgt", fields["high"])
                        asm("sb", x, at(out, offset))
                for pointer in (a, b, out):
                    asm.advance(pointer, self.unrolled)
        return asm.definition()


KERNELS = [ScalarAdd]
