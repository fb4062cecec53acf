"""Additions and tables, in loops whose last trip the core masks by itself."""

from functools import cache
from pathlib import Path

from aotc.ir import Array, Tensor, row_count
from aotc.kernels.addition import Plane, lone_addition
from aotc.kernels.code import Call, define
from aotc.kernels.contract import Job, Kernel, require, required
from aotc.kernels.portable.table import TableKernel
from aotc.ops.binary import Add
from aotc.targets.assembly import Register
from aotc.targets.helium.builder import BYTES, VECTOR_BYTES, Builder, Routine
from aotc.targets.helium.scaling import SUM_LANES, clamp_bytes
from aotc.targets.helium.windows import ROW_CYCLES, STEP_CYCLES, Constants
from aotc.targets.thumb import VECTOR, at

_LOW_BITS = 12  # of a wide plane's terms, which leaves the rest within 32 bits
_GATHER_CYCLES = 15  # more than a plain load


def _cycles(routine: Routine, rows: int, trips: int) -> float:
    return STEP_CYCLES + rows * (ROW_CYCLES + routine.call_cycles + trips * routine.trip_cycles)


def _call(routine: Routine, operands: int, row_length: int, constants: Array | None = None) -> Call:
    function = define(
        Path(__file__).with_name("elementwise.c.j2"),
        "aotc_each_row",
        is_specialised=True,
        Params=Constants,
        routine=routine.definition,
        operands=operands,
        length=row_length,
        has_constants=constants is not None,
    )
    return Call(function, Constants(constants=constants))


class _Terms:
    """`a * of_a + b * of_b + addend`, with its constants in registers."""

    def __init__(self, asm: Builder, of_a: int, of_b: int, addend: int) -> None:
        self.asm, self.of_a = asm, asm.take("of_a", VECTOR)
        with asm.scope():
            asm("vdup.32", self.of_a, asm.constant("of_a", of_a))
        self.of_b, self.addend = asm.constant("of_b", of_b), asm.constant("addend", addend)

    def evaluate(self, a: Register, b: Register) -> None:
        """Into `a`."""
        self.asm("vmlas.s32", a, self.of_a, self.addend)
        self.asm("vmla.s32", a, b, self.of_b)


@cache
def add_routine(plane: Plane, is_wide: bool, low: int, high: int) -> Routine:
    """A wide plane is summed in two parts, of which the lower only carries into the upper."""
    asm = Builder("aotc_add", ["const int8_t *a", "const int8_t *b", "int8_t *out", "int count"], "Adds two rows.")
    a, b, out, count = asm.arguments
    low_bits, factors = _LOW_BITS * is_wide, (plane.of_a, plane.of_b, plane.addend)
    upper = _Terms(asm, *(each >> low_bits for each in factors))
    lower = _Terms(asm, *(each % 2**low_bits for each in factors)) if is_wide else None
    to_top, from_top = asm.constant("to_top_byte", 24 + low_bits - plane.shift), asm.constant("from_top_byte", 2**7)
    with asm.hardware_loop(count, masked_lanes=SUM_LANES):
        asm.load(BYTES[SUM_LANES], a, sums := asm.vector("sums"))
        asm.load(BYTES[SUM_LANES], b, others := asm.vector("others"))
        if lower:
            asm("vmov", carries := asm.vector("carries"), sums)
            lower.evaluate(carries, others)
            asm("vshr.s32", carries, carries, low_bits)
        upper.evaluate(sums, others)
        if lower:
            asm("vadd.i32", sums, sums, carries)
        asm.release(others)
        asm("vqshl.s32", sums, to_top, note="saturates")
        asm("vqdmulh.s32", sums, sums, from_top)
        clamp_bytes(asm, sums, low, high)
        asm.store(BYTES[SUM_LANES], out, sums)
    return asm.finish()


class HeliumAdd(Kernel):
    computes = (Add,)
    lead = 0

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.addition = addition = job.shared(lone_addition)
        plane = required(addition.narrow_plane or addition.wide_plane, "A single rounding gives the results.")
        is_wide = addition.narrow_plane is None
        reach = 128 * (abs(plane.of_a) + abs(plane.of_b) + 2**_LOW_BITS * 3) + abs(plane.addend)
        require(not is_wide or (plane.shift >= _LOW_BITS and reach >> _LOW_BITS < 2**31), "The upper part fits int32.")
        self.routine = add_routine(plane, is_wide, addition.low, addition.high)
        self.in_place = addition.a, addition.b
        self.row_length = addition.output.type.elements // row_count(addition.output.shape)

    @property
    def operands(self) -> tuple[Tensor, ...]:
        return self.addition.a, self.addition.b, self.addition.output

    def cycles(self, rows: int) -> float:
        return _cycles(self.routine, rows, -(-self.row_length // SUM_LANES))

    def emit(self) -> Call:
        return _call(self.routine, len(self.operands), self.row_length)


@cache
def look_up_routine() -> Routine:
    parameters = ["const int8_t *in", "int8_t *out", "int count", "const int8_t *table"]
    asm = Builder("aotc_look_up", parameters, "Replaces each byte, read as unsigned, with its entry.")
    source, out, count, table = asm.arguments
    with asm.hardware_loop(count, masked_lanes=VECTOR_BYTES):
        asm.load(BYTES[VECTOR_BYTES], source, indices := asm.vector("indices"))
        asm("vldrb.u8", entries := asm.vector("entries"), at(table, indices))
        asm.store(BYTES[VECTOR_BYTES], out, entries)
    return asm.finish()


class HeliumLookUp(TableKernel):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        require(self.entries.itemsize == 1, "The entries are bytes.")

    def cycles(self, rows: int) -> float:
        trips = -(-self.row_length // VECTOR_BYTES)
        return _cycles(look_up_routine(), rows, trips) + rows * trips * _GATHER_CYCLES

    def emit(self) -> Call:
        return _call(look_up_routine(), len(self.operands), self.row_length, self.entries.view("int8"))


KERNELS = [HeliumAdd, HeliumLookUp]
