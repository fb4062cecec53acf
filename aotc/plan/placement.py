"""Gives every row and scratch area of a schedule its place in the arena."""

from collections.abc import Sequence, Set
from functools import cached_property

import numpy as np

from aotc.plan.packing import Block, pack
from aotc.plan.records import ARENA_ALIGNMENT, Buffer, Ints, Plan, Problem, Step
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
        blocks, spans = list(self._scratch.values()), []
        for shape in shapes:
            start = len(blocks)
            blocks += shape.blocks()
            spans.append(slice(start, len(blocks)))
        addresses, arena_bytes = pack(blocks, good_enough=self._live_bytes)
        row_offsets: dict[Buffer, Ints] = {}
        for shape, span in zip(shapes, spans, strict=True):
            for store, offsets in shape.row_offsets(addresses[span]).items():
                row_offsets |= dict.fromkeys(store.buffers, offsets)
        held = [(store.buffers[0].name, store.live_bytes(self._peak)) for store in self._stores]
        return Plan(
            steps=self.steps,
            row_offsets=row_offsets,
            scratch_offsets=dict(zip(self._scratch, addresses.tolist(), strict=False)),
            arena_bytes=max(arena_bytes + -arena_bytes % ARENA_ALIGNMENT, ARENA_ALIGNMENT),
            live_bytes=self._live_bytes,
            peak_tick=self._peak,
            busiest_step=self._timeline.step_at(self._peak),
            busiest_buffers=sorted(filter(lambda pair: pair[1], held), key=lambda pair: -pair[1]),
            cycles=sum(self.problem.layers[index].step_cycles(end - first) for index, first, end in self.steps),
        )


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
