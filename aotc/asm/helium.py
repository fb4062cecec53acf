"""Helium, the vector extension of Armv8.1-M, timed for the Cortex-M55.

A vector instruction holds one of three pipes for two cycles, and the next instruction may start in the second of them
if it needs another pipe. So code that alternates pipes runs twice as fast, and each block is scheduled for that.
"""

from collections.abc import Iterator, Set
from contextlib import contextmanager
from functools import partial

from aotc.asm.armv7em import Armv7EM, scalar_rows
from aotc.asm.function import Function
from aotc.asm.instruction_set import VECTOR, Frame
from aotc.asm.instructions import MEMORY, Instruction, Opcode, Pipe, Table, Timing, rows
from aotc.asm.operands import Register
from aotc.asm.routine import Trips
from aotc.asm.thumb import LR, listed

VECTOR_BYTES = 16
EVEN = tuple(f"r{number}" for number in range(0, 13, 2))  # the only registers that a reduction can sum into
ODD = tuple(f"r{number}" for number in range(1, 12, 2))  # and those for the upper word of a long sum
_PREDICATE = ("p0",)
_ALU = Timing(Pipe.VECTOR_ALU, holds=(Pipe.VECTOR_ALU,), hold=2)
_MULTIPLY = Timing(Pipe.VECTOR_MULTIPLY, holds=(Pipe.VECTOR_MULTIPLY,), hold=2)
_memory = partial(Timing, holds=(Pipe.LOAD, Pipe.STORE), hold=2)

# Loads and stores by the bytes of an element in memory, and then by the lanes. Those that widen need a low base.
LOADS = {1: {4: "vldrb.s32", 8: "vldrb.s16", 16: "vldrb.u8"}, 2: {4: "vldrh.s32", 8: "vldrh.u16"}, 4: {4: "vldrw.u32"}}
STORES = {1: {4: "vstrb.32", 8: "vstrb.16", 16: "vstrb.8"}, 2: {4: "vstrh.32", 8: "vstrh.16"}, 4: {4: "vstrw.32"}}
LOAD_WORDS, STORE_WORDS = LOADS[4][4], STORES[4][4]  # take the longest steps, so aligned bytes use them too


def masked(mnemonic: str) -> str:
    """The form that follows a `vpst`."""
    return mnemonic.replace(".", "t.")


def result_latency(opcode: Opcode) -> int:
    """As in LLVM's model of the Cortex-M55. Costs leave it out, like the meter."""
    if opcode.mnemonic.startswith(("vqmovn", "vqrshrn")):
        return 3
    return 1 + (opcode.timing.pipe is Pipe.VECTOR_MULTIPLY or opcode.mnemonic.startswith("vrsh"))


def _typed(stems: str, kind: str, widths: tuple[int, ...] = (8, 16, 32)) -> str:
    return " ".join(f"{stem}.{kind}{bits}" for stem in stems.split() for bits in widths)


def _in_pairs(instruction: Instruction) -> float:
    """The cycles of a load or a store multiple of core registers."""
    return max(1, len(instruction.registers) / 2)


def _one_each(instruction: Instruction) -> float:
    return len(instruction.registers)


def _memory_rows() -> Iterator[Opcode]:
    for size, loads in LOADS.items():
        for lanes, load in loads.items():
            reach = range(-127 * size, 128 * size, size)
            access, store = {"access_bytes": size * lanes, "offsets": reach, "steps": reach}, STORES[size][lanes]
            yield from rows(load, "wa", _memory(Pipe.LOAD), reads=(MEMORY,), **access)
            yield from rows(masked(load), "wa", _memory(Pipe.LOAD), reads=(MEMORY, *_PREDICATE), **access)
            yield from rows(store, "ra", _memory(Pipe.STORE), writes=(MEMORY,), **access)
            yield from rows(masked(store), "ra", _memory(Pipe.STORE), reads=_PREDICATE, writes=(MEMORY,), **access)
    gather = _memory(Pipe.LOAD, issue=VECTOR_BYTES - 1, hold=VECTOR_BYTES)
    yield from rows("vldrb.u8.gather", "wa", gather, reads=(MEMORY,), spelling="vldrb.u8")
    halfwords = _memory(Pipe.LOAD, issue=7, hold=8)
    yield from rows("vldrh.u16.gather", "wa", halfwords, reads=(MEMORY,), spelling="vldrh.u16")
    words = partial(_memory, issue=3, hold=4)
    yield from rows("vldrw.u32.gather", "wa", words(Pipe.LOAD), reads=(MEMORY,), spelling=LOAD_WORDS)
    yield from rows("vstrw.32.scatter", "ra", words(Pipe.STORE), writes=(MEMORY,), spelling=STORE_WORDS)
    yield from rows("vldrb.s32.gather", "wa", words(Pipe.LOAD), reads=(MEMORY,), spelling="vldrb.s32")
    yield from rows("vstrb.32.scatter", "ra", words(Pipe.STORE), writes=(MEMORY,), spelling=STORES[1][4])
    yield from rows("vldrh.s32.gather", "wa", words(Pipe.LOAD), reads=(MEMORY,), spelling="vldrh.s32")
    yield from rows("vpop", "w", Timing(Pipe.LOAD, _one_each), reads=(MEMORY, "sp"), writes=("sp",))
    yield from rows("vpush", "r", Timing(Pipe.STORE, _one_each), reads=("sp",), writes=(MEMORY, "sp"))


