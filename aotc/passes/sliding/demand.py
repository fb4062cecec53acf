"""Goes backwards from a graph's results, to find which rows of each moving tensor a run computes and which it keeps."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto

from aotc.ir import Node, Tensor
from aotc.passes.sliding.motion import Motion, Motions, overlap, touching


class Reuse(Enum):
    """Which rows are kept for a later run, from the most to the fewest."""

    ALL = auto()
    NEWEST = auto()  # not those that would wait for as long as the window, to be read at its padded start
    NONE = auto()  # only the input's


@dataclass(frozen=True)
class Supply:
    """Where the rows that are read come from. Each reader finds all of its own in `window`, or in one of the rest."""

    computed: tuple[range, ...]  # for this run alone
    window: range = range(0)  # kept as state
    reused: range = range(0)  # those of the window that the last run left there

    @property
    def refills(self) -> tuple[range, ...]:
        """What is computed into the window: its newest rows, and then any oldest."""
        ends = range(self.reused.stop, self.window.stop), range(self.window.start, self.reused.start)
        return tuple(filter(None, ends))


class Demand:
    def __init__(self, motions: Motions, reuse: Reuse = Reuse.ALL) -> None:
        self.motions, graph = motions, motions.graph
        self.supplies: dict[Tensor, Supply] = {}
        self._read: defaultdict[Tensor, list[range]] = defaultdict(list)
        windows = {node.inputs[0] for node in motions.windows}
        self._read_whole(
            [*graph.outputs.values(), *(each.next for each in graph.states if each.current not in windows)]
        )
        for node in reversed(graph.nodes):
            if node in motions.windows:
                motion = motions.of[node.output]
                read = [*self._read[node.output], motion.steady[-motion.hop :]]
                self.supplies[node.output] = _supply(read, motion, Reuse.ALL)
            if node not in motions.reaches:
                self._read_whole(node.inputs)
                continue
            self.supplies[node.output] = _supply(self._read[node.output], motions.of[node.output], reuse)
            for rows in self.stretches(node).values():
                for x, reach in zip(node.inputs, motions.reaches[node], strict=True):
                    if reach:
                        self._read[x].append(overlap(reach.read_by(rows), range(x.shape[reach.axis])))

    def stretches(self, node: Node) -> dict[range, range]:
        """Each run of rows that a node must give, with those that it computes for it: it cannot read only padding."""
        supply, stretches = self.supplies[node.output], {}
        for wanted in sorted((*supply.computed, *supply.refills), key=lambda rows: rows.start):
            first, end = wanted.start, wanted.stop
            for x, reach in zip(node.inputs, self.motions.reaches[node], strict=True):
                if reach:
                    first, end = min(first, touching(reach, x)[-1]), max(end, touching(reach, x)[0] + 1)
            stretches[wanted] = range(first, end)
        return stretches

    @property
    def multiplications(self) -> int:
        """In one run."""
        return sum(map(self._multiplications, self.motions.graph.nodes))

    @property
    def kept_bytes(self) -> int:
        pairs = self.supplies.items()
        return sum(x.type.nbytes * len(supply.window) // x.shape[self.motions.of[x].axis] for x, supply in pairs)

    def _multiplications(self, node: Node) -> int:
        whole = node.multiplications
        if node not in self.motions.reaches:
            return whole
        rows = node.output.shape[self.motions.of[node.output].axis]
        return whole * sum(map(len, self.stretches(node).values())) // rows

    def _read_whole(self, tensors: Iterable[Tensor]) -> None:
        for x in tensors:
            if motion := self.motions.of.get(x):
                self._read[x].append(range(x.shape[motion.axis]))


def _supply(read: Iterable[range], motion: Motion, reuse: Reuse) -> Supply:
    runs = _merged(read)
    steady_runs = [rows for rows in runs if overlap(rows, motion.steady)][-1 if reuse is Reuse.NEWEST else 0 :]
    if steady_runs and reuse is not Reuse.NONE:
        window = range(steady_runs[0].start, steady_runs[-1].stop)
        if reused := overlap(window, motion.steady)[: -motion.hop]:
            return Supply(tuple(rows for rows in runs if not overlap(rows, window)), window, reused)
    return Supply(tuple(runs))


def _merged(runs: Iterable[range]) -> list[range]:
    merged: list[range] = []
    for rows in sorted(runs, key=lambda rows: rows.start):
        if merged and rows.start <= merged[-1].stop:
            merged[-1] = range(merged[-1].start, max(merged[-1].stop, rows.stop))
        else:
            merged.append(rows)
    return merged
