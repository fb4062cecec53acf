"""What each goal of `--optimize` asks of kernels and plans, and the search for those that serve it best."""

import math
from functools import cache, cached_property, partial

from aotc.emit_c.program import Program
from aotc.emit_c.source import Emitter, Settings
from aotc.ir import Graph
from aotc.kernels.loop import LoopKernel
from aotc.kernels.lowered import Lowered
from aotc.kernels.lowering import Lowering
from aotc.kernels.selection import Preferences, total_cycles
from aotc.options import Options
from aotc.plan import Plan, Planner, Waits
from aotc.targets import tuned_kernels

ANY_FLASH, NO_EXTRA_FLASH = Preferences(1 << 40), Preferences(0)
SOME_EXTRA_FLASH = Preferences(36 << 10, least_gain=4)  # so a weight that is used once stays in 4 bits
LEAST_FLASH = Preferences(0, thrift=10)
PARTLY_PORTABLE, PORTABLE = Preferences(0, yields_to_portable=True), LEAST_FLASH._replace(takes_tiles=False)
_BALANCED = SOME_EXTRA_FLASH._replace(thrift=0.15)
_PLANS = {"balanced": Planner.balanced, "speed": Planner.fastest, "ram": Planner.smallest, "size": Planner.plainest}
_LEANER_SHARES = (3 / 4, 1 / 2, 1 / 4, 0)  # of the extra RAM that kernels hold
_WORTH_PLANNING = 0.995  # of the cost: planning again takes time


def size_cost(emitter: Emitter) -> float:
    """What `size` has least of. It buys flash at one price, whether from tiles, portable C or kept rows."""
    return _comparable_cycles(emitter) * math.pow(emitter.memory.flash_estimate, LEAST_FLASH.thrift)


def _comparable_cycles(emitter: Emitter) -> float:
    """The estimates of portable kernels know no core, so they are scaled to be held against those of tiles."""
    program, excess = emitter.program, emitter.settings.target.portable_slowdown - 1
    in_c = (each.best for each in program.lowered.walk() if not each.is_tuned and type(each.best) is not LoopKernel)
    return 1 + program.plan.cycles + excess * sum(kernel.job.runs * total_cycles(kernel) for kernel in in_c)


class Kernels:
    """One choice of kernels, and the plans for it."""

    def __init__(self, lowered: Lowered, settings: Settings) -> None:
        self.lowered, self.settings = lowered, settings
        self.extra_ram_bytes = max((choice.extra_ram_bytes for choice in lowered.choices), default=0)
        self.cycles = sum(total_cycles(choice.best) for choice in lowered.choices)
        self._emitter = cache(self._emit)

    @cached_property
    def planner(self) -> Planner:
        return Planner(self.lowered.problem)

    @property
    def plainest(self) -> Emitter:
        return self._emitter(self.planner.plainest())

    def fits(self, ram_bytes: int) -> bool:
        return self.planner.may_fit(self._arena_within(ram_bytes)) and self.planned("ram").memory.ram <= ram_bytes

    def planned(self, goal: str, ram_limit: int | None = None) -> Emitter:
        if ram_limit is None and goal in ("speed", "size") and (streamed := self.lowered.streamed_input):
            plan = self.planner.fastest_within(streamed.type.nbytes - 1)  # layer by layer would store it whole
            if plan.arena_bytes < streamed.type.nbytes:
                return self._emitter(plan)
        if ram_limit is None or goal == "ram":
            return self._emitter(_PLANS[goal](self.planner))
        return self._emitter(self.planner.fastest_within(self._arena_within(ram_limit)))

    def _arena_within(self, ram_bytes: int) -> int:
        """The state and the stack are the same under any plan."""
        return ram_bytes - self.plainest.memory.state - self.plainest.memory.stack

    def _emit(self, plan: Plan) -> Emitter:
        return Emitter(Program(self.lowered, plan), self.settings)


