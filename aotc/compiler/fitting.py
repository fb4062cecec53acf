"""Chooses kernels and a plan that meet the user's goal within the user's limits."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache

from aotc.compiler.caching import block_counts, waits_of, with_residents
from aotc.compiler.goals import (
    ANY_FLASH,
    LEAST_FLASH,
    NO_EXTRA_FLASH,
    PARTLY_PORTABLE,
    PORTABLE,
    SOME_EXTRA_FLASH,
    Search,
)
from aotc.compiler.placing import split_into_shares
from aotc.emit_c.source import Emitter, Settings
from aotc.errors import BudgetError
from aotc.ir import Graph, Node, Tensor
from aotc.kernels.contract import Job
from aotc.kernels.selection import Choice, Selector
from aotc.ops.ranges import analyse_ranges, output_range
from aotc.options import Options, parse_bytes
from aotc.passes.channels.blocks import split_filters
from aotc.plan import Estimate, Waits
from aotc.targets import tuned_kernels

_CULPRITS = 3  # how many layers to name


class OverLimitError(BudgetError):
    def __init__(self, message: str, distance: tuple[bool, int] = (True, 0)) -> None:
        super().__init__(message)
        self.distance = distance  # whether it is RAM that is short, and the least that would do


@dataclass(frozen=True, eq=False)
class Fit:
    emitter: Emitter
    slowdown: float | None = None  # what the limits cost, as a share of the estimated cycles without them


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
        preferences = ANY_FLASH if options.optimize == "speed" else SOME_EXTRA_FLASH
        return Selector([Job(node, ranges()) for node in nodes], tuned, waits=waits).choose(preferences)

    return block_counts(emitter.program, waits, arena_bytes, choose)


def _fit_whole_layers(graph: Graph, settings: Settings, options: Options, waits: Waits | None) -> Fit:
    ram_limit, flash_limit = parse_bytes(options.ram_limit), parse_bytes(options.flash_limit)
    search = Search(graph, settings, options, waits)
    wished = search.wished(options.optimize)
    if ram_limit is None and flash_limit is None:
        return Fit(search.planned(wished, None))

    def candidates() -> Iterator[Emitter]:
        """Fastest first."""
        yield search.planned(wished, ram_limit)
        if flash_limit is not None and wished.extra_flash_bytes:
            spare = flash_limit - search.planned(NO_EXTRA_FLASH, ram_limit).memory.flash_estimate
            for extra in (spare, spare * 3 // 4, spare // 2):
                if 0 < extra < wished.extra_flash_bytes:
                    yield search.planned(wished._replace(extra_flash_bytes=extra), ram_limit)
        smaller = [NO_EXTRA_FLASH] if flash_limit is None else [NO_EXTRA_FLASH, LEAST_FLASH]
        for preferences in (*smaller, *([] if ram_limit is None else [PARTLY_PORTABLE, PORTABLE])):
            yield search.planned(preferences, ram_limit)
            if ram_limit is None:
                yield search.kernels(preferences).plainest
        if ram_limit is not None:
            yield search.kernels(search.wished("ram")).planned("ram")
        for preferences in [] if flash_limit is None else search.within_flash(flash_limit):
            yield search.planned(preferences, ram_limit)
            yield search.kernels(preferences).planned("size")

    tried = []
    for emitter in candidates():
        memory = emitter.memory
        if _is_within(memory.ram, ram_limit) and _is_within(memory.flash_estimate, flash_limit):
            unlimited = search.kernels(wished._replace(extra_ram_bytes=math.inf)).planner.plainest()
            return Fit(emitter, emitter.program.plan.cycles / (unlimited.cycles or 1) - 1)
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
