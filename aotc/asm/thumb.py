"""What the Thumb instruction sets share: their syntax, their branches and the procedure call standard's names."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from aotc.asm.instruction_set import InstructionSet, Line
from aotc.asm.instructions import Instruction, Opcode, Timing, rows
from aotc.asm.operands import Address, Indexing, Label, Register, RegisterList

LOW = tuple(f"r{number}" for number in range(8))  # all that most 16-bit instructions reach
LR, PC = Register("lr"), Register("pc")
FLAGS = ("flags",)
CALLEE_SAVED = tuple(f"r{number}" for number in range(4, 12))
CONDITIONS = ("eq", "ne", "hs", "lo", "mi", "pl", "hi", "ls", "ge", "lt", "gt", "le")  # each beside its opposite
SUFFIXES = {1: "b", 2: "h", 4: ""}  # of loads and stores, by their bytes


def opposite(condition: str) -> str:
    return CONDITIONS[CONDITIONS.index(condition) ^ 1]


def listed(physicals: Iterable[str]) -> RegisterList:
    return RegisterList(tuple(map(Register, physicals)))


def one_more_than_listed(instruction: Instruction) -> int:
    """The cycles of a load or a store multiple."""
    return 1 + sum(len(each.registers) for each in instruction.operands if isinstance(each, RegisterList))


def returning(cycles: Callable[[Instruction], float], taken: int) -> Callable[[Instruction], float]:
    """The cycles of a pop, which is a taken branch too if it loads pc."""
    return lambda instruction: cycles(instruction) + taken * (PC.physical in instruction.writes)


def branch_rows(timing: Timing, **more: Any) -> Iterator[Opcode]:
    yield from rows("b", "l", timing, narrow_reach=range(-2044, 2052), **more)
    conditional = " ".join(f"b{each}" for each in CONDITIONS)
    yield from rows(conditional, "l", timing, narrow_reach=range(-252, 260), reads=FLAGS, **more)
    yield from rows("bx", "r", timing, size=2)


class Thumb(InstructionSet):
    arguments = LOW[:4]
    directives = (".syntax unified",)
    immediate_prefix = "#"
    load_word, store_word, jump = "ldr", "str", "b"

    def spell_address(self, address: Address) -> str:
        base, offset = address.base.physical, address.offset
        if address.indexing is Indexing.PRE_INCREMENT:
            return f"[{base}, #{offset}]!"
        if address.indexing is not Indexing.OFFSET:
            return f"{base}!" if address.indexing is Indexing.WRITEBACK else f"[{base}], #{offset}"
        if isinstance(offset, Register):
            return f"[{', '.join(filter(None, (base, offset.physical, address.shift)))}]"
        return f"[{base}, #{offset}]" if offset else f"[{base}]"

    def move(self, to: Register, source: Register) -> list[Line]:
        return [("mov", to, source)]

    def branch_unless_equal(self, a: Register, b: Register, target: Label) -> list[Line]:
        return [("cmp", a, b), ("bne", target)]

    def count_down(self, counter: Register, step: int, top: Label) -> list[Line]:
        return [("subs", counter, step), ("bgt", top)]
