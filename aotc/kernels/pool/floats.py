"""Pools of floats in plain C99."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from aotc.ir import DType
from aotc.kernels.code import Call, Floats, Struct, define
from aotc.kernels.contract import Job, Kernel, Stages, require
from aotc.kernels.geometry import Geometry
from aotc.ops.pool import AveragePool, MaxPool, Pool


@dataclass(frozen=True, kw_only=True, eq=False)
class FloatPoolParams(Struct):
    geometry: Geometry
    row_shares: Floats  # of an average, for each output row and column. Their product is one over its divisor.
    column_shares: Floats
    low: float
    high: float


class FloatPool(Kernel):
    """Combines each tap's pixel into the output's, channel by channel."""

    computes = (Pool,)
    lead = 0

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        stages = Stages(job)
        self.op, node = stages.expect(MaxPool, AveragePool)
        self.input = node.inputs[0].type
        require(self.input.dtype is DType.FLOAT32 and not node.inputs[0].is_constant, "The input is run-time floats.")
        self.bounds = stages.take_float_clamps(node.output)
        stages.expect_end()
        self.geometry = Geometry.of_window(
            self.op.window, self.op.layout, (1, *self.input.shape[1:]), node.output.shape
        )

    def cycles(self, rows: int) -> float:
        g = self.geometry
        return 40 + rows * g.out_width * (40 + 20 * g.taps + g.channels * (10 * g.taps + 20))

    def emit(self) -> Call:
        counts = self.op.counts(self.input) if isinstance(self.op, AveragePool) else []
        shares = [(1 / each).astype(np.float32) for each in (*counts, np.ones(1))]
        parameters = FloatPoolParams(
            geometry=self.geometry,
            row_shares=shares[0] if counts else None,
            column_shares=shares[1] if counts else None,
            low=self.bounds[0],
            high=self.bounds[1],
        )
        template, name = Path(__file__).with_suffix(".c.j2"), f"aotc_float_{self.op.name}"
        context: dict[str, Any] = {"Params": FloatPoolParams, "Geometry": Geometry, "is_average": self.op.is_average}
        return Call(define(template, name, frame_bytes=240, **context), parameters)


KERNELS = [FloatPool]
