"""Logarithms of bands, with no product wider than 32 bits."""

from collections.abc import Iterator

import numpy as np

from aotc.ir import DType
from aotc.kernels.code import define
from aotc.kernels.signal.frames import HERE, FrameKernel, Pass
from aotc.ops.signal.logarithm import LN_2, BandLog, log_corrections


class Logarithms(FrameKernel):
    computes = (BandLog,)
    op: BandLog

    @property
    def can_saturate(self) -> bool:
        return self.op.greatest > DType.INT16.limits[1]

    def list_passes(self) -> Iterator[Pass]:
        context = {"op": self.op, "length": self.length, "can_saturate": self.can_saturate, "LN_2": LN_2}
        code = define(HERE / "logarithm.c.j2", "aotc_band_logs", frame_bytes=64, is_specialised=True, **context)
        yield Pass(code, 28 * self.length, log_corrections().astype(np.int16))


KERNELS = [Logarithms]
