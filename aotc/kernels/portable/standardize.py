"""Standardization: one walk over each set of elements for its sums, and one for its results."""

from dataclasses import dataclass
from pathlib import Path

from aotc.ir import DType, row_count
from aotc.kernels.code import C_FRAME_BYTES, LIBM_STACK_BYTES, Call, Struct, c_type, define
from aotc.kernels.contract import Job, Kernel, require
from aotc.kernels.norms.tiles import LONGEST_VECTOR
from aotc.ops.standardization import ROOT_BITS, Standardize


@dataclass(frozen=True, kw_only=True, eq=False)
class SetParams(Struct):
    blocks: int  # in a row, or in all
    runs: int  # in a set
    sets: int  # in a block, whose runs take turns
    run_length: int
    is_centered: int


@dataclass(frozen=True, kw_only=True, eq=False)
class FloatStandardizeParams(SetParams):
    epsilon: float


@dataclass(frozen=True, kw_only=True, eq=False)
class StandardizeParams(SetParams):
    zero_point: int
    epsilon_high: int
    epsilon_low: int  # its last 31 bits
    shift: int


class Standardizing(Kernel):
    computes = (Standardize,)

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.op, (x,) = job.sole_op(Standardize), job.node.inputs
        require(not x.is_constant, "The input is computed at run time.")
        self.input, self.is_whole = x.type, self.op.rows_needed(x.type) is None
        self.lead = None if self.is_whole else 0

    def cycles(self, rows: int) -> float:
        elements = rows * self.input.elements / row_count(self.input.shape)
        return 40 + elements * (25 + 300 / self.op.count(self.input))

    def emit(self) -> Call:
        x, parameters = self.input, self._parameters()
        is_short = x.dtype is DType.FLOAT32 or self.op.count(x) <= LONGEST_VECTOR
        function = define(
            Path(__file__).with_suffix(".c.j2"),
            f"aotc_standardize_{x.dtype}{'_whole' * self.is_whole}{'_long' * (not is_short)}",
            frame_bytes=C_FRAME_BYTES + (LIBM_STACK_BYTES if x.dtype is DType.FLOAT32 else 64),  # to divide in 64 bits
            Params=type(parameters),
            ROOT_BITS=ROOT_BITS,
            input_t=c_type(x.dtype),
            is_whole=self.is_whole,
            is_short=is_short,
        )
        return Call(function, parameters)

    def _parameters(self) -> SetParams:
        x, op = self.input, self.op
        blocks, runs, sets, run_length = op.loops(x)
        blocks //= 1 if self.is_whole else row_count(x.shape)
        loops = {
            "blocks": blocks,
            "runs": runs,
            "sets": sets,
            "run_length": run_length,
            "is_centered": int(op.centered),
        }
        if x.dtype is DType.FLOAT32:
            return FloatStandardizeParams(**loops, epsilon=float(op.epsilon))
        (high, low), shift = divmod(op.stored_epsilon(x), 2**31), 31 - ROOT_BITS - op.fraction_bits(x)
        return StandardizeParams(**loops, zero_point=x.zero_point, epsilon_high=high, epsilon_low=low, shift=shift)


KERNELS = [Standardizing]
