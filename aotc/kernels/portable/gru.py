"""One step of a GRU. Its products are left to the dense kernels."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from aotc.ir import Tensor
from aotc.kernels.code import LIBM_STACK_BYTES, Call, Int16s, Struct, define
from aotc.kernels.contract import Job, Kernel
from aotc.ops.cells import GruCell, are_floats
from aotc.ops.fixed_math import sigmoid_samples

HERE = Path(__file__).parent
_CYCLES, _FLOAT_CYCLES = 40, 120  # for each gate of each unit


@dataclass(frozen=True, kw_only=True, eq=False)
class GruCellParams(Struct):
    samples: Int16s
    units: int
    headroom: int
    state_shift: int


@dataclass(frozen=True, kw_only=True, eq=False)
class FloatGruCellParams(Struct):
    units: int


class PortableGruCell(Kernel):
    computes = (GruCell,)
    lead = 0

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.op, (self.gates, _, self.state) = job.sole_op(GruCell), job.node.input_types

    @property
    def operands(self) -> tuple[Tensor, ...]:
        return (*self.job.node.inputs, *self.job.node.outputs)

    def cycles(self, rows: int) -> float:
        return 40 + rows * self.gates.shape[1] * (_FLOAT_CYCLES if are_floats(self.state) else _CYCLES)

    def emit(self) -> Call:
        stem, units, resets = "gru_cell" if self.op.resets else "gru_update", self.state.shape[1], self.op.resets
        if are_floats(self.state):
            template, frame = HERE / "float_gru_cell.c.j2", 96 + LIBM_STACK_BYTES
            function = define(
                template, f"aotc_float_{stem}", Params=FloatGruCellParams, resets=resets, frame_bytes=frame
            )
            return Call(function, FloatGruCellParams(units=units))
        parameters = GruCellParams(
            samples=sigmoid_samples().astype(np.int16),
            units=units,
            headroom=self.op.headroom(self.gates),
            state_shift=self.op.state_shift(self.state),
        )
        return Call(define(HERE / "gru_cell.c.j2", f"aotc_{stem}", Params=GruCellParams, resets=resets), parameters)


KERNELS = [PortableGruCell]
