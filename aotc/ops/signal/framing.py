"""From a stream of samples to overlapping frames, and back."""

from dataclasses import dataclass

import numpy as np

from aotc.ir import Array, DType, Op, Reach, Reaches, TensorType, Value, requires
from aotc.ops.fixed_point import saturate
from aotc.ops.movement import Movement
from aotc.ops.rearrangement import Rearrangement, strides
from aotc.ops.signal.frames import is_plain


@dataclass(frozen=True, kw_only=True)
class Frame(Movement, Rearrangement):
    """Cuts the last axis into as many frames of `length` as fit, `step` apart: `[..., frames, length]`."""

    name = "frame"
    length: int
    step: int

    @requires("`length` and `step` are positive, and the last axis holds at least one frame.")
    def _holds_a_frame(self, x: TensorType) -> bool:
        return x.rank > 0 and self.step > 0 and 0 < self.length <= x.shape[-1]

    def infer(self, x: TensorType) -> TensorType:
        return x.with_shape((*x.shape[:-1], (x.shape[-1] - self.length) // self.step + 1, self.length))

    def offsets(self, x: TensorType) -> tuple[Array, ...]:
        steps = (*strides(x.shape)[:-1], self.step, 1)
        return tuple(np.arange(count) * step for count, step in zip(self.infer(x).shape, steps, strict=True))

    def reach_along(self, axis: int, x: TensorType) -> Reaches | None:
        if axis == x.rank - 1:
            return (Reach(axis, extent=self.length, stride=self.step),)
        return (Reach(axis),) if axis < x.rank else None

    def evaluate(self, x: Value) -> Array:
        return np.lib.stride_tricks.sliding_window_view(x.data, self.length, -1)[..., :: self.step, :]


@dataclass(frozen=True, kw_only=True)
class OverlapAdd(Op):
    """Lays frames `step` apart and adds them in turn, the first to the `tail` that earlier frames left.

    It gives the `step` samples that each frame completes, end to end, and the new tail. Integers saturate at each sum.
    """

    name = "overlap_add"
    step: int

    @requires("The frames are `[..., frames, length]` of float32 or plain int16, and longer than a positive `step`.")
    def _are_frames(self, frames: TensorType, tail: TensorType) -> bool:
        return is_plain(frames, DType.INT16, DType.FLOAT32) and frames.rank > 1 and 0 < self.step < frames.shape[-1]

    @requires("The tail is `[..., length - step]`, of the same type.")
    def _tail_fits(self, frames: TensorType, tail: TensorType) -> bool:
        return tail == frames.with_shape((*frames.shape[:-2], frames.shape[-1] - self.step))

    def infer(self, frames: TensorType, tail: TensorType) -> tuple[TensorType, TensorType]:
        return tail.with_shape((*tail.shape[:-1], frames.shape[-2] * self.step)), tail

    def evaluate(self, frames: Value, tail: Value) -> tuple[Array, Array]:
        (count, length), dtype = frames.type.shape[-2:], frames.type.dtype
        room = np.zeros((*tail.type.shape[:-1], count * self.step), np.int32 if dtype.is_integer else np.float32)
        sums = np.concatenate([tail.data, room], -1)
        for index in range(count):
            covered = sums[..., index * self.step :][..., :length]
            covered += frames.data[..., index, :]
            if dtype.is_integer:
                covered[...] = saturate(covered, dtype)
        return sums[..., : count * self.step], sums[..., count * self.step :]
