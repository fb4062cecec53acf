"""Orders straight-line code for a dual-beat core, and estimates its cycles.

A vector instruction holds one of three pipes for two cycles, and the next instruction may start in the second of them
if it needs another pipe. So code that alternates pipes runs twice as fast as code that does not.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache

from aotc.targets.assembly import Address, Instruction, Operand, Register

_LOOKAHEAD = 24  # instructions


class Pipe(Enum):
    MEMORY = auto()
    MULTIPLY = auto()
    ALU = auto()


@cache
def _pipe(mnemonic: str) -> Pipe | None:
    if re.match(r"v?(ld|st)", mnemonic):
        return Pipe.MEMORY
    if not mnemonic.startswith("v") or mnemonic.startswith(("vpst", "vctp")):
        return None
    return Pipe.MULTIPLY if re.search("mul|mla|addv", mnemonic) else Pipe.ALU


def is_branch(instruction: Instruction) -> bool:
    return instruction.mnemonic in ("le", "letp", "bne", "bgt")


class Clock:
    def __init__(self) -> None:
        self.now = 0
        self._free = dict.fromkeys(Pipe, 0)

    def start_of(self, instruction: Instruction) -> int:
        pipe = _pipe(instruction.mnemonic)
        return max(self.now, self._free[pipe]) if pipe else self.now

    def issue(self, instruction: Instruction) -> int:
        """Returns the cycles that it added. A branch counts as taken, which is free at the end of a hardware loop."""
        before, start, mnemonic = self.now, self.start_of(instruction), instruction.mnemonic
        if mnemonic.startswith("v") and (pipe := _pipe(mnemonic)):
            self._free[pipe] = start + 2
        self.now = start + ((0 if mnemonic.startswith("le") else 3) if is_branch(instruction) else 1)
        return self.now - before


@dataclass(frozen=True)
class _Unit:
    """An instruction, with the `vpst` before it if it has one."""

    instructions: tuple[Instruction, ...]
    touched: frozenset[str]
    written: frozenset[str]

    @classmethod
    def of(cls, *instructions: Instruction) -> "_Unit":
        mnemonic, operands = instructions[-1].mnemonic, instructions[-1].operands
        touched, written = set(_registers(operands)), set[str]()
        if _pipe(mnemonic) is Pipe.MEMORY:
            *data, address = operands
            touched.add("memory")
            written.update(["memory"] if re.match("v?st", mnemonic) else _registers(data))
            written.update(_registers([address]) if isinstance(address, Address) and "]," in address.pattern else [])
        else:
            written.update(["predicate"] if mnemonic.startswith("vctp") else _registers(operands[:1]))
        return cls(
            instructions,
            frozenset(touched | written | ({"predicate"} if instructions[1:] else set())),
            frozenset(written),
        )


def _registers(operands: Sequence[Operand]) -> Iterator[str]:
    for operand in operands:
        if isinstance(operand, Address):
            yield from _registers(operand.parts)
        elif isinstance(operand, Register):
            yield operand.physical


def _units(block: Sequence[Instruction]) -> Iterator[_Unit]:
    instructions = iter(block)
    for each in instructions:
        yield _Unit.of(each, next(instructions)) if each.mnemonic == "vpst" else _Unit.of(each)


def _ready(waiting: Sequence[_Unit]) -> Iterator[int]:
    """The indices of those that depend on none before them."""
    touched, written = set[str](), set[str]()
    for index, unit in enumerate(waiting):
        if written.isdisjoint(unit.touched) and touched.isdisjoint(unit.written):
            yield index
        touched |= unit.touched
        written |= unit.written


def reorder(block: Sequence[Instruction]) -> list[Instruction]:
    """Keeps the order, but fills each stall with the first later instruction that can go there."""
    waiting, clock, ordered = list(_units(block)), Clock(), list[Instruction]()
    while waiting:
        soonest = min(_ready(waiting[:_LOOKAHEAD]), key=lambda index: clock.start_of(waiting[index].instructions[0]))
        for instruction in waiting.pop(soonest).instructions:
            clock.issue(instruction)
            ordered.append(instruction)
    return ordered
