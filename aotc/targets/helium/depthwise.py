"""Depthwise convolutions, with a channel in each lane."""

from functools import cache, partial

import numpy as np

from aotc.ir import Array
from aotc.kernels.code import Call
from aotc.kernels.contract import Job, require
from aotc.kernels.linear import LinearKernel, LinearLayer
from aotc.ops.linear import Conv
from aotc.targets.assembly import Register
from aotc.targets.helium.builder import WORDS, Routine
from aotc.targets.helium.requantize import EpilogueShape, EpilogueWriter, as_bytes, epilogue_of
from aotc.targets.helium.sweep import Sweep, Walk
from aotc.targets.helium.weights import Packing, WeightReader
from aotc.targets.helium.windows import STRIP_BUDGETS, channel_windows


class Sums:
    """How a tile's sums are kept. An instance emits the code, and the class methods lay out what it reads."""

    lanes: int
    # The tile's lanes that make up each vector of 32-bit sums, in the order in which they are scaled.
    quarters: tuple[slice, ...]

    def __init__(self, sweep: Sweep, writer: EpilogueWriter) -> None:
        self.sweep, self.asm, self.epilogue = sweep, sweep.asm, writer

    @classmethod
    def check(cls, layer: LinearLayer) -> None:
        """Raises `NotApplicableError` unless the sums will be exact."""

    @classmethod
    def initial(cls, bias: Array, taps: int) -> list[Array]:
        """What `start` reads, as bytes `[tile, :]`, for `bias[tile, lane]`."""
        raise NotImplementedError

    def start(self) -> None:
        raise NotImplementedError

    def add(self, tap: int, inputs: Register, weights: Register) -> None:
        """Releases both vectors. After an even number of taps, the same registers are in use as before them."""
        raise NotImplementedError

    def finish(self) -> Register:
        """The results, ready to store."""
        raise NotImplementedError

    def _load(self, role: str) -> Register:
        self.asm.load(WORDS, self.sweep.constants, vector := self.asm.vector(role))
        return vector


class WordSums(Sums):
    """Eight channels, whose even and odd lanes are multiplied into two vectors of words."""

    lanes, quarters = 8, (slice(0, None, 2), slice(1, None, 2))

    @classmethod
    def initial(cls, bias: Array, taps: int) -> list[Array]:
        return [as_bytes(bias[:, quarter], np.int32) for quarter in cls.quarters]

    def start(self) -> None:
        self.totals = self._load("even_sums"), self._load("odd_sums")

    def add(self, tap: int, inputs: Register, weights: Register) -> None:
        asm = self.asm
        for side, total in zip("bt", self.totals, strict=True):
            with asm.scope():
                asm(f"vmull{side}.s16", products := asm.vector("products"), inputs, weights)
                asm("vadd.i32", total, total, products)
        asm.release(inputs, weights)

    def finish(self) -> Register:
        for total in self.totals:
            self.epilogue.scale(total)
        self.epilogue.to_elements(*self.totals)
        return self.totals[0]


