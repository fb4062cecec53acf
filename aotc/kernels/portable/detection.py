"""Non-maximum suppression. Candidates come off a heap, best first, and only those that come off are decoded."""

import math
from pathlib import Path

import numpy as np

from aotc.ir import DType, Tensor, TensorType
from aotc.kernels.code import C_FRAME_BYTES, Call, c_type, define
from aotc.kernels.contract import Job, Kernel, Traversal
from aotc.kernels.literals import literal
from aotc.ops.detection import EXP_REACH, EXP_TERMS, DetectBoxes

HERE = Path(__file__).parent
_CANDIDATE_BYTES, _BOX_BYTES = 8, 16


class Suppression(Kernel):
    computes = (DetectBoxes,)
    traversal = Traversal.WHOLE

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.op = op = job.sole_op(DetectBoxes)
        self.boxes, self.scores, _ = job.node.input_types
        self.anchors = self.boxes.shape[1]
        self.most_kept = min(op.per_class or op.detections, op.detections, self.anchors)
        self.scratch_bytes = _CANDIDATE_BYTES * self.anchors + _BOX_BYTES * self.most_kept

    @property
    def operands(self) -> tuple[Tensor, ...]:
        return *self.job.node.inputs, *self.job.node.outputs

    def cycles(self, rows: int) -> float:
        return 6 * self.scores.elements + 30 * self.anchors + 6000 * self.op.detections

    def emit(self) -> Call:
        decode = define(
            HERE / "decode_box.c.j2",
            "aotc_decode_box",
            frame_bytes=C_FRAME_BYTES + 96,  # for arithmetic on doubles in software
            LN2=math.log(2),
            EXP_REACH=EXP_REACH,
            EXP_TERMS=EXP_TERMS,
        )
        function = define(
            HERE / "detection.c.j2",
            "aotc_detect_boxes",
            is_specialised=True,
            op=self.op,
            layer=self,
            least_score=literal(self._least_stored_score()),
            real=_real,
            c_type=c_type,
            literal=literal,
            decode=decode,
        )
        return Call(function)

    def _least_stored_score(self) -> float:
        if self.scores.dtype is DType.FLOAT32:
            return float(self.op.least_score)
        low, high = self.scores.dtype.limits
        steps = np.arange(low, high + 1, dtype=np.float32) - self.scores.zero_point
        return low + int(np.searchsorted(steps * np.float32(self.scores.scale), np.float32(self.op.least_score)))


def _real(x: TensorType, stored: str) -> str:
    return f"aotc_rounded((float)({stored} - ({x.zero_point})) * {literal(float(x.scale))})" if x.quant else stored


KERNELS = [Suppression]