class Search:
    def __init__(self, graph: Graph, settings: Settings, options: Options, waits: Waits | None) -> None:
        lowering = Lowering(
            graph,
            tuned_kernels(settings.target),
            streams_input=options.stream_input,
            keeps_inputs=options.keep_input,
            waits=waits,
            fast_ram=settings.places.fast_ram,
            share_bytes=settings.places.share_bytes,
        )
        with_plans = cache(partial(Kernels, settings=settings))

        @cache
        def kernels(preferences: Preferences) -> Kernels:
            return with_plans(lowering.lower(preferences))

        self.kernels, self.goal = kernels, options.optimize

    def wished(self, goal: str) -> Preferences:
        """Without limits."""
        match goal:
            case "size":
                return self._small
            case "ram":
                return self._least_ram
            case "balanced":
                return self._balanced(_BALANCED)
        return ANY_FLASH

    def planned(self, preferences: Preferences, ram_limit: int | None) -> Emitter:
        """The fastest that fits, or else the smallest, with these kernels or leaner ones."""
        if ram_limit is None or self.goal == "ram":
            return self.kernels(preferences).planned(self.goal, ram_limit)
        preferences = preferences._replace(extra_ram_bytes=math.inf)
        best = self.kernels(preferences).planned(self.goal, ram_limit)
        while leaner := self._leaner(preferences):
            lean = self.kernels(preferences := leaner[0])
            if best.memory.ram <= ram_limit and lean.cycles >= best.program.plan.cycles:
                break
            plans = best, lean.planned(self.goal, ram_limit)
            best = min(plans, key=lambda each: (max(each.memory.ram, ram_limit), each.program.plan.cycles))
        return best

    def within_flash(self, flash_limit: int) -> list[Preferences]:
        """Of all that any goal may end with, those that can fit, fastest first. Or else the smallest."""
        tried = *self._with_tiles, LEAST_FLASH, *self._leaner(PARTLY_PORTABLE), PORTABLE
        most = max(flash_limit, min(map(self._flash, tried)))
        fitting = (each for each in tried if self._flash(each) <= most)
        return sorted(fitting, key=lambda each: _comparable_cycles(self.kernels(each).planned("size")))

    @cached_property
    def _with_tiles(self) -> list[Preferences]:
        """Those that `ram` tries and those of the faster goals. Its own come first, to win ties."""
        return [NO_EXTRA_FLASH, *self._leaner(NO_EXTRA_FLASH), self._balanced(_BALANCED), ANY_FLASH]

    def _flash(self, preferences: Preferences) -> int:
        """The least that any plan for them takes."""
        return self.kernels(preferences).planned("size").memory.flash_estimate

    @cached_property
    def _small(self) -> Preferences:
        """The smallest with tiles, unless portable C saves enough flash for its cycles."""
        smallest = self.within_flash(min(map(self._flash, (*self._with_tiles, LEAST_FLASH))))
        return min(smallest, key=lambda each: size_cost(self.kernels(each).planned("size")))

    @cached_property
    def _least_ram(self) -> Preferences:
        """Portable C is several times slower for a few bytes, so layers get it only in order to match `size`."""
        small, fitting = self.kernels(self._small).planned("size").memory, dict[Preferences, int]()
        most = small.ram
        # The leanest rule out most of the others unplanned.
        for preferences in sorted(self._with_tiles, key=lambda each: self.kernels(each).extra_ram_bytes):
            if self.kernels(preferences).fits(most):
                most = fitting[preferences] = self.kernels(preferences).planned("ram").memory.ram
        if fitting:
            return next(each for each in self._with_tiles if fitting.get(each) == most)
        # `size` passed over any that take less flash than it does, as too slow.
        partly = (each for each in self._leaner(PARTLY_PORTABLE) if self._flash(each) >= small.flash_estimate)
        return next((each for each in partly if self.kernels(each).fits(most)), self._small)

    def _leaner(self, preferences: Preferences) -> list[Preferences]:
        """Layers take turns with their scratch, so holding less only helps if all of them do."""
        choices, yields = self.kernels(preferences).lowered.choices, preferences.yields_to_portable
        extra = max((each.extra_ram_bytes + yields * each.tile_ram_bytes for each in choices), default=0)
        return [preferences._replace(extra_ram_bytes=share * extra) for share in _LEANER_SHARES if extra]

    def _balanced(self, preferences: Preferences) -> Preferences:
        """Planning is slow, so only the most promising of the leaner choices is tried, and so on from there."""
        ample = self.kernels(preferences)
        planned, floor = ample.planner.balanced_estimate, ample.lowered.problem.edge_bytes

        def hoped_cost(leaner: Preferences) -> float:
            lean = self.kernels(leaner)
            live_bytes = max(floor, planned.live_bytes - ample.extra_ram_bytes + lean.extra_ram_bytes)
            return planned._replace(cycles=planned.cycles + lean.cycles - ample.cycles, live_bytes=live_bytes).cost

        leaner = min(self._leaner(preferences), key=hoped_cost, default=preferences)
        is_promising = hoped_cost(leaner) < _WORTH_PLANNING * planned.cost
        if is_promising and self.kernels(leaner).planner.balanced_estimate.cost < planned.cost:
            return self._balanced(leaner)
        return preferences
