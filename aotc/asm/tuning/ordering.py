"""Orders a routine's instructions for a core, knowing more of its memory than a lone block shows."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache

from aotc.asm.instruction_set import SP, WORD
from aotc.asm.instructions import MEMORY, Instruction
from aotc.asm.operands import Register
from aotc.asm.routine import Block, Routine
from aotc.asm.schedule import Bundle, bundles, fill_stalls, without_branch
from aotc.asm.tuning.decoding import Decoded
from aotc.asm.tuning.microarchitecture import Microarchitecture, PairClock

_Decoding = dict[Instruction, Decoded]


@lru_cache(maxsize=1024)
def ordered_for(routine: Routine, core: Microarchitecture | None) -> Routine:
    """Without a core, it is for the one that its table is timed for, and stays as it is."""
    if not core:
        return routine
    place_of = _places(routine)
    blocks = [each if each.is_as_written else _ordered(each, routine, core, place_of) for each in routine.blocks]
    return replace(routine, blocks=blocks, core=core)


def _places(routine: Routine) -> Callable[[Instruction], str]:
    """Names the memory that an access touches. Those with different names touch different bytes."""

    def is_plain_slot(instruction: Instruction) -> bool:
        """Whether it keeps to one known word of the stack, and gives away no address in it."""
        address = instruction.address
        if not address or isinstance(address.offset, Register) or instruction.operands[0] == SP:
            return False
        start = address.offset % WORD if isinstance(address.offset, int) else 0
        return 0 < instruction.opcode.access_bytes <= WORD - start

    # The frame's own instructions write the stack pointer, which orders them with every access to a slot.
    are_slots_private = all(
        SP.physical in each.writes or is_plain_slot(each) for each in routine.instructions if SP.physical in each.reads
    )

    def place_of(instruction: Instruction) -> str:
        address = instruction.address
        if not address or not are_slots_private:
            return MEMORY
        if address.base == SP:
            return f"slot {address.offset // WORD if isinstance(address.offset, int) else address.offset}"
        return "results" if routine.stores_apart and MEMORY in instruction.writes else MEMORY

    return place_of


class _Clock:
    """At the start of a cycle it favours what can only lead a pair, since the others can still follow that."""

    def __init__(self, core: Microarchitecture, decoding: _Decoding, favours_leaders: bool) -> None:
        self._clock, self._core, self._decoding = PairClock(core), core, decoding
        self._handicap = 0.25 * favours_leaders

    @property
    def now(self) -> float:
        return self._clock.now

    def start_of(self, instruction: Instruction) -> float:
        start = self._clock.start_of(decoded := self._decoding[instruction])
        return start + self._handicap if not start % 1 and self._core.costs[decoded.kind].may_follow else start

    def issue(self, instruction: Instruction) -> None:
        self._clock.issue(self._decoding[instruction])


def _ordered(block: Block, routine: Routine, core: Microarchitecture, place_of: Callable[[Instruction], str]) -> Block:
    """No one rule of thumb is best for all code, so it takes the fastest of a few orders."""
    free, branch = without_branch(block.instructions)
    if len(free) < 2:
        return block
    decoding = {each: routine.decoded(each) for each in block.instructions}
    written = list(bundles(free, place_of))
    urgent = _by_urgency(written, decoding, core)
    tries = [(written, False), *[(urgent, False)] * (urgent != written), *[(urgent, True)] * core.pairs_multiplies]
    filled = (fill_stalls(each, _Clock(core, decoding, favours)) for each, favours in tries)
    orders = dict.fromkeys(map(tuple, (free, *filled)))
    best = min(orders, key=lambda order: core.cycles([decoding[each] for each in (*order, *branch)], block.is_loop))
    return replace(block, instructions=[*best, *branch])


def _by_urgency(written: Sequence[Bundle], decoding: _Decoding, core: Microarchitecture) -> list[Bundle]:
    """By the longest chain of delays from each to the end. None comes before one that it depends on."""
    urgency = [0.0] * len(written)
    overwritten = defaultdict[str, float](float)  # the urgency of the next that writes each name
    uses = defaultdict[str, list[tuple[float, Decoded]]](list)  # those that read it until then
    for index, bundle in reversed(list(enumerate(written))):
        kind = decoding[bundle.instructions[-1]].kind
        chains = [overwritten[name] for name in bundle.touched]
        for name in bundle.written:
            for later, reader in uses.pop(name, ()):
                chains += [later, *(later + core.delay(kind, use) for each, use in reader.reads if each == name)]
        urgency[index] = own = max(chains, default=0)
        for name in bundle.written:
            overwritten[name] = own
        for name in bundle.touched:
            uses[name].append((own, decoding[bundle.instructions[0]]))
    return [written[index] for index in sorted(range(len(written)), key=lambda index: -urgency[index])]
