"""Depth-first schedules: each band runs only when a later layer needs its rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from aotc.plan.records import Problem, Step


class Bands(NamedTuple):
    heights: Sequence[int]  # the most rows in a band, by layer
    # Whether even a layer's first band is a multiple of what suits its kernel, which wastes RAM instead of cycles.
    keeps_multiples: bool = True


class Interleaver:
    def __init__(self, problem: Problem) -> None:
        self.layers = problem.layers
        self._needs = [_needs_of(problem, index) for index in range(len(self.layers))]

    def steps(self, span: range, bands: Bands) -> list[Step]:
        """Runs the layers of `span` together.

        Leaving out the first layers of the span leaves the order of the other steps as it is.
        """
        done = dict.fromkeys(span, 0)
        steps: list[Step] = []

        def advance(index: int, goal: int) -> None:
            layer, band = self.layers[index], bands.heights[index]
            while (first := done[index]) < goal:
                # A short first band puts all later ones in phase with their reader, so that no row waits.
                height = band if first or band >= layer.rows else (goal - 1) % band + 1
                end = min(first + height + -height % layer.row_multiple * bands.keeps_multiples, layer.rows)
                for producer, needs in self._needs[index]:
                    if producer >= span.start and done[producer] < needs[end - 1]:
                        advance(producer, needs[end - 1])
                steps.append(Step(index, first, end))
                done[index] = end

        feeding = {producer for index in span for producer, _ in self._needs[index]}
        sinks, last = [index for index in span[:-1] if index not in feeding], span[-1]
        while done[last] < (rows := self.layers[last].rows):
            advance(last, min(done[last] + bands.heights[last], rows))
            for sink in sinks:
                advance(sink, self.layers[sink].rows * done[last] // rows)
        return steps


def _needs_of(problem: Problem, index: int) -> list[tuple[int, list[int]]]:
    """For each layer that this one reads from: how many of its rows must be done before each row of this one."""
    found = []
    for read in problem.layers[index].reads:
        for producer, write in problem.writers[read.buffer]:
            if producer < index:
                needs = np.searchsorted(write.first, np.maximum.accumulate(read.end)).tolist()
                found.append((producer, [*needs[:-1], problem.layers[producer].rows]))
    return found
