"""The outer loop of a micro-kernel for two operands."""

from collections.abc import Iterator
from contextlib import contextmanager

from aotc.asm import Function, Register, at
from aotc.kernels.code import load_fields
from aotc.kernels.contract import require
from aotc.kernels.drivers import Clamp
from aotc.kernels.elementwise.binary import Binary
from aotc.kernels.elementwise.tiles import PlaneHeader
from aotc.targets.armv7em.clamp import clamp_to

_SHORTEST_ROW = 32  # below it, the call costs more than portable C loses on a constant or repeated operand


def require_long_row(binary: Binary) -> None:
    is_repaid = not binary.partial or binary.row_length >= _SHORTEST_ROW
    require(is_repaid, f"A row has {_SHORTEST_ROW} elements, or both operands are computed and whole.")


def clamp_of(binary: Binary) -> Clamp | None:
    return clamp_to(binary.clamp, binary.output, operand=len({x for x in (binary.a, binary.b) if not x.is_constant}))


@contextmanager
def each_run(asm: Function, repeats: tuple[bool, bool], element_bytes: int) -> Iterator[Register]:
    """Gives the run's length, in the register of the constants. The body moves all three pointers past the run.

    The constants start with the runs and the period, as a `PlaneHeader` does.
    """
    header, a, b, _ = asm.arguments
    if not any(repeats):
        asm("ldr", left := asm.reuse(header, "left"), at(header, PlaneHeader.offset_of("period")))
        yield left
        return
    asm.spill(*load_fields(asm, header, PlaneHeader, "runs", "period"))
    asm.release(header)
    with asm.loop("runs") as top:
        with asm.scope():
            yield asm.fetch("period", "left")
        runs, period, repeated = asm.fetch("runs"), asm.fetch("period"), a if repeats[0] else b
        asm("sub", repeated, repeated, period, f"lsl #{element_bytes.bit_length() - 1}")
        asm("subs", runs, 1)
        asm.save(runs)
        asm("bne", top)
