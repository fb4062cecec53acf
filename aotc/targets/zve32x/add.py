"""Addition of two int8 tensors of one shape."""

import math

from aotc.kernels.code import Definition
from aotc.kernels.streamed.add import MICRO_PARAMETERS, RowSum, StreamedAdd
from aotc.targets.assembly import Register
from aotc.targets.riscv import ZERO
from aotc.targets.zve32x.vectors import RoundingMode, VectorRoutine, lanes_at

_LANES = 32


class VectorAdd(StreamedAdd):
    def cycles(self, rows: int) -> float:
        return 50 + rows * (40 + math.ceil(self.row_length / _LANES) * 74)

    def micro_kernel(self) -> Definition:
        asm = VectorRoutine("aotc_vector_add_row", MICRO_PARAMETERS, "Adds two rows.", _LANES)
        parameters, a, b, out = asm.arguments
        fields = asm.fields(parameters, RowSum, self.parameters.values())
        left, count = asm.reuse(fields["length"], "left"), asm.reuse(parameters, "count")
        asm.rounding(RoundingMode.DOWN)
        with asm.until(left, ZERO):
            asm.set_length(count, left, 32)
            total, other = _load_widened(asm, "total", a), _load_widened(asm, "other", b)
            asm("vmul.vx", total, total, fields["of_a"])
            asm("vmacc.vx", total, fields["of_b"], other)
            asm("vadd.vx", total, total, fields["addend"])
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


def _load_widened(asm: VectorRoutine, role: str, pointer: Register) -> Register:
    wide = asm.group(role, 32)
    with asm.scope():
        asm("vle8.v", stored := asm.group("stored", 8), lanes_at(pointer))
        asm("vsext.vf4", wide, stored)
    return wide


KERNELS = [VectorAdd]
