"""LSTM and SVDF in float. Their products with the input are left to the dense kernels."""

import math
from dataclasses import dataclass
from pathlib import Path

from aotc.ir import DType, Tensor
from aotc.kernels.code import LIBM_STACK_BYTES, Call, Floats, Struct, define
from aotc.kernels.contract import Job, Kernel, Traversal, require
from aotc.kernels.portable.recurrent import constant_operand
from aotc.ops.cells import LstmCell
from aotc.ops.recurrent import Lstm, Svdf

HERE = Path(__file__).parent
_CELL_CYCLES = 600  # for each unit


@dataclass(frozen=True, kw_only=True, eq=False)
class FloatLstmParams(Struct):
    units: int
    clip: float
    steps: int = 1
    weights: Floats = None  # [unit, depth, gate]


@dataclass(frozen=True, kw_only=True, eq=False)
class FloatSvdfParams(Struct):
    weights: Floats
    bias: Floats
    batch: int
    steps: int
    units: int
    rank: int


def _require_floats(job: Job) -> None:
    require(job.node.inputs[0].type.dtype is DType.FLOAT32, "The operands are floats.")


def _with_unit(stem: str, parameters: FloatLstmParams) -> Call:
    unit = define(HERE / "float_lstm_unit.c.j2", "aotc_float_lstm_unit", frame_bytes=64 + LIBM_STACK_BYTES)
    return Call(define(HERE / f"{stem}.c.j2", f"aotc_{stem}", unit=unit, Params=FloatLstmParams), parameters)


def _clip(op: Lstm | LstmCell) -> float:
    return math.inf if op.clip is None else float(op.clip)


class FloatLstmCell(Kernel):
    computes = (LstmCell,)
    lead = 0

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.op, self.units = job.sole_op(LstmCell), job.node.inputs[2].shape[1]
        _require_floats(job)

    @property
    def operands(self) -> tuple[Tensor, ...]:
        return (*self.job.node.inputs, *self.job.node.outputs)

    def cycles(self, rows: int) -> float:
        return 40 + rows * self.units * _CELL_CYCLES

    def emit(self) -> Call:
        return _with_unit("float_lstm_cell", FloatLstmParams(units=self.units, clip=_clip(self.op)))


class FloatLstm(Kernel):
    """Takes the gates a step at a time, so that they never exist for the whole sequence."""

    computes = (Lstm,)
    traversal = Traversal.INPUT_ROWS

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.op, self.weights = job.sole_op(Lstm), constant_operand(job, 1)
        _require_floats(job)

    @property
    def operands(self) -> tuple[Tensor, ...]:
        gates, _, *states = self.job.node.inputs
        return (gates, *states, *self.job.node.outputs)

    def cycles(self, rows: int) -> float:
        return 40 + rows * (5 * self.weights.size + len(self.weights) / 4 * _CELL_CYCLES)

    def emit(self) -> Call:
        units, steps = self.weights.shape[1], self.job.node.inputs[0].shape[1]
        weights = self.weights.reshape(4, units, units).transpose(1, 2, 0).ravel()
        return _with_unit("float_lstm", FloatLstmParams(units=units, clip=_clip(self.op), steps=steps, weights=weights))


class FloatSvdf(Kernel):
    computes = (Svdf,)
    traversal = Traversal.WHOLE

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.op, self.weights, self.bias = job.sole_op(Svdf), constant_operand(job, 1), constant_operand(job, 2)
        _require_floats(job)

    def cycles(self, rows: int) -> float:
        return 40 + rows * (9 * self.weights.size + 15 * self.bias.size)

    def emit(self) -> Call:
        batch, steps, _ = self.job.node.inputs[0].shape
        parameters = FloatSvdfParams(
            weights=self.weights.ravel(),
            bias=self.bias,
            batch=batch,
            steps=steps,
            units=self.bias.size,
            rank=self.op.rank,
        )
        return Call(define(HERE / "float_svdf.c.j2", "aotc_float_svdf", Params=FloatSvdfParams), parameters)


KERNELS = [FloatLstmCell, FloatLstm, FloatSvdf]
