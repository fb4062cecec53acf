"""Cross-layer equalisation: rescales channels so that one scale suits them all, and the float model means the same.

A layer's filters have a scale each, so dividing its channels costs it nothing. The next layer's weights grow by the
same factors, which coarsens its small ones. The factors balance those two errors.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from aotc.ir import Array, Graph, Node, Tensor
from aotc.ops.linear import Conv, Dense
from aotc.ops.tail import BiasAdd
from aotc.quantize.calibration.channels import Channels, Span, weighed_channels
from aotc.quantize.calibration.rescaling import Rescaler

_WORTH_IT = 1.25  # the fall in noise that makes up for channels that other cases will clip
_WORTH_A_STEP = 4  # the same, where it takes arithmetic at run time
_HARMFUL = 0.002  # noise in one layer, as a share of its variance, below which it gets no step of its own
_QUIET = 0.25  # of the size of its sums, below which a channel is taken to have been quiet by chance
_FAR = 2  # from zero, in widths of a channel's own range


class Spread:
    """Of each channel's values."""

    def __init__(self, channels: Channels) -> None:
        self.channels, self._count = channels, 0
        self.low, self.high = np.full(channels.count, np.inf), np.full(channels.count, -np.inf)
        self._sums = np.zeros((3, channels.count))  # of the first, second and fourth powers

    def add(self, values: Array) -> None:
        split = self.channels.split(values).astype(np.float64)
        self.low, self.high = np.minimum(self.low, split.min((0, 2))), np.maximum(self.high, split.max((0, 2)))
        squares = np.square(split)
        self._sums += [each.sum((0, 2)) for each in (split, squares, np.square(squares))]
        self._count += split.size // self.channels.count

    def reach(self, centers: Array) -> Array:
        return np.asarray(np.maximum(self.high - centers, centers - self.low))

    def power(self, centers: Array) -> Array:
        sums, squares, _ = self._sums
        return np.asarray(np.maximum((squares - 2 * centers * sums) / self._count + np.square(centers), 0))

    @property
    def variance(self) -> Array:
        """With a little of the mean, so that a channel that never varied still counts."""
        means = self._sums[0] / self._count
        return np.asarray(self.power(means) + np.square(means) * 2.0**-40)

    def size(self, centers: Array) -> Array:
        """That of the larger values: steadier than the greatest, and unlike the power no less for many zeros."""
        _, squares, fourths = self._sums
        about_zero = np.sqrt(fourths / (squares + (squares == 0)))
        return np.asarray(np.where(centers == 0, about_zero, self.reach(centers) * 2 / 3))


def watched(span: Span) -> Iterator[tuple[Tensor, Channels]]:
    """The tensors whose spreads `equalized` needs."""
    tensors = (*(node.inputs[0] for node in span.sinks), *(node.output for node in span.shifts))
    return ((x, span.tensors[x]) for x in tensors)


def equalized(graph: Graph, spans: Sequence[Span], spreads: Mapping[Tensor, Spread]) -> tuple[Graph, list[Span]]:
    """Also the spans that were rescaled."""
    rescaler, rescaled = Rescaler(graph), []
    for span in spans:
        centers = _centers(span, spreads[span.sinks[0].inputs[0]])
        plain, centered = (
            [_Sink(node, rescaler.constant(node), spreads[node.inputs[0]], each) for node in span.sinks]
            for each in (0 * centers, centers)
        )
        sums = [spreads[node.output] for node in span.shifts if type(node.op) is BiasAdd]
        factors = min(_candidates(span, centered, sums), key=lambda each: _noise(centered, each))
        before, after = _noise(plain, np.ones_like(factors)), _noise(centered, factors)
        is_needed = before > _HARMFUL or not span.is_local
        if is_needed and before > after * (_WORTH_A_STEP if span.stepped else _WORTH_IT):
            rescaler.rescale(span, factors, centers)
            rescaled.append(span)
    return rescaler.graph(), rescaled


def _centers(span: Span, spread: Spread) -> Array:
    """What to take from channels that lie far from zero, where the layers' biases can put it back."""
    is_direct = len(span.stepped) == 1 and not span.sources and span.is_only_moved
    fits = all(isinstance(node.op, Dense | Conv) and not node.op.reads_padding() for node in span.sinks)
    middles = ((spread.low + spread.high) / 2).astype(np.float32).astype(np.float64)
    return np.where(is_direct and fits and np.abs(middles) > _FAR * (spread.high - spread.low), middles, 0)


def _candidates(span: Span, sinks: Sequence["_Sink"], sums: Sequence[Spread]) -> Iterator[Array]:
    """Factors that even out the activations, then some that leave more and more of the burden to the weights."""
    reach, sizes = np.max([sink.reach for sink in sinks], 0), np.max([sink.sizes for sink in sinks], 0)
    if not sizes.any():
        yield np.ones_like(sizes)
        return
    sizes = np.max([sizes, *(_QUIET * each.size(0 * sizes) for each in sums)], 0)
    sizes = np.where(sizes > 0, sizes, sizes.max())
    weights = np.maximum(np.max([sink.greatest_weights for sink in sinks], 0), 2.0**-40)
    peaks = np.max([reach, *(each.high for each in sums)], 0)
    is_clamped, balanced = peaks >= span.ceiling, np.sqrt(sizes / weights)
    level = span.ceiling if is_clamped.any() else min(peaks.max(), span.ceiling / 2)
    for factors in (sizes, np.sqrt(sizes * balanced), balanced, np.sqrt(balanced / weights)):
        yield _leveled(factors, peaks, is_clamped, level)


def _leveled(factors: Array, peaks: Array, is_clamped: Array, level: float) -> Array:
    """So that the greatest channel peaks at `level`. One that is clamped on the way must stay as it is."""
    return np.where(is_clamped, 1, factors * (float((peaks / factors)[~is_clamped].max(initial=0)) / level or 1))


def _noise(sinks: Sequence["_Sink"], factors: Array) -> float:
    return sum(sink.noise(factors) for sink in sinks)


class _Sink:
    """Predicts the noise in a layer's sums, as a share of each filter's variance."""

    def __init__(self, node: Node, weights: Array, spread: Spread, centers: Array) -> None:
        channels = weighed_channels(node, spread.channels)
        assert channels is not None
        self.reach, self.sizes, self._power = spread.reach(centers), spread.size(centers), spread.power(centers)
        self._channels, magnitudes = channels.reshape(len(weights), -1), np.abs(weights).reshape(len(weights), -1)
        signals = np.sqrt((np.square(magnitudes) * spread.variance[self._channels]).sum(1, keepdims=True))
        self._weights = magnitudes / np.where(signals > 0, signals, np.inf)
        self.greatest_weights = np.zeros_like(self.reach)
        np.maximum.at(self.greatest_weights, self._channels.ravel(), self._weights.ravel())

    def noise(self, factors: Array) -> float:
        weights = self._weights * factors[self._channels]
        of_inputs = np.square(weights).sum() * np.square((self.reach / factors).max() / 255)
        of_weights = np.square(weights.max(1) / 127) * (self._power / np.square(factors))[self._channels].sum(1)
        return float(of_inputs + of_weights.sum()) / 12 / len(weights)
