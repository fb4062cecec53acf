"""Sparse constants: a tree with a level for each axis, and for each axis of a block, whose leaves are the values."""

import math
from dataclasses import dataclass

import numpy as np

from aotc.ir import Array, Shape


@dataclass(frozen=True, eq=False)
class Level:
    """A dense level gives each parent `size` children. A compressed one lists the children that exist."""

    size: int
    segments: Array | None = None  # where in `indices` each parent's children start, and where the last one's end
    indices: Array | None = None


@dataclass(frozen=True, eq=False)
class Sparsity:
    order: Shape  # each level's axis. The axes of a block are numbered after the tensor's own.
    blocked_axes: Shape  # the tensor's axis for each of a block's
    levels: tuple[Level, ...]

    def positions(self, shape: Shape) -> Array:
        """Each stored value's index in the flattened tensor. No step holds more of them than the tensor has elements.

        Raises ValueError if the levels do not describe this shape.
        """
        lengths, strides = self._axes(shape)
        positions = np.zeros(1, np.int64)
        for axis, level in zip(self.order, self.levels, strict=True):
            if level.segments is None or level.indices is None:
                _expect(level.size == lengths[axis])
                positions = np.add.outer(positions, np.arange(level.size) * strides[axis]).ravel()
            else:
                counts, indices = np.diff(level.segments), level.indices
                _expect(len(counts) == len(positions) and len(level.segments) > 0 and level.segments[0] == 0)
                _expect(counts.min(initial=0) >= 0 and level.segments[-1] == len(indices))
                _expect(indices.min(initial=0) >= 0 and indices.max(initial=0) < lengths[axis])
                positions = np.repeat(positions, counts) + indices * strides[axis]
                _expect(len(np.unique(positions)) == len(positions))
        return positions

    def _axes(self, shape: Shape) -> tuple[list[int], list[int]]:
        """The length and the stride of each axis: first those that count blocks, then those within a block."""
        _expect(sorted(self.order) == list(range(len(shape) + len(self.blocked_axes))))
        _expect(len(self.levels) == len(self.order))
        _expect(len(set(self.blocked_axes) & set(range(len(shape)))) == len(self.blocked_axes))
        lengths, strides = list(shape), [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        for inner, axis in enumerate(self.blocked_axes, len(shape)):
            block = self.levels[self.order.index(inner)].size
            _expect(block > 0 and shape[axis] % block == 0)
            lengths.append(block)
            strides.append(strides[axis])
            lengths[axis] //= block
            strides[axis] *= block
        return lengths, strides


def _expect(holds: object) -> None:
    if not holds:
        raise ValueError
