"""Armv7E-M: Thumb-2 with the DSP extension, timed for the Cortex-M4."""

from collections.abc import Callable, Iterator, Set
from dataclasses import replace

from aotc.asm.instruction_set import CORE, SP, WORD, Frame, Line
from aotc.asm.instructions import MEMORY, Instruction, Opcode, Pipe, Table, Timing, rows
from aotc.asm.operands import Address, Indexing, Register
from aotc.asm.thumb import (
    CALLEE_SAVED,
    FLAGS,
    LOW,
    LR,
    SUFFIXES,
    Thumb,
    branch_rows,
    listed,
    one_more_than_listed,
    returning,
)

REACH = 4096  # of a load's or a store's offset
_GE = ("ge",)  # the flags of the lanes
_ALU, _BRANCH = Timing(Pipe.ALU), Timing(Pipe.BRANCH, taken=2)


def _is_always(_: Instruction) -> bool:
    return True


def _is_low(instruction: Instruction) -> bool:
    return all(each.physical in LOW for each in instruction.registers)


def _is_narrow_arithmetic(instruction: Instruction) -> bool:
    """Of those that set the flags."""
    first, *_, last = operands = instruction.operands
    is_in_place = len(operands) == 2 or operands[1] == first
    return _is_low(instruction) and (isinstance(last, Register) or last in range(256 if is_in_place else 8))


def _is_narrow_add(instruction: Instruction) -> bool:
    first, *_, last = operands = instruction.operands
    if isinstance(last, Register):
        return instruction.opcode.mnemonic == "add" and (len(operands) == 2 or first in operands[1:])
    if operands[-2] == SP != first:
        is_low = isinstance(first, Register) and first.physical in LOW
        return is_low and instruction.opcode.mnemonic == "add" and last in range(0, 1024, WORD)
    return first == operands[-2] == SP and last in range(0, 512, WORD)


def _is_narrow_move(instruction: Instruction) -> bool:
    return isinstance(instruction.operands[-1], Register)


def _is_narrow_compare(instruction: Instruction) -> bool:
    return _is_narrow_move(instruction) or _is_narrow_arithmetic(instruction)


def _is_narrow_access(instruction: Instruction) -> bool:
    (data, address), opcode = instruction.operands, instruction.opcode
    assert isinstance(data, Register) and isinstance(address, Address)
    nbytes, offset = opcode.access_bytes, address.offset
    if address.indexing is not Indexing.OFFSET or address.shift or data.physical not in LOW:
        return False
    if address.base == SP:
        return nbytes == WORD and (not isinstance(offset, int) or offset in range(0, 1024, WORD))
    is_near = not opcode.mnemonic.startswith("ldrs") and offset in range(0, 32 * nbytes, nbytes)
    return _is_low(instruction) and (is_near or isinstance(offset, Register))


def _is_narrow_list(instruction: Instruction) -> bool:
    link = "pc" if instruction.opcode.mnemonic == "pop" else "lr"
    return all(each.physical in (*LOW, link) for each in instruction.registers)


def scalar_rows(load: Timing, store: Timing, multiple: Callable[[Instruction], float]) -> Iterator[Opcode]:
    """Those that Helium's cores have too. They differ only in how long memory takes."""
    yield from rows("add sub", "mx wrx wrxi", _ALU, is_narrow=_is_narrow_add)
    yield from rows("adds subs", "mx wrx", _ALU, writes=FLAGS, is_narrow=_is_narrow_arithmetic)
    yield from rows("rsb and bic orr eor asr lsl lsr ror", "wrx", _ALU)
    yield from rows("rsb and orr eor", "wrri", _ALU)
    yield from rows("mov", "wx", _ALU, is_narrow=_is_narrow_move)
    yield from rows("movs", "wx", _ALU, writes=FLAGS, is_narrow=_is_narrow_arithmetic)
    yield from rows("movw", "wi", _ALU)
    yield from rows("movt", "mi", _ALU)
    yield from rows("bfi", "mrii", _ALU)
    yield from rows("ubfx", "wrii", _ALU)
    yield from rows("cmp", "rx", _ALU, writes=FLAGS, is_narrow=_is_narrow_compare)
    yield from rows("muls", "wrr", _ALU, size=2, writes=FLAGS)
    yield from rows("mul", "wrr", _ALU)
    yield from rows("mla", "wrrr", _ALU)
    yield from rows("umull smull", "wwrr", _ALU)
    yield from rows("umlal smlal", "mmrr", _ALU)
    yield from rows("smmulr qadd", "wrr", _ALU)
    yield from rows("smmlar", "wrrr", _ALU)
    yield from rows("udiv", "wrr", Timing(Pipe.ALU, issue=7))
    yield from rows("clz", "wr", _ALU)
    yield from rows("mvn", "wx", _ALU)
    yield from rows("adc", "wrx", _ALU, reads=FLAGS)
    yield from rows("adcs.w", "wrr", _ALU, reads=FLAGS, writes=FLAGS)
    yield from rows("ssat usat", "wir wiri", _ALU)
    yield from rows("nop.n", "", _ALU, size=2)
    yield from rows("itt ite", "i", _ALU, size=2, reads=FLAGS, governs=2)
    yield from rows("subhi.w addls.w", "mrr", _ALU, reads=FLAGS)
    yield from rows("mlage mlalt", "mrrr", _ALU, reads=FLAGS)
    yield from rows("subeq", "mi", _ALU, reads=FLAGS, is_narrow=_is_narrow_arithmetic)
    for nbytes, suffix in SUFFIXES.items():
        access = {"access_bytes": nbytes, "offsets": range(-255, REACH), "steps": range(-255, 256)}
        loads = f"ldr{suffix} ldrs{suffix}" if suffix else "ldr"
        yield from rows(loads, "wa", load, reads=(MEMORY,), is_narrow=_is_narrow_access, **access)
        yield from rows(f"str{suffix}", "ra", store, writes=(MEMORY,), is_narrow=_is_narrow_access, **access)
    yield from rows("ldr.n", "wa", load, size=2, reads=(MEMORY,), access_bytes=WORD, offsets=range(0, 128, WORD))
    loads_many, stores_many = Timing(Pipe.STORE, multiple), replace(store, issue=multiple)
    pop = replace(loads_many, issue=returning(multiple, _BRANCH.taken))
    yield from rows("pop", "w", pop, is_narrow=_is_narrow_list, reads=(MEMORY, "sp"), writes=("sp",))
    yield from rows("push", "r", stores_many, is_narrow=_is_narrow_list, reads=("sp",), writes=(MEMORY, "sp"))
    yield from branch_rows(_BRANCH, is_narrow=_is_always)
    yield from rows("add.pc", "mr", _BRANCH, size=2, spelling="add")


