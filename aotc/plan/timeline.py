"""When each row is born and dies under a schedule. Time advances by one tick for each row that a layer computes."""

from collections.abc import Sequence

import numpy as np

from aotc.plan.records import Buffer, Ints, Problem, Step

Lifetimes = tuple[Ints, Ints]  # the first and the last tick of each; one that dies before its birth never lives


class Usage:
    """The memory in use over time."""

    def __init__(self, ticks: int) -> None:
        self._changes = np.zeros(ticks + 1, np.int64)

    def add(self, lifetimes: Lifetimes, nbytes: int | Ints) -> None:
        births, deaths = lifetimes
        np.add.at(self._changes, births, nbytes)
        np.subtract.at(self._changes, np.maximum(deaths + 1, births), nbytes)

    def live_bytes(self) -> Ints:
        """At each tick."""
        return self._changes.cumsum()


class Timeline:
    """`span` is always the layers in question: earlier ones have finished, and later ones have not begun."""

    def __init__(self, problem: Problem, steps: Sequence[Step] | Ints) -> None:
        self.problem = problem
        layers, firsts, ends = np.asarray(steps, np.int64).reshape(-1, 3).T
        heights = ends - firsts
        self.step_ends = heights.cumsum()
        self.step_starts = self.step_ends - heights
        self.length = int(self.step_ends[-1]) if len(steps) else 1

        by_layer = layers.argsort(kind="stable")
        band_starts = self.step_starts[by_layer].repeat(heights[by_layer])
        band_ends = self.step_ends[by_layer].repeat(heights[by_layer]) - 1
        first_rows = (heights[by_layer].cumsum() - heights[by_layer]).repeat(heights[by_layer])
        ticks = band_starts + np.arange(len(first_rows)) - first_rows
        self.ticks: dict[int, Ints] = {}  # by layer, the tick of each row
        self._band_starts: dict[int, Ints] = {}  # likewise the first tick of its band
        self._band_ends: dict[int, Ints] = {}  # and the last
        self._steps: dict[int, Ints] = {}
        counts = np.bincount(layers)
        present = counts.nonzero()[0]
        row = step = 0
        for index, count in zip(present.tolist(), counts[present].tolist(), strict=True):
            rows = slice(row, row + problem.layers[index].rows)
            self.ticks[index], self._band_starts[index] = ticks[rows], band_starts[rows]
            self._band_ends[index], self._steps[index] = band_ends[rows], by_layer[step : step + count]
            row, step = rows.stop, step + count

    def step_at(self, tick: int) -> int:
        return int(np.searchsorted(self.step_ends, tick, side="right"))

    def births(self, buffer: Buffer, span: range) -> Ints:
        if self.problem.reach[buffer][0] < span.start:
            return np.zeros(buffer.rows, np.int64)
        births = np.full(buffer.rows, self.length)
        for index, access in self.problem.writers[buffer]:
            if index in span:
                rows, first_user, _ = access.users
                births[rows] = np.minimum(births[rows], self._write_ticks(index)[first_user])
        return births

    def deaths(self, buffer: Buffer, span: range) -> Ints:
        if self.problem.reach[buffer][1] >= span.stop:
            return np.full(buffer.rows, self.length - 1)
        # Even rows that nothing reads are written by the caller, so they must be apart from the other inputs.
        deaths = np.full(buffer.rows, 0 if buffer.is_given and span.start == 0 else -1)
        # A kernel may finish the rows of a band in any order.
        for users, ticks in (self.problem.writers, self._band_ends), (self.problem.readers, self.ticks):
            for index, access in users[buffer]:
                if index in span:
                    rows, _, last_user = access.users
                    deaths[rows] = np.maximum(deaths[rows], ticks[index][last_user])
        return deaths

    def overwritten_input(self, index: int, span: range) -> Buffer | None:
        """An input that this layer can write its output over, since each row dies as the layer reads it."""
        for buffer in self.problem.layers[index].in_place:
            is_needed_later = self.problem.reach[buffer][1] >= span.stop
            if not is_needed_later and np.array_equal(self.deaths(buffer, span), self.ticks[index]):
                return buffer
        return None

    def scratch(self, index: int) -> Lifetimes:
        """The stretches of time in which a layer uses its scratch."""
        if self.problem.layers[index].carries_scratch:
            return self.ticks[index][:1], self.ticks[index][-1:]
        return self.step_starts[self._steps[index]], self.step_ends[self._steps[index]] - 1

    def peak_in(self, index: int, live: Ints) -> int:
        """The most that is live while a layer runs."""
        return int(live[self.ticks[index]].max())

    def _write_ticks(self, index: int) -> Ints:
        """The earliest tick at which the layer may write each of its rows."""
        band_starts, lead = self._band_starts[index], self.problem.layers[index].lead
        earliest: Ints = band_starts if lead is None else np.maximum(band_starts, self.ticks[index] - lead)
        return earliest
