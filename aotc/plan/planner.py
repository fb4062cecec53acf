"""Chooses among schedules: for each amount of RAM there is a fastest way to cut the layers into segments."""

import math
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np

from aotc.plan.checker import check_plan
from aotc.plan.placement import Placer
from aotc.plan.records import Buffer, Plan, Problem
from aotc.plan.segments import Segment, SegmentFinder
from aotc.plan.stalls import Visit

# The balanced plan has the least cycles * RAM**this: halving the RAM is worth 15% more cycles.
_RAM_EXPONENT = 0.2
_OTHER_RAM_BYTES = 1024  # the stack and the like, which no plan saves
_MAX_BUDGETS = 400
_MAX_TRIES_TO_FIT = 12
_SMALLEST_CANDIDATES = 3  # packing wastes some bytes, so the fewest live bytes need not give the smallest arena
_CROWDED = 0.7  # of the peak: a layer that needs more gains from the freedom of placing rows one by one
_WORTH_TABLES = 0.98  # of the arena without them, and likewise for shared rings


class Estimate(NamedTuple):
    cycles: float
    live_bytes: int
    firmware_bytes: int = 0  # that a board's other software is taken to use

    @property
    def cost(self) -> float:
        """What the balanced plan has least of."""
        return self.cycles * math.pow(self.live_bytes + self.firmware_bytes + _OTHER_RAM_BYTES, _RAM_EXPONENT)


@dataclass(frozen=True)
class _Schedule:
    segments: tuple[Segment, ...]

    @cached_property
    def live_bytes(self) -> int:
        return max((segment.live_bytes for segment in self.segments), default=0)

    @property
    def cycles(self) -> float:
        return sum(segment.cycles for segment in self.segments)


