"""LSTM and SVDF. Their products with the input are left to the dense kernels."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from aotc.ir import Array, DType, Tensor, TensorType
from aotc.kernels.code import Call, Int8s, Int16s, Int32s, Struct, Untyped, c_type, define
from aotc.kernels.contract import Job, Kernel, Traversal, require, required
from aotc.ops.activations import Tanh
from aotc.ops.cells import LstmCell
from aotc.ops.fixed_math import sigmoid_samples
from aotc.ops.fixed_point import Multiplier
from aotc.ops.recurrent import Lstm, Svdf, gate_stages

HERE = Path(__file__).parent
_CELL_CYCLES = 220  # for each unit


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
class LstmParams(Struct):
    cell: LstmCellParams
    steps: int
    weights: Int8s  # [unit, depth, gate]
    mantissas: Int32s  # [unit, gate], or [gate] if unit_pitch is 0
    exponents: Int8s
    unit_pitch: int


@dataclass(frozen=True, kw_only=True, eq=False)
class SvdfParams(Struct):
    weights: Untyped
    bias: Int32s
    batch: int
    steps: int
    units: int
    rank: int
    offset: int
    scaling: Scaling
    zero_point: int


def _scaling(multiplier: Multiplier) -> Scaling:
    return Scaling(mantissa=int(multiplier.mantissa), exponent=int(multiplier.exponent))


def _cell_parameters(op: LstmCell, gates: TensorType, cell: TensorType) -> LstmCellParams:
    _, added, shown = op.multipliers(cell)
    low, high = DType.INT16.limits if op.clip is None else (-int(op.clip), int(op.clip))
    tanh_multiplier, tanh_shift = Tanh.table_scaling(cell.scale)
    return LstmCellParams(
        samples=sigmoid_samples().astype(np.int16),
        units=cell.shape[1],
        headroom=op.headroom(gates),
        added=_scaling(added),
        shown=_scaling(shown),
        cell_low=low,
        cell_high=high,
        tanh_multiplier=tanh_multiplier,
        tanh_shift=tanh_shift,
        zero_point=op.zero_point,
    )


def _with_unit(stem: str, dtype: DType, parameters: Struct) -> Call:
    """A kernel around the function that updates one unit."""
    suffix = "" if dtype is DType.INT8 else f"_{dtype}"
    types: dict[str, Any] = {"element_t": c_type(dtype), "is_wide": dtype is DType.INT16, "Params": type(parameters)}
    unit = define(
        HERE / "lstm_unit.c.j2", f"aotc_lstm_unit{suffix}", limits=dtype.limits, Cell=LstmCellParams, frame_bytes=64
    )
    return Call(define(HERE / f"{stem}.c.j2", f"aotc_{stem}{suffix}", unit=unit, **types), parameters)


def _require_integers(job: Job) -> None:
    require(job.node.inputs[0].type.dtype.is_integer, "The operands are integers.")


def constant_operand(job: Job, index: int) -> Array:
    return required(job.node.inputs[index].data, "The weights and the bias are constants.")


class PortableLstmCell(Kernel):
    computes = (LstmCell,)
    lead = 0

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.op, self.cell = job.sole_op(LstmCell), job.node.inputs[2].type
        _require_integers(job)

    @property
    def operands(self) -> tuple[Tensor, ...]:
        return (*self.job.node.inputs, *self.job.node.outputs)

    def cycles(self, rows: int) -> float:
        return 40 + rows * self.cell.shape[1] * _CELL_CYCLES

    def emit(self) -> Call:
        return _with_unit(
            "lstm_cell", self.op.dtype, _cell_parameters(self.op, self.job.node.inputs[0].type, self.cell)
        )


class PortableLstm(Kernel):
    """Takes the gates a step at a time, so that they never exist for the whole sequence."""

    computes = (Lstm,)
    traversal = Traversal.INPUT_ROWS

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.op, self.weights = job.sole_op(Lstm), constant_operand(job, 1)
        _require_integers(job)

    @property
    def operands(self) -> tuple[Tensor, ...]:
        gates, _, *states = self.job.node.inputs
        return (gates, *states, *self.job.node.outputs)

    def cycles(self, rows: int) -> float:
        return 40 + rows * (4.5 * self.weights.size + len(self.weights) / 4 * (_CELL_CYCLES + 80))

    def emit(self) -> Call:
        gates, weights, hidden, cell = self.job.node.input_types
        dense, to_gates = gate_stages(hidden)
        multiplier, units = to_gates.multiplier(dense.output_type(hidden, weights)), cell.shape[1]
        by_unit = [
            np.broadcast_to(each.ravel(), 4 * units).reshape(4, units).T
            for each in (multiplier.mantissa, multiplier.exponent)
        ]
        is_shared = all((each == each[0]).all() for each in by_unit)
        mantissas, exponents = (each[: 1 if is_shared else units].ravel() for each in by_unit)
        parameters = LstmParams(
            cell=_cell_parameters(self.op.step(hidden), gates, cell),
            steps=gates.shape[1],
            weights=self.weights.reshape(4, units, units).transpose(1, 2, 0).ravel(),
            mantissas=mantissas.astype(np.int32),
            exponents=exponents.astype(np.int8),
            unit_pitch=0 if is_shared else 4,
        )
        return _with_unit("lstm", hidden.dtype, parameters)


class PortableSvdf(Kernel):
    computes = (Svdf,)
    traversal = Traversal.WHOLE

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.op, self.weights, self.bias = job.sole_op(Svdf), constant_operand(job, 1), constant_operand(job, 2)
        _require_integers(job)

    def cycles(self, rows: int) -> float:
        return 40 + rows * (9 * self.weights.size + 30 * self.bias.size)

    def emit(self) -> Call:
        history, weights, _ = self.job.node.input_types
        parameters = SvdfParams(
            weights=self.weights.ravel(),
            bias=self.bias,
            batch=history.shape[0],
            steps=history.shape[1],
            units=self.bias.size,
            rank=self.op.rank,
            offset=self.op.offset,
            scaling=_scaling(self.op.multiplier(history, weights)),
            zero_point=self.op.zero_point,
        )
        name = f"aotc_svdf_{history.dtype}"
        return Call(define(HERE / "svdf.c.j2", name, Params=SvdfParams, element_t=c_type(history.dtype)), parameters)


KERNELS = [PortableLstmCell, PortableLstm, PortableSvdf]
