"""Depth-first schedules: each band runs only when a later layer needs its rows."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from aotc.plan.records import Ints, Problem

_REQUEST = -1  # in place of a step's first row: it stands for the bands, not yet listed, that get a layer to its end


class Bands(NamedTuple):
    heights: Sequence[int]  # the most rows in a band, by layer
    # Whether even a layer's first band is a multiple of what suits its kernel, which wastes RAM instead of cycles.
    keeps_multiples: bool = True


class Interleaving(NamedTuple):
    steps: Ints  # a row for each, with the fields of a `Step`
    cycles: dict[int, float]  # by layer
    bands: dict[int, int]  # likewise


class _Cut(NamedTuple):
    """One way to cut a layer into bands."""

    firsts: Ints
    ends: Ints
    entries: Ints  # for each band, a request to each producer and then the band's own step
    cycles: float


class Interleaver:
    def __init__(self, problem: Problem) -> None:
        self.layers = problem.layers
        self._needs = [_needs_of(problem, index) for index in range(len(self.layers))]
        self._cut = cache(self._cut_into_bands)

    def interleave(self, span: range, bands: Bands) -> Interleaving:
        """Runs the layers of `span` together. From the last layer back, requests give way to the bands that meet them.

        Leaving out the first layers of the span leaves the order of the other steps as it is.
        """
        entries, cycles, band_counts = self._requests_to_sinks(span, bands), {}, {}
        for index in reversed(span):
            is_request = entries[:, 0] == index
            goals = np.maximum.accumulate(entries[:, 2][is_request])
            cut = self._cut_for(index, int(goals[goals.searchsorted(1)]), bands)
            counts = cut.firsts.searchsorted(goals) * cut.entries.shape[1]
            counts[1:] -= counts[:-1].copy()
            copies = np.ones(len(entries), np.int64)
            copies[is_request] = counts
            entries = entries.repeat(copies, axis=0)
            entries[is_request.repeat(copies).nonzero()] = cut.entries.reshape(-1, 3)
            cycles[index], band_counts[index] = cut.cycles, len(cut.firsts)
        return Interleaving(entries[entries[:, 1] != _REQUEST], cycles, band_counts)

    def _requests_to_sinks(self, span: range, bands: Bands) -> Ints:
        """The last layer sets the pace, and the others that feed no layer of the span keep up with it."""
        feeding = {producer for index in span for producer, _ in self._needs[index]}
        last, height, rows = span[-1], bands.heights[span[-1]], self.layers[span[-1]].rows
        cut = self._cut_for(last, height, bands)
        goals = [(last, _REQUEST, np.minimum(cut.firsts + height, rows))]
        for sink in (index for index in span[:-1] if index not in feeding):
            goals.append((sink, _REQUEST, self.layers[sink].rows * cut.ends // rows))
        return _in_turn(goals).reshape(-1, 3)

    def _cut_for(self, index: int, first_goal: int, bands: Bands) -> _Cut:
        """A short first band puts all later ones in phase with their reader, so that no row waits."""
        layer, height = self.layers[index], bands.heights[index]
        first_height = height if height >= layer.rows else (first_goal - 1) % height + 1
        multiple = layer.row_multiple if bands.keeps_multiples else 1
        return self._cut(index, first_height + -first_height % multiple, height + -height % multiple)

    def _cut_into_bands(self, index: int, first_height: int, height: int) -> _Cut:
        layer = self.layers[index]
        inner_edges = np.arange(first_height, layer.rows, height)
        firsts, ends = np.append(0, inner_edges), np.append(inner_edges, layer.rows)
        requests = [(producer, _REQUEST, needs[ends - 1]) for producer, needs in self._needs[index]]
        cycles = sum(map(layer.step_cycles, (ends - firsts).tolist()))
        return _Cut(firsts, ends, _in_turn([*requests, (index, firsts, ends)]), cycles)


def _in_turn(series: Sequence[tuple[int, int | Ints, Ints]]) -> Ints:
    """Entry [i, j] is the layer, the first row and the end of item i of series j."""
    entries = np.empty((len(series[0][2]), len(series), 3), np.int64)
    for j, (layer, firsts, ends) in enumerate(series):
        entries[:, j, 0], entries[:, j, 1], entries[:, j, 2] = layer, firsts, ends
    return entries


def _needs_of(problem: Problem, index: int) -> list[tuple[int, Ints]]:
    """For each layer that this one reads from: how many of its rows must be done before each row of this one."""
    found = []
    for read in problem.layers[index].reads:
        for producer, write in problem.writers[read.buffer]:
            if producer < index:
                needs = np.searchsorted(write.first, np.maximum.accumulate(read.end))
                found.append((producer, np.append(needs[:-1], problem.layers[producer].rows)))
    return found
