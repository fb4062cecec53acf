"""Chooses kernels and a plan that meet the user's goal within the user's limits."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

from aotc.compiler.caching import block_counts, waits_of, with_residents
from aotc.compiler.placing import split_into_shares
from aotc.emit_c.program import Program
from aotc.emit_c.source import Emitter, Settings
from aotc.errors import BudgetError
from aotc.ir import Graph, Node, Tensor
from aotc.kernels.lowered import Lowered
from aotc.kernels.lowering import Lowering
from aotc.kernels.selection import Choice, Preferences, Selector, total_cycles
from aotc.ops.ranges import analyse_ranges, output_range
from aotc.options import Options, parse_bytes
from aotc.passes.channels.blocks import split_filters
from aotc.plan import Estimate, Plan, Planner, Waits
from aotc.targets import tuned_kernels

_ANY_FLASH, _NO_EXTRA_FLASH = Preferences(1 << 40), Preferences(0)
_SOME_EXTRA_FLASH = Preferences(36 << 10, least_gain=4)  # so a weight that is used once stays in 4 bits
_BALANCED = _SOME_EXTRA_FLASH._replace(thrift=0.15)
_LEANEST = Preferences(0, extra_ram_bytes=0)
_PLANS = {"balanced": Planner.balanced, "speed": Planner.fastest, "ram": Planner.smallest, "size": Planner.fastest}
_LEANER_SHARES = (3 / 4, 1 / 2, 1 / 4, 0)  # of the extra RAM that kernels hold
_WORTH_PLANNING = 0.995  # of the cost: planning again takes time
_CULPRITS = 3  # how many layers to name


class OverLimitError(BudgetError):
    def __init__(self, message: str, distance: tuple[bool, int] = (True, 0)) -> None:
        super().__init__(message)
        self.distance = distance  # whether it is RAM that is short, and the least that would do


@dataclass(frozen=True, eq=False)
class Fit:
    emitter: Emitter
    slowdown: float | None = None  # what the limits cost, as a share of the estimated cycles without them


class _Kernels:
    """One choice of kernels, and the plans for it."""

    def __init__(self, lowered: Lowered, settings: Settings) -> None:
        self.lowered, self.settings = lowered, settings
        self.extra_ram_bytes = max((choice.extra_ram_bytes for choice in lowered.choices), default=0)
        self.cycles = sum(total_cycles(choice.best) for choice in lowered.choices)
        self.emitter = cache(self._emitter)

    @cached_property
    def planner(self) -> Planner:
        return Planner(self.lowered.problem)

    def _emitter(self, plan: Plan) -> Emitter:
        return Emitter(Program(self.lowered, plan), self.settings)

    @cached_property
    def fastest(self) -> Emitter:
        return self.emitter(self.planner.fastest())

    def planned(self, goal: str, ram_limit: int | None = None) -> Emitter:
        if ram_limit is None and _PLANS[goal] is Planner.fastest and (streamed := self.lowered.streamed_input):
            plan = self.planner.fastest_within(streamed.type.nbytes - 1)  # layer by layer would store it whole
            if plan.arena_bytes < streamed.type.nbytes:
                return self.emitter(plan)
        if ram_limit is None or goal == "ram":
            return self.emitter(_PLANS[goal](self.planner))
        memory = self.fastest.memory
        return self.emitter(self.planner.fastest_within(ram_limit - memory.state - memory.stack))


class _Search:
    """Preferences of None stand for portable C throughout, which is the least code."""

    def __init__(self, graph: Graph, settings: Settings, options: Options, waits: Waits | None) -> None:
        @cache
        def lowering(is_tuned: bool) -> Lowering:
            tuned = tuned_kernels(settings.target) if is_tuned else []
            return Lowering(
                graph,
                tuned,
                streams_input=options.stream_input,
                keeps_inputs=options.keep_input,
                waits=waits,
                fast_ram=settings.places.fast_ram,
                share_bytes=settings.places.share_bytes,
            )

        with_plans = cache(partial(_Kernels, settings=settings))

        @cache
        def kernels(preferences: Preferences | None) -> _Kernels:
            return with_plans(lowering(preferences is not None).lower(preferences or _NO_EXTRA_FLASH))

        self.kernels, self.goal = kernels, options.optimize

    def wished(self) -> Preferences | None:
        """For the goal, without limits."""
        match self.goal:
            case "size":
                return min(_NO_EXTRA_FLASH, None, key=lambda each: self.kernels(each).fastest.memory.flash_estimate)
            case "ram":
                options = (_NO_EXTRA_FLASH, *self.leaner(_NO_EXTRA_FLASH))
                return min(options, key=lambda each: self.kernels(each).planned("ram").memory.ram)
            case "balanced":
                return self._balanced(_BALANCED)
        return _ANY_FLASH

    def leaner(self, preferences: Preferences) -> list[Preferences]:
        """Layers take turns with their scratch, so holding less only helps if all of them do."""
        extra = self.kernels(preferences).extra_ram_bytes
        return [preferences._replace(extra_ram_bytes=share * extra) for share in _LEANER_SHARES if extra]

    def planned(self, preferences: Preferences | None, ram_limit: int | None) -> Emitter:
        """The fastest that fits, or else the smallest, with these kernels or leaner ones."""
        if preferences is None or ram_limit is None or self.goal == "ram":
            return self.kernels(preferences).planned(self.goal, ram_limit)
        lean = self.kernels(preferences._replace(extra_ram_bytes=math.inf))
        best = lean.planned(self.goal, ram_limit)
        while lean.extra_ram_bytes:
            lean = self.kernels(preferences._replace(extra_ram_bytes=_LEANER_SHARES[0] * lean.extra_ram_bytes))
            if best.memory.ram <= ram_limit and lean.cycles >= best.program.plan.cycles:
                break
            plans = best, lean.planned(self.goal, ram_limit)
            best = min(plans, key=lambda each: (max(each.memory.ram, ram_limit), each.program.plan.cycles))
        return best

    def _balanced(self, preferences: Preferences) -> Preferences:
        """Planning is slow, so only the most promising of the leaner choices is tried, and so on from there."""
        ample = self.kernels(preferences)
        planned, floor = ample.planner.balanced_estimate, ample.lowered.problem.edge_bytes

        def hoped_cost(leaner: Preferences) -> float:
            lean = self.kernels(leaner)
            live_bytes = max(floor, planned.live_bytes - ample.extra_ram_bytes + lean.extra_ram_bytes)
            return planned._replace(cycles=planned.cycles + lean.cycles - ample.cycles, live_bytes=live_bytes).cost

        leaner = min(self.leaner(preferences), key=hoped_cost, default=preferences)
        is_promising = hoped_cost(leaner) < _WORTH_PLANNING * planned.cost
        if is_promising and self.kernels(leaner).planner.balanced_estimate.cost < planned.cost:
            return self._balanced(leaner)
        return preferences


def fit(graph: Graph, settings: Settings, options: Options) -> Fit:
    if share_bytes := settings.places.share_bytes:
        graph = split_into_shares(graph, share_bytes)
    waits = waits_of(settings, options)
    fits = [_fit_whole_layers(graph, settings, options, waits)]
    if not waits or not waits.spare_ram_bytes:
        return fits[0]
    if counts := _block_counts(fits[0].emitter, waits, options):
        with suppress(OverLimitError):
            fits.append(_fit_whole_layers(split_filters(graph, counts), settings, options, waits))

    def cost(fit: Fit) -> float:
        cycles, ram = fit.emitter.program.plan.cycles, fit.emitter.memory.ram
        return cycles if waits.granted_ram_bytes else Estimate(cycles, ram, waits.other_ram_bytes).cost

    ram_limit = parse_bytes(options.ram_limit)
    return min((replace(each, emitter=with_residents(each.emitter, waits, ram_limit)) for each in fits), key=cost)


def _block_counts(emitter: Emitter, waits: Waits, options: Options) -> dict[Tensor, int]:
    """With no limit, blocks are fitted to the arena that the model has anyway."""
    memory, tuned = emitter.memory, tuned_kernels(emitter.settings.target)
    ranges = cache(lambda: analyse_ranges(emitter.program.graph))
    arena_bytes = (waits.granted_ram_bytes or memory.ram) - memory.state - memory.stack

    def choose(nodes: Sequence[Node]) -> list[Choice]:
        for node in nodes:
            ranges()[node.output] = output_range(node.op, *(ranges()[each] for each in node.inputs))
        preferences = _ANY_FLASH if options.optimize == "speed" else _SOME_EXTRA_FLASH
        return Selector(nodes, ranges(), tuned, waits=waits).choose(preferences)

    return block_counts(emitter.program, waits, arena_bytes, choose)


def _fit_whole_layers(graph: Graph, settings: Settings, options: Options, waits: Waits | None) -> Fit:
    ram_limit, flash_limit = parse_bytes(options.ram_limit), parse_bytes(options.flash_limit)
    search = _Search(graph, settings, options, waits)
    wished = search.wished()
    if ram_limit is None and flash_limit is None:
        return Fit(search.planned(wished, None))

    def candidates() -> Iterator[Emitter]:
        """Fastest first."""
        yield search.planned(wished, ram_limit)
        if flash_limit is not None and wished and wished.extra_flash_bytes:
            spare = flash_limit - search.planned(_NO_EXTRA_FLASH, ram_limit).memory.flash_estimate
            for extra in (spare, spare * 3 // 4, spare // 2):
                if 0 < extra < wished.extra_flash_bytes:
                    yield search.planned(wished._replace(extra_flash_bytes=extra), ram_limit)
        for preferences in (_NO_EXTRA_FLASH, _LEANEST, None):
            yield search.planned(preferences, ram_limit)
            if ram_limit is None:
                yield search.kernels(preferences).fastest  # it needs no tables of rows

    tried = []
    for emitter in candidates():
        memory = emitter.memory
        if _is_within(memory.ram, ram_limit) and _is_within(memory.flash_estimate, flash_limit):
            unlimited = search.kernels(wished and wished._replace(extra_ram_bytes=math.inf)).fastest
            return Fit(emitter, emitter.program.plan.cycles / (unlimited.program.plan.cycles or 1) - 1)
        tried.append(emitter)
    within_ram = [each for each in tried if _is_within(each.memory.ram, ram_limit)]
    if within_ram:
        raise _over_flash(min(within_ram, key=lambda each: each.memory.flash_estimate), flash_limit or 0)
    raise _over_ram(min(tried, key=lambda each: each.memory.ram), ram_limit or 0)


def _is_within(nbytes: int, limit: int | None) -> bool:
    return limit is None or nbytes <= limit


def _over_ram(smallest: Emitter, limit: int) -> OverLimitError:
    memory, program = smallest.memory, smallest.program
    message = (
        f"The model does not fit in {limit:,} bytes of RAM. The least that it can run in is {memory.ram:,}: "
        f"arena {memory.arena:,}, state {memory.state:,}, stack {memory.stack:,}."
    )
    if not program.plan.steps:
        return OverLimitError(message, (True, memory.ram))
    busiest = program.plan.steps[program.plan.busiest_step]
    held = ", ".join(f"{nbytes:,} of {name!r}" for name, nbytes in program.plan.busiest_buffers[:_CULPRITS])
    message += f" The peak is in layer {', '.join(map(repr, program.origins(busiest)))}, with {held}."
    inputs = program.graph.inputs
    if len(inputs) == 1 and not program.lowered.streamed_input and 2 * inputs[0].type.nbytes > memory.arena:
        return OverLimitError(f"{message} Most of that is the input: try --stream-input.", (True, memory.ram))
    return OverLimitError(f"{message} Raise the limit, or make those layers narrower.", (True, memory.ram))


def _over_flash(smallest: Emitter, limit: int) -> OverLimitError:
    memory, weights = smallest.memory, Counter[str]()
    for node in smallest.program.graph.walk():
        weights[node.label] += sum(tensor.type.nbytes for tensor in node.inputs if tensor.is_constant)
    largest = ", ".join(f"{label!r} ({nbytes:,})" for label, nbytes in weights.most_common(_CULPRITS))
    return OverLimitError(
        f"The model does not fit in {limit:,} bytes of flash. The least that it can take is about "
        f"{memory.flash_estimate:,}: constants {memory.constants - memory.external:,}, "
        f"code an estimated {memory.code_estimate:,}. The largest layers are {largest}. "
        "Raise the limit, or make those smaller.",
        (False, memory.flash_estimate),
    )
