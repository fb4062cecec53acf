"""A tensor as seen through any number of reshapes and transposes, none of which has been carried out."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from aotc.ir import Permutation, Shape, Tensor
from aotc.ir.types import MAX_RANK


class Run(NamedTuple):
    """One loop of the nest that visits the stored elements in the view's order."""

    length: int
    stride: int


Runs = tuple[Run, ...]


def inverse(permutation: Permutation) -> Permutation:
    return tuple(map(int, np.argsort(permutation)))


def identity(rank: int) -> Permutation:
    return tuple(range(rank))


@dataclass(frozen=True)
class View:
    stored: Tensor
    shape: Shape
    runs: Runs  # outermost first, with neighbours merged wherever they can be
    axes: Permutation | None  # the stored axis behind each axis, as long as there has been no reshape
    origins: tuple[str, ...] = ()  # the layers that it stands for

    @classmethod
    def of(cls, stored: Tensor) -> Self:
        return cls(stored, stored.shape, _merged([Run(stored.type.elements, 1)]), identity(stored.type.rank))

    @property
    def is_in_order(self) -> bool:
        return len(self.runs) <= 1

    def reshaped(self, shape: Shape) -> "View":
        return self if shape == self.shape else replace(self, shape=shape, axes=None)

    def transposed(self, permutation: Permutation) -> "View | None":
        """None if only moving the elements can give it."""
        if permutation == identity(len(self.shape)):
            return self
        by_axis = self.runs_by_axis()
        if by_axis is None:
            return None
        runs = _merged(run for axis in permutation for run in by_axis[axis])
        shape = tuple(self.shape[axis] for axis in permutation)
        axes = self.axes and tuple(self.axes[axis] for axis in permutation)
        return replace(self, shape=shape, runs=runs, axes=axes) if len(runs) <= MAX_RANK else None

    def runs_by_axis(self) -> list[Runs] | None:
        """None if an axis ends partway through a step of a run."""
        remaining, by_axis = list(self.runs), []
        for length in self.shape:
            runs = []
            while length > 1:
                run = remaining.pop(0)
                taken = min(length, run.length)
                if max(length, run.length) % taken:
                    return None
                if taken < run.length:
                    remaining.insert(0, Run(run.length // taken, run.stride))
                runs.append(Run(taken, run.stride * run.length // taken))
                length //= taken
            by_axis.append(tuple(runs))
        return by_axis

    def stored_order(self) -> Permutation | None:
        """The permutation that puts the axes in the order in which they are stored, if there is one.

        An axis may be shuffled within itself.
        """
        if self.axes is not None:
            return inverse(self.axes)
        by_axis = self.runs_by_axis()
        if by_axis is None or not all(map(_is_together, by_axis)):
            return None
        outermost_first = iter(sorted((a for a, runs in enumerate(by_axis) if runs), key=lambda a: -by_axis[a][0][1]))
        return tuple(next(outermost_first) if runs else axis for axis, runs in enumerate(by_axis))

    def as_transpose(self) -> tuple[Shape, Permutation]:
        """A shape for the stored tensor, and the transpose of that which puts the elements in the view's order."""
        if self.axes is not None:
            return self.stored.shape, self.axes
        stored = sorted(self.runs, key=lambda run: -run.stride)
        return tuple(run.length for run in stored), tuple(map(stored.index, self.runs))

    def shuffled_last_axis(self) -> "tuple[View, list[int]] | None":
        """If the last axis is stored together in some order: the view that has that order, and the order."""
        by_axis, length = self.runs_by_axis(), math.prod(self.shape[-1:])
        if not by_axis or any(run.length * run.stride > length for run in by_axis[-1]):
            return None
        places = np.zeros(1, np.int64)
        for run in by_axis[-1]:
            places = np.add.outer(places, np.arange(run.length) * run.stride).ravel()
        runs = _merged([*(run for runs in by_axis[:-1] for run in runs), Run(length, 1)])
        return replace(self, runs=runs, axes=None), np.argsort(places).tolist()


def _is_together(runs: Runs) -> bool:
    return len(_merged(sorted(runs, key=lambda run: -run.stride))) <= 1


def _merged(runs: Iterable[Run]) -> Runs:
    merged: list[Run] = []
    for run in runs:
        if merged and merged[-1].stride == run.length * run.stride:
            merged[-1] = Run(merged[-1].length * run.length, run.stride)
        elif run.length > 1:
            merged.append(run)
    return tuple(merged)