def _dsp_rows() -> Iterator[Opcode]:
    yield from rows("smulbb smulbt smultb smultt smuad smmul", "wrr", _ALU)
    yield from rows("smlad usada8 smlsd smladx smmla smlabb smlabt smlatb smlatt smlawb smlawt", "wrrr", _ALU)
    yield from rows("smlald", "mmrr", _ALU)
    yield from rows("sxtb16", "wr wri", _ALU)
    yield from rows("sxtb sxth", "wr", _ALU, is_narrow=_is_low)
    yield from rows("sxth", "wri", _ALU)
    yield from rows("sxtah sxtab16 uxtab16", "wrr wrri", _ALU)
    yield from rows("pkhbt pkhtb", "wrri", _ALU)
    yield from rows("sadd16 ssub16 ssub8 sasx ssax", "wrr", _ALU, writes=_GE)
    yield from rows("shadd16 shsub16", "wrr", _ALU)
    yield from rows("sel", "wrr", _ALU, reads=_GE)


def _store_cycles(instruction: Instruction) -> int:
    """Adding a register to the base takes one of its own."""
    return 2 if (address := instruction.address) and isinstance(address.offset, Register) else 1


# A load takes two cycles, in the second of which only another load can start.
_LOAD = Timing(Pipe.LOAD, latency=2, holds=(Pipe.ALU, Pipe.STORE, Pipe.BRANCH), hold=2)


class Armv7EM(Thumb):
    """Its constants leave the flags alone."""

    name = "armv7em"
    table = Table(scalar_rows(_LOAD, Timing(Pipe.STORE, _store_cycles), one_more_than_listed), _dsp_rows())
    files = {CORE: (*LOW[:4], "r12", *CALLEE_SAVED, "lr")}  # noqa: RUF012
    aligns_loops = True
    misaligned_cycles = 1.5
    products_per_cycle = 2
    cycles_per_instruction = 1.65

    def frame(self, written: Set[str], slot_bytes: int) -> Frame:
        """A leaf function needs the stack aligned only to a word."""
        saved = [each for each in CALLEE_SAVED if each in written]
        is_pushed = bool(saved) or "lr" in written
        entry: list[Line] = [("push", listed([*saved, "lr"]))] if is_pushed else []
        exit: list[Line] = [("pop", listed([*saved, "pc"])) if is_pushed else ("bx", LR)]
        others = self.other_saves(written)
        entry, exit = [*entry, *others.entry], [*others.exit, *exit]
        if slot_bytes:
            entry, exit = [*entry, ("sub", SP, SP, slot_bytes)], [("add", SP, SP, slot_bytes), *exit]
        return Frame(entry, exit, WORD * (len(saved) + is_pushed) + others.nbytes + slot_bytes)

    def other_saves(self, written: Set[str]) -> Frame:
        """Of the registers that an extension adds."""
        return Frame([], [], 0)

    def set(self, register: Register, value: int) -> list[Line]:
        low: Line = ("movw", register, value & 0xFFFF)
        return [low, ("movt", register, high)] if (high := value >> 16 & 0xFFFF) else [low]

    def add(self, total: Register, base: Register, constant: int, spare: Callable[[], Register]) -> list[Line]:
        lines: list[Line] = []
        magnitude = abs(constant)
        while magnitude:
            low_bits = 0 if magnitude < REACH else magnitude.bit_length() - 8
            part = magnitude >> low_bits << low_bits
            lines.append(("add" if constant > 0 else "sub", total, total if lines else base, part))
            magnitude -= part
        return lines


ARMV7EM = Armv7EM()
