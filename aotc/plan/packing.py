"""Packs shapes in space and time as low as it can. Deterministic."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from aotc.plan.records import Ints

_MAX_ATTEMPTS = 200
_MAX_ADVANCE = 0.25  # of the queue, in one attempt
_MAX_PLACEMENTS = 15_000  # over all attempts, so that large models take fewer
_FAR = 1 << 40  # beyond any address


@dataclass(frozen=True, eq=False)
class Block:
    """Pieces that move as one. Each has an offset within the block, a size, and a first and a last tick.

    Either they are few, or they are one place that is taken again and again, in the order of time.
    """

    offsets: Ints
    sizes: Ints
    births: Ints
    deaths: Ints
    alignment: int  # a power of two

    @property
    def nbytes(self) -> int:
        return int((self.offsets + self.sizes).max())

    @cached_property
    def is_one_place(self) -> bool:
        return not self.offsets.any()


def pack(blocks: Sequence[Block], good_enough: int) -> tuple[Ints, int]:
    """Each block's address, and the bytes that they span.

    Blocks take the lowest free address in turn. From the best of a few classic orders, those that end up too high keep
    moving forward in the queue, until the span is `good_enough` or the attempts are used up.
    """
    packer, choices = _Packer(blocks), random.Random(0)
    classics = ((order, packer.place(order)) for order in packer.classic_orders())
    order, latest = min(classics, key=lambda outcome: packer.span(outcome[1]))
    best, span, ranks = latest, packer.span(latest), np.argsort(order).astype(float)
    for _ in range(min(_MAX_ATTEMPTS, _MAX_PLACEMENTS // max(1, len(blocks)))):
        if span <= good_enough:
            break
        for block in np.flatnonzero(latest + packer.sizes > (good_enough + span) / 2).tolist():
            ranks[block] -= choices.uniform(0, _MAX_ADVANCE * len(blocks))
        latest = packer.place(np.argsort(ranks, kind="stable").tolist())
        if packer.span(latest) < span:
            best, span = latest, packer.span(latest)
    return best, span


class _Packer:
    def __init__(self, blocks: Sequence[Block]) -> None:
        self.blocks = blocks
        self._pieces = pieces = _Pieces(blocks)
        self.sizes = np.maximum.reduceat(pieces.offsets + pieces.sizes, pieces.firsts)
        self.births = np.minimum.reduceat(pieces.births, pieces.firsts)
        self.deaths = np.maximum.reduceat(pieces.deaths, pieces.firsts)
        self.is_simple = pieces.counts == 1
        self._clashes = self._find_clashes()
        self._placed: dict[tuple[int, ...], Ints] = {}  # by order: a few blocks have few of those

    def classic_orders(self) -> Iterator[list[int]]:
        size, birth, death, is_simple = self.sizes, self.births, self.deaths, self.is_simple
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
        if (key := tuple(order)) not in self._placed:
            self._placed[key] = self._place_in_turn(order)
        return self._placed[key]

    def _place_in_turn(self, order: Sequence[int]) -> Ints:
        addresses = np.full(len(self.blocks) + 1, _FAR)  # in no block's way, until it is placed
        for index in order:
            others, intervals = self._clashes[index]
            edges = addresses[others] + intervals
            edges.sort()
            # An address that clears i ends is free if no more than i intervals start below it.
            clear = edges[1, :-1] & -self.blocks[index].alignment
            addresses[index] = clear[(clear <= edges[0, 1:]).argmax()]
        return addresses[:-1]

    def _find_clashes(self) -> list[tuple[Ints, Ints]]:
        """For each block, the starts and the ends of open intervals in which its address may not lie.

        Each is relative to another block's address, or to `_FAR` for two that stand for what is outside the arena.
        The ends have what it takes to round them up to the block's alignment.
        """
        firsts, seconds, below, above = self._clashing_pairs()
        count = len(self.blocks)
        everyone, outside, far = np.arange(count), np.full(count, count), np.full(count, _FAR)
        order = (owners := np.concatenate([firsts, seconds, everyone, everyone])).argsort(kind="stable")
        owners, others = owners[order], np.concatenate([seconds, firsts, outside, outside])[order]
        starts = np.concatenate([below, -above, -2 * far, 0 * far])[order]
        ends = np.concatenate([above, -below, -far, far])[order]
        ends += np.array([block.alignment - 1 for block in self.blocks], np.int64)[owners]
        edges = owners.searchsorted(np.arange(count + 1)).tolist()
        return [(others[i:j], np.array([starts[i:j], ends[i:j]])) for i, j in pairwise(edges)]

    def _clashing_pairs(self) -> Ints:
        """Each column is a block, another, and the two ends of an interval of distances at which they would meet."""
        firsts, seconds = _overlapping_pairs(self.births, self.deaths)
        firsts, seconds = np.where(self.is_simple[firsts], [firsts, seconds], [seconds, firsts])
        # Nearly all are a row against a row or a scratch area, and those are found at once.
        are_plain = self.is_simple[firsts] & self._pieces.is_one_place[seconds]
        shaped = [
            (first, second, *interval)
            for first, second in zip(firsts[~are_plain].tolist(), seconds[~are_plain].tolist(), strict=True)
            for interval in _clashes(self.blocks[first], self.blocks[second])
        ]
        firsts, seconds = firsts[are_plain], seconds[are_plain]
        meet, pieces = self._pieces.alive_during(seconds, self.births[firsts], self.deaths[firsts])
        plain = [firsts[meet], seconds[meet], -self.sizes[firsts[meet]], self._pieces.sizes[pieces]]
        return np.hstack([plain, np.array(shaped, np.int64).reshape(-1, 4).T])


class _Pieces:
    """Those of all the blocks, one block after another."""

    def __init__(self, blocks: Sequence[Block]) -> None:
        self.counts = np.array([len(block.sizes) for block in blocks], np.int64)
        self.firsts = self.counts.cumsum() - self.counts
        self.offsets, self.sizes, self.births, self.deaths = (
            np.concatenate([np.zeros(0, np.int64), *(getattr(block, name) for block in blocks)])
            for name in ("offsets", "sizes", "births", "deaths")
        )
        self.is_one_place = np.maximum.reduceat(self.offsets, self.firsts) == 0

    def alive_during(self, blocks: Ints, births: Ints, deaths: Ints) -> tuple[Ints, Ints]:
        """Which of these blocks of one place have a piece that is alive between these ticks, and the first such."""
        lap = int(self.deaths.max(initial=0)) + 1  # each block gets ticks of its own, so that one search serves all
        laps = (np.arange(len(self.counts)) * lap).repeat(self.counts)
        next_to_die = np.sort(self.deaths + laps).searchsorted(births + blocks * lap)
        unborn = np.sort(self.births + laps).searchsorted(deaths + blocks * lap, side="right")
        return (meet := np.flatnonzero(next_to_die < unborn)), next_to_die[meet]


def _overlapping_pairs(births: Ints, deaths: Ints) -> tuple[Ints, Ints]:
    """Each lifetime with all those that begin during it."""
    by_birth = births.argsort(kind="stable")
    counts = births[by_birth].searchsorted(deaths[by_birth], side="right") - np.arange(1, len(births) + 1)
    earlier = np.arange(len(births)).repeat(counts)
    later = earlier + 1 + np.arange(len(earlier)) - (counts.cumsum() - counts).repeat(counts)
    return by_birth[earlier], by_birth[later]


def _clashes(block: Block, other: Block) -> list[tuple[int, int]]:
    """The distances from `other` at which two pieces would meet, as few intervals."""
    mine, theirs = _meetings(block, other)
    if not len(mine):
        return []
    distances = other.offsets[theirs] - block.offsets[mine]
    starts, ends = np.sort(distances - block.sizes[mine]), np.sort(distances + other.sizes[theirs])
    gaps = (starts[1:] >= ends[:-1]).nonzero()[0]
    return list(zip([int(starts[0]), *starts[gaps + 1].tolist()], [*ends[gaps].tolist(), int(ends[-1])], strict=True))


def _meetings(block: Block, other: Block) -> tuple[Ints, Ints]:
    """The pairs of pieces that are alive together. Of the pieces of one place, one stands for all."""
    if block.is_one_place and len(block.births) > len(other.births):
        return _meetings(other, block)[::-1]
    if other.is_one_place:
        next_to_die = other.deaths.searchsorted(block.births)
        mine = (next_to_die < other.births.searchsorted(block.deaths, side="right")).nonzero()[0]
        return mine, next_to_die[mine]
    mine, theirs = np.nonzero((block.births[:, None] <= other.deaths) & (other.births <= block.deaths[:, None]))
    return mine, theirs
