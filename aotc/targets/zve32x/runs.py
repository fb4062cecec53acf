"""The outer loop of a micro-kernel for two operands."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from aotc.kernels.streamed.binary import Binary, BinaryParams
from aotc.targets.assembly import Register
from aotc.targets.riscv import Routine, at


@contextmanager
def each_run(asm: Routine, binary: Binary) -> Iterator[Register]:
    """Gives the run's length, in a register that the body may spoil. The body moves all three pointers past the run."""
    parameters, a, b, _ = asm.arguments
    period = at(parameters, BinaryParams.offset_of("period"))
    runs = asm.load("runs", at(parameters, BinaryParams.offset_of("runs"))) if binary.runs > 1 else None
    with asm.counted(runs) if runs else nullcontext():
        yield (length := asm.load("length", period))
        for pointer, repeats in zip((a, b), binary.repeats, strict=True):
            if repeats:
                asm("lw", length, period)
                asm("sub", pointer, pointer, length)
