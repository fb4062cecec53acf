"""Mixed precision: measures each layer's part in the outputs' error, and widens as few as reach the goal."""

import bisect
import heapq
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from aotc.ir import Graph, Tensor, Value
from aotc.ops.reference import apply
from aotc.quantize.calibration.batches import Values, run
from aotc.quantize.calibration.floats import is_float
from aotc.quantize.calibration.layers import Layer, Precision, Precisions
from aotc.quantize.calibration.pairing import Paired, Pairing
from aotc.quantize.calibration.quality import Deviation, worst_noise
from aotc.quantize.pairs import fold_pairs
from aotc.quantize.reals import Target

_MOST_PROBES = 64  # beyond which neighbours are measured together, so that time grows with the model and no faster
_PROBED_ELEMENTS = 1 << 26
_LEAST_CASES = 4
_SECOND_THOUGHTS = 6

Step = tuple[Layer, Precision]


@dataclass(frozen=True)
class Goal:
    noise: float
    upsets: float = 1  # a single one is always let pass

    def is_met(self, deviations: Sequence[Deviation]) -> bool:
        is_steady = all(each.upsets <= max(self.upsets, 1 / each.cases) for each in deviations)
        return worst_noise(deviations) <= self.noise and is_steady


@dataclass(frozen=True)
class Candidate:
    paired: Paired
    graph: Graph  # folded
    precisions: Precisions


class Search:
    def __init__(self, pairing: Pairing) -> None:
        self._pairing, self._network = pairing, pairing.network
        layers = self._network.layers
        size = -(-len(layers) // _MOST_PROBES) or 1
        self._neighbours = {layer: layers[index - index % size :][:size] for index, layer in enumerate(layers)}
        elements = pairing.sample.elements_in_a_case * min(len(layers) or 1, _MOST_PROBES)
        self._prober = replace(pairing, sample=pairing.sample.of_about(max(_PROBED_ELEMENTS // elements, _LEAST_CASES)))
        self._scores = [each for x in self._network.graph.outputs.values() if (each := self._scores_behind(x))]
        self._noises: dict[Step, float] = {}
        self._trials: dict[tuple[Precision, ...], list[Deviation]] = {}

    def noise(self, layer: Layer, precision: Precision) -> float:
        """In the outputs, if this layer alone is quantized."""
        if precision is Precision.FLOAT32:
            return 0
        if (layer, precision) not in self._noises:
            together = [each for each in self._neighbours[layer] if each.fixed is not Precision.FLOAT32]
            values = self._prober.paired({each: each.nearest(precision) for each in together}).values
            noise = sum(Deviation(x).add(values[x], self._prober.sample[x]).noise for x in self._scores)
            self._noises.update({(each, precision): noise / len(together) for each in together})
        return self._noises[layer, precision]

    def candidate(self, precisions: Precisions) -> Candidate:
        paired = self._pairing.paired(precisions)
        unrounded = dict.fromkeys(paired.unrounded, Precision.FLOAT32)
        return Candidate(paired, fold_pairs(paired.graph), {**precisions, **unrounded})

    def deviations(self, precisions: Precisions) -> list[Deviation]:
        """Of the integer model itself, on the sample."""
        if (key := tuple(precisions[layer] for layer in self._network.layers)) not in self._trials:
            graph, sample = self.candidate(precisions).graph, self._pairing.sample
            values, outputs = (
                run(graph, sample.values | self._states(graph), sample.stretches),
                zip(graph.outputs.values(), self._network.graph.outputs.values(), strict=True),
            )
            self._trials[key] = [Deviation(x).add(values[x], sample[wanted]) for x, wanted in outputs]
        return self._trials[key]

    def widened(self, start: Precisions, free: Sequence[Layer], goal: Goal) -> Precisions:
        """The `free` layers get 16 bits where that does, and float only where it does not."""

        def is_enough(precisions: Precisions) -> bool:
            return goal.is_met(self.deviations(precisions))

        if is_enough(start) or not free:
            return start
        widest = {**start, **dict(self._steps(start, free, Precision.INT16))}
        if not is_enough(widest):
            floats = self._fewest(widest, list(self._steps(widest, free, Precision.FLOAT32)), is_enough)
            if floats is None:  # what is not free stands in the way: come within 1 dB of what it leaves
                best = worst_noise(self.deviations({**start, **dict.fromkeys(free, Precision.FLOAT32)}))
                return self.widened(start, free, Goal(max(goal.noise, 1.25 * best)))
            start = {**start, **dict(floats)}
        return {**start, **dict(self._fewest(start, list(self._steps(start, free, Precision.INT16)), is_enough) or ())}

    def _steps(self, start: Precisions, free: Sequence[Layer], finest: Precision) -> Iterator[Step]:
        """Each takes one layer to its next precision. Those that remove the most noise for their cost come first."""
        ladder = list(Precision)[: list(Precision).index(finest) + 1]

        def climb(layer: Layer) -> Iterator[tuple[float, Step]]:
            for old, new in itertools.pairwise(itertools.dropwhile(lambda each: each is not start[layer], ladder)):
                yield (self.noise(layer, new) - self.noise(layer, old)) / self._cost(layer), (layer, new)

        return (step for _, step in heapq.merge(*map(climb, free), key=lambda each: each[0]))

    def _cost(self, layer: Layer) -> float:
        """Its share of the multiplications, and a little for being a layer at all."""
        layers = self._network.layers
        return layer.multiplications / (sum(each.multiplications for each in layers) or 1) + 0.25 / len(layers)

    def _fewest(
        self, start: Precisions, steps: list[Step], is_enough: Callable[[Precisions], bool]
    ) -> list[Step] | None:
        if not is_enough({**start, **dict(steps)}):
            return None
        count = bisect.bisect_left(range(len(steps)), True, key=lambda n: is_enough({**start, **dict(steps[:n])}))
        taken = steps[:count]
        for step in sorted(taken[:-1], key=lambda each: self._cost(each[0]), reverse=True)[:_SECOND_THOUGHTS]:
            if is_enough({**start, **dict(others := [each for each in taken if each != step])}):
                taken = others
        return taken

    def _states(self, folded: Graph) -> Values:
        """Those of the sample, as the integer model stores them."""
        states = {}
        for floats, state in zip(self._network.graph.states, folded.states, strict=True):
            x, data = state.current, self._pairing.sample[floats.current]
            value = Value(floats.current.type.with_shape(data.shape), data)
            states[x] = apply(Target.of(x).quantize, value)[0].data if x.type.quant else data
        return states

    def _scores_behind(self, x: Tensor) -> Tensor | None:
        """An output, or the floats from which a label is picked."""
        while not is_float(x) and (node := self._network.graph.producers.get(x)):
            x = next(each for each in node.inputs if not each.is_constant)
        return x if is_float(x) else None
