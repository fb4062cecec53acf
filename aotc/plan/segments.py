"""The candidate pieces of a schedule: runs of layers that are computed together, each with its cost."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from aotc.plan.interleave import Bands, Interleaver
from aotc.plan.records import Buffer, Ints, Layer, Problem, Step
from aotc.plan.spreading import Spreader
from aotc.plan.stalls import Tally, Visit, Waits
from aotc.plan.timeline import Lifetimes, Timeline, Usage

MAX_LAYERS_TOGETHER = 20
_BAND_HEIGHTS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)
_UNIFORM_HEIGHTS = (1, 2, 4)
# What a byte of RAM is worth, in multiples of the model's cycles divided by its RAM when run layer by layer.
_RAM_PRICES = (1 / 4, 1 / 16, 1 / 64)


@dataclass(frozen=True, eq=False)
class Segment:
    span: range
    bands: Bands
    live_bytes: int
    cycles: float
    staged: frozenset[int] = frozenset()  # the layers that copy their constants to their scratch


class SegmentFinder:
    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.interleaver = Interleaver(problem)
        self._spreader = Spreader(problem) if problem.fast_ram else None
        whole = Bands([layer.rows for layer in problem.layers])
        self._singles = [list(self._ending(range(i, i + 1), whole)) for i in range(len(problem.layers))]
        self.single_layers = [forms[0] for forms in self._singles]
        self.fastest_layers = [forms[-1] for forms in self._singles]

    @cached_property
    def floor(self) -> int:
        """Bytes that no schedule gets below: all the inputs, all the outputs, or what one row of a layer takes."""
        return max([self.problem.edge_bytes, *map(_bytes_for_one_row, self.problem.layers)])

    def steps(self, segment: Segment) -> list[Step]:
        return list(map(Step._make, self.interleaver.interleave(segment.span, segment.bands).steps.tolist()))

    def all_segments(self) -> Iterator[Segment]:
        """In the order of their last layers. A layer that fits under the floor on its own is left on its own."""
        policies, start, fast_ram = self._band_policies(), 0, self.problem.fast_ram
        floor = min(self.floor, fast_ram.nbytes) if fast_ram else self.floor
        for index, single in enumerate(self.single_layers):
            yield from self._singles[index]
            if single.live_bytes <= floor or self.problem.layers[index].is_barrier:
                start = index + 1
                continue
            span = range(max(start, index + 1 - MAX_LAYERS_TOGETHER), index + 1)
            has_multiples = any(self.problem.layers[each].row_multiple > 1 for each in span[:-1])
            for heights in {tuple(heights[span.start : span.stop]): heights for heights in policies}.values():
                for keeps_multiples in (True, False) if has_multiples else (True,):
                    yield from self._ending(span, Bands(heights, keeps_multiples))

    def _ending(self, span: range, bands: Bands) -> Iterator[Segment]:
        """Each segment that ends as `span` does, shortest first. One simulation serves them all."""
        problem, (steps, cycles, band_counts) = self.problem, self.interleaver.interleave(span, bands)
        timeline = Timeline(problem, steps)
        usage, counted = Usage(timeline.length), dict[Buffer, Lifetimes]()
        untouched, total_cycles = int(problem.handed_on[span.stop]), 0.0
        stalls = problem.waits and _Stalls(problem.waits, timeline)
        for index in reversed(span):
            layer, included = problem.layers[index], range(index, span.stop)
            for access in (*layer.writes, *layer.reads):
                buffer = access.buffer
                if buffer in counted:
                    usage.add(counted[buffer], -buffer.row_bytes)
                elif problem.reach[buffer][1] >= span.stop:
                    untouched -= buffer.nbytes
                is_in_place = access in layer.writes and timeline.overwritten_input(index, included)
                births = timeline.ticks[index] + 1 if is_in_place else timeline.births(buffer, included)
                counted[buffer] = births, timeline.deaths(buffer, included)
                usage.add(counted[buffer], buffer.row_bytes)
            if layer.scratch_bytes:
                usage.add(timeline.scratch(index), layer.scratch_bytes)
            total_cycles += cycles[index]
            live = usage.live_bytes()
            segment = Segment(included, bands, untouched + int(live.max()), total_cycles)
            if self._spreader:
                segment = replace(segment, cycles=total_cycles + self._spreader.stalls(included, segment.live_bytes))
            yield from stalls.forms(segment, band_counts[index], live + untouched) if stalls else [segment]

    def _band_policies(self) -> list[list[int]]:
        layers, singles = self.problem.layers, self.single_layers
        cycles_per_byte = sum(each.cycles for each in singles) / max([1, *(each.live_bytes for each in singles)])
        # Bands stay in phase, so that no row waits, only if all layers share the height that suits most of them.
        commonest = Counter(layer.row_multiple for layer in layers if layer.row_multiple > 1).most_common(1)
        heights = sorted({*_UNIFORM_HEIGHTS, *dict(commonest)})
        uniform = [[_band(layer, height) for layer in layers] for height in heights]
        uniform.append([1] * len(layers))  # the least RAM, whatever the kernels waste
        return uniform + [[_best_band(layer, price * cycles_per_byte) for layer in layers] for price in _RAM_PRICES]


class _Stalls:
    """Follows a segment as it grows backwards."""

    def __init__(self, waits: Waits, timeline: Timeline) -> None:
        self._waits, self._timeline, self._tally = waits, timeline, Tally(waits)
        self._stagings: list[tuple[int, int, float]] = []  # bytes, layer, gain

    def forms(self, segment: Segment, bands: int, live: Ints) -> Iterator[Segment]:
        """With its stalls, given the `bands` of its new first layer. Then faster, as it stages ever more constants."""
        layers, first = self._timeline.problem.layers, segment.span.start
        self._tally.add(Visit(footprint := layers[first].footprint, bands))
        if gain := self._waits.staging_gain(footprint, bands):
            self._stagings.append((layers[first].staged_scratch_bytes - layers[first].scratch_bytes, first, gain))
        yield (segment := replace(segment, cycles=segment.cycles + self._tally.cycles))
        for peak, index, gain in sorted((n + self._timeline.peak_in(i, live), i, x) for n, i, x in self._stagings):
            if peak <= self._waits.spare_ram_bytes:
                live_bytes, staged = max(segment.live_bytes, peak), segment.staged | {index}
                yield (segment := Segment(segment.span, segment.bands, live_bytes, segment.cycles - gain, staged))


def _band(layer: Layer, height: int) -> int:
    return min(height + -height % layer.row_multiple, layer.rows)


def _best_band(layer: Layer, cycles_per_byte: float) -> int:
    row_bytes = max((access.buffer.nbytes for access in (*layer.reads, *layer.writes)), default=0) / layer.rows

    def cost(band: int) -> float:
        bands, left_over = divmod(layer.rows, band)
        cycles = bands * layer.step_cycles(band) + (left_over and layer.step_cycles(left_over))
        return cycles + cycles_per_byte * band * row_bytes

    return min((_band(layer, height) for height in _BAND_HEIGHTS), key=cost)


def _bytes_for_one_row(layer: Layer) -> int:
    accesses = layer.reads if layer.in_place else (*layer.reads, *layer.writes)
    widest = {each.buffer: int((each.end - each.first).max()) * each.buffer.row_bytes for each in accesses}
    return layer.scratch_bytes + sum(widest.values())