class HalfwordSums(Sums):
    """Sixteen channels in 16-bit lanes, each summed twice: exactly but modulo 2**16, and coarsely in larger units.

    While the coarse sum is off by less than 2**15, the two give the whole sum. Products are added in pairs first. The
    even lanes pair taps 0 and 1, and the odd lanes 1 and 2, so that only one vector of products is ever waiting.
    """

    lanes, quarters = 16, tuple(slice(first, None, 4) for first in (0, 2, 1, 3))

    def __init__(self, sweep: Sweep, writer: EpilogueWriter) -> None:
        super().__init__(sweep, writer)
        unit = self.unit(sweep.walk.taps)
        self.to_units = self.asm.constant("to_units", 2**15 // unit)
        self.from_units = self.asm.constant("unit", unit)
        self.less_units = self.asm.constant("minus_unit", -unit & 0xFFFF)

    @staticmethod
    def unit(taps: int) -> int:
        """The largest power of two for which the roundings of the bias and all pairs add up to under 2**15."""
        return 2**16 >> (taps // 2 + 2).bit_length()

    @classmethod
    def check(cls, layer: LinearLayer) -> None:
        are_bytes = layer.input.type.dtype.size == 1 and np.abs(layer.weights).max() < 128
        require(are_bytes, "Two products fit 16 bits.")
        reach = np.abs(layer.folded_bias.astype(np.int64)) + 128 * np.abs(layer.matrix).sum(axis=1)
        unit = cls.unit(layer.geometry.taps)
        require(unit > 1 and reach.max() + 2**15 <= (2**15 - 1) * unit, "A coarse sum fits 16 bits.")

    @classmethod
    def initial(cls, bias: Array, taps: int) -> list[Array]:
        coarse = (bias + cls.unit(taps) // 2) // cls.unit(taps)
        return [as_bytes(each[:, parity::2], np.int16) for parity in (0, 1) for each in (bias, coarse)]

    def start(self) -> None:
        self.halves = [(self._load(f"{name}_exact"), self._load(f"{name}_coarse")) for name in ("even", "odd")]
        self.waiting, self.spare = self.asm.vector("products"), self.asm.vector("products")

    def add(self, tap: int, inputs: Register, weights: Register) -> None:
        asm, opening, closing = self.asm, tap % 2, 1 - tap % 2
        asm(f"vmull{'bt'[closing]}.s8", self.spare if tap else self.waiting, inputs, weights)
        if tap:
            asm("vadd.i16", self.waiting, self.waiting, self.spare)
        asm(f"vmull{'bt'[opening]}.s8", self.spare, inputs, weights)
        self._accumulate(closing)
        self.waiting, self.spare = self.spare, self.waiting
        asm.release(inputs, weights)

    def finish(self) -> Register:
        self._accumulate((self.sweep.walk.taps - 1) % 2)
        self.asm.release(self.waiting, self.spare)
        even, odd = (self._halfwords(*half) for half in self.halves)
        self.epilogue.to_bytes(even, odd)
        return even

    def _accumulate(self, parity: int) -> None:
        exact, coarse = self.halves[parity]
        self.asm("vadd.i16", exact, exact, self.waiting)
        self.asm("vqrdmlah.s16", coarse, self.waiting, self.to_units)

    def _halfwords(self, exact: Register, coarse: Register) -> Register:
        asm, sums = self.asm, []
        asm("vmla.s16", exact, coarse, self.less_units, note="what the coarse sum is off by")
        for side in "bt":
            sums.append(asm.vector("sums"))
            with asm.scope():
                asm(f"vmovl{side}.s16", units := asm.vector("units"), coarse)
                asm(f"vmovl{side}.s16", sums[-1], exact)
                asm("vmla.s32", sums[-1], units, self.from_units)
        asm.release(exact, coarse)
        for each in sums:
            self.epilogue.scale(each)
        self.epilogue.to_halfwords(*sums)
        asm.release(sums[1])
        return sums[0]


_SUMS: dict[int, type[Sums]] = {kind.lanes: kind for kind in (HalfwordSums, WordSums)}


@cache
def depthwise_routine(walk: Walk, epilogue_shape: EpilogueShape, packing: Packing, lanes: int) -> Routine:
    summary = f"Sums {walk.taps} taps for each of a pixel's {walk.channels} channels, {lanes} at a time."
    sweep = Sweep("aotc_depthwise", summary, walk, lanes, walk.has_many_taps)
    asm = sweep.asm
    sums = _SUMS[lanes](sweep, EpilogueWriter(asm, epilogue_shape, sweep.constants))
    reader = WeightReader(asm, sweep.constants, packing, lanes)
    with sweep.pixels(), sweep.tiles(window_step=lanes):
        sums.start()
        for tap in sweep.taps():
            sweep.load_tap(tap, inputs := asm.vector("inputs"))
            reader.load(weights := asm.vector("weights"), tap)
            sums.add(tap, inputs, weights)
        reader.finish(walk.taps)
        sweep.store(sums.finish())
    return asm.finish()


class HeliumDepthwise(LinearKernel):
    computes = (Conv,)
    lead = 0

    def __init__(self, job: Job, lanes: int, strip_budget: int | None) -> None:
        """Without a budget for strips, it reads windows where they are."""
        super().__init__(job)
        layer, self.epilogue, self.sums = self.layer, job.shared(epilogue_of), _SUMS[lanes]
        require(layer.is_depthwise, "The layer is depthwise.")
        require(layer.input.type.dtype is layer.output.type.dtype, "The input and output are of one type.")
        self.sums.check(layer)
        x, self.packing = layer.input.type, Packing.of(layer)
        self.windows = channel_windows(self.geometry, lanes, x.dtype.size, x.zero_point, strip_budget)
        self.scratch_bytes = self.windows.scratch_bytes
        self.epilogue_shape = self.epilogue.shape(may_be_scalar=False)

    @property
    def routine(self) -> Routine:
        return depthwise_routine(self.windows.walk, self.epilogue_shape, self.packing, self.sums.lanes)

    def cycles(self, rows: int) -> float:
        return self.windows.cycles(rows, self.routine)

    def emit(self) -> Call:
        layer, filters = self.layer, self.windows.walk.tiles(self.sums.lanes)
        initial = self.sums.initial(layer.folded_bias.astype(np.int64)[filters], self.geometry.taps)
        weights = self.windows.in_tap_order(layer.weights)[filters, :, 0]
        scales = [
            part
            for quarter in self.sums.quarters
            for part in self.epilogue.lanes(self.epilogue_shape, filters[:, quarter])
        ]
        tiles = np.hstack([*initial, *self.packing.pack(list(np.moveaxis(weights, 2, 0))), *scales])
        return self.windows.call(
            self.routine, np.concatenate([self.epilogue.header(self.epilogue_shape), tiles.ravel()])
        )


KERNELS = [
    partial(HeliumDepthwise, lanes=lanes, strip_budget=budget) for lanes in _SUMS for budget in (None, *STRIP_BUDGETS)
]
