"""Orders Helium code so that its pipes alternate and its results have time to arrive, and renames its vectors to suit.

With eight vector registers, the order of a block is mostly fixed by their reuse. So a vector that lives within one
block is a value of its own here, and gets a register once the order is found. That is a beam search.
"""

from collections.abc import Iterator, Sequence, Set
from dataclasses import replace
from functools import cache, lru_cache
from typing import NamedTuple

from aotc.asm.helium import result_latency
from aotc.asm.instruction_set import VECTOR
from aotc.asm.instructions import MEMORY, Instruction, Pipe
from aotc.asm.operands import Lane, Operand, Register
from aotc.asm.routine import Block, Routine
from aotc.asm.schedule import without_branch

_BREADTH = 16  # the orders that a search keeps
_CHAINED = 7  # instructions at the end of a block, which have little to overlap with
_LOOKAHEAD = 28  # instructions
_UNITS = {Pipe.LOAD: 0, Pipe.STORE: 0, Pipe.VECTOR_ALU: 1, Pipe.VECTOR_MULTIPLY: 2}
_NO_UNIT = 3


class _Step(NamedTuple):
    """An instruction, behind any that makes it conditional. A set of steps is a mask of their indices."""

    cycles: int
    unit: int
    holds_unit: bool  # for a second cycle
    latency: int
    follows: int
    operands_from: int
    defines: bool  # a new value
    values: tuple[int, ...]  # for each that it touches, all the steps that do


class _Order(NamedTuple):
    """The start of one. The best sorts first."""

    promise: int
    done: int  # the oldest steps are best done first
    now: int
    stalls: int  # a wait for a unit counts twice, since it does not depend on one core's latencies
    live: int
    left: tuple[int, ...]  # steps, for each unit
    path: tuple[tuple[int, int], ...]  # each step with its start


def weave(routine: Routine) -> Routine:
    """Only for instructions whose result may take the register of one of their operands."""
    assert routine.stores_apart
    written = set[str]().union(*(each.writes for each in routine.instructions))
    carried = set[str]().union(*map(_read_first, routine.blocks))
    spare = [each for each in routine.isa.files[VECTOR] if each in written - carried]
    return replace(routine, blocks=[_woven(block, spare) for block in routine.blocks])


def as_if_woven(routine: Routine) -> Routine:
    """Only to be timed, which it is far sooner: its pipes alternate with no regard to what depends on what."""
    return replace(
        routine, blocks=[replace(each, instructions=_alternated(each.instructions)) for each in routine.blocks]
    )


def _alternated(block: Sequence[Instruction]) -> list[Instruction]:
    free, end = (block[:-_CHAINED], block[-_CHAINED:]) if len(block) > 2 * _CHAINED else (block[:-1], block[-1:])
    units, ordered = (
        [[each for each in free if _unit(each) == unit] for unit in range(_NO_UNIT + 1)],
        list[Instruction](),
    )
    previous = None
    while any(units):
        previous = max(units, key=lambda waiting: (bool(waiting), waiting is not previous, len(waiting)))
        ordered.append(previous.pop())
    return [*reversed(ordered), *end]


def _unit(instruction: Instruction) -> int:
    return _UNITS.get(instruction.opcode.timing.pipe, _NO_UNIT)


def _read_first(block: Block) -> set[str]:
    read, written = set[str](), set[str]()
    for each in block.instructions:
        read |= each.reads - written
        written |= each.writes
    return read


def _woven(block: Block, spare: Sequence[str]) -> Block:
    if block.is_as_written or not any(each.opcode.timing.hold for each in block.instructions):
        return block
    free, branch = without_branch(block.instructions)
    bundles = list(_bundles(free, set(spare)))
    order = _search(_steps(bundles), len(spare))
    instructions = _allocated([each for index in order for each in bundles[index]], spare)
    return replace(block, instructions=[*instructions, *branch])


def _is_value(name: str) -> bool:
    return name.isdigit()


def _renamed(operand: Operand, names: dict[str, str]) -> Operand:
    vector = operand.vector if isinstance(operand, Lane) else operand
    if not isinstance(vector, Register) or vector.physical not in names:
        return operand
    vector = Register(names[vector.physical], vector.role)
    return Lane(vector, operand.index) if isinstance(operand, Lane) else vector


def _with_names(instruction: Instruction, read: dict[str, str], written: dict[str, str]) -> Instruction:
    pairs = zip(instruction.opcode.signature, instruction.operands, strict=True)
    operands = [_renamed(operand, written if letter == "w" else read) for letter, operand in pairs]
    return Instruction(instruction.opcode, operands, instruction.note, instruction.mode, instruction.taken)


def _bundles(instructions: Sequence[Instruction], spare: Set[str]) -> Iterator[list[Instruction]]:
    """Each value of a spare register is named by a number."""
    names, bundle = dict[str, str](), list[Instruction]()
    for index, each in enumerate(instructions):
        is_new = each.opcode.signature.startswith("w")
        fresh = dict.fromkeys(each.writes & spare, str(index)) if is_new else {}
        bundle.append(_with_names(each, names, fresh))
        names |= fresh
        if len(bundle) > bundle[0].opcode.governs:
            yield bundle
            bundle = []


