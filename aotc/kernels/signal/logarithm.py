"""Logarithms of bands, with no product wider than 32 bits, and any bytes that are made of them."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from aotc.ir import Array, DType, Node, Value
from aotc.kernels.code import define
from aotc.kernels.contract import Job, Stages, require
from aotc.kernels.signal.frames import HERE, FrameKernel, Pass
from aotc.ops.reference import apply
from aotc.ops.signal.logarithm import LN_2, BandLog, log_corrections

_MOST_LEVELS = 2048


class Logarithms(FrameKernel):
    """Its table has a word for each segment, with the correction above its rise, and then any `levels`."""

    computes = (BandLog,)
    op: BandLog

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.levels = self._levels(job.stages) if len(job.stages) > 1 else None

    def own_op(self) -> BandLog:
        return Stages(self.job).expect(BandLog)[0]

    def _levels(self, stages: list[Node]) -> Array:
        """What the later stages make of each logarithm, up to that from which on it is the same."""
        log, *later = stages
        require(self.job.node.output.type.dtype.size == 1, "What follows the logarithm gives bytes.")
        count = min(self.op.greatest, DType.INT16.limits[1]) + 1
        x = Value(log.output.type.with_shape((count,)), np.arange(count, dtype=np.int16))
        for stage in later:
            others = stage.inputs[1:]
            is_uniform = stage.op.elementwise and all(each.is_constant and each.type.elements == 1 for each in others)
            require(is_uniform, "What follows the logarithm is the same function of every element.")
            (x,) = apply(
                stage.op, x, *(Value(each.type.with_shape(()), each.value.data.reshape(())) for each in others)
            )
        levels = x.data.view(np.uint8)[: np.flatnonzero(x.data != x.data[-1]).max(initial=-1) + 2]
        require(len(levels) <= _MOST_LEVELS, f"A table of {_MOST_LEVELS} bytes holds what follows the logarithm.")
        return levels

    @property
    def can_saturate(self) -> bool:
        return self.op.greatest > DType.INT16.limits[1]

    @property
    def segments(self) -> Array:
        corrections = log_corrections()
        return np.stack([np.diff(corrections), corrections[:-1]], 1).astype(np.int16)

    def list_passes(self) -> Iterator[Pass]:
        levels = np.zeros(0, np.uint8) if self.levels is None else np.pad(self.levels, (0, len(self.levels) % 2))
        yield self.take_logs()._replace(table=np.append(self.segments, levels.view(np.int16)))

    def take_logs(self) -> Pass:
        context: dict[str, Any] = {"k": self, "LN_2": LN_2}
        code = define(HERE / "logarithm.c.j2", "aotc_band_logs", frame_bytes=64, is_specialised=True, **context)
        return Pass(code, 28 * self.length)


KERNELS = [Logarithms]
