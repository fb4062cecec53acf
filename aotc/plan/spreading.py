"""Spreads a schedule over a small fast RAM and a large slow one. What is busiest for its size goes in the fast one."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from aotc.plan.packing import Block, pack
from aotc.plan.records import SCRATCH_BYTES_PER_CYCLE, Buffer, Ints, Layer, Owner, Problem
from aotc.plan.timeline import Usage

_LEAST_RETREAT = 1 / 32  # of the fast RAM, each time that its tenants cannot be packed into it


class Tenant(NamedTuple):
    """Blocks that must lie in the same arena, since their rows are found from one base."""

    owners: Sequence[Owner]
    blocks: Sequence[Block]


class Spread(NamedTuple):
    offsets: Ints  # of each block of each tenant, in its own arena
    in_slow: frozenset[Owner]
    fast_bytes: int
    slow_bytes: int
    stalls: float


class Spreader:
    def __init__(self, problem: Problem) -> None:
        assert problem.fast_ram
        self._problem, (self._capacity, self._wait) = problem, problem.fast_ram
        self._traffic = [_traffic(index, layer) for index, layer in enumerate(problem.layers)]

    def stalls(self, span: range, live_bytes: int) -> float:
        """A guess for a segment that has not been placed. The tensors at its ends are the first to be pushed out."""
        overflow, at_ends, inside = max(0, 1 - self._capacity / max(live_bytes, 1)), 0.0, 0.0
        for owner, nbytes in (pair for index in span for pair in self._traffic[index].items()):
            if isinstance(owner, Buffer) and not all(each in span for each in self._problem.reach[owner]):
                at_ends += nbytes
            else:
                inside += nbytes
        return self._wait * overflow * (at_ends + overflow * inside)

    def spread(self, tenants: Sequence[Tenant], ticks: int) -> Spread:
        by_owner = Counter[Owner]()
        for each in self._traffic:
            by_owner.update(each)
        traffic = [sum(by_owner[owner] for owner in tenant.owners) for tenant in tenants]
        peaks = [_peak([tenant], ticks) for tenant in tenants]
        order = sorted(range(len(tenants)), key=lambda index: -traffic[index] / max(peaks[index], 1))
        budget = self._capacity
        while True:
            fast = self._admitted(tenants, order, ticks, budget)
            fast_offsets, fast_bytes = _packed([tenants[index] for index in fast], ticks)
            if fast_bytes <= self._capacity:
                break
            budget -= max((fast_bytes - self._capacity) // 2, int(_LEAST_RETREAT * self._capacity) + 1)
        slow = sorted(set(order) - set(fast))
        slow_offsets, slow_bytes = _packed([tenants[index] for index in slow], ticks)
        is_slow = np.isin(np.arange(len(tenants)), slow).repeat([len(tenant.blocks) for tenant in tenants])
        offsets = np.zeros(len(is_slow), np.int64)
        offsets[~is_slow], offsets[is_slow] = fast_offsets, slow_offsets
        in_slow = frozenset(owner for index in slow for owner in tenants[index].owners)
        return Spread(offsets, in_slow, fast_bytes, slow_bytes, self._wait * sum(traffic[index] for index in slow))

    def _admitted(self, tenants: Sequence[Tenant], order: Sequence[int], ticks: int, budget: int) -> list[int]:
        """Each in turn, if that keeps the live bytes within the budget."""
        admitted, live = [], np.zeros(ticks + 1, np.int64)
        for index in order:
            with_it = live + _live_bytes([tenants[index]], ticks)
            if with_it.max() <= budget and all(block.nbytes <= self._capacity for block in tenants[index].blocks):
                admitted.append(index)
                live = with_it
        return sorted(admitted)


def _traffic(index: int, layer: Layer) -> Counter[Owner]:
    """The bytes that a layer reads and writes, if each of its rows touches each byte of its operands once."""
    traffic = Counter[Owner]()
    for access in (*layer.reads, *layer.writes):
        traffic[access.buffer] += int((access.end - access.first).sum()) * access.buffer.row_bytes
    if layer.scratch_bytes:
        traffic[index] = int(layer.cycles(layer.rows) * SCRATCH_BYTES_PER_CYCLE)
    return traffic


def _live_bytes(tenants: Sequence[Tenant], ticks: int) -> Ints:
    usage = Usage(ticks + 1)  # a row that never lives has its place after the last tick
    for block in (block for tenant in tenants for block in tenant.blocks):
        usage.add((block.births, block.deaths), block.sizes)
    return usage.live_bytes()[:-1]


def _peak(tenants: Sequence[Tenant], ticks: int) -> int:
    return int(_live_bytes(tenants, ticks).max())


def _packed(tenants: Sequence[Tenant], ticks: int) -> tuple[Ints, int]:
    return pack([block for tenant in tenants for block in tenant.blocks], good_enough=_peak(tenants, ticks))
