"""The time stage of an SVDF layer."""

from dataclasses import dataclass
from pathlib import Path

from aotc.ir import Array
from aotc.kernels.code import Call, Floats, Int32s, Struct, Untyped, c_type, define
from aotc.kernels.contract import Job, Kernel, Traversal, required
from aotc.kernels.recurrent.portable.cells import Scaling, scaling
from aotc.ops.cells import are_floats
from aotc.ops.recurrent import Svdf

HERE = Path(__file__).parent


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


@dataclass(frozen=True, kw_only=True, eq=False)
class FloatSvdfParams(Struct):
    weights: Floats
    bias: Floats
    batch: int
    steps: int
    units: int
    rank: int


def weights_and_bias(job: Job) -> list[Array]:
    return [required(each.data, "The weights and the bias are constants.") for each in job.node.inputs[1:]]


class PortableSvdf(Kernel):
    computes = (Svdf,)
    traversal = Traversal.WHOLE

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.op, (self.weights, self.bias) = job.sole_op(Svdf), weights_and_bias(job)

    def cycles(self, rows: int) -> float:
        return 40 + rows * (9 * self.weights.size + 30 * self.bias.size)

    def emit(self) -> Call:
        op, (history, weights, _) = self.op, self.job.node.input_types
        (batch, steps), units, taps = history.shape[:2], self.bias.size, self.weights.ravel()
        if are_floats(history):
            floats = FloatSvdfParams(weights=taps, bias=self.bias, batch=batch, steps=steps, units=units, rank=op.rank)
            return Call(define(HERE / "float_svdf.c.j2", "aotc_float_svdf", Params=FloatSvdfParams), floats)
        parameters = SvdfParams(
            weights=taps,
            bias=self.bias,
            batch=batch,
            steps=steps,
            units=units,
            rank=op.rank,
            offset=op.offset,
            scaling=scaling(op.multiplier(history, weights)),
            zero_point=op.zero_point,
        )
        name = f"aotc_svdf_{history.dtype}"
        return Call(define(HERE / "svdf.c.j2", name, Params=SvdfParams, element_t=c_type(history.dtype)), parameters)


KERNELS = [PortableSvdf]
