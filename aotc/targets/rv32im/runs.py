"""The outer loop of a micro-kernel for two operands."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from aotc.asm import Function, Register, at
from aotc.kernels.elementwise.tiles import PlaneHeader


@contextmanager
def each_run(asm: Function, repeats: tuple[bool, bool], has_runs: bool, size: int = 1) -> Iterator[Register]:
    """Gives the run's length, in a register that the body may spoil. The body moves all three pointers past the run.

    The constants start with the runs and the period, as a `PlaneHeader` does.
    """
    header, a, b, _ = asm.arguments
    runs, period = (at(header, PlaneHeader.offset_of(name)) for name in ("runs", "period"))
    with asm.counted(asm.load("runs", runs), "runs") if has_runs else nullcontext():
        yield (length := asm.load("length", period))
        for pointer, starts_again in zip((a, b), repeats, strict=True):
            if starts_again:
                asm("lw", length, period)
                if size > 1:
                    asm("slli", length, length, size.bit_length() - 1)
                asm("sub", pointer, pointer, length)
