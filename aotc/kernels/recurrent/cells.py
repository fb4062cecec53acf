"""The micro-kernels of `lstm_cell` and `gru_cell`. Each computes a row, and may update the state in place."""

import math
from typing import cast

from aotc.asm import Register
from aotc.ir import Array, DType
from aotc.kernels.contract import Job, require
from aotc.kernels.recurrent.lanes import FixedLanes, Ties
from aotc.kernels.recurrent.samples import SAMPLES_A_SIDE, signed_samples
from aotc.kernels.recurrent.tiles import LaneMicroKernel, LaneTile
from aotc.ops.cells import ACTIVATION_SCALE, GATE_SCALE, Cell, GruCell, LstmCell

_OPERANDS = ("const void *samples", "const void *gates", "const void *recurrent", "const void *state")
_RESULTS = ("void *hidden", "void *next_state")
_Q15 = 15


class Step(LaneMicroKernel):
    """The base of all cells. Gates are numbered in the order in which they lie."""

    def __init__(self, job: Job, tile: LaneTile) -> None:
        super().__init__(job, tile)
        self.state, self.results = job.node.inputs[2].type, [each.type for each in job.node.outputs]
        self.dtype, self.units = self.state.dtype, self.state.shape[1]
        require(self.dtype in tile.activations, f"The state is {tile.activations[0]}.")
        self.updates = ((job.node.inputs[2], job.node.outputs[-1]),)
        self.summary = f"One step of {self.units} units."
        self.parameters = (*_OPERANDS, *_RESULTS[-len(self.results) :])

    def write(self) -> None:
        self.samples, *rows = self.lanes.pointers
        self.gates, self.recurrent, *others = rows
        sizes = [self.dtype.size] * 3 + [each.dtype.size for each in self.results]
        with self.lanes.each(self.units, dict(zip(rows, sizes, strict=True))):
            self.update(*others)

    def update(self, *pointers: Register) -> None:
        """One trip, given the state and the results."""
        raise NotImplementedError

    def share(self, role: str, pointer: Register, gate: int = 0) -> Register:
        return self.lanes.load(role, pointer, gate * self.units * self.dtype.size, self.dtype)

    def add_share(self, x: Register, pointer: Register, gate: int) -> Register:
        self.lanes.add(x, share := self.share("share", pointer, gate))
        self.lanes.asm.release(share)
        return x

    def gate_sum(self, role: str, gate: int) -> Register:
        return self.add_share(self.share(role, self.gates, gate), self.recurrent, gate)

    def times(self, x: Register, y: Register) -> Register:
        """Releases `y`."""
        self.lanes.multiply(x, y)
        self.lanes.asm.release(y)
        return x


class FixedStep(Step):
    lanes: FixedLanes

    def constants(self) -> Array:
        return cast(type[FixedLanes], self.tile.lanes).table(signed_samples())

    def write(self) -> None:
        self.headroom = Cell.headroom(self.job.node.inputs[0].type)
        self.lanes.advance(self.lanes.pointers[0], self.constants()[:SAMPLES_A_SIDE].nbytes)
        super().write()

    def logistic(self, x: Register) -> Register:
        """From a sum of shares to Q15."""
        self.lanes.saturate(x, 16, self.headroom)
        self.lanes.triple(x)
        self.lanes.activate(x, self.samples, 9, shift=10, plus=1 << 14)
        return x

    def tanh(self, x: Register, shift: int, may_pass_table: bool = True) -> Register:
        """To Q15, from what has `GATE_SCALE` once it is shifted left. Past the table it is flat."""
        self.lanes.triple(x)
        if shift < 0:
            self.lanes.shift_right(x, -shift, Ties.UP)
        elif may_pass_table:
            self.lanes.saturate(x, 17, shift)
        elif shift:
            self.lanes.shift_left(x, shift)
        self.lanes.activate(x, self.samples, 8, shift=8)
        return x


class LstmStep(FixedStep):
    op: LstmCell

    def __init__(self, job: Job, tile: LaneTile) -> None:
        super().__init__(job, tile)
        self.kept, self.added, self.shown = self.op.multipliers(self.state)
        require(self.shown.exponent < 0, "The hidden state's scale is from 2**-29 to 4.")

    def update(self, *pointers: Register) -> None:
        lanes, op, (state, hidden, next_state) = self.lanes, self.op, pointers
        cell = self.times(self.logistic(self.gate_sum("cell", 0)), self.tanh(self.gate_sum("news", 2), self.headroom))
        lanes.scale(cell, self.added)
        if self.state.scale < ACTIVATION_SCALE:
            lanes.saturate(cell, 16)
        kept = self.times(self.logistic(self.gate_sum("kept", 1)), self.share("old", state))
        lanes.scale(kept, self.kept)
        lanes.add(cell, kept)
        lanes.asm.release(kept)
        if op.clip is None:
            lanes.saturate(cell, 16)
        else:
            lanes.clamp(cell, -int(op.clip), int(op.clip))
        lanes.store(cell, next_state, self.dtype)

        shift, reach = round(math.log2(self.state.scale / GATE_SCALE)), 2**15 if op.clip is None else op.clip
        shown = self.tanh(cell, shift, may_pass_table=3 * reach * 2**shift >= 2**16)
        lanes.scale(self.times(shown, self.logistic(self.gate_sum("show", 3))), self.shown)
        lanes.store_quantized(shown, hidden, op.dtype, op.zero_point)


class GruStep(FixedStep):
    op: GruCell

    def update(self, *pointers: Register) -> None:
        lanes, last, (state, next_state) = self.lanes, self.op.gate_count - 1, pointers
        if self.op.resets:
            news = self.times(self.logistic(self.gate_sum("news", 1)), self.share("share", self.recurrent, last))
            lanes.shift_right(news, _Q15, Ties.UP)
        else:
            news = self.share("news", self.recurrent, last)
        self.tanh(self.add_share(news, self.gates, last), self.headroom)
        if shift := self.op.state_shift(self.state):
            lanes.shift_right(news, shift, Ties.UP)
        update = self.logistic(self.gate_sum("update", 0))
        lanes.subtract(change := self.share("change", state), news)
        lanes.shift_right(self.times(change, update), _Q15, Ties.UP)
        lanes.add(news, change)
        lanes.store(news, next_state, self.dtype)


def cell_tiles(lanes: type[FixedLanes]) -> list[LaneTile]:
    return [
        *LaneTile.each(lanes, LstmStep, LstmCell, DType.INT16),
        *LaneTile.each(lanes, GruStep, GruCell, DType.INT16),
    ]
