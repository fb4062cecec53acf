"""Standardization: one walk over each set of elements for its sums, and one for its results."""

from dataclasses import dataclass
from pathlib import Path

from aotc.ir import row_count
from aotc.kernels.code import Call, Struct, c_type, define
from aotc.kernels.contract import Job, Kernel, require
from aotc.ops.standardization import ROOT_BITS, Standardize


@dataclass(frozen=True, kw_only=True, eq=False)
class StandardizeParams(Struct):
    blocks: int  # in a row, or in all
    runs: int  # in a set
    sets: int  # in a block, whose runs take turns
    run_length: int
    zero_point: int
    is_centered: int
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
        return 40 + elements * (45 + 300 / self.op.count(self.input))

    def emit(self) -> Call:
        x, op = self.input, self.op
        function = define(
            Path(__file__).with_suffix(".c.j2"),
            f"aotc_standardize_{x.dtype}{'_whole' * self.is_whole}",
            Params=StandardizeParams,
            ROOT_BITS=ROOT_BITS,
            input_t=c_type(x.dtype),
            is_whole=self.is_whole,
        )
        (blocks, runs, sets, run_length), (high, low) = op.loops(x), divmod(op.stored_epsilon(x), 2**31)
        parameters = StandardizeParams(
            blocks=blocks // (1 if self.is_whole else row_count(x.shape)),
            runs=runs,
            sets=sets,
            run_length=run_length,
            zero_point=x.zero_point,
            is_centered=int(op.centered),
            epsilon_high=high,
            epsilon_low=low,
            shift=31 - ROOT_BITS - op.fraction_bits(x),
        )
        return Call(function, parameters)


KERNELS = [Standardizing]
