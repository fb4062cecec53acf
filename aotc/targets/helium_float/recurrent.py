"""Recurrent cells and SVDF in float, four units at a time. An activation is one gather and a short series."""

import numpy as np

from aotc.asm import Register, indexed
from aotc.asm.helium import HELIUM_FLOAT
from aotc.ir import Array, DType
from aotc.kernels.recurrent.cells import Step
from aotc.kernels.recurrent.samples import TANH_END, TANH_SAMPLES_PER_UNIT, tanh_samples
from aotc.kernels.recurrent.svdf import TimeFilter
from aotc.kernels.recurrent.tiles import LaneTile
from aotc.ops.cells import GruCell, LstmCell
from aotc.ops.recurrent import Svdf
from aotc.targets.helium.recurrent import VectorLanes

_ROUNDER = 2**23 / TANH_SAMPLES_PER_UNIT  # a sum with it has the nearest sample's index in its low bits


def _bits(real: float) -> int:
    return int(np.float32(real).view(np.int32))


class FloatLanes(VectorLanes):
    isa = HELIUM_FLOAT

    def add(self, x: Register, y: Register) -> None:
        self.asm("vadd.f32", x, x, y)

    def subtract(self, x: Register, y: Register) -> None:
        self.asm("vsub.f32", x, x, y)

    def multiply(self, x: Register, y: Register) -> None:
        self.asm("vmul.f32", x, x, y)

    def add_product(self, total: Register, x: Register, y: Register) -> None:
        self.asm("vfma.f32", total, x, y)

    def clip(self, x: Register, bound: float) -> None:
        self._with_uniform("vmaxnm.f32", x, _bits(-bound))
        self._with_uniform("vminnm.f32", x, _bits(bound))

    def logistic(self, x: Register, samples: Register) -> Register:
        self._with_scalar("vmul.f32", x, x, _bits(0.5))
        y = self.tanh(x, samples)
        self._with_scalar("vadd.f32", y, y, _bits(1))
        self._with_scalar("vmul.f32", y, y, _bits(0.5))
        return y

    def tanh(self, x: Register, samples: Register) -> Register:
        """In a new register, releasing `x`. If the nearest sample t lies e beyond the magnitude, that has the result

        t + (t*t - 1) * e * (1 + e * (t + e * (t*t - 1/3)))
        """
        asm, t = self.asm, self.take(x.role)
        with asm.scope():
            magnitude, e, square = map(self.take, ("magnitude", "distance", "square"))
            asm.emit([("vshl.i32", magnitude, x, 1), ("vshr.u32", magnitude, magnitude, 1), ("vshr.u32", x, x, 31)])
            self._with_uniform("vmin.s32", magnitude, _bits(TANH_END))  # as an integer, so that a NaN is limited too
            self._with_scalar("vadd.f32", e, magnitude, _bits(_ROUNDER))
            self._with_scalar("vsub.i32", index := square, e, _bits(_ROUNDER))
            asm("vldrw.u32.gather", t, indexed(samples, index, "uxtw #2"))
            self._with_scalar("vsub.f32", e, e, _bits(_ROUNDER))
            self.subtract(e, magnitude)
            asm("vmul.f32", square, t, t)
            self._with_scalar("vsub.f32", series := asm.reuse(magnitude, "series"), square, _bits(1 / 3))
            self.multiply(series, e)
            self.add(series, t)
            self._with_scalar("vfmas.f32", series, e, _bits(1))
            self._with_scalar("vsub.f32", square, square, _bits(1))
            self.multiply(square, e)
            self.add_product(t, square, series)
        asm("vsli.32", t, x, 31, note="the sign")
        asm.release(x)
        return t


class _FloatStep(Step):
    lanes: FloatLanes

    def constants(self) -> Array:
        return tanh_samples()

    def logistic(self, role: str, gate: int) -> Register:
        return self.lanes.logistic(self.gate_sum(role, gate), self.samples)

    def tanh(self, x: Register) -> Register:
        return self.lanes.tanh(x, self.samples)


class FloatLstmStep(_FloatStep):
    op: LstmCell

    def update(self, *pointers: Register) -> None:
        lanes, op, (state, hidden, next_state) = self.lanes, self.op, pointers
        cell = self.times(self.logistic("cell", 0), self.tanh(self.gate_sum("news", 2)))
        with lanes.asm.scope():
            lanes.add_product(cell, self.logistic("keep", 1), self.share("old", state))
        if op.clip is not None:
            lanes.clip(cell, op.clip)
        lanes.store(cell, next_state, self.dtype)
        lanes.store(self.times(self.tanh(cell), self.logistic("show", 3)), hidden, self.dtype)


class FloatGruStep(_FloatStep):
    op: GruCell

    def update(self, *pointers: Register) -> None:
        lanes, last, (state, next_state) = self.lanes, self.op.gate_count - 1, pointers
        news = self.share("news", self.recurrent, last)
        news = self.times(news, self.logistic("reset", 1)) if self.op.resets else news
        news, update = self.tanh(self.add_share(news, self.gates, last)), self.logistic("update", 0)
        lanes.subtract(change := self.share("change", state), news)
        lanes.add_product(news, update, change)
        lanes.store(news, next_state, self.dtype)


TILES = [
    tile
    for generator, op in ((FloatLstmStep, LstmCell), (FloatGruStep, GruCell), (TimeFilter, Svdf))
    for tile in LaneTile.each(FloatLanes, generator, op, DType.FLOAT32)
]
