"""Reorders a basic block so that its instructions wait less, as far as what they read and write allows."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from aotc.asm.clock import Clock
from aotc.asm.instructions import Instruction, Pipe

_LOOKAHEAD = 24  # instructions


class _Bundle(NamedTuple):
    """An instruction, with those that it makes conditional."""

    instructions: list[Instruction]
    touched: set[str]
    written: set[str]


def schedule(block: Sequence[Instruction]) -> list[Instruction]:
    """Keeps the order, but fills each stall with the first later instruction that can go there."""
    free = len(block) - bool(block and block[-1].opcode.timing.pipe is Pipe.BRANCH)
    waiting, clock, ordered = list(_bundles(block[:free])), Clock(), list[Instruction]()
    while waiting:
        for instruction in waiting.pop(_soonest(waiting, clock)).instructions:
            clock.issue(instruction)
            ordered.append(instruction)
    return [*ordered, *block[free:]]


def _bundles(block: Sequence[Instruction]) -> Iterator[_Bundle]:
    instructions = iter(block)
    for first in instructions:
        together = [first, *islice(instructions, first.opcode.governs)]
        written = set[str]().union(*(each.writes for each in together))
        yield _Bundle(together, written.union(*(each.reads for each in together)), written)


def _soonest(waiting: Sequence[_Bundle], clock: Clock) -> int:
    """The index of the first that can start soonest, among those that depend on none before them."""
    touched, written, soonest = set[str](), set[str](), (float("inf"), 0)
    for index, bundle in enumerate(islice(waiting, _LOOKAHEAD)):
        if written.isdisjoint(bundle.touched) and touched.isdisjoint(bundle.written):
            soonest = min(soonest, (clock.start_of(bundle.instructions[0]), index))
            if soonest[0] <= clock.now:
                break
        touched |= bundle.touched
        written |= bundle.written
    return soonest[1]
