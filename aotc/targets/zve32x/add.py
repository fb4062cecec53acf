"""Addition of two int8 tensors of one shape."""

import math
from collections.abc import Mapping

from aotc.kernels.code import Definition
from aotc.kernels.streamed.add import FINE_BITS, MICRO_PARAMETERS, RowSum, StreamedAdd
from aotc.targets.assembly import Register
from aotc.targets.riscv import ZERO
from aotc.targets.zve32x.vectors import RoundingMode, VectorRoutine, lanes_at

_LANES = 32


class VectorAdd(StreamedAdd):
    def cycles(self, rows: int) -> float:
        return 50 + rows * (40 + math.ceil(self.row_length / _LANES) * (74 + 32 * self.is_wide))

    def micro_kernel(self) -> Definition:
        asm = VectorRoutine("aotc_vector_add_row", MICRO_PARAMETERS, "Adds two rows.", _LANES)
        parameters, a, b, out = asm.arguments
        fields = asm.fields(parameters, RowSum, ["length", "shift", "low", "high", *self.terms])
        left, count = asm.reuse(fields["length"], "left"), asm.reuse(parameters, "count")
        asm.rounding(RoundingMode.DOWN)
        with asm.until(left, ZERO):
            asm.set_length(count, left, 32)
            total = self._total(asm, _load_widened(asm, "x", a), _load_widened(asm, "y", b), fields)
            asm.elements(16)
            asm("vnclip.wx", total, total, fields["shift"])
            asm.elements(8)
            asm("vnclip.wi", total, total, 0)
            if (self.addition.low, self.addition.high) != (-128, 127):
                asm("vmax.vx", total, total, fields["low"])
                asm("vmin.vx", total, total, fields["high"])
            asm("vse8.v", total, lanes_at(out))
            for pointer in (a, b, out):
                asm("add", pointer, pointer, count)
            asm("sub", left, left, count)
        return asm.definition([RowSum.definition()])

    def _total(self, asm: VectorRoutine, x: Register, y: Register, fields: Mapping[str, Register]) -> Register:
        total = asm.group("total", 32)
        if self.is_wide:
            asm("vmul.vx", total, x, fields["fine_of_a"])
            asm("vmacc.vx", total, fields["fine_of_b"], y)
            asm("vadd.vx", total, total, fields["fine_addend"])
            asm("vsra.vi", total, total, FINE_BITS)
            asm("vmacc.vx", total, fields["of_a"], x)
        else:
            asm("vmul.vx", total, x, fields["of_a"])
        asm("vmacc.vx", total, fields["of_b"], y)
        asm("vadd.vx", total, total, fields["addend"])
        return total


def _load_widened(asm: VectorRoutine, role: str, pointer: Register) -> Register:
    wide = asm.group(role, 32)
    with asm.scope():
        asm("vle8.v", stored := asm.group("stored", 8), lanes_at(pointer))
        asm("vsext.vf4", wide, stored)
    return wide


KERNELS = [VectorAdd]
