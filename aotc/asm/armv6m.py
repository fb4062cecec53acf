"""Armv6-M: 16-bit Thumb, timed for the Cortex-M0+.

Most instructions reach only r0 to r7. The high registers can be moved, compared and added to, which suits sums.
"""

from collections.abc import Callable, Set
from functools import partial
from typing import Any

from aotc.asm.function import Function
from aotc.asm.instruction_set import CORE, SP, WORD, Frame, Line
from aotc.asm.instructions import MEMORY, Pipe, Table, Timing, rows
from aotc.asm.operands import Label, Register, register_list, writeback
from aotc.asm.thumb import (
    CALLEE_SAVED,
    FLAGS,
    LOW,
    SUFFIXES,
    Thumb,
    branch_rows,
    listed,
    one_more_than_listed,
    opposite,
    returning,
)

HIGH = "high"
_SAVED_HIGH = CALLEE_SAVED[4:]
_ALU, _LOAD, _STORE = Timing(Pipe.ALU), Timing(Pipe.LOAD, 2, latency=2), Timing(Pipe.STORE, 2)
_LOADS, _STORES = Timing(Pipe.LOAD, one_more_than_listed), Timing(Pipe.STORE, one_more_than_listed)
_BRANCH = Timing(Pipe.BRANCH, taken=1)
_POP = Timing(Pipe.LOAD, returning(one_more_than_listed, _BRANCH.taken))
_rows = partial(rows, size=2)


def _access(nbytes: int) -> dict[str, Any]:
    from_stack = range(0, 1024 if nbytes == WORD else 0, WORD)
    return {"access_bytes": nbytes, "offsets": range(0, 32 * nbytes, nbytes), "stack_offsets": from_stack}


TABLE = Table(
    _rows("adds subs", "mx wrx", _ALU, writes=FLAGS),
    _rows("lsls lsrs asrs", "mr wri", _ALU, writes=FLAGS),
    _rows("muls ands orrs eors bics", "mr", _ALU, writes=FLAGS),
    _rows("adcs sbcs", "mr", _ALU, reads=FLAGS, writes=FLAGS),
    _rows("movs", "wx", _ALU, writes=FLAGS),
    _rows("negs mvns", "wr", _ALU, writes=FLAGS),
    _rows("cmp", "rx", _ALU, writes=FLAGS),
    _rows("add", "mx wri", _ALU),
    _rows("sub", "mi", _ALU),
    _rows("mov sxtb sxth uxtb uxth rev16", "wr", _ALU),
    *(_rows(f"ldr{s}", "wa", _LOAD, reads=(MEMORY,), **_access(n)) for n, s in SUFFIXES.items()),
    *(_rows(f"ldrs{SUFFIXES[n]}", "wa", _LOAD, reads=(MEMORY,), access_bytes=n) for n in (1, 2)),
    *(_rows(f"str{s}", "ra", _STORE, writes=(MEMORY,), **_access(n)) for n, s in SUFFIXES.items()),
    _rows("ldmia", "aw", _LOADS, reads=(MEMORY,)),
    _rows("stmia", "ar", _STORES, writes=(MEMORY,)),
    _rows("pop", "w", _POP, reads=(MEMORY, "sp"), writes=("sp",)),
    _rows("push", "r", _STORES, reads=("sp",), writes=(MEMORY, "sp")),
    branch_rows(_BRANCH, size=2),
)


class Armv6M(Thumb):
    """Its constants spoil the flags, and need low registers."""

    name, table = "armv6m", TABLE
    files = {CORE: LOW, HIGH: ("r12", "lr", *_SAVED_HIGH)}  # noqa: RUF012
    products_per_cycle = 0.75
    cycles_per_instruction = 2.6  # with so few registers, much of a driver is spills

    def frame(self, written: Set[str], slot_bytes: int) -> Frame:
        """High registers are pushed and popped by way of low ones."""
        high = [each for each in _SAVED_HIGH if each in written]
        carriers = LOW[4 : 4 + len(high)]
        low = [each for each in LOW[4:] if each in written or each in carriers]
        pairs = [(Register(carrier), Register(each)) for carrier, each in zip(carriers, high, strict=True)]
        entry: list[Line] = [("push", listed([*low, "lr"]))]
        exit: list[Line] = [("pop", listed([*low, "pc"]))]
        if high:
            entry += [*(("mov", carrier, each) for carrier, each in pairs), ("push", listed(carriers))]
            exit = [("pop", listed(carriers)), *(("mov", each, carrier) for carrier, each in pairs), *exit]
        if slot_bytes:
            entry, exit = [*entry, ("sub", SP, slot_bytes)], [("add", SP, slot_bytes), *exit]
        return Frame(entry, exit, WORD * (len(low) + 1 + len(high)) + slot_bytes)

    def set(self, register: Register, value: int) -> list[Line]:
        if value < 0:
            return [*self.set(register, ~value), ("mvns", register, register)]
        if value < 256:
            return [("movs", register, value)]
        shift = (value & -value).bit_length() - 1 if value & 255 == 0 else 8
        rest: list[Line] = [("adds", register, value & 255)] if value & 255 else []
        return [*self.set(register, value >> shift), ("lsls", register, register, shift), *rest]

    def add(self, total: Register, base: Register, constant: int, spare: Callable[[], Register]) -> list[Line]:
        mnemonic, magnitude = "adds" if constant > 0 else "subs", abs(constant)
        if magnitude < (256 if total == base else 8):
            return [(mnemonic, total, magnitude) if total == base else (mnemonic, total, base, magnitude)]
        addend = total if total != base else spare()
        return [*self.set(addend, magnitude), (mnemonic, total, base, addend)]


ARMV6M = Armv6M()


def load_next(asm: Function, pointer: Register, *words: Register) -> None:
    """The registers must be in ascending order, in which the instruction fills them."""
    assert sorted(words, key=lambda each: each.physical) == list(words)
    asm("ldmia", writeback(pointer), register_list(*words))


def store_next(asm: Function, pointer: Register, *words: Register) -> None:
    assert sorted(words, key=lambda each: each.physical) == list(words)
    asm("stmia", writeback(pointer), register_list(*words))


def to_high(asm: Function, low: Register) -> Register:
    """Moves a value to a new high register, and releases its low one."""
    asm.move(high := asm.take(low.role, HIGH), low)
    asm.release(low)
    return high


def far_branch(asm: Function, condition: str, target: Label) -> None:
    """Closes a loop of over 256 bytes, which is all that a conditional branch reaches. Detours go behind it."""
    with asm.skipped_if(f"b{opposite(condition)}", taken=0):
        asm("b", target)
        asm.place_detours()
