"""Global average pools, means and sums over all the pixels of a tensor, which comes a band at a time."""

import math
from dataclasses import dataclass
from pathlib import Path

from aotc.ir import DType, TensorType, row_count
from aotc.kernels.code import Call, Definition, Struct, c_type, define
from aotc.kernels.contract import Job, require, required
from aotc.kernels.pool.portable import GlobalPool
from aotc.kernels.portable.reduction import Reduce
from aotc.kernels.requantize.rescaler import Rescale
from aotc.ops.pool import AveragePool
from aotc.ops.reduction import Summing
from aotc.targets.riscv import ZERO
from aotc.targets.zve32x.requantize import skip_words
from aotc.targets.zve32x.vectors import VectorRoutine, lanes_at

HERE = Path(__file__).parent
_LANES = 32


@dataclass(frozen=True, kw_only=True, eq=False)
class TotalsParams(Struct):
    height: int
    row_length: int
    channels: int
    start: int  # of each total
    rescale: Rescale


class _Totals:
    """The part that the kernels share."""

    def __init__(self, input: TensorType, channels: int) -> None:
        require(input.dtype is DType.INT8, "The input is int8.")
        self.height, self.channels = row_count(input.shape), channels
        self.row_length = input.elements // self.height

    def cycles(self, rows: int) -> float:
        per_block = 26 + 22 * self.row_length // self.channels
        return 50 + rows * (25 + math.ceil(self.channels / _LANES) * per_block + 20 * self.channels / self.height)

    def call(self, output: DType, start: int, rescale: Rescale, function: Definition | None) -> Call:
        """Without a function to rescale them, the totals are divided by their count and clamped."""
        context = {"Params": TotalsParams, "add_pixels": _add_pixels(), "rescale": function, "output_t": c_type(output)}
        driver = define(HERE / "totals.c.j2", "aotc_vector_totals", frame_bytes=96, is_specialised=True, **context)
        sizes = {"height": self.height, "row_length": self.row_length, "channels": self.channels}
        return Call(driver, TotalsParams(**sizes, start=start, rescale=rescale))


class VectorGlobalPool(GlobalPool):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        require(self.is_average, "The pool is an average.")
        self.totals = _Totals(job.node.inputs[0].type, self.geometry.channels)

    def cycles(self, rows: int) -> float:
        return self.totals.cycles(rows)

    def emit(self) -> Call:
        return self.totals.call(self.dtype, 0, Rescale(low=self.parameters.low, high=self.parameters.high), None)


class VectorSum(Reduce):
    computes = (Summing, AveragePool)

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.finish = required(self.rescaler, "The reduction is a quantized sum or mean.")
        *outer, _, channels = self.sizes
        require(math.prod(outer) == 1 < self.steps == row_count(self.input.shape), "Only the last axis is kept.")
        self.totals = _Totals(self.input, channels)

    def cycles(self, rows: int) -> float:
        return self.totals.cycles(rows)

    def emit(self) -> Call:
        start = -self.input.zero_point * self.op.count(self.input)
        return self.totals.call(self.output.dtype, start, self.finish.parameters, self.finish.function)


def _add_pixels() -> Definition:
    parameters = ("int32_t *totals", "const int8_t *row", "int row_length", "int channels")
    asm = VectorRoutine("aotc_add_pixels", parameters, "Adds a row's pixels to each channel's total.", _LANES)
    totals, row, row_length, channels = asm.arguments
    left, count, pixel, end = map(asm.take, ("left", "count", "pixel", "end"))
    sums, wide, values = asm.group("sums", 32), asm.group("wide", 16), asm.group("values", 8)
    asm("mv", left, channels)
    with asm.until(left, ZERO):
        asm.set_length(count, left, 16)
        asm("vle32.v", sums, lanes_at(totals))
        asm("mv", pixel, row)
        asm("add", end, row, row_length)
        with asm.until(pixel, end):
            asm("vle8.v", values, lanes_at(pixel))
            asm("add", pixel, pixel, channels)
            asm("vsext.vf2", wide, values)
            asm("vwadd.wv", sums, sums, wide)
        asm("vse32.v", sums, lanes_at(totals))
        skip_words(asm, totals, count)
        asm("add", row, row, count)
        asm("sub", left, left, count)
    return asm.definition()


KERNELS = [VectorGlobalPool, VectorSum]