def _arithmetic_rows() -> Iterator[Opcode]:
    yield from rows(f"{_typed('vadd vsub', 'i')} {_typed('vqadd vqsub vmax vmin', 's')} vand", "wrr", _ALU)
    yield from rows(_typed("vshl vqshl vrshl", "s"), "mr wrr", _ALU)
    yield from rows(f"{_typed('vshl', 'i')} {_typed('vshr', 's')} {_typed('vshr', 'u')}", "wri", _ALU)
    yield from rows("vrshr.s16 vrshr.s32", "wri", _ALU)
    yield from rows("vsli.16 vsli.32", "mri", _ALU)
    yield from rows(f"vclz.i32 {_typed('vdup', '')} {_typed('vmovlb vmovlt', 's', (8, 16))}", "wr", _ALU)
    yield from rows(_typed("vqmovnb vqmovnt", "s", (16, 32)), "mr", _ALU)
    yield from rows(_typed("vmov", "i"), "wi", _ALU)
    yield from rows("vmov", "mmrr", _ALU)
    yield from rows("vmov.first", "wwrr", _ALU, spelling="vmov")  # the other lanes are yet to be filled
    yield from rows("vshllb.s16 vshllt.s16", "wri", _ALU)
    yield from rows("vqrshrnb.s32 vqrshrnt.s32", "mri", _ALU)
    yield from rows(f"{_typed('vmul', 'i')} {_typed('vmullb vmullt vqdmulh vqrdmulh', 's')}", "wrr", _MULTIPLY)
    yield from rows(_typed("vmla vmlas vqdmlah vqrdmlah vmladava", "s"), "mrr", _MULTIPLY)
    yield from rows(_typed("vmladav", "s"), "wrr", _MULTIPLY)
    yield from rows(_typed("vaddv", "s"), "wr", _MULTIPLY)
    yield from rows(_typed("vaddva", "s"), "mr", _MULTIPLY)
    yield from rows("vbic.i32 vorr.i32", "mi", _ALU)
    yield from rows("vaddlva.u32", "mmr", _MULTIPLY)
    yield from rows("vmaxv.s8", "mr", _ALU)


def _spectrum_rows() -> Iterator[Opcode]:
    """Complex numbers as pairs of halfwords, and the peaks and wide sums around a Fourier transform."""
    yield from rows("vcadd.i16", "wrri", _ALU)
    yield from rows("vhadd.s16 vhsub.s16", "wrr", _ALU)
    yield from rows("vrev32.16", "wr", _ALU)
    yield from rows("vmovnb.i32 vmaxa.s16 vmaxv.u16", "mr", _ALU)
    yield from rows("vrshrnb.i32 vrshrnt.i32 vshrnb.i32 vshrnt.i32", "mri", _ALU)
    yield from rows("vqrdmlsdh.s16 vqrdmladhx.s16", "mrr", _MULTIPLY)
    yield from rows("vmlaldava.u32 vmlaldava.s16", "mmrr", _MULTIPLY)


def _band_rows() -> Iterator[Opcode]:
    """Unsigned words, such as the energies of bands."""
    yield from rows("vmin.u32 vmax.u32 vqsub.u32 vhsub.u32 vhadd.s32 vorr vbic", "wrr", _ALU)
    yield from rows("vshl.u32", "mr wrr", _ALU)
    yield from rows("vmaxv.u32", "mr", _ALU)
    yield from rows("vmov.32", "mr", _ALU)
    yield from rows("vmulh.u32 vmullb.u16", "wrr", _MULTIPLY)
    gather = _memory(Pipe.LOAD, issue=3, hold=4)
    yield from rows("vldrb.u32.gather", "wa", gather, reads=(MEMORY,), spelling="vldrb.u32")


