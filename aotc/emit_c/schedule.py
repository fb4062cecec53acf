"""The schedule as tables. A steady stream runs the same few steps over and over, and they are listed once."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from aotc.ir import Array
from aotc.plan import SHORT_ROWS

REPEATS_CODE_BYTES = 300  # what it takes to go through repeats
_LEAST_SAVING = 8  # in steps: a repeat has a record of its own, and may cut another in two


class Tables(NamedTuple):
    # A row for each step that is listed: its layer, its first row and its end. With repeats, also how far they advance
    # with each lap.
    steps: Array
    # A row for each repeat, and one for the end: the index of its first step in the run, and that in `steps`.
    repeats: Array | None = None


class _Repeat(NamedTuple):
    """The steps from `start` up to `stop` go round the first `period` of them. The last lap may be partial."""

    start: int
    stop: int
    period: int

    @property
    def saving(self) -> int:
        return self.stop - self.start - self.period


def tabulate(steps: Array) -> Tables:
    """`steps` has a row for each: its layer, its first row and its end."""
    plain, (layers, firsts, ends) = Tables(_narrowed(steps)), steps.T
    if ends.max() <= SHORT_ROWS:  # the table is small, and quickest to read as it is
        return plain
    # A layer's bands follow one another, so steps repeat wherever their layers and heights do.
    kinds = (layers * (ends.max() + 1) + ends - firsts).tolist()
    listed, records, count = [], [], 0
    for start, _, period in _without_gaps(_repeats(kinds, 0, len(kinds)), len(kinds)):
        lap = slice(start, start + period)
        advances = np.bincount(layers[lap], ends[lap] - firsts[lap]).astype(np.int64)
        listed.append(np.column_stack([steps[lap], advances[layers[lap]]]))
        records.append((start, count))
        count += period
    folded, repeats = _narrowed(np.concatenate(listed)), _narrowed(np.array([*records, (len(steps), count)]))
    return (
        Tables(folded, repeats) if folded.nbytes + repeats.nbytes + REPEATS_CODE_BYTES < plain.steps.nbytes else plain
    )


def _narrowed(table: Array) -> Array:
    return table.astype(np.min_scalar_type(table.max()))


def _without_gaps(repeats: Iterator[_Repeat], length: int) -> Iterator[_Repeat]:
    """What does not repeat is a repeat of one lap."""
    done = 0
    for repeat in repeats:
        if done < repeat.start:
            yield _Repeat(done, repeat.start, repeat.start - done)
        yield repeat
        done = repeat.stop
    if done < length:
        yield _Repeat(done, length, length - done)


def _repeats(kinds: list[int], start: int, stop: int) -> Iterator[_Repeat]:
    """In order. As in Main and Lorentz's search, it takes the best across the middle, and then goes on at each side."""
    if stop - start <= _LEAST_SAVING:
        return
    middle = (start + stop) // 2
    before, after = kinds[start:middle][::-1], kinds[middle:stop]
    forward = _matches(after)
    backward = _matches([*before, -1, *after[::-1], *before])[len(before) + len(after) + 1 : len(before) : -1]
    candidates = (_Repeat(middle - backward[p], middle + p + forward[p], p) for p in range(1, len(after)))
    best = max(candidates, key=lambda each: each.saving)
    is_worthwhile = best.saving >= max(_LEAST_SAVING, best.period)
    yield from _repeats(kinds, start, best.start if is_worthwhile else middle)
    if is_worthwhile:
        yield best
    yield from _repeats(kinds, best.stop if is_worthwhile else middle, stop)


def _matches(items: Sequence[int]) -> list[int]:
    """The Z algorithm: for each position but the first, how many items from there on equal those from the start."""
    lengths, left, right = [0] * len(items), 0, 0
    for position in range(1, len(items)):
        length = min(lengths[position - left], right - position) if position < right else 0
        while position + length < len(items) and items[length] == items[position + length]:
            length += 1
        lengths[position] = length
        if position + length > right:
            left, right = position, position + length
    return lengths
