"""How near a quantized model's outputs are to the float model's."""

import math
from collections.abc import Sequence

import numpy as np

from aotc.ir import Array, Tensor

_UNLIKE = 1000  # times the power of an element, at which a vector is taken to hold numbers in different units
_MOST_UNITS = 64
_CLEAR_LEAD = 0.2  # of the spread of a case's scores


class Deviation:
    """Of one output, gathered a few cases at a time."""

    def __init__(self, output: Tensor) -> None:
        self._type, self.cases = output.type, 0
        elements = output.type.elements
        self.is_float = not output.type.dtype.is_integer and output.type.dtype.size > 1
        self.is_vector = self.is_float and 1 < elements == max(output.shape)
        self._columns = elements if self.is_vector and elements <= _MOST_UNITS else 1
        self._sums, self._squares, self._errors = np.zeros((3, self._columns))
        self._origin: Array | None = None  # near the values, so that their squares keep their digits
        self._same = self._upsets = 0.0
        self._is_bounded = True
        self.greatest_error = 0.0

    def add(self, actual: Array, expected: Array) -> "Deviation":
        got, wanted = (each.reshape(len(each), -1).astype(np.float64) for each in (actual, expected))
        self.cases += len(got)
        if self._origin is None:
            self._origin = wanted.reshape(-1, self._columns)[0]
        errors, values = (got - wanted).reshape(-1, self._columns), wanted.reshape(-1, self._columns) - self._origin
        self._sums += values.sum(0)
        self._squares += np.square(values).sum(0)
        self._errors += np.square(errors).sum(0)
        self._is_bounded &= bool(wanted.min() >= 0 and wanted.max() <= 1)
        self.greatest_error = max(self.greatest_error, float(np.abs(errors).max()))
        if self.is_vector:
            lead = wanted.max(1) - wanted[np.arange(len(got)), got.argmax(1)]
            self._same += np.count_nonzero(lead == 0)
            self._upsets += np.count_nonzero(lead > _CLEAR_LEAD * np.ptp(wanted, axis=1))
        elif not self.is_float:
            self._same += (got == wanted).mean(1).sum()
        return self

    @property
    def noise(self) -> float:
        """The error's power over the output's variance; where its elements are in different units, the worst one's."""
        assert self._origin is not None
        count = self.cases * self._type.elements / self._columns
        means, errors = self._origin + self._sums / count, self._errors / count
        variances = np.maximum(self._squares / count - np.square(self._sums / count), 0)
        signal, varies = variances.mean() + means.var(), variances > 0
        if not self._is_bounded and varies.any() and signal > _UNLIKE * variances[varies].min():
            return float((errors[varies] / variances[varies]).max())
        ratio = float(errors.mean() / (signal or np.square(means).mean() or 1))
        return math.inf if math.isnan(ratio) else ratio

    @property
    def agreement(self) -> float | None:
        """The share of cases with the same top class, or of whole numbers that are the same."""
        return float(self._same / self.cases) if self.is_vector or not self.is_float else None

    @property
    def upsets(self) -> float:
        """The share of cases whose top class changed although it had a clear lead."""
        return float(self._upsets / self.cases)


def worst_noise(deviations: Sequence[Deviation]) -> float:
    """Labels follow from scores, and count only where there are none: 3% of them wrong are as bad as 20 dB."""
    of_floats = [each.noise for each in deviations if each.is_float]
    return max(of_floats or [(1 - (each.agreement or 0)) / 3 for each in deviations])


def decibels(noise: float) -> float:
    return round(-10 * math.log10(noise), 1) if 0 < noise < math.inf else math.inf if noise == 0 else -math.inf
