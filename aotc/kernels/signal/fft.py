"""Real Fourier transforms, as complex ones of half the length that take each pair of samples for a point.

The first pass of butterflies reads the points in their own order, needs no twiddles, and leaves each group of results
where the later passes can work in place. A last pass untangles the even samples' spectrum from the odd ones'. An
inverse transform starts with that pass.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from aotc.ir import Array, DType
from aotc.kernels.code import C_FRAME_BYTES, Definition, c_type, define
from aotc.kernels.contract import Job, require
from aotc.kernels.literals import literal
from aotc.kernels.signal.frames import HERE, FrameKernel, Pass
from aotc.ops.signal.fft import Irfft, RealTransform, Rfft
from aotc.ops.signal.fixed_fft import Circle, radices

POINT_BYTES = 4  # of int16
IN_PLACE_PARAMETERS = ("const void *twiddles", "void *points")
_CYCLES_PER_POINT = {2: 18, 3: 26, 4: 28, 5: 36}


class Stage(NamedTuple):
    """Each of `groups` runs of `radix` transforms, of `span` points each, becomes one."""

    radix: int
    span: int
    groups: int


class Fft(FrameKernel):
    computes = (Rfft, Irfft)
    op: RealTransform

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.dtype, self.is_inverse = self.input.type.dtype, type(self.op) is Irfft
        self.points = self.op.samples(self.input.type) // 2
        self.given = 2 * self.points if self.is_inverse else self.length  # values that the first pass reads
        self.scratch_bytes = self.given * self.dtype.size if self.is_inverse else 0
        self.circle = Circle(self.dtype, self.is_inverse)
        self.radices = radices(self.points) or []

    def list_passes(self) -> Iterator[Pass]:
        first, *later = self._stages()
        if self.is_inverse:
            yield from self._untangling("in", "scratch")
        yield self.first_pass(first)._replace(arguments=("scratch" if self.is_inverse else "in", "out"))
        yield from map(self.later_pass, later)
        if not self.is_inverse:
            yield from self._untangling("out", "out")

    def first_pass(self, stage: Stage) -> Pass:
        code = self._define("first_butterflies", stage.radix, groups=stage.groups, given=self.given)
        return Pass(code, (_CYCLES_PER_POINT[stage.radix] - 8) * self.points, self.destinations().astype(np.int16))

    def later_pass(self, stage: Stage) -> Pass:
        code, arguments = self._define("butterflies", stage.radix), ("out", str(stage.span), str(stage.groups))
        return Pass(code, _CYCLES_PER_POINT[stage.radix] * self.points, self.twiddles(stage), arguments)

    def untangle(self) -> Pass:
        """All but the lowest bin and the highest."""
        code = self._define("untangle", 2, points=self.points, are_ends=False)
        return Pass(code, 22 * self.points, self.untangling_twiddles())

    def first_runs(self, stage: Stage, together: int) -> Iterator[tuple[int, list[int]]]:
        """Runs of trips, of so many butterflies each, in which each leg has as many values before the zeros."""
        starts = 2 * np.arange(self.points).reshape(stage.radix, -1, together)[..., 0].T
        for values, trips in itertools.groupby((self.given - starts).clip(0, 2 * together).tolist()):
            yield len(list(trips)), values

    def mirrored_legs(self) -> tuple[int, int]:
        """The results of a butterfly of four that gain i times the odd legs' difference, and that lose it."""
        return (1, 3) if self.is_inverse else (3, 1)

    def _untangling(self, *arguments: str) -> Iterator[Pass]:
        yield Pass(self._define("untangle", 2, points=self.points, are_ends=True), 15, arguments=arguments)
        yield self.untangle()._replace(arguments=arguments)

    def destinations(self) -> Array:
        """For each butterfly of the first pass, the point at which its results start: its digits in reverse."""
        *outer, radix = self.radices
        return radix * np.arange(self.points // radix).reshape(outer).T.ravel()

    def twiddles(self, stage: Stage) -> Array:
        """As `[butterfly of a group, leg but the first, part]`."""
        powers = stage.groups * np.outer(np.arange(stage.span), np.arange(1, stage.radix))
        return self._as_table(self.circle.roots(powers, self.points))

    def roots(self, radix: int) -> Array:
        """Of unity, within a butterfly, as `[power, part]`."""
        return self._as_table(self.circle.roots(np.arange(radix) * (self.points // radix), self.points))

    def untangling_twiddles(self) -> Array:
        """As `[bin from 1 to the middle, part]`."""
        return self._as_table(self.circle.untangling(self.points))

    def _as_table(self, roots: Array) -> Array:
        return np.moveaxis(roots, 0, -1).astype(self.dtype.numpy)

    def _stages(self) -> Iterator[Stage]:
        for level, radix in reversed(list(enumerate(self.radices))):
            yield Stage(radix, math.prod(self.radices[level + 1 :]), math.prod(self.radices[:level]))

    def _define(self, stem: str, radix: int, **sizes: Any) -> Definition:
        return define(
            HERE / f"{stem}.c.j2",
            f"aotc_{stem}",
            frame_bytes=C_FRAME_BYTES + (0 if self.dtype is DType.INT16 else 128),  # for arithmetic in software
            is_specialised=True,
            element_t=c_type(self.dtype),
            fraction_bits=8 * self.dtype.size - 1 if self.dtype.is_integer else 0,
            is_inverse=self.is_inverse,
            radix=radix,
            roots=[list(map(literal, root)) for root in self.roots(radix)],
            **sizes,
        )


class PackedFft(Fft):
    """What the tiles share that hold a point of int16 in a word. They have butterflies of two legs and of four.

    Only a first pass has two. A later one takes `IN_PLACE_PARAMETERS`.
    """

    lengths: range  # of which it takes the powers of two

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        require(self.dtype is DType.INT16, "The values are int16.")
        is_taken = self.points.bit_count() == 1 and 2 * self.points in self.lengths
        require(is_taken, f"The length is a power of two from {self.lengths[0]} to {self.lengths[-1]:,}.")

    def destination_offsets(self) -> Array:
        return (POINT_BYTES * self.destinations()).astype(np.int16)


def reciprocal(radix: int) -> int:
    """In Q15. Every leg is multiplied by it."""
    return DType.INT16.limits[1] // radix


KERNELS = [Fft]
