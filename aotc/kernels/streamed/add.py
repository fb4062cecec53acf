"""An addition or subtraction of int8 tensors by a plane, in 32-bit arithmetic."""

from dataclasses import dataclass
from typing import Any

from aotc.kernels.contract import Job, required
from aotc.kernels.streamed.binary import BinaryParams, StreamedBinary
from aotc.ops.binary import Additive


@dataclass(frozen=True, kw_only=True, eq=False)
class PlaneParams(BinaryParams):
    low: int
    high: int
    of_a: int
    of_b: int
    addend: int
    shift: int


PLANE_FIELDS = ("low", "high", "of_a", "of_b", "addend", "shift")


class StreamedAdd(StreamedBinary):
    computes = (Additive,)

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.plane = required(self.binary.addition.narrow_plane, "One rounding of a 32-bit total gives the results.")

    def parameters(self, **common: Any) -> BinaryParams:
        low, high = self.binary.clamp
        return PlaneParams(low=low, high=high, **self.plane._asdict(), **common)
