"""The micro-kernel of SVDF's time stage, with a lane for each unit."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from aotc.asm import Register
from aotc.asm.instruction_set import WORD
from aotc.ir import Array, DType
from aotc.kernels.contract import Job, Traversal, require
from aotc.kernels.drivers import row_of
from aotc.kernels.packing import in_tiles, pad_to_multiple
from aotc.kernels.recurrent.lanes import FixedLanes
from aotc.kernels.recurrent.portable.svdf import weights_and_bias
from aotc.kernels.recurrent.tiles import LaneMicroKernel, LaneTile
from aotc.ops.recurrent import Svdf

_LOOP_TAPS = 8  # fewer than twice as many need no loop


class TimeFilter(LaneMicroKernel):
    """Its constants are, for each trip, the biases and then the weights of each tap. A tap is a step and a feature."""

    op: Svdf
    traversal = Traversal.WHOLE
    parameters = ("const void *constants", "const void *history", "void *out")

    def __init__(self, job: Job, tile: LaneTile) -> None:
        super().__init__(job, tile)
        weights, self.bias = weights_and_bias(job)
        history, self.output = job.node.inputs[0].type, job.node.output.type
        self.dtype, (batch, self.steps, self.features) = history.dtype, history.shape
        tile.require_activations(history)
        require(self.op.rank <= _LOOP_TAPS, f"The rank is at most {_LOOP_TAPS}.")
        self.matrix = weights.reshape(self.bias.size, self.op.rank, -1).swapaxes(1, 2).reshape(self.bias.size, -1)
        self.summary = f"Filters {self.features} features over {self.steps} steps."
        self.operands = job.node.inputs[0], job.node.output
        self.rows = [f"(const int8_t *){row_of(0, '0')} + y * {history.nbytes // batch}", row_of(1)]

    def constants(self) -> Array:
        biases, weights = (in_tiles(each, self.tile.channels) for each in (self.starts()[:, None], self.matrix))
        parts = (np.ascontiguousarray(each.reshape(len(each), -1)).view(np.int8) for each in (biases, weights))
        return pad_to_multiple(np.hstack(list(parts)), WORD, axis=1)

    def starts(self) -> Array:
        return self.bias

    def write(self) -> None:
        lanes, rank, size, width = self.lanes, self.op.rank, self.dtype.size, self.lanes.width
        self.weights, self.history, out = lanes.pointers
        self.spacing = lanes.spacing(rank * size) if rank > 1 else None
        unit_bytes = -(-width * (WORD + self.matrix.shape[1] * size) // WORD) * WORD // width
        with lanes.each(
            self.bias.size, {out: self.output.dtype.size, self.history: rank * size, self.weights: unit_bytes}
        ):
            total = lanes.load("total", self.weights, 0, self.job.node.inputs[2].type.dtype)
            run = _LOOP_TAPS // rank
            turns = self.steps // run if self.steps >= 2 * run else 0
            if turns:
                steps = {self.history: run * self.features * size, self.weights: run * rank * width * size}
                with lanes.repeated(turns, steps):
                    self._add_steps(total, range(run))
            self._add_steps(total, range(turns * run, self.steps))
            self.finish(total, out)

    def _add_steps(self, total: Register, steps: Sequence[int]) -> None:
        lanes, taps = self.lanes, list(product(steps, range(self.op.rank)))
        for first in range(0, len(taps), lanes.abreast):
            with lanes.asm.scope():
                for values, weights in [self._load(*tap) for tap in taps[first : first + lanes.abreast]]:
                    self.prepare(values)
                    lanes.add_product(total, values, weights)

    def _load(self, step: int, feature: int) -> tuple[Register, Register]:
        lanes, size, tap = self.lanes, self.dtype.size, step * self.op.rank + feature
        values = lanes.load("values", self.history, (step * self.features + feature) * size, self.dtype, self.spacing)
        return values, lanes.load("weights", self.weights, lanes.width * (WORD + tap * size), self.dtype)

    def prepare(self, values: Register) -> None:
        pass

    def finish(self, total: Register, out: Register) -> None:
        self.lanes.store(total, out, self.output.dtype)


class FixedTimeFilter(TimeFilter):
    """With an offset, a value is raised so that it wraps around as an unsigned number, and the bias takes that back."""

    lanes: FixedLanes

    def __init__(self, job: Job, tile: LaneTile) -> None:
        super().__init__(job, tile)
        self.multiplier = self.op.multiplier(*job.node.input_types[:2])
        mantissa, shift = int(self.multiplier.mantissa), -int(self.multiplier.exponent)
        has_room = shift >= 0 and 0 < mantissa < 2**31 - (1 << shift) - 256
        require(has_room, "A scaled sum leaves room in its word for rounding, and for the zero point.")
        self.raised = self.op.offset - self.dtype.limits[0] if self.op.offset else 0

    def starts(self) -> Array:
        return np.asarray(self.bias - self.raised * self.matrix.sum(axis=1, dtype=np.int64)).astype("<i4")

    def prepare(self, values: Register) -> None:
        if self.op.offset:
            self.lanes.add_constant(values, self.raised)
            self.lanes.keep_low(values, 8 * self.dtype.size)

    def finish(self, total: Register, out: Register) -> None:
        self.lanes.scale(total, self.multiplier, may_fill_word=True)
        self.lanes.store_quantized(total, out, self.output.dtype, self.op.zero_point)


def svdf_tiles(lanes: type[FixedLanes]) -> list[LaneTile]:
    return LaneTile.each(lanes, FixedTimeFilter, Svdf, DType.INT8, DType.INT16)
