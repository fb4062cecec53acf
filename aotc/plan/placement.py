"""Gives every row and scratch area of a schedule its place in the arena."""

from collections.abc import Sequence, Set
from dataclasses import dataclass

import numpy as np

from aotc.plan.packing import Block, pack
from aotc.plan.records import ARENA_ALIGNMENT, Buffer, Ints, Plan, Problem, Step
from aotc.plan.timeline import Timeline

_MAX_PIECES = 128  # a contiguous buffer with more rows frees them in groups, to keep packing quick
_MAX_SCATTERED_ROWS = 1024  # alive at once, since packing weighs each pair of them


@dataclass(eq=False)
class _Store:
    """Buffers that take over each other's rows in place, or more often a single buffer."""

    buffers: list[Buffer]
    births: Ints
    deaths: Ints

    @property
    def row_bytes(self) -> int:
        return self.buffers[0].row_bytes

    def live_bytes(self, tick: int) -> int:
        return self.row_bytes * int(((self.births <= tick) & (tick <= self.deaths)).sum())

    def blocks(self, is_scattered: bool) -> list[Block]:
        rows, alignment = len(self.births), max(buffer.alignment for buffer in self.buffers)
        deaths = np.maximum(self.deaths, self.births)
        if is_scattered and _most_alive(self.births, deaths) <= _MAX_SCATTERED_ROWS:
            zero, size = np.zeros(1, np.int64), np.full(1, self.row_bytes)
            return [Block(zero, size, self.births[y : y + 1], deaths[y : y + 1], alignment) for y in range(rows)]
        starts = np.arange(0, rows, -(-rows // _MAX_PIECES))
        sizes = np.diff(starts, append=rows) * self.row_bytes
        lifetimes = np.minimum.reduceat(self.births, starts), np.maximum.reduceat(deaths, starts)
        return [Block(starts * self.row_bytes, sizes, *lifetimes, alignment)]


def _most_alive(births: Ints, deaths: Ints) -> int:
    gone = np.searchsorted(np.sort(deaths), np.sort(births))  # how many rows have died before each birth
    return int((np.arange(len(births)) + 1 - gone).max())


def place(problem: Problem, steps: Sequence[Step], scattered: Set[Buffer]) -> Plan:
    """The rows of a `scattered` buffer are placed one by one if they may be, at the price of a table of offsets."""
    timeline = Timeline(problem, steps)
    scratch = {index: timeline.scratch(index) for index, layer in enumerate(problem.layers) if layer.scratch_bytes}
    changes = np.zeros(timeline.length + 1, np.int64)
    blocks: list[Block] = []
    for index, (births, deaths) in scratch.items():
        sizes = np.full(len(births), problem.layers[index].scratch_bytes)
        blocks.append(Block(np.zeros_like(sizes), sizes, births, deaths, ARENA_ALIGNMENT))
        changes += timeline.changes((births, deaths), int(sizes[0]))
    spans = {}
    for store in _stores(problem, timeline):
        is_scattered = not scattered.isdisjoint(store.buffers) and not any(each.is_contiguous for each in store.buffers)
        start = len(blocks)
        blocks += store.blocks(is_scattered)
        spans[store] = slice(start, len(blocks))
        changes += timeline.changes((store.births, store.deaths), store.row_bytes)

    live = changes.cumsum()
    addresses, arena_bytes = pack(blocks, good_enough=int(live.max()))
    row_offsets: dict[Buffer, Ints] = {}
    for store, span in spans.items():
        rows, offsets = len(store.births), addresses[span]
        offsets = offsets if len(offsets) == rows else offsets[0] + np.arange(rows) * store.row_bytes
        row_offsets |= dict.fromkeys(store.buffers, offsets)
    peak = int(live.argmax())
    held = [(store.buffers[0].name, store.live_bytes(peak)) for store in spans]
    return Plan(
        steps=steps,
        row_offsets=row_offsets,
        scratch_offsets=dict(zip(scratch, addresses.tolist(), strict=False)),
        arena_bytes=max(arena_bytes + -arena_bytes % ARENA_ALIGNMENT, ARENA_ALIGNMENT),
        live_bytes=int(live.max()),
        peak_tick=peak,
        busiest_step=timeline.step_at(peak),
        busiest_buffers=sorted(filter(lambda pair: pair[1], held), key=lambda pair: -pair[1]),
        cycles=sum(problem.layers[index].step_cycles(end - first) for index, first, end in steps),
    )


def _stores(problem: Problem, timeline: Timeline) -> list[_Store]:
    span = range(len(problem.layers))
    stores = {
        buffer: _Store([buffer], timeline.births(buffer, span), timeline.deaths(buffer, span))
        for buffer in problem.buffers
    }
    for index, layer in enumerate(problem.layers):
        if overwritten := timeline.overwritten_input(index, span):
            store, output = stores[overwritten], layer.writes[0].buffer
            store.buffers.append(output)
            store.deaths = stores[output].deaths
            stores[output] = store
    return list(dict.fromkeys(stores.values()))
