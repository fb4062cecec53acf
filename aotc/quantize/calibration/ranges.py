"""From the values that a tensor takes, to the scale and zero point that lose the least of them."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from aotc.ir import Array, DType
from aotc.quantize.reals import Target

Response = Callable[[Array], Array]  # what the one reader makes of each value

_DROPPED_BITS = 18  # of a float32, which leaves 32 bins in an octave
TAIL = 9  # cases, whose peaks say how quickly the values thin out
_UNSEEN = np.array([0.15, 0.5, 1.0, 2.4])  # the means of the quarters of an exponential distribution
_EXCEEDING = 2  # values, in a case that goes beyond all that were seen
_FRACTIONS = np.concatenate([np.arange(128, 16, -1) / 128, np.arange(32, 0, -1) / 256])
_HEADROOM = 2  # of int16, in which a bit costs little
_LEAST_SCALE = 2.0**-60


class Histogram:
    """Its bins are floats of few digits, so it needs no range in advance.

    Values that follow a slow state stay near a peak for long. A case is then a `stretch` of so many steps.
    """

    def __init__(self, stretch: int = 1) -> None:
        self._exceeding = _EXCEEDING * stretch
        self._counts = np.zeros(1 << 32 - _DROPPED_BITS, np.int64)
        self._peaks = np.zeros((2, 0))  # below zero and above: those of the cases that reach furthest, in order

    def add(self, tensors: Sequence[Array]) -> None:
        """Each holds the same cases."""
        values = np.concatenate([each.reshape(len(each), -1) for each in tensors], 1)
        self._counts += np.bincount(values.view(np.uint32).ravel() >> _DROPPED_BITS, minlength=len(self._counts))
        peaks = np.maximum([-values.min(1), values.max(1)], 0)
        self._peaks = np.sort(np.concatenate([self._peaks, peaks], 1))[:, -TAIL:]

    def targets(self, response: Response | None = None, powers: range | None = None) -> dict[DType, Target]:
        """With a `response`, the error that counts is that in its results: a sigmoid has no use for a wide range.

        With `powers`, the scale of 16 bits is two to one of those.
        """
        (bins,) = np.nonzero(self._counts)
        middles = ((2 * bins + 1) << _DROPPED_BITS - 1).astype(np.uint32).view(np.float32).astype(np.float64)
        below, above = (
            _Side(sign, sign * middles, self._counts[bins], peaks, self._exceeding)
            for sign, peaks in zip((-1, 1), self._peaks, strict=True)
        )
        steps = (below.ends[:, None] + above.ends) / 255

        def errors_in(response: Response) -> Array:
            clipping = below.clipping(response)[:, None] + above.clipping(response)
            return np.asarray(clipping + below.rounding(response, steps) + above.rounding(response, steps))

        if not response or not np.isfinite(errors := errors_in(response)).all():
            errors = errors_in(np.asarray)
        row, column = np.unravel_index(errors.argmin(), errors.shape)
        step, reach = _scale(float(steps[row, column])), max(below.ends.max(), above.ends.max())
        fine = _scale(_HEADROOM * reach / 32767)
        if powers:
            fine = 2.0 ** min(max(round(math.log2(fine)), powers[0]), powers[-1])
        return {
            DType.INT8: Target(DType.INT8, step, min(round(float(below.ends[row]) / step) - 128, 127)),
            DType.INT16: Target(DType.INT16, fine),
        }


class _Side:
    """The magnitudes of the values of one sign, and beyond them what one more case might bring."""

    def __init__(self, sign: int, values: Array, counts: Array, peaks: Array, exceeding: int) -> None:
        self._sign, end = sign, peaks[-1]
        kept = (values > end * 2.0**-24) & (end > 0)
        self._values, self._counts = np.minimum(values[kept], end), counts[kept].astype(np.float64)
        self.ends = np.zeros(1)  # to try for the range
        if kept.any():
            self._values[-1] = end
            unseen = end + (float(np.mean(peaks[1:] - peaks[0])) if len(peaks) > 1 else end / 4) * _UNSEEN
            self._values = np.concatenate([self._values, unseen])
            self._counts = np.concatenate([self._counts, np.full(len(unseen), exceeding / len(unseen))])
            self.ends = np.concatenate([np.linspace(unseen[-1], end, 16, endpoint=False), end * _FRACTIONS])

    def clipping(self, response: Response) -> Array:
        """The squared error for each end."""
        losses = self._seen(response, self._values) - self._seen(response, self.ends)[:, None]
        return np.asarray((np.square(losses) * (self._values > self.ends[:, None]) * self._counts).sum(1))

    def rounding(self, response: Response, steps: Array) -> Array:
        """Likewise for each step. A value far below one is lost whole, and the others are off by an even share."""
        run = self.ends.max() / 256 or 1
        slopes = (self._seen(response, self._values + run) - self._seen(response, self._values)) / run
        weights = self._counts * np.square(slopes)
        energies, totals = (np.concatenate([[0], np.cumsum(x)]) for x in (np.square(self._values) * weights, weights))
        small = np.searchsorted(self._values, steps / np.sqrt(12))
        return np.asarray(energies[small] + (totals[-1] - totals[small]) * np.square(steps) / 12)

    def _seen(self, response: Response, magnitudes: Array) -> Array:
        return response(self._sign * magnitudes) if len(magnitudes) else magnitudes


def _scale(step: float) -> float:
    """A tensor that was only ever zero gets the range of a unit."""
    return float(np.float32(max(step, _LEAST_SCALE) if step else 1 / 255))
