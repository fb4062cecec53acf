"""When each row is born and dies under a schedule. Time advances by one tick for each row that a layer computes."""

from collections.abc import Sequence

import numpy as np

from aotc.plan.records import Buffer, Ints, Problem, Step

Lifetimes = tuple[Ints, Ints]  # the first and the last tick of each; one that dies before its birth never lives


class Timeline:
    """`span` is always the layers in question: earlier ones have finished, and later ones have not begun."""

    def __init__(self, problem: Problem, steps: Sequence[Step]) -> None:
        self.problem = problem
        layers, firsts, ends = np.array(steps, np.int64).reshape(-1, 3).T
        self.step_ends = np.cumsum(ends - firsts)
        self.step_starts = self.step_ends - (ends - firsts)
        self.length = int(self.step_ends[-1]) if steps else 1
        self._step_of_tick = np.repeat(np.arange(len(steps)), ends - firsts)
        by_layer = np.argsort(layers[self._step_of_tick], kind="stable")
        present = np.unique(layers).tolist()
        bounds = np.cumsum([0] + [problem.layers[index].rows for index in present])
        self.ticks = {index: by_layer[bounds[i] : bounds[i + 1]] for i, index in enumerate(present)}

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
        for index, access in (*self.problem.writers[buffer], *self.problem.readers[buffer]):
            if index in span:
                rows, _, last_user = access.users
                deaths[rows] = np.maximum(deaths[rows], self.ticks[index][last_user])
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
        steps = np.unique(self._step_of_tick[self.ticks[index]])
        return self.step_starts[steps], self.step_ends[steps] - 1

    def changes(self, lifetimes: Lifetimes, nbytes: int) -> Ints:
        """By how many bytes these make the memory in use rise at each tick."""
        births, deaths = lifetimes
        ends = np.maximum(deaths + 1, births)
        born, dead = (np.bincount(ticks, minlength=self.length + 1) for ticks in (births, ends))
        changes: Ints = nbytes * (born - dead)
        return changes

    def _write_ticks(self, index: int) -> Ints:
        """The earliest tick at which the layer may write each of its rows."""
        ticks, lead = self.ticks[index], self.problem.layers[index].lead
        step_starts = self.step_starts[self._step_of_tick[ticks]]
        earliest: Ints = step_starts if lead is None else np.maximum(step_starts, ticks - lead)
        return earliest
