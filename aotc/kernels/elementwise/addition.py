"""An addition of two int8 tensors of one shape, and the cheap formulas that are exact for it."""

import itertools
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from aotc.ir import Array, DType, Tensor, TensorType, Value
from aotc.kernels.contract import Job, OtherOperatorError, Stages, require
from aotc.ops.binary import Add, Additive

_STORED = np.arange(-128, 128)
_Pairs = tuple[Array, Array, Array]  # a, b and their result


class Plane(NamedTuple):
    """`clamp((a * of_a + b * of_b + addend) >> shift)` on the stored values: the addend holds all the zero points."""

    of_a: int
    of_b: int
    addend: int
    shift: int


@dataclass(frozen=True, eq=False)
class Addition:
    op: Additive
    a: Tensor
    b: Tensor
    output: Tensor
    low: int
    high: int

    @property
    def table(self) -> Array:
        return self._pairs.table

    @cached_property
    def narrow_plane(self) -> Plane | None:
        return self._pairs.narrow_plane

    @cached_property
    def wide_plane(self) -> Plane | None:
        return self._pairs.wide_plane

    @property
    def _pairs(self) -> "_AllPairs":
        a, b = self.a.type.with_shape((256, 1)), self.b.type.with_shape((1, 256))
        return _all_pairs(self.op, a, b, self.low, self.high)


@dataclass(frozen=True, eq=False)
class _AllPairs:
    """The 65,536 cases of an addition."""

    op: Additive
    a: TensorType
    b: TensorType
    low: int
    high: int

    @cached_property
    def table(self) -> Array:
        """The reference's result for every pair, at `[a + 128, b + 128]`."""
        results = self.op.evaluate(Value(self.a, _STORED[:, None]), Value(self.b, _STORED[None, :]))
        return np.asarray(np.clip(results, self.low, self.high), np.int16)

    @cached_property
    def narrow_plane(self) -> Plane | None:
        """One whose total, and any partial sum of it, fits int32."""
        reach = 128 * sum(map(abs, self._slopes)) + abs(self._intercept) + 2
        shift = int(np.log2(2**31 / reach))
        return self.plane(shift) if shift > 0 else None

    @cached_property
    def wide_plane(self) -> Plane | None:
        """One with int32 multipliers and a shift of at most 32. Scales in simple ratios may have none."""
        return self.plane(min(int(np.log2((2**31 - 8) / max(map(abs, self._slopes)))), 32))

    def plane(self, shift: int) -> Plane | None:
        """An exact one with this shift, if the multipliers nearest to the real ones give one."""
        ideal = round(self._intercept * 2**shift)

        def addends(of_a: int, of_b: int, pairs: _Pairs) -> range:
            a, b, wanted = pairs
            gaps = (wanted.astype(np.int64) << shift) - a * of_a - b * of_b
            least = gaps.max(where=wanted > self.low, initial=ideal - (1 << shift))
            return range(least, gaps.min(where=wanted < self.high, initial=ideal) + (1 << shift))

        all_pairs = _STORED[:, None], _STORED, self.table
        nearest = [round(slope * 2**shift) for slope in self._slopes]
        for nudge_a, nudge_b in itertools.product((0, 1, -1, 2, -2), repeat=2):
            of_a, of_b = nearest[0] + nudge_a, nearest[1] + nudge_b
            if addends(of_a, of_b, self._near_a_step) and (exact := addends(of_a, of_b, all_pairs)):
                return Plane(of_a, of_b, exact[len(exact) // 2], shift)
        return None

    @cached_property
    def _near_a_step(self) -> _Pairs:
        """The few on which a wrong plane is likely to fail."""
        real = _STORED[:, None] * self._slopes[0] + (_STORED * self._slopes[1] + self._intercept)
        a, b = np.nonzero(np.abs(real - np.round(real)) < 2.0**-9)
        return _STORED[a], _STORED[b], self.table[a, b]

    @property
    def _slopes(self) -> tuple[float, float]:
        return self.a.scale / self.op.scale, self.op.sign * self.b.scale / self.op.scale

    @property
    def _intercept(self) -> float:
        offset = self._slopes[0] * self.a.zero_point + self._slopes[1] * self.b.zero_point
        return self.op.zero_point + 0.5 - offset


_all_pairs = lru_cache(maxsize=32)(_AllPairs)  # every kernel asks, for each way to cut the addition's node


def take_addition(stages: Stages, output: Tensor) -> Addition | None:
    """The add that comes next, if one does, with the clamps after it."""
    if not (stage := stages.take(Add)):
        return None
    op, node = stage
    a, b = node.inputs
    require(a.shape == b.shape, "The addition is of two tensors of one shape.")
    require(a.type.dtype is DType.INT8, "The addition is of int8 tensors.")
    return Addition(op, a, b, output, *stages.take_clamps(node.output))


def lone_addition(job: Job) -> Addition:
    """For `Job.shared`."""
    stages = Stages(job)
    if not (addition := take_addition(stages, job.node.outputs[0])):
        raise OtherOperatorError("The node is an addition.")
    stages.expect_end()
    return addition
