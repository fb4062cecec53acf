"""Addition of two int8 tensors of one shape."""

import math
from collections.abc import Mapping

from aotc.kernels.code import Definition
from aotc.kernels.streamed.add import FINE_BITS, MICRO_PARAMETERS, RowSum, StreamedAdd
from aotc.targets.assembly import Register
from aotc.targets.riscv import Routine, at
from aotc.targets.rv32im.scaling import limit


class ScalarAdd(StreamedAdd):
    @property
    def unrolled(self) -> int:
        return math.gcd(self.row_length, 8)

    def cycles(self, rows: int) -> float:
        return 50 + rows * (40 + self.row_length * (11 + 6 * self.is_wide + 6 / self.unrolled))

    def micro_kernel(self) -> Definition:
        asm = Routine("aotc_add_row", MICRO_PARAMETERS, f"Adds two rows, {self.unrolled} elements at a time.")
        parameters, a, b, out = asm.arguments
        fields = asm.fields(parameters, RowSum, ["length", "shift", "low", "high", *self.terms])
        asm.release(parameters)
        end = asm.reuse(fields["length"], "end")
        asm("add", end, end, out)
        with asm.until(out, end):
            x, y = asm.take("x"), asm.take("y")
            for offset in range(self.unrolled):
                asm("lb", x, at(a, offset))
                asm("lb", y, at(b, offset))
                asm("sb", fields["low"], at(out, offset))
                self._total(asm, x, y, fields)
                with asm.skipped_if("blt", x, fields["low"]):  # as half of them are before a ReLU
                    limit(asm, x, "bgt", fields["high"])
                    asm("sb", x, at(out, offset))
            for pointer in (a, b, out):
                asm.advance(pointer, self.unrolled)
        return asm.definition([RowSum.definition()])

    def _total(self, asm: Routine, x: Register, y: Register, fields: Mapping[str, Register]) -> None:
        """Leaves it in `x`."""

        def plane(total: Register, spare: Register, prefix: str) -> None:
            asm("mul", total, x, fields[f"{prefix}of_a"])
            asm("mul", spare, y, fields[f"{prefix}of_b"])
            asm("add", total, total, fields[f"{prefix}addend"])
            asm("add", total, total, spare)

        with asm.scope():
            if self.is_wide:
                plane(fine := asm.take("fine"), asm.take("spare"), "fine_")
                asm("srai", fine, fine, FINE_BITS)
            plane(x, y, "")
            if self.is_wide:
                asm("add", x, x, fine)
        asm("sra", x, x, fields["shift"])


KERNELS = [ScalarAdd]
