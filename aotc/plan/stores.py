"""The shapes that rows take in the arena: end to end, round a ring, or each on its own."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from aotc.plan.packing import Block
from aotc.plan.records import SHORT_ROWS, TABLE_PERIODS, Buffer, Ints

_MAX_PIECES = 128  # a shape with more rows frees them in groups, to keep packing quick
_OFFSET_BYTES = 2
_WORTH_RING = 7 / 8  # of the rows
_SPARE_BYTES, _SPARE_BYTES_PER_ENTRY = 16, 1 / 4  # the RAM that a ring may waste for the sake of its table
_MAX_SCATTERED_ROWS = 1024  # alive at once, since packing weighs each pair of them


@dataclass(frozen=True, eq=False)
class Store:
    """Buffers that take over each other's rows in place, or more often a single buffer."""

    buffers: tuple[Buffer, ...]
    births: Ints
    deaths: Ints

    @property
    def rows(self) -> int:
        return len(self.births)

    @property
    def row_bytes(self) -> int:
        return self.buffers[0].row_bytes

    @property
    def alignment(self) -> int:
        return max(buffer.alignment for buffer in self.buffers)

    @property
    def is_contiguous(self) -> bool:
        return any(buffer.is_contiguous for buffer in self.buffers)

    @cached_property
    def last_ticks(self) -> Ints:
        """Even a row that never lives needs a place."""
        return np.maximum(self.deaths, self.births)

    @cached_property
    def slots(self) -> int:
        """Of the smallest ring that holds it."""
        return _slots_needed([self])

    @property
    def is_long(self) -> bool:
        """Whether it has too many rows to place one by one, or to list in a table that is larger than one of them."""
        is_table_small = self.rows <= SHORT_ROWS or self.rows * _OFFSET_BYTES <= self.row_bytes
        return not is_table_small or self.slots > _MAX_SCATTERED_ROWS

    def live_bytes(self, tick: int) -> int:
        return self.row_bytes * int(((self.births <= tick) & (tick <= self.deaths)).sum())


class Shape(Protocol):
    @property
    def stores(self) -> Sequence[Store]:
        """Whose rows it holds."""

    def blocks(self) -> list[Block]:
        """What to pack."""

    def row_offsets(self, addresses: Ints) -> dict[Store, Ints]:
        """Given the address of each block."""


@dataclass(frozen=True)
class Scattered:
    """Each row has an address of its own, at the price of a table."""

    store: Store

    @property
    def stores(self) -> Sequence[Store]:
        return [self.store]

    def blocks(self) -> list[Block]:
        store, zero, size = self.store, np.zeros(1, np.int64), np.full(1, self.store.row_bytes)
        lifetimes = zip(store.births[:, None], store.last_ticks[:, None], strict=True)
        return [Block(zero, size, birth, death, store.alignment) for birth, death in lifetimes]

    def row_offsets(self, addresses: Ints) -> dict[Store, Ints]:
        return {self.store: addresses}


@dataclass(frozen=True)
class Ring:
    """The rows of the stores, one store after another, take equal slots in turn.

    A store that has a slot for each of its rows, and the ring to itself, lies end to end.
    """

    stores: Sequence[Store]
    slots: int
    period: int | None = None  # in rows, if laps of `slots` rows and of one fewer are mixed so as to fill it

    def blocks(self) -> list[Block]:
        row_bytes, alignment = self.stores[0].row_bytes, max(store.alignment for store in self.stores)
        births, deaths = _lifetimes(self.stores)
        starts, ends = _stretches(births, deaths)
        if len(starts) > 1 and len(births) > self.slots:  # others can use the whole ring whenever it is empty
            return [Block(np.zeros_like(starts), np.full_like(starts, self.slots * row_bytes), starts, ends, alignment)]
        group = -(-self.slots // _MAX_PIECES)
        first_slots, pieces = np.arange(0, self.slots, group), self._slot_of_each_row() // group
        starts, ends = np.full_like(first_slots, births.max()), np.zeros_like(first_slots)
        np.minimum.at(starts, pieces, births)
        np.maximum.at(ends, pieces, deaths)
        sizes = np.diff(first_slots, append=self.slots) * row_bytes
        return [Block(first_slots * row_bytes, sizes, starts, ends, alignment)]

    def row_offsets(self, addresses: Ints) -> dict[Store, Ints]:
        offsets = addresses[0] + self._slot_of_each_row() * self.stores[0].row_bytes
        edges = np.cumsum([store.rows for store in self.stores[:-1]], dtype=np.int64)
        return dict(zip(self.stores, np.split(offsets, edges), strict=True))

    def _slot_of_each_row(self) -> Ints:
        """A contiguous store starts at slot 0. Failing that the last does, so that another can follow it closely."""
        rows = [store.rows for store in self.stores]
        anchor = next((i for i, store in enumerate(self.stores) if store.is_contiguous), len(rows) - 1)
        period = self.period or self.slots
        laps = np.array_split(np.arange(period), -(-period // self.slots))
        slots: Ints = np.concatenate([lap - lap[0] for lap in laps])[
            (np.arange(sum(rows)) - sum(rows[:anchor])) % period
        ]
        return slots


def own_ring(store: Store) -> Ring:
    """A few more slots than it needs can give it a period that a table can have, which makes rows quicker to find."""
    if store.slots > _WORTH_RING * store.rows:
        return Ring([store], store.rows)
    for period in (period for period in TABLE_PERIODS if store.slots <= period < store.rows):
        slots = -(-period // (period // store.slots))
        if (slots - store.slots) * store.row_bytes <= _SPARE_BYTES + _SPARE_BYTES_PER_ENTRY * period:
            return Ring([store], slots, period)
    return Ring([store], store.slots)


def shared_rings(stores: Iterable[Store]) -> list[Ring]:
    """Rings in which each store is written into the slots that the one before it frees.

    End to end, each would have to start a little below the one before, which adds up over many layers.
    """
    queues: list[list[Store]] = []
    for store in sorted(stores, key=lambda store: store.births.min()):
        if queue := next((queue for queue in reversed(queues) if _can_follow(queue, store)), None):
            queue.append(store)
        else:
            queues.append([store])
    return [Ring(queue, _slots_needed(queue)) for queue in queues if len(queue) > 1]


def _can_follow(queue: Sequence[Store], store: Store) -> bool:
    last = queue[-1]
    return (
        store.row_bytes == last.row_bytes
        and last.births.max() <= store.births.min() <= last.deaths.max()
        and not (store.is_contiguous and any(each.is_contiguous for each in queue))
        and _slots_needed([last, store]) < last.slots + store.slots
    )


def _lifetimes(stores: Sequence[Store]) -> tuple[Ints, Ints]:
    return np.concatenate([each.births for each in stores]), np.concatenate([each.last_ticks for each in stores])


def _slots_needed(stores: Sequence[Store]) -> int:
    """The farthest that a row is followed by one born before its death. A contiguous store must not wrap."""
    births, deaths = _lifetimes(stores)
    earliest_from_here = np.minimum.accumulate(births[::-1])[::-1]
    reach = earliest_from_here.searchsorted(deaths, side="right") - np.arange(len(births))
    return max([int(reach.max()), *(store.rows for store in stores if store.is_contiguous)])


def _stretches(births: Ints, deaths: Ints) -> tuple[Ints, Ints]:
    """The first and the last tick of each stretch of time in which some row is alive."""
    births, deaths = np.sort(births), np.sort(deaths)
    gaps = np.flatnonzero(births[1:] > deaths[:-1])
    return births[np.append(0, gaps + 1)], deaths[np.append(gaps, -1)]
