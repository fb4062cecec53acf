"""Arithmetic on two tensors, of which one may repeat along the row."""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from aotc.ir import Array, DType, Tensor, row_count
from aotc.ir.rows import row_axes
from aotc.kernels.contract import Job, Stages, require
from aotc.kernels.elementwise.addition import Addition
from aotc.kernels.requantize.staircase import Bounds, Staircase, uniform_staircase
from aotc.ops.binary import Add, Additive, Mul, Multiplicative, Prelu, QuantizedBinary, SquaredDifference, Sub
from aotc.ops.fixed_point import Multiplier, Rounding

_LEAST_PERIOD = 3  # below it, a loop for each period is slower than portable C
_AMPLE_PERIOD = 32  # to which a constant is repeated in flash


class StagedSum(NamedTuple):
    """With double rounding each centred operand is shifted left and scaled, and then their sum or its square is."""

    headroom: int
    sign: int  # of the second term
    staircases: list[Staircase]  # of the sum, and then of each term. The terms' have no clamp.


@dataclass(frozen=True, eq=False)
class Binary:
    """One operator and any clamps after it. A row is `runs` of `period` elements."""

    op: QuantizedBinary
    a: Tensor
    b: Tensor
    output: Tensor
    clamp: Bounds

    @property
    def row_length(self) -> int:
        return self.output.type.elements // row_count(self.output.shape)

    @cached_property
    def column(self) -> Tensor | None:
        """The computed operand that has one element for each vector of the output, such as its mean."""
        shape = self.output.shape
        columns = (x for x in (self.a, self.b) if not x.is_constant and x.shape == (*shape[:-1], 1) != shape)
        return next(columns, None) if shape else None

    @cached_property
    def partial(self) -> Tensor | None:
        """Any other operand that is a constant, or smaller than the output."""
        others = [x for x in (self.a, self.b) if x is not self.column]
        partial = [x for x in others if x.is_constant or x.shape != self.output.shape]
        require(len(partial) < 2, "One operand is computed, and has the output's shape.")
        return partial[0] if partial else None

    @cached_property
    def constant(self) -> Array | None:
        """Either one period, or the whole."""
        x, length = self.partial, self.row_length
        if not x or not x.is_constant:
            return None
        if self.column or x.type.elements == self.output.type.elements:
            return x.value.data.ravel()
        periods = range(self._own_period(x), length + 1, self._own_period(x))
        period = next(each for each in periods if length % each == 0 and each >= min(length, _AMPLE_PERIOD))
        return np.resize(x.value.data, period)

    @cached_property
    def period(self) -> int:
        if self.column:
            depth, other = self.output.shape[-1], self.partial
            is_vector = other and other.shape[-1:] == (other.type.elements,) == (depth,)
            require(not other or is_vector, "Beside a column, an operand is whole or one vector.")
            return depth
        if self.constant is not None:
            return min(self.constant.size, self.row_length)
        period = self._own_period(self.partial) if self.partial else self.row_length
        require(period >= min(_LEAST_PERIOD, self.row_length), f"An operand has {_LEAST_PERIOD} elements or more.")
        return period

    @property
    def runs(self) -> int:
        return self.row_length // self.period

    @property
    def repeats(self) -> tuple[bool, bool]:
        """Whether `a`, and whether `b`, starts again with each run."""
        return self.runs > 1 and self.a is self.partial, self.runs > 1 and self.b is self.partial

    @cached_property
    def addition(self) -> Addition:
        assert isinstance(self.op, Additive)
        return Addition(self.op, self.a, self.b, self.output, *self.clamp)

    @cached_property
    def products(self) -> list[Staircase]:
        """For the product of the centred operands. A PReLU's is for a negative `a`, and a second is for `a` itself."""
        op, a, b = self.op, _centered(self.a), _centered(self.b)
        assert isinstance(op, Multiplicative)
        corners = [m * n for m in ((a[0], 0) if isinstance(op, Prelu) else a) for n in b]
        stairs = [self.staircase(op.multiplier(self.a.type, self.b.type), (min(corners), max(corners)))]
        if isinstance(op, Prelu):
            stairs.append(self.staircase(op.positive_multiplier(self.a.type), (0, a[1])))
        return stairs

    @cached_property
    def staged_sum(self) -> StagedSum:
        op = self.op
        assert isinstance(op, Additive | SquaredDifference)
        require(op.rounding is Rounding.DOUBLE, "The rounding is double.")
        *of_terms, of_sum = op.staged_multipliers(self.a.type, self.b.type)
        headroom, unclamped = op.headroom(self.a.type), DType.INT16.limits
        reach = max(abs(bound) for x in (self.a, self.b) for bound in _centered(x)) << headroom
        terms = (uniform_staircase(each, op.rounding, (-reach, reach), 0, unclamped, DType.INT16) for each in of_terms)
        if isinstance(op, SquaredDifference):
            return StagedSum(headroom, -1, [self.staircase(of_sum, (0, (reach + 1) ** 2)), *terms])
        return StagedSum(headroom, op.sign, [self.staircase(of_sum, (-reach - 1, reach + 1)), *terms])

    @property
    def even_sum(self) -> tuple[int, int, int]:
        """Its `aligned_multipliers`."""
        assert isinstance(self.op, Additive)
        require(self.op.rounding is Rounding.EVEN, "The rounding is even.")
        return self.op.aligned_multipliers(self.a.type, self.b.type)

    def staircase(self, multiplier: Multiplier, sums: Bounds) -> Staircase:
        """To the output."""
        output = self.output.type
        return uniform_staircase(multiplier, self.op.rounding, sums, output.zero_point, self.clamp, output.dtype)

    def goes_by_row(self, x: Tensor) -> bool:
        """Whether a computed operand has a row for each of the output's. Otherwise its only row serves them all."""
        shape, axes = self.output.shape, row_axes(self.output.shape)
        return not x.is_constant and x.type.rank == len(shape) and x.shape[:axes] == shape[:axes]

    def _own_period(self, x: Tensor) -> int:
        row = x.shape[row_axes(x.shape) :] if self.goes_by_row(x) else x.shape
        shape = tuple(itertools.dropwhile(lambda length: length == 1, row))
        is_trailing = shape == self.output.shape[len(self.output.shape) - len(shape) :]
        require(is_trailing and math.prod(shape) <= self.row_length, "A smaller operand repeats along the row.")
        return math.prod(shape)


def _centered(x: Tensor) -> Bounds:
    low, high = x.type.dtype.limits
    return low - x.type.zero_point, high - x.type.zero_point


def lone_binary(job: Job) -> Binary:
    """For `Job.shared`."""
    stages = Stages(job)
    op, node = stages.expect(Add, Sub, Mul, Prelu, SquaredDifference)
    clamp = stages.take_clamps(node.output)
    stages.expect_end()
    a, b = node.inputs
    return Binary(op, a, b, job.node.output, clamp)
