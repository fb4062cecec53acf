"""Gives every row and scratch area of a schedule its place in the arena."""

from collections.abc import Sequence, Set
from functools import cached_property

import numpy as np

from aotc.plan.packing import Block, pack
from aotc.plan.records import ARENA_ALIGNMENT, Buffer, Ints, Plan, Problem, Step
from aotc.plan.spreading import Spread, Spreader, Tenant
from aotc.plan.stores import Ring, Scattered, Shape, Store, own_ring, shared_rings
from aotc.plan.timeline import Timeline, Usage


class Placer:
    def __init__(self, problem: Problem, steps: Sequence[Step]) -> None:
        self.problem, self.steps = problem, steps
        self._timeline = timeline = Timeline(problem, steps)
        self._stores = _stores(problem, timeline)
        self._scratch: dict[int, Block] = {}
        usage = Usage(timeline.length)
        for index, layer in enumerate(problem.layers):
            if layer.scratch_bytes:
                births, deaths = timeline.scratch(index)
                sizes = np.full_like(births, layer.scratch_bytes)
                self._scratch[index] = Block(np.zeros_like(sizes), sizes, births, deaths, ARENA_ALIGNMENT)
                usage.add((births, deaths), layer.scratch_bytes)
        for store in self._stores:
            usage.add((store.births, store.deaths), store.row_bytes)
        live = usage.live_bytes()
        self._live_bytes, self._peak = int(live.max()), int(live.argmax())

    @cached_property
    def shared_rings(self) -> list[Ring]:
        return shared_rings(store for store in self._stores if store.is_long)

    def place(self, loose: Set[Buffer], rings: Sequence[Ring] = ()) -> Plan:
        """A buffer's rows lie end to end, unless it is in one of the `rings`, or is `loose` and allows otherwise."""
        in_rings = {store for ring in rings for store in ring.stores}
        shapes = [*rings, *(_shape(store, loose) for store in self._stores if store not in in_rings)]
        tenants = [Tenant([index], [block]) for index, block in self._scratch.items()]
        spans, count = [], len(tenants)
        for shape in shapes:
            tenants.append(Tenant([buffer for store in shape.stores for buffer in store.buffers], shape.blocks()))
            spans.append(slice(count, count := count + len(tenants[-1].blocks)))
        addresses, in_slow, fast_bytes, slow_bytes, stalls = self._spread(tenants)
        slow_bytes = _arena_size(slow_bytes) if self.problem.fast_ram else 0
        row_offsets: dict[Buffer, Ints] = {}
        for shape, span in zip(shapes, spans, strict=True):
            for store, offsets in shape.row_offsets(addresses[span]).items():
                row_offsets |= dict.fromkeys(store.buffers, offsets)
        held = [(store.buffers[0].name, store.live_bytes(self._peak)) for store in self._stores]
        return Plan(
            steps=self.steps,
            row_offsets=row_offsets,
            scratch_offsets=dict(zip(self._scratch, addresses.tolist(), strict=False)),
            arena_bytes=_arena_size(fast_bytes) + slow_bytes,
            slow_bytes=slow_bytes,
            in_slow=in_slow,
            live_bytes=self._live_bytes,
            peak_tick=self._peak,
            busiest_step=self._timeline.step_at(self._peak),
            busiest_buffers=sorted(filter(lambda pair: pair[1], held), key=lambda pair: -pair[1]),
            cycles=stalls + sum(self.problem.layers[i].step_cycles(end - first) for i, first, end in self.steps),
        )

    def _spread(self, tenants: Sequence[Tenant]) -> Spread:
        if self.problem.fast_ram:
            return Spreader(self.problem).spread(tenants, self._timeline.length)
        offsets, nbytes = pack([block for each in tenants for block in each.blocks], good_enough=self._live_bytes)
        return Spread(offsets, frozenset(), nbytes, 0, 0)


def _arena_size(nbytes: int) -> int:
    return max(nbytes + -nbytes % ARENA_ALIGNMENT, ARENA_ALIGNMENT)


def _shape(store: Store, loose: Set[Buffer]) -> Shape:
    if store.is_contiguous or loose.isdisjoint(store.buffers):
        return Ring([store], store.rows)
    return own_ring(store) if store.is_long else Scattered(store)


def _stores(problem: Problem, timeline: Timeline) -> list[Store]:
    span = range(len(problem.layers))
    sharers = {buffer: [buffer] for buffer in problem.buffers}
    for index, layer in enumerate(problem.layers):
        if overwritten := timeline.overwritten_input(index, span):
            output = layer.writes[0].buffer
            sharers[output] = sharers[overwritten]
            sharers[output].append(output)
    return [
        Store(tuple(buffers), timeline.births(buffers[0], span), timeline.deaths(buffers[-1], span))
        for buffers in {buffers[0]: buffers for buffers in sharers.values()}.values()
    ]
