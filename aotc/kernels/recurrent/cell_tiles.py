"""The tiles of `lstm_cell` and `gru_cell` in integers. Each computes a row, and may update the state in place."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from aotc.asm import Register, Routine
from aotc.ir import DType, Tensor
from aotc.kernels.code import Call
from aotc.kernels.contract import Job, KernelFactory, require
from aotc.kernels.drivers import ROW_INSTRUCTIONS, call_on_each_row, row_of
from aotc.kernels.packing import joined
from aotc.kernels.recurrent.lanes import SAMPLE_BYTES, TRIPS, Lanes, Ties
from aotc.kernels.recurrent.samples import SAMPLES_A_SIDE, signed_samples
from aotc.kernels.tiles import MicroKernel, Tile, TiledKernel
from aotc.ops.cells import ACTIVATION_SCALE, GATE_SCALE, Cell, GruCell, LstmCell
from aotc.ops.fixed_point import Multiplier

_OPERANDS = ("const void *samples", "const int16_t *gates", "const int16_t *recurrent", "const int16_t *state")
_Q15 = 15


class Step(MicroKernel):
    """The base of both cells. Gates are numbered in the order in which they lie."""

    results: ClassVar[tuple[str, ...]]  # the last of its parameters

    def __init__(self, job: Job, tile: "CellTile") -> None:
        self.tile, (gates, _, self.state) = tile, job.node.input_types
        require(self.state.dtype.is_integer, "The operands are integers.")
        self.name, self.units, self.headroom = job.node.op.name, self.state.shape[1], Cell.headroom(gates)

    def generate(self) -> Routine:
        parameters, summary = (*_OPERANDS, *self.results), f"One step of {self.units} units."
        return self.tile.lanes.routine(f"aotc_{self.name}", parameters, summary, self.tile.channels, self._write)

    def _write(self, lanes: Lanes) -> None:
        self.lanes, (self.samples, self.gates, self.recurrent, *others) = lanes, lanes.pointers
        lanes.asm.advance(self.samples, SAMPLES_A_SIDE * SAMPLE_BYTES)
        with lanes.each(self.units):
            self.update(*others)

    def update(self, *pointers: Register) -> None:
        """One trip, given the state and the results."""
        raise NotImplementedError

    def share(self, role: str, pointer: Register, gate: int) -> Register:
        return self.lanes.load(role, pointer, gate * self.units * DType.INT16.size)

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

    def logistic(self, x: Register) -> Register:
        """From a sum of shares to Q15."""
        self.lanes.saturate(x, 16, self.headroom)
        self.lanes.triple(x)
        self.lanes.interpolate(x, self.samples, 9)
        self.lanes.shift_right(x, 10, Ties.AWAY, plus=1 << 14)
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
        self.lanes.interpolate(x, self.samples, 8)
        self.lanes.shift_right(x, 8, Ties.AWAY)
        return x


class LstmStep(Step):
    results = ("void *hidden", "int16_t *next_state")

    def __init__(self, job: Job, tile: "CellTile") -> None:
        self.op = job.sole_op(LstmCell)
        super().__init__(job, tile)
        self.kept, self.added, self.shown = self.op.multipliers(self.state)
        require(self.shown.exponent < 0, "The hidden state's scale is from 2**-29 to 4.")

    def update(self, *pointers: Register) -> None:
        lanes, op, (state, hidden, next_state) = self.lanes, self.op, pointers
        cell = self.times(self.logistic(self.gate_sum("cell", 0)), self.tanh(self.gate_sum("news", 2), self.headroom))
        self._scale(cell, self.added)
        if self.state.scale < ACTIVATION_SCALE:
            lanes.saturate(cell, 16)
        kept = self.times(self.logistic(self.gate_sum("kept", 1)), lanes.load("old", state))
        lanes.add(cell, self._scale(kept, self.kept))
        lanes.asm.release(kept)
        if op.clip is None:
            lanes.saturate(cell, 16)
        else:
            lanes.clamp(cell, -int(op.clip), int(op.clip))
        lanes.store(cell, next_state)

        shift, reach = round(np.log2(self.state.scale / GATE_SCALE)), 2**15 if op.clip is None else op.clip
        shown = self.tanh(cell, shift, may_pass_table=3 * reach * 2**shift >= 2**16)
        self._scale(self.times(shown, self.logistic(self.gate_sum("show", 3))), self.shown)
        if op.zero_point:
            lanes.add_constant(shown, op.zero_point)
        lanes.saturate(shown, 8 * op.dtype.size)
        lanes.store(shown, hidden, op.dtype)

    def _scale(self, x: Register, multiplier: Multiplier) -> Register:
        """With double rounding."""
        if multiplier.mantissa == 1 << 30:
            self.lanes.shift_right(x, 1, Ties.UP)
        else:
            self.lanes.high_product(x, int(multiplier.mantissa))
        self.lanes.shift_right(x, -int(multiplier.exponent), Ties.AWAY)
        return x


class GruStep(Step):
    results = ("int16_t *next_state",)

    def __init__(self, job: Job, tile: "CellTile") -> None:
        self.op = job.sole_op(GruCell)
        super().__init__(job, tile)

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
        lanes.subtract(change := lanes.load("change", state), news)
        lanes.shift_right(self.times(change, update), _Q15, Ties.UP)
        lanes.add(news, change)
        lanes.store(news, next_state)


class TiledCell(TiledKernel):
    lead = 0

    def __init__(self, job: Job, tile: "CellTile") -> None:
        super().__init__(job, tile)
        self.micro = tile.generator(job, tile)

    @property
    def operands(self) -> tuple[Tensor, ...]:
        return (*self.job.node.inputs, *self.job.node.outputs)

    def band_cycles(self, rows: int) -> float:
        trips = -(-self.job.node.inputs[2].shape[1] // self.tile.channels)
        in_c = self.tile.in_c(ROW_INSTRUCTIONS * len(self.operands))
        return rows * (in_c + self.micro.routine.cycles(**{TRIPS: trips}))

    def call(self) -> Call:
        rows = [row_of(index) for index in range(len(self.operands))]
        return call_on_each_row(self.micro.routine, joined(signed_samples()), rows)


@dataclass(frozen=True, kw_only=True)
class CellTile(Tile):
    """Its generator is a `Step`."""

    lanes: type[Lanes]

    def kernels(self) -> Iterator[KernelFactory]:
        yield partial(TiledCell, tile=self)


def recurrent_tiles(lanes: type[Lanes]) -> list[Tile]:
    return [
        CellTile(isa=lanes.isa, generator=step, computes=(op,), channels=width, lanes=lanes)
        for step, op in ((LstmStep, LstmCell), (GruStep, GruCell))
        for width in lanes.widths
    ]
