"""An in-order core that may start two instructions in a cycle, and the clock that follows it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntFlag, auto
from functools import cached_property

from aotc.asm.tuning.decoding import Decoded, Kind, Use


class Unit(IntFlag):
    """What a core has only one of."""

    NONE = 0
    SHIFTER = auto()
    DSP = auto()
    MULTIPLIER = auto()
    STORE = auto()
    MEMORY = auto()
    FLOAT = auto()
    VECTOR_ALU = auto()
    VECTOR_MULTIPLY = auto()


@dataclass(frozen=True)
class Cost:
    latency: int = 1  # until its results may be used plainly
    needs: Unit = Unit.NONE
    hold: int = 1  # the cycles for which it keeps those
    may_lead: bool = True  # whether it can be the first of a pair
    may_follow: bool = True
    cycles: int = 1  # in which nothing else starts
    units: tuple[int, ...] = field(init=False)  # `needs`, as plain numbers for speed

    def __post_init__(self) -> None:
        object.__setattr__(self, "units", tuple(map(int, self.needs)))


def alone(cycles: int = 1, latency: int = 0, needs: Unit = Unit.NONE) -> Cost:
    return Cost(latency or cycles, needs, may_lead=False, may_follow=False, cycles=cycles)


@dataclass(frozen=True, kw_only=True, eq=False)
class Microarchitecture:
    name: str
    costs: Mapping[Kind, Cost]
    leads: Mapping[Use, int]  # how many cycles sooner than a plain operand it needs each
    exceptions: Mapping[tuple[Kind, Use], int]  # the cycles from a kind's start to a use, where they are others
    transfers_per_cycle: int
    jump_cycles: int  # more, for a branch that is taken
    mispredicted_cycles: int  # for a branch that goes its rarer way
    indirect_cycles: int  # more, for a jump to where a register or memory says
    misaligned_cycles: float
    cycles_per_instruction: float  # of what a C compiler makes of a driver
    pairs_multiplies: bool = False  # whether other work is free beside a multiplication, if it is at hand

    def interval(self, kind: Kind) -> int:
        """The cycles from one instruction of a kind that has a unit or starts alone, to the next of that kind."""
        return max(self.costs[kind].hold, self.costs[kind].cycles)

    def delay(self, kind: Kind, use: Use) -> int:
        """From the start of an instruction to that of one which uses its result."""
        return self.delays[kind][use]

    @cached_property
    def delays(self) -> Mapping[Kind, Mapping[Use, int]]:
        return {
            kind: {use: self.exceptions.get((kind, use), cost.latency + self.leads.get(use, 0)) for use in Use}
            for kind, cost in self.costs.items()
        }

    def cycles(self, block: Sequence[Decoded], is_loop: bool = False) -> int:
        """Of straight code, without its jump. A loop's are those of any trip but the first."""
        clock, start, loop_end = PairClock(self), 0, Kind.LOOP_END
        for _ in range(1 + is_loop):
            start = clock.close()
            for each in block:
                if each.kind is not loop_end:  # which starts beside a pair
                    clock.issue(each)
        return clock.close() - start

    def jump(self, last: Decoded) -> int:
        if last.is_indirect:
            return self.jump_cycles + self.indirect_cycles
        return self.jump_cycles if last.kind is Kind.BRANCH else 0


_LOADS, _TRANSFERS = (Kind.LOAD, Kind.SHORT_LOAD), (Kind.MULTIPLE, Kind.GATHER)


class PairClock:
    """Counts in cycles. The second instruction of a pair starts half a cycle after the first."""

    def __init__(self, core: Microarchitecture) -> None:
        self.now = 0.0
        self._core, self._last = core, Decoded(Kind.ALU)
        self._made: dict[str, tuple[int, Mapping[Use, int]]] = {}  # when each register's value was begun; its delays
        self._free: dict[int, int] = {}

    def start_of(self, instruction: Decoded) -> float:
        cost, start = self._core.costs[instruction.kind], self.now
        for register, use in instruction.reads:
            if (made := self._made.get(register)) and (ready := made[0] + made[1][use]) > start:
                start = ready
        for unit in cost.units:
            if (ready := self._free.get(unit, 0)) > start:
                start = ready
        if start % 1 and (not cost.may_follow or self._shares_bank(instruction)):
            return start + 0.5
        return start

    def issue(self, instruction: Decoded) -> None:
        cost, start = self._core.costs[instruction.kind], self.start_of(instruction)
        cycle, more = int(start), 0
        if instruction.kind in _TRANSFERS:
            more = -(-instruction.transfers // self._core.transfers_per_cycle) - 1
        self.now = cycle + 0.5 if start == cycle and cost.may_lead else cycle + cost.cycles + more
        self._last = instruction
        for unit in cost.units:
            self._free[unit] = cycle + cost.hold + more
        if instruction.moved:  # by the adder for addresses, a stage before any other
            self._made[instruction.moved] = cycle - self._core.leads.get(Use.ADDRESS, 0), self._core.delays[Kind.ALU]
        for register in instruction.results:
            self._made[register] = cycle + more, self._core.delays[instruction.kind]

    def close(self) -> int:
        """Ends the cycle, as a jump does."""
        self.now = whole = math.ceil(self.now)
        return whole

    def _shares_bank(self, instruction: Decoded) -> bool:
        """Two loads pair if one word is even and the other odd, which is sure only if they have the same base."""
        if instruction.kind not in _LOADS or self._last.kind not in _LOADS:
            return False
        first, second = self._last.place, instruction.place
        return not (first and second and first[0] == second[0] and (first[1] - second[1]) % 8 == 4)