def _steps(bundles: Sequence[Sequence[Instruction]]) -> tuple[_Step, ...]:
    writer, readers, touchers = dict[str, int](), dict[str, int](), dict[str, int]()
    links = []
    for index, bundle in enumerate(bundles):
        reads, writes = set[str]().union(*(each.reads for each in bundle)), bundle[-1].writes
        values = sorted(filter(_is_value, reads | writes))
        defines = any(each not in touchers for each in values)
        sources = follows = 0
        for name in reads:
            sources |= 0 if name == MEMORY and bundle[-1].opcode.timing.hold else writer.get(name, 0)
            readers[name] = readers.get(name, 0) | 1 << index
        for name in writes:
            follows |= writer.get(name, 0) | readers.pop(name, 0) & ~(1 << index)
            writer[name] = 1 << index
        for name in values:
            touchers[name] = touchers.get(name, 0) | 1 << index
        links.append((follows | sources, sources, defines, values))
    steps = []
    for bundle, (follows, sources, defines, values) in zip(bundles, links, strict=True):
        opcode = bundle[-1].opcode
        timing = len(bundle), _unit(bundle[-1]), opcode.timing.hold > 1, result_latency(opcode)
        steps.append(_Step(*timing, follows, sources, defines, tuple(touchers[each] for each in values)))
    return tuple(steps)


@cache
def _search(steps: tuple[_Step, ...], registers: int) -> list[int]:
    units = [step.unit for step in steps]
    orders = [_Order(0, 0, 0, 0, 0, tuple(map(units.count, range(_NO_UNIT + 1))), ())]
    for _ in steps:
        longer = sorted(each for order in orders for each in _extensions(steps, order))
        kept: dict[tuple[int, int], _Order] = {}
        for promise, done, now, stalls, index, before in longer:
            if (key := (done, units[index])) in kept:
                continue
            live = before.live + _growth(steps[index], done)
            if _can_finish(steps, done, live, registers):
                left = _less_one(before.left)[units[index]][0]
                kept[key] = _Order(promise, done, now, stalls, live, left, (*before.path, (index, now - 1)))
                if len(kept) == _BREADTH:
                    break
        orders = list(kept.values())
    return [index for index, _ in orders[0].path]


def _oldest_left(done: int) -> int:
    return (~done & done + 1).bit_length() - 1


def _growth(step: _Step, done: int) -> int:
    """Of the live values, by the last of the steps that are done."""
    growth = int(step.defines)
    for touchers in step.values:
        growth -= touchers & done == touchers
    return growth


def _extensions(steps: Sequence[_Step], order: _Order) -> Iterator[tuple[int, int, int, int, int, _Order]]:
    """By each step that may come next: the first four fields of the longer order, the step, and this order."""
    oldest, recent, after = _oldest_left(order.done), order.path[-2:], _less_one(order.left)
    previous, to_do = steps[recent[-1][0] if recent else -1], ~order.done  # most blocks are loops
    for index, step in enumerate(steps[oldest : oldest + _LOOKAHEAD], oldest):
        if step.follows & to_do or not to_do >> index & 1:
            continue
        clash = previous.holds_unit and previous.unit == step.unit and step.cycles == 1
        ready = order.now + step.cycles - 1
        start = ready + clash
        for source, began in recent:
            if step.operands_from >> source & 1:
                start = max(start, began + steps[source].latency)
        stalls = order.stalls + start - ready + clash
        yield stalls + 2 * after[step.unit][1], order.done | 1 << index, start + 1, stalls, index, order


@lru_cache(maxsize=1024)
def _less_one(left: tuple[int, ...]) -> list[tuple[tuple[int, ...], int]]:
    """After a step in each unit: the steps that are left, and how many of them cannot alternate with other units'."""
    found = []
    for unit in range(len(left)):
        less = (*left[:unit], left[unit] - 1, *left[unit + 1 :])
        found.append((less, max(0, 2 * max(less[:_NO_UNIT]) - sum(less) - (less[unit] < max(less)))))
    return found


def _can_finish(steps: Sequence[_Step], done: int, live: int, registers: int) -> bool:
    """Whether the registers suffice for the other steps in the order in which they were written."""
    while live <= registers and done & done + 1:
        oldest = _oldest_left(done)
        done |= 1 << oldest
        live += _growth(steps[oldest], done)
    return live <= registers


def _allocated(instructions: Sequence[Instruction], spare: Sequence[str]) -> Iterator[Instruction]:
    touched = [sorted(filter(_is_value, each.reads | each.writes)) for each in instructions]
    last = {value: index for index, values in enumerate(touched) for value in values}
    free, names = list(spare), dict[str, str]()
    for index, (instruction, values) in enumerate(zip(instructions, touched, strict=True)):
        free += [names[value] for value in values if value in names and last[value] == index]
        names |= {value: free.pop(0) for value in values if value not in names}
        yield _with_names(instruction, names, names)
