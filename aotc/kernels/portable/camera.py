"""Decodes, crops and resizes a frame in one pass, which touches only the pixels that the picture is made of."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from aotc.ir import Array
from aotc.kernels.code import Call, Int16s, Struct, define
from aotc.kernels.contract import Job, Kernel, require
from aotc.ops.camera import LUMA, LUMA_BITS, WEIGHT_BITS, DecodeFrame
from aotc.ops.resample import Taps


@dataclass(frozen=True, kw_only=True, eq=False)
class CameraParams(Struct):
    rows: Int16s  # for each, its first tap and the second one's weight
    columns: Int16s


class DecodePixels(Kernel):
    computes = (DecodeFrame,)
    lead = 0

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.op, (frame,) = job.sole_op(DecodeFrame), job.node.inputs
        require(not frame.is_constant, "The frame is given at run time.")
        self.rows, self.columns = self.op.taps(frame.type)
        self.height, self.width = (len(each.indices.T) for each in (self.rows, self.columns))
        self.colours = self.op.channels if self.op.format.gray_byte is None else 1

    def cycles(self, rows: int) -> float:
        decoding = 2 if self.op.format.gray_byte is not None else 9
        return 50 + rows * (30 + self.op.size[1] * (10 + self.height * self.width * (decoding + 2 * self.colours)))

    def emit(self) -> Call:
        function = define(
            Path(__file__).parent / "camera.c.j2",
            "aotc_decode_frame",
            is_specialised=True,
            Params=CameraParams,
            layer=self,
            op=self.op,
            LUMA=LUMA,
            LUMA_BITS=LUMA_BITS,
            WEIGHT_BITS=WEIGHT_BITS,
        )
        return Call(function, CameraParams(rows=_table(self.rows), columns=_table(self.columns)))


def _table(taps: Taps) -> Array:
    return np.stack([taps.indices[:, 0], taps.weights[:, -1]], axis=1).astype(np.int16)


KERNELS = [DecodePixels]
