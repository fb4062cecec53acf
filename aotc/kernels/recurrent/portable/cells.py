"""One step of an LSTM or a GRU. Integers take the reference's own steps, and floats need no C library."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from aotc.ir import DType, Tensor
from aotc.kernels.code import Call, Floats, Int16s, Struct, c_type, define
from aotc.kernels.contract import Job, Kernel
from aotc.kernels.recurrent.samples import TANH_END, TANH_SAMPLES_PER_UNIT, tanh_samples
from aotc.ops.activations import Tanh
from aotc.ops.cells import Cell, GruCell, LstmCell, are_floats
from aotc.ops.fixed_math import sigmoid_samples
from aotc.ops.fixed_point import Multiplier

HERE = Path(__file__).parent


@dataclass(frozen=True, kw_only=True, eq=False)
class Scaling(Struct):
    mantissa: int
    exponent: int


@dataclass(frozen=True, kw_only=True, eq=False)
class LstmCellParams(Struct):
    samples: Int16s
    units: int
    headroom: int
    added: Scaling
    shown: Scaling
    cell_low: int
    cell_high: int
    tanh_multiplier: int
    tanh_shift: int
    zero_point: int


@dataclass(frozen=True, kw_only=True, eq=False)
class GruCellParams(Struct):
    samples: Int16s
    units: int
    headroom: int
    state_shift: int


@dataclass(frozen=True, kw_only=True, eq=False)
class FloatCellParams(Struct):
    samples: Floats
    units: int
    clip: float = 0


def scaling(multiplier: Multiplier) -> Scaling:
    return Scaling(mantissa=int(multiplier.mantissa), exponent=int(multiplier.exponent))


class _PortableCell(Kernel):
    lead = 0
    gate_cycles: ClassVar[int]

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        job.sole_op(*self.computes)
        self.gates, _, self.state = job.node.input_types
        self.units, self.updates = self.state.shape[1], ((job.node.inputs[2], job.node.outputs[-1]),)

    @property
    def operands(self) -> tuple[Tensor, ...]:
        return (*self.job.node.inputs, *self.job.node.outputs)

    def cycles(self, rows: int) -> float:
        return 40 + rows * self.gates.shape[1] * self.gate_cycles

    def in_floats(self, template: str, name: str, clip: float = 0, **context: Any) -> Call:
        end = int(np.float32(TANH_END).view(np.int32))
        tanh = define(HERE / "tanh.c.j2", "aotc_sampled_tanh", frame_bytes=64, end=end, per_unit=TANH_SAMPLES_PER_UNIT)
        function = define(HERE / template, f"aotc_float_{name}", Params=FloatCellParams, tanh=tanh, **context)
        return Call(function, FloatCellParams(samples=tanh_samples(), units=self.units, clip=clip))


class PortableLstmCell(_PortableCell):
    computes = (LstmCell,)
    gate_cycles = 65

    def emit(self) -> Call:
        op, cell = self.job.sole_op(LstmCell), self.state
        if are_floats(cell):
            clips = op.clip is not None
            name = "clipped_lstm_cell" if clips else "lstm_cell"
            return self.in_floats("float_lstm_cell.c.j2", name, float(op.clip or 0), clips=clips)
        _, added, shown = op.multipliers(cell)
        low, high = DType.INT16.limits if op.clip is None else (-int(op.clip), int(op.clip))
        tanh_multiplier, tanh_shift = Tanh.table_scaling(cell.scale)
        parameters = LstmCellParams(
            samples=sigmoid_samples().astype(np.int16),
            units=self.units,
            headroom=Cell.headroom(self.gates),
            added=scaling(added),
            shown=scaling(shown),
            cell_low=low,
            cell_high=high,
            tanh_multiplier=tanh_multiplier,
            tanh_shift=tanh_shift,
            zero_point=op.zero_point,
        )
        hidden: dict[str, Any] = {"element_t": c_type(op.dtype), "limits": op.dtype.limits}
        function = define(HERE / "lstm_cell.c.j2", f"aotc_lstm_cell_{op.dtype}", Params=LstmCellParams, **hidden)
        return Call(function, parameters)


class PortableGruCell(_PortableCell):
    computes = (GruCell,)
    gate_cycles = 45

    def emit(self) -> Call:
        op = self.job.sole_op(GruCell)
        name = "gru_cell" if op.resets else "gru_update"
        if are_floats(self.state):
            return self.in_floats("float_gru_cell.c.j2", name, resets=op.resets)
        parameters = GruCellParams(
            samples=sigmoid_samples().astype(np.int16),
            units=self.units,
            headroom=Cell.headroom(self.gates),
            state_shift=op.state_shift(self.state),
        )
        return Call(define(HERE / "gru_cell.c.j2", f"aotc_{name}", Params=GruCellParams, resets=op.resets), parameters)


KERNELS = [PortableLstmCell, PortableGruCell]
