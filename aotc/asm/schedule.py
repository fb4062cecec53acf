"""Reorders a basic block so that its instructions wait less, as far as what they read and write allows."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple, Protocol

from aotc.asm.clock import Clock
from aotc.asm.instructions import MEMORY, Instruction, Pipe

_LOOKAHEAD = 24  # instructions


class Bundle(NamedTuple):
    """An instruction, with those that it makes conditional."""

    instructions: list[Instruction]
    touched: set[str]
    written: set[str]


class Timer(Protocol):
    @property
    def now(self) -> float: ...

    def start_of(self, instruction: Instruction) -> float: ...

    def issue(self, instruction: Instruction) -> None: ...


def schedule(block: Sequence[Instruction]) -> list[Instruction]:
    """For the core that their table is timed for."""
    free, branch = without_branch(block)
    return [*fill_stalls(list(bundles(free)), Clock()), *branch]


def without_branch(block: Sequence[Instruction]) -> tuple[Sequence[Instruction], Sequence[Instruction]]:
    """Those that may move, and the branch that ends them, if there is one."""
    free = len(block) - bool(block and block[-1].opcode.timing.pipe is Pipe.BRANCH)
    return block[:free], block[free:]


def bundles(block: Sequence[Instruction], place_of: Callable[[Instruction], str] | None = None) -> Iterator[Bundle]:
    """`place_of` may tell parts of memory apart, by a name for what each access touches."""

    def placed(names: set[str], instruction: Instruction) -> set[str]:
        return names - {MEMORY} | {place_of(instruction)} if place_of and MEMORY in names else names

    instructions = iter(block)
    for first in instructions:
        together = [first, *islice(instructions, first.opcode.governs)]
        written = set[str]().union(*(placed(each.writes, each) for each in together))
        yield Bundle(together, written.union(*(placed(each.reads, each) for each in together)), written)


def fill_stalls(order: Sequence[Bundle], clock: Timer) -> list[Instruction]:
    """Keeps the order, but fills each stall with the first later instruction that can go there."""
    waiting, ordered = list(order), list[Instruction]()
    while waiting:
        for instruction in waiting.pop(_soonest(waiting, clock)).instructions:
            clock.issue(instruction)
            ordered.append(instruction)
    return ordered


def _soonest(waiting: Sequence[Bundle], clock: Timer) -> int:
    """The index of the first that can start soonest, among those that depend on none before them."""
    touched: set[str] = set()
    written: set[str] = set()
    soonest, earliest, now = 0, math.inf, clock.now
    for index, (instructions, touches, writes) in enumerate(islice(waiting, _LOOKAHEAD)):
        if written.isdisjoint(touches) and touched.isdisjoint(writes):
            if (start := clock.start_of(instructions[0])) <= now:
                return index
            if start < earliest:
                soonest, earliest = index, start
        touched |= touches
        written |= writes
    return soonest