def _control_rows() -> Iterator[Opcode]:
    yield from rows(_typed("vctp", ""), "r", Timing(Pipe.ALU), writes=_PREDICATE)
    yield from rows("vcmpge.s32", "rr", _ALU, writes=_PREDICATE, spelling="vcmp.s32 ge,")
    yield from rows("vcmphi.u32", "rr", _ALU, writes=_PREDICATE, spelling="vcmp.u32 hi,")
    yield from rows("vpsel", "wrr", _ALU, reads=_PREDICATE)
    yield from rows("vpst", "", Timing(Pipe.ALU), reads=_PREDICATE, governs=1)
    # These end a block too, for nothing must move to where lanes are masked.
    yield from rows(f"dls {_typed('dlstp', '')}", "wr", Timing(Pipe.BRANCH))
    yield from rows("le letp", "ml", Timing(Pipe.BRANCH, issue=0))


class Helium(Armv7EM):
    name = "helium"
    table = Table(
        scalar_rows(Timing(Pipe.LOAD), Timing(Pipe.STORE), _in_pairs),
        _memory_rows(),
        _arithmetic_rows(),
        _spectrum_rows(),
        _band_rows(),
        _control_rows(),
    )
    files = Armv7EM.files | {VECTOR: tuple(f"q{number}" for number in range(8))}
    is_scheduled, aligns_loops = True, False
    misaligned_cycles = 1
    products_per_cycle = 8
    cycles_per_instruction = 1.2

    def other_saves(self, written: Set[str]) -> Frame:
        """q4 to q7 are the caller's, as d8 to d15."""
        end = max((2 * number + 2 for number in range(4, 8) if f"q{number}" in written), default=8)
        doubles = listed(f"d{number}" for number in range(8, end))
        return Frame([("vpush", doubles)], [("vpop", doubles)], 8 * (end - 8)) if end > 8 else Frame([], [], 0)


class HeliumFloat(Helium):
    """All float arithmetic shares the multiplier's pipe."""

    name = "helium_float"
    table = Table(
        Helium.table,
        rows("vfma.f32 vfmas.f32", "mrr", _MULTIPLY),
        rows("vcmpgt.f32", "rr", _MULTIPLY, writes=_PREDICATE, spelling="vcmp.f32 gt,"),
        rows("vmaxnm.f32 vminnm.f32", "wrr", _MULTIPLY),
        rows("vadd.f32 vsub.f32 vmul.f32", "wrr", _MULTIPLY),
        rows("vcmul.f32 vcadd.f32", "wrri", _MULTIPLY),
        rows("vcmla.f32", "mrri", _MULTIPLY),
    )


HELIUM, HELIUM_FLOAT = Helium(), HeliumFloat()


def vector(asm: Function, role: str) -> Register:
    return asm.take_stalest(role, VECTOR)


def splat(asm: Function, role: str, value: int) -> Register:
    """A new vector with this word in each lane."""
    lanes = vector(asm, role)
    with asm.scope():
        asm("vdup.32", lanes, asm.constant(role, value))
    return lanes


def mask(asm: Function, lanes: int, count: Register) -> None:
    """Makes masked accesses keep to the first `count` lanes. A load gives zeros in the others."""
    asm(f"vctp.{128 // lanes}", count)


def stream(asm: Function, mnemonic: str, data: Register, pointer: Register, is_masked: bool = False) -> None:
    asm.stream(masked(mnemonic) if is_masked else mnemonic, data, pointer, prefix="vpst" if is_masked else "")


@contextmanager
def hardware_loop(asm: Function, count: int | Register, masked_lanes: int = 0, trips: Trips = "") -> Iterator[None]:
    """Runs at least once, and holds no other. With `masked_lanes` it counts lanes, and masks those past the end.

    What a register counts has that register's role for a name, unless the `trips` are given.
    """
    with asm.scope():
        if count == 1 and not masked_lanes:
            yield
            return
        counter = LR if count == LR else asm.take("trips", among=[LR.physical])
        if isinstance(count, int):
            asm.set(counter, count)
            trips = -(-count // (masked_lanes or 1))
            count = counter
        if masked_lanes or count != counter:  # a plain start only moves the count, so compilers leave it out too
            asm(f"dlstp.{128 // masked_lanes}" if masked_lanes else "dls", counter, count)
        with asm.running(1 if trips else 1 / (masked_lanes or 1)), asm.loop(trips or count.role) as top:
            yield
            asm("letp" if masked_lanes else "le", counter, top)
