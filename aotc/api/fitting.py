"""Chooses kernels and a plan that meet the user's goal within the user's limits."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from aotc.emit_c.program import Program
from aotc.emit_c.source import Emitter, Settings
from aotc.errors import BudgetError
from aotc.ir import Graph
from aotc.kernels.lowering import lower
from aotc.kernels.selection import Preferences
from aotc.options import Options, parse_bytes
from aotc.plan import RAM_EXPONENT, Plan, Planner
from aotc.targets import tuned_kernels

_NO_EXTRA_FLASH = Preferences(0, RAM_EXPONENT)
_LEAST_SCRATCH = Preferences(0, cycles_per_held_byte=1000)
_PREFERENCES = {"balanced": Preferences(36 << 10, RAM_EXPONENT), "speed": Preferences(1 << 40)}
_PLANS = {"balanced": Planner.balanced, "speed": Planner.fastest, "ram": Planner.smallest, "size": Planner.fastest}
_CULPRITS = 3  # how many layers to name


@dataclass(frozen=True, eq=False)
class Fit:
    emitter: Emitter
    slowdown: float | None = None  # what the limits cost, as a share of the estimated cycles without them


class _Kernels:
    """One choice of kernels, and the plans for it."""

    def __init__(self, graph: Graph, settings: Settings, options: Options, preferences: Preferences | None) -> None:
        """Without preferences it is portable C throughout, which is the least code."""
        self.settings = settings
        self.lowered = lower(
            graph,
            tuned_kernels(settings.target) if preferences else [],
            preferences or _NO_EXTRA_FLASH,
            streams_input=options.stream_input,
            keeps_inputs=options.keep_input,
        )
        self.planner = Planner(self.lowered.problem)

    def emitter(self, plan: Plan) -> Emitter:
        return Emitter(Program(self.lowered, plan), self.settings)

    @cached_property
    def fastest(self) -> Emitter:
        return self.emitter(self.planner.fastest())

    def planned(self, goal: str, ram_limit: int | None = None) -> Emitter:
        if ram_limit is None or goal == "ram":
            return self.emitter(_PLANS[goal](self.planner))
        memory = self.fastest.memory
        return self.emitter(self.planner.fastest_within(ram_limit - memory.state - memory.stack))


def fit(graph: Graph, settings: Settings, options: Options) -> Fit:
    goal, ram_limit, flash_limit = options.optimize, parse_bytes(options.ram_limit), parse_bytes(options.flash_limit)
    made: dict[Preferences | None, _Kernels] = {}

    def kernels(preferences: Preferences | None) -> _Kernels:
        if preferences not in made:
            made[preferences] = _Kernels(graph, settings, options, preferences)
        return made[preferences]

    lean = [_NO_EXTRA_FLASH, _LEAST_SCRATCH, None]
    wished = _PREFERENCES.get(goal)
    if goal == "size":
        wished = min(_NO_EXTRA_FLASH, None, key=lambda each: kernels(each).fastest.memory.flash_estimate)
    if goal == "ram":
        wished = min(_NO_EXTRA_FLASH, _LEAST_SCRATCH, key=lambda each: kernels(each).planned(goal).memory.ram)
    if ram_limit is None and flash_limit is None:
        return Fit(kernels(wished).planned(goal))

    def candidates() -> Iterator[Emitter]:
        """Fastest first."""
        yield kernels(wished).planned(goal, ram_limit)
        if flash_limit is not None and wished and wished.extra_flash_bytes:
            spare = flash_limit - kernels(_NO_EXTRA_FLASH).planned(goal, ram_limit).memory.flash_estimate
            for extra in (spare, spare * 3 // 4, spare // 2):
                if 0 < extra < wished.extra_flash_bytes:
                    yield kernels(wished._replace(extra_flash_bytes=extra)).planned(goal, ram_limit)
        for preferences in lean:
            yield kernels(preferences).planned(goal, ram_limit)
            if ram_limit is None:
                yield kernels(preferences).fastest  # it needs no tables of rows

    tried = []
    for emitter in candidates():
        memory = emitter.memory
        if _is_within(memory.ram, ram_limit) and _is_within(memory.flash_estimate, flash_limit):
            return Fit(emitter, emitter.program.plan.cycles / (kernels(wished).fastest.program.plan.cycles or 1) - 1)
        tried.append(emitter)
    within_ram = [each for each in tried if _is_within(each.memory.ram, ram_limit)]
    if within_ram:
        raise _over_flash(min(within_ram, key=lambda each: each.memory.flash_estimate), flash_limit or 0)
    raise _over_ram(min(tried, key=lambda each: each.memory.ram), ram_limit or 0)


def _is_within(nbytes: int, limit: int | None) -> bool:
    return limit is None or nbytes <= limit


def _over_ram(smallest: Emitter, limit: int) -> BudgetError:
    memory, program = smallest.memory, smallest.program
    message = (
        f"The model does not fit in {limit:,} bytes of RAM. The least that it can run in is {memory.ram:,}: "
        f"arena {memory.arena:,}, state {memory.state:,}, stack {memory.stack:,}."
    )
    if not program.plan.steps:
        return BudgetError(message)
    busiest = program.plan.steps[program.plan.busiest_step]
    held = ", ".join(f"{nbytes:,} of {name!r}" for name, nbytes in program.plan.busiest_buffers[:_CULPRITS])
    message += f" The peak is in layer {', '.join(map(repr, program.origins(busiest)))}, with {held}."
    inputs = program.graph.inputs
    if len(inputs) == 1 and not program.lowered.streamed_input and 2 * inputs[0].type.nbytes > memory.arena:
        return BudgetError(f"{message} Most of that is the input: try --stream-input.")
    return BudgetError(f"{message} Raise the limit, or make those layers narrower.")


def _over_flash(smallest: Emitter, limit: int) -> BudgetError:
    memory, weights = smallest.memory, Counter[str]()
    for node in smallest.program.graph.nodes:
        weights[node.label] += sum(tensor.type.nbytes for tensor in node.inputs if tensor.is_constant)
    largest = ", ".join(f"{label!r} ({nbytes:,})" for label, nbytes in weights.most_common(_CULPRITS))
    return BudgetError(
        f"The model does not fit in {limit:,} bytes of flash. The least that it can take is about "
        f"{memory.flash_estimate:,}: constants {memory.constants:,}, code an estimated {memory.code_estimate:,}. "
        f"The largest layers are {largest}. Raise the limit, or make those smaller."
    )
