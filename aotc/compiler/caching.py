"""Spends RAM and a few cycles so that a board waits less for its flash."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import product

from aotc.emit_c.program import Program
from aotc.emit_c.source import Emitter, Settings
from aotc.ir import Node, Tensor
from aotc.kernels.selection import Choice
from aotc.options import Options, parse_bytes
from aotc.passes.channels.blocks import in_blocks, most_blocks
from aotc.plan import Estimate, Route, Visit, Waits
from aotc.targets.memories import Cache

_WORD = 4
_SPARE_SHARE, _FIRMWARE_SHARE = 1 / 2, 1 / 16  # of a board's RAM
_LEAST_GAIN = 1  # the cycles that a byte must save to stay in RAM
_WORTH_SPLITTING = 0.03  # of a layer's cycles, in stalls that blocks could save
_MOST_BLOCKS = 16


def waits_of(settings: Settings, options: Options) -> Waits | None:
    """None if nothing is known to wait."""
    if not (board := settings.board):
        return None
    spends_ram = options.optimize in ("balanced", "speed")
    spare_bytes, limit = int(spends_ram * _SPARE_SHARE * board.ram.bytes), parse_bytes(options.ram_limit)
    granted_bytes = min(limit, spare_bytes) if limit else spare_bytes * (options.optimize == "speed")
    memories, places = board.all_memories, settings.places
    code, data = memories[places.kernels_memory], None if places.fetches else memories[places.weights_memory]
    data_route = _route(data.wait_cycles, data.cache_for_data) if data else Route()
    can_reside = spends_ram and board.ram.sections.constants and not settings.weights_section
    waits = Waits(
        code=_route(code.fetch_wait, code.cache),
        data=data_route,
        shares_cache=code is data and not code.data_cache,
        code_in_ram=board.ram.fetch_wait / _WORD,
        data_in_ram=0 if board.ram.cache_for_data else board.ram.wait_cycles / _WORD,
        resident_gain=data_route.cycles_per_byte if can_reside and data_route.cycles_per_byte >= _LEAST_GAIN else 0,
        moves_code=bool(spends_ram and board.ram.sections.code)
        and not (settings.kernels_section or board.ram.fetch_wait),
        spare_ram_bytes=spare_bytes,
        granted_ram_bytes=granted_bytes,
        other_ram_bytes=int(_FIRMWARE_SHARE * board.ram.bytes),
    )
    return waits if waits.code.cycles_per_byte or waits.data.cycles_per_byte else None


def _route(wait: int, cache: Cache | None) -> Route:
    return Route(wait / cache.line_bytes, cache.bytes, cache.ways) if cache else Route(wait / _WORD)


def block_counts(
    program: Program, waits: Waits, arena_bytes: int, choose: Callable[[Sequence[Node]], Sequence[Choice]]
) -> dict[Tensor, int]:
    """The layers that are faster in blocks of filters that fit the cache, or what the layer leaves of the arena."""
    counts, problem = {}, program.lowered.problem
    nodes = {x.inputs[:2]: x for x in program.graph.nodes}  # a task may be only the first stages of one
    visits = [visit for segment in program.plan.visits for visit in segment]
    for index, (task, visit) in enumerate(zip(program.lowered.tasks, visits, strict=True)):
        own = visit.footprint
        avoidable = waits.in_bands(visit) - waits.in_bands(visit._replace(footprint=replace(own, sweeps=1)))
        if not isinstance(task, Choice) or task.node.inputs[:2] not in nodes or visit.is_staged:
            continue
        if avoidable < _WORTH_SPLITTING * own.cycles or (most := min(most_blocks(task.node), _MOST_BLOCKS)) == 1:
            continue
        room = arena_bytes - int(problem.handed_on[index]) - task.node.output.type.nbytes
        sizes = own.constant_bytes, task.node.inputs[1].type.nbytes  # a block may suit a kernel that packs less
        rooms = room - task.best.scratch_bytes, waits.data.cache_bytes - waits.shares_cache * own.code_bytes
        cycles = {1: own.cycles + waits.in_bands(visit)}
        for count in _promising_counts(sizes, rooms) & set(range(2, most + 1)):
            parts = choose(in_blocks(task.node, count))
            cycles[count] = sum(waits.cycles_alone(x.footprint, room - x.best.scratch_bytes) for x in parts)
        if (best := min(sorted(cycles), key=cycles.__getitem__)) > 1:
            counts[nodes[task.node.inputs[:2]].output] = best
    return counts


def _promising_counts(sizes: Iterable[int], rooms: Iterable[int]) -> set[int]:
    """Blocks are not quite equal, and a cache of few ways cannot be filled, so one more may be better."""
    return {-(-nbytes // room) + more for nbytes, room, more in product(sizes, rooms, (0, 1)) if room > 0}


def with_residents(emitter: Emitter, waits: Waits, ram_limit: int | None) -> Emitter:
    """Puts in RAM what saves the most stalls for its size: up to the limit, or else while the balance gains."""
    program, ram = emitter.program, emitter.memory.ram
    segments, cycles, users = list(program.plan.visits), program.plan.cycles, defaultdict(list)
    for index, segment in enumerate(segments):
        for name in dict.fromkeys(name for x in segment for name in (*x.footprint.code, *x.footprint.constants)):
            users[name].append(index)
    staged = {visit.footprint.stageable for segment in segments for visit in segment if visit.is_staged}
    sizes = {name: nbytes for name, nbytes in emitter.movable.items() if name in users and name not in staged}

    def gain(name: str) -> float:
        return sum(_gain(segments[index], name, waits) for index in users[name])

    def cost(cycles: float, ram: int) -> float:
        return Estimate(cycles, ram, waits.other_ram_bytes).cost if ram_limit is None else cycles

    residents, most = set[str](), min(waits.spare_ram_bytes, ram_limit or waits.spare_ram_bytes)
    for name in sorted(sizes, key=lambda name: -gain(name) / sizes[name]):
        saved, more = gain(name), ram + sizes[name]
        if more <= most and saved >= _LEAST_GAIN * sizes[name] and cost(cycles - saved, more) < cost(cycles, ram):
            residents.add(name)
            cycles, ram = cycles - saved, more
            for index in users[name]:
                segments[index] = _without(segments[index], name)
    plan = replace(program.plan, cycles=cycles, visits=segments)
    return Emitter(Program(program.lowered, plan, frozenset(residents)), emitter.settings) if residents else emitter


def _without(segment: Sequence[Visit], name: str) -> list[Visit]:
    return [visit._replace(footprint=visit.footprint.without([name])) for visit in segment]


def _gain(segment: Sequence[Visit], name: str, waits: Waits) -> float:
    """RAM may have waits of its own."""
    lighter, in_ram = _without(segment, name), 0.0
    for (before, _, _), (after, _, _) in zip(segment, lighter, strict=True):
        in_ram += (before.fetched_bytes - after.fetched_bytes) * waits.code_in_ram
        in_ram += (before.constant_bytes - after.constant_bytes) * before.sweeps * waits.data_in_ram
    return waits.stalls(segment) - waits.stalls(lighter) - in_ram