class Planner:
    """Every plan that it returns has passed the checker."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self._finder = SegmentFinder(problem)
        self._layer_by_layer = _Schedule(tuple(self._finder.fastest_layers))
        self._plans: dict[_Schedule, Plan] = {}
        self._passed: set[Plan] = set()

    def fastest(self) -> Plan:
        """One step for each layer."""
        return self._checked(self._place(self._layer_by_layer))

    def plainest(self) -> Plan:
        """Likewise, and with the rows of each buffer end to end, so that it needs no tables."""
        return self._checked(self._plainest)

    def balanced(self) -> Plan:
        return self._checked(self._place(self._balanced))

    @property
    def balanced_estimate(self) -> Estimate:
        """Far quicker to find than the plan, whose arena is a little larger."""
        return self._estimate(self._balanced)

    def smallest(self) -> Plan:
        """No larger than any of the others, which packing may have served better."""

        def size(plan: Plan) -> tuple[int, float]:
            return plan.arena_bytes, plan.cycles

        best = self._place(self._frontier[0])
        for schedule in (*self._frontier[1:_SMALLEST_CANDIDATES], self._balanced, self._layer_by_layer):
            if schedule.live_bytes <= best.arena_bytes:
                best = min(best, self._place(schedule), key=size)
        return self._checked(best)

    def may_fit(self, arena_bytes: int) -> bool:
        """False if no plan does, which is far quicker to find than the smallest."""
        least = min(self._finder.floor, self._layer_by_layer.live_bytes)
        return least <= arena_bytes and self._frontier[0].live_bytes <= arena_bytes

    def fastest_within(self, arena_bytes: int) -> Plan:
        """The smallest plan, if none fits."""
        budget = arena_bytes
        for _ in range(_MAX_TRIES_TO_FIT):
            fitting = [schedule for schedule in self._frontier if schedule.live_bytes <= budget]
            if not fitting:
                break
            best = min(fitting, key=lambda each: each.cycles - self._worth_of(arena_bytes - each.live_bytes))
            plan = self._place(best)
            if plan.arena_bytes <= arena_bytes:
                return self._checked(plan)
            budget = best.live_bytes - max(1, (plan.arena_bytes - arena_bytes) // 2)
        return self.smallest()

    def _worth_of(self, unused_bytes: int) -> float:
        """In cycles. What the arena leaves of a limit can hold constants."""
        if not (waits := self.problem.waits):
            return 0
        constant_bytes = sum(layer.footprint.constant_bytes for layer in self.problem.layers)
        return waits.resident_gain * min(unused_bytes, constant_bytes, waits.spare_ram_bytes)

    @property
    def _balanced(self) -> _Schedule:
        return min(self._frontier, key=lambda each: self._estimate(each).cost)

    def _estimate(self, schedule: _Schedule) -> Estimate:
        waits = self.problem.waits
        return Estimate(schedule.cycles, schedule.live_bytes, waits.other_ram_bytes if waits else 0)

    @cached_property
    def _frontier(self) -> list[_Schedule]:
        """Schedules that no other beats in both RAM and cycles, smallest first."""
        segments, most = list(self._finder.all_segments()), self._layer_by_layer.live_bytes
        peaks = [most, *(segment.live_bytes for segment in segments)]
        budgets = np.unique(np.clip(peaks, min(self._finder.floor, most), most))
        if len(budgets) > _MAX_BUDGETS:
            budgets = np.unique(np.geomspace(budgets[0], most, _MAX_BUDGETS).round())

        # Row i is about the first i layers: their least cycles within each budget, and their last segment.
        cycles = np.full((len(self.problem.layers) + 1, len(budgets)), np.inf)
        last = np.zeros(cycles.shape, np.int64)
        cycles[0] = 0
        for number, segment in enumerate(segments):
            through, stop = cycles[segment.span.start] + segment.cycles, segment.span.stop
            better = (segment.live_bytes <= budgets) & (through < cycles[stop])
            cycles[stop, better], last[stop, better] = through[better], number

        frontier = []
        for column in np.flatnonzero(cycles[-1] < np.append(np.inf, cycles[-1, :-1])):
            chosen, stop = [], len(self.problem.layers)
            while stop:
                chosen.append(segments[last[stop, column]])
                stop = chosen[-1].span.start
            frontier.append(_Schedule(tuple(reversed(chosen))))
        return frontier

    @cached_property
    def _plainest(self) -> Plan:
        return self._best_placement(self._layer_by_layer, loosens=False)

    def _place(self, schedule: _Schedule) -> Plan:
        if schedule not in self._plans:
            self._plans[schedule] = self._best_placement(schedule)
        return self._plans[schedule]

    def _checked(self, plan: Plan) -> Plan:
        if plan not in self._passed:
            check_plan(self.problem, plan)
            self._passed.add(plan)
        return plan

    def _best_placement(self, schedule: _Schedule, loosens: bool = True) -> Plan:
        steps = [step for segment in schedule.segments for step in self._finder.steps(segment)]
        bands = Counter(step.layer for step in steps)
        banded = {index for index, count in bands.items() if count > 1}
        staged = frozenset(index for segment in schedule.segments for index in segment.staged)
        placer = Placer(self.problem.staging(staged), steps)
        plan = placer.place(self._buffers_of(banded))
        plain, fastest = self._finder.single_layers, self._finder.fastest_layers
        singles = (fastest[index] if index in staged else single for index, single in enumerate(plain))
        crowded = {index for index, single in enumerate(singles) if single.live_bytes > _CROWDED * plan.live_bytes}
        layer_choices = [banded] if crowded <= banded else [banded, banded | crowded]
        ring_choices = [[], placer.shared_rings] if placer.shared_rings else [[]]
        for layers, rings in list(product(layer_choices, ring_choices))[1:]:
            if loosens and plan.live_bytes < _WORTH_TABLES * plan.arena_bytes:
                looser = placer.place(self._buffers_of(layers), rings)
                plan = looser if _size(looser) < _WORTH_TABLES * _size(plan) else plan
        if not self.problem.waits:
            return plan
        visits = [Visit(layer.footprint, bands[i], i in staged) for i, layer in enumerate(self.problem.layers)]
        by_segment = [visits[segment.span.start : segment.span.stop] for segment in schedule.segments]
        return replace(plan, cycles=schedule.cycles, staged=staged, visits=by_segment)

    def _buffers_of(self, indices: set[int]) -> set[Buffer]:
        layers = [self.problem.layers[index] for index in indices]
        return {access.buffer for layer in layers for access in (*layer.reads, *layer.writes)}


def _size(plan: Plan) -> float:
    """Of placements of the same steps, whose cycles differ only if there are two arenas. Those then weigh as usual."""
    return plan.arena_bytes * math.pow(plan.cycles + 1, 1 / _RAM_EXPONENT) if plan.slow_bytes else plan.arena_bytes
