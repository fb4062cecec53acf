"""Packs shapes in space and time as low as it can. Deterministic."""

import heapq
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from aotc.plan.records import Ints

_MAX_ATTEMPTS = 200
_MAX_ADVANCE = 0.25  # of the queue, in one attempt
_MAX_PLACEMENTS = 15_000  # over all attempts, so that large models take fewer


@dataclass(frozen=True, eq=False)
class Block:
    """Pieces that move as one. Each has an offset within the block, a size, and a first and a last tick."""

    offsets: Ints
    sizes: Ints
    births: Ints
    deaths: Ints
    alignment: int

    @property
    def nbytes(self) -> int:
        return int((self.offsets + self.sizes).max())


def pack(blocks: Sequence[Block], good_enough: int) -> tuple[Ints, int]:
    """Each block's address, and the bytes that they span.

    Blocks take the lowest free address in turn. From the best of a few classic orders, those that end up too high keep
    moving forward in the queue, until the span is `good_enough` or the attempts are used up.
    """
    packer, choices = _Packer(blocks), random.Random(0)
    classics = ((order, packer.place(order)) for order in packer.classic_orders())
    order, latest = min(classics, key=lambda outcome: packer.span(outcome[1]))
    best, ranks = latest, np.argsort(order).astype(float)
    for _ in range(min(_MAX_ATTEMPTS, _MAX_PLACEMENTS // max(1, len(blocks)))):
        if packer.span(best) <= good_enough:
            break
        for block in np.flatnonzero(latest + packer.sizes > (good_enough + packer.span(best)) / 2):
            ranks[block] -= choices.uniform(0, _MAX_ADVANCE * len(blocks))
        latest = packer.place(np.argsort(ranks, kind="stable").tolist())
        best = min(best, latest, key=packer.span)
    return best, packer.span(best)


class _Packer:
    def __init__(self, blocks: Sequence[Block]) -> None:
        self.blocks = blocks
        self.sizes = np.array([block.nbytes for block in blocks], np.int64)
        self.births = np.array([block.births.min() for block in blocks], np.int64)
        self.deaths = np.array([block.deaths.max() for block in blocks], np.int64)
        self._clashes = self._find_clashes()

    def classic_orders(self) -> Iterator[list[int]]:
        size, birth, death = self.sizes, self.births, self.deaths
        is_simple = np.array([len(block.sizes) == 1 for block in self.blocks])
        for keys in (
            (-size, birth),
            (is_simple, birth, -size),
            (is_simple, -death, -size),
            (is_simple, birth - death, -size),
            (-size * (death - birth + 1), birth),
        ):
            yield np.lexsort(keys[::-1]).tolist()

    def span(self, addresses: Ints) -> int:
        return int((addresses + self.sizes).max(initial=0))

    def place(self, order: Sequence[int]) -> Ints:
        addresses = np.full(len(self.blocks), -(1 << 40))  # too far down to be in any block's way
        for index in order:
            others, below, above = self._clashes[index]
            bases, alignment, address = addresses[others], self.blocks[index].alignment, 0
            for start, end in sorted(zip((bases + below).tolist(), (bases + above).tolist(), strict=True)):
                if start >= address:
                    break
                if end > address:
                    address = end + -end % alignment
            addresses[index] = address
        return addresses

    def _find_clashes(self) -> list[tuple[Ints, Ints, Ints]]:
        """For each block, open intervals in which its address may not lie, each relative to another block's."""
        found: list[list[tuple[int, int, int]]] = [[] for _ in self.blocks]
        births, deaths, sizes = self.births.tolist(), self.deaths.tolist(), self.sizes.tolist()
        alive: list[tuple[int, int]] = []
        for index in np.argsort(self.births, kind="stable").tolist():
            while alive and alive[0][0] < births[index]:
                heapq.heappop(alive)
            for _, other in alive:
                mine, theirs = self.blocks[index], self.blocks[other]
                are_simple = len(mine.sizes) == len(theirs.sizes) == 1
                for below, above in [(-sizes[index], sizes[other])] if are_simple else _clashes(mine, theirs):
                    found[index].append((other, below, above))
                    found[other].append((index, -above, -below))
            heapq.heappush(alive, (deaths[index], index))
        tables = [np.array(clashes, np.int64).reshape(-1, 3) for clashes in found]
        return [(table[:, 0], table[:, 1], table[:, 2]) for table in tables]


def _clashes(block: Block, other: Block) -> list[tuple[int, int]]:
    """The distances from `other` at which two pieces would meet, as few intervals."""
    mine, theirs = np.nonzero((block.births[:, None] <= other.deaths) & (other.births <= block.deaths[:, None]))
    distances = other.offsets[theirs] - block.offsets[mine]
    starts, ends = distances - block.sizes[mine], distances + other.sizes[theirs]
    merged: list[tuple[int, int]] = []
    for start, end in sorted(set(zip(starts.tolist(), ends.tolist(), strict=True))):
        if merged and start < merged[-1][1]:
            merged[-1] = merged[-1][0], max(merged[-1][1], end)
        else:
            merged.append((start, end))
    return merged
