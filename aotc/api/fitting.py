"""Chooses kernels and a plan that meet the user's goal within the user's limits."""

from dataclasses import dataclass

from aotc.emit_c.program import Program
from aotc.emit_c.source import Emitter, Settings
from aotc.ir import Graph
from aotc.kernels.lowering import lower
from aotc.kernels.selection import Preferences
from aotc.options import Options
from aotc.plan import Planner
from aotc.targets import tuned_kernels

_BALANCED_EXTRA_FLASH = 36 << 10
_PREFERENCES = {
    "balanced": Preferences(_BALANCED_EXTRA_FLASH),
    "speed": Preferences(1 << 40),
    "ram": Preferences(0, cycles_per_scratch_byte=1000),
    "size": Preferences(0),
}
_PLANS = {"balanced": Planner.balanced, "speed": Planner.fastest, "ram": Planner.smallest, "size": Planner.fastest}


@dataclass(frozen=True, eq=False)
class Fit:
    emitter: Emitter
    slowdown: float | None = None  # what the limits cost, as a share of the fastest plan's estimated cycles


def fit(graph: Graph, settings: Settings, options: Options) -> Fit:
    def planned(preferences: Preferences, goal: str) -> Emitter:
        lowered = lower(
            graph,
            tuned_kernels(settings.target),
            preferences,
            streams_input=options.stream_input,
            keeps_inputs=options.keep_input,
        )
        return Emitter(Program(lowered, _PLANS[goal](Planner(lowered.problem))), settings)

    return Fit(planned(_PREFERENCES[options.optimize], options.optimize))
