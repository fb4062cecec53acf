"""Depthwise convolutions, with a channel in each lane."""

from functools import cache, partial

import numpy as np

from aotc.asm import Register, Routine
from aotc.asm.helium import HELIUM, LOAD_WORDS, vector
from aotc.ir import Array, DType
from aotc.kernels.contract import Job, require
from aotc.kernels.depthwise.tiles import DepthwiseTile
from aotc.kernels.linear import LinearLayer
from aotc.kernels.linear_tiles import LinearMicroKernel, LinearTile, WeightFormat
from aotc.kernels.packing import as_bytes, joined
from aotc.kernels.windows import RowList, Windows
from aotc.targets.helium.mover import COPIED
from aotc.targets.helium.requantize import EpilogueWriter, Form, epilogue_of
from aotc.targets.helium.sweep import Sweep, Walk
from aotc.targets.helium.weights import WeightReader, pack_vectors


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
        self.asm.stream(LOAD_WORDS, values := vector(self.asm, role), self.sweep.constants)
        return values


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
                asm(f"vmull{side}.s16", products := vector(asm, "products"), inputs, weights)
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
        require(layer.weights.min() > -128, "Two products fit 16 bits.")
        reach = np.abs(layer.folded_bias.astype(np.int64)) + 128 * np.abs(layer.matrix).sum(axis=1)
        unit = cls.unit(layer.geometry.taps)
        require(unit > 1 and reach.max() + 2**15 <= (2**15 - 1) * unit, "A coarse sum fits 16 bits.")

    @classmethod
    def initial(cls, bias: Array, taps: int) -> list[Array]:
        coarse = (bias + cls.unit(taps) // 2) // cls.unit(taps)
        return [as_bytes(each[:, parity::2], np.int16) for parity in (0, 1) for each in (bias, coarse)]

    def start(self) -> None:
        self.halves = [(self._load(f"{name}_exact"), self._load(f"{name}_coarse")) for name in ("even", "odd")]
        self.waiting, self.spare = vector(self.asm, "products"), vector(self.asm, "products")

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
            sums.append(vector(asm, "sums"))
            with asm.scope():
                asm(f"vmovl{side}.s16", units := vector(asm, "units"), coarse)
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
def _routine(walk: Walk, form: Form, stored: WeightFormat, lanes: int) -> Routine:
    summary = f"Sums {walk.taps} taps for each of a pixel's {walk.channels} channels, {lanes} at a time."
    sweep = Sweep("aotc_depthwise", summary, walk, lanes, walk.has_many_taps)
    asm = sweep.asm
    sums = _SUMS[lanes](sweep, EpilogueWriter(asm, form, sweep.constants))
    reader = WeightReader(asm, sweep.constants, stored, lanes)
    with sweep.pixels(), sweep.tiles(window_step=lanes):
        sums.start()
        for tap in sweep.taps():
            sweep.load_tap(tap, inputs := vector(asm, "inputs"))
            reader.load(weights := vector(asm, "weights"), tap)
            sums.add(tap, inputs, weights)
        reader.finish(walk.taps)
        sweep.store(sums.finish())
    return asm.finish()


class HeliumDepthwise(LinearMicroKernel):
    def __init__(self, job: Job, tile: LinearTile, windows: Windows) -> None:
        super().__init__(job, tile, windows)
        self.walk, self.sums, self.epilogue = Walk.of(windows), _SUMS[tile.channels], job.shared(epilogue_of)
        self.sums.check(self.layer)
        self.form = self.epilogue.form(may_be_scalar=False)
        has_offsets = self.weight_format is WeightFormat.OFFSET_BYTES
        self.stored = WeightFormat.HALFWORDS if has_offsets else self.weight_format

    def generate(self) -> Routine:
        return _routine(self.walk, self.form, self.stored, self.sums.lanes)

    def constants(self, filters: Array) -> Array:
        tiles = filters[self.walk.tiles(self.sums.lanes)]
        parts = [
            *self.sums.initial(self.layer.folded_bias.astype(np.int64)[tiles], self.geometry.taps),
            *pack_vectors(list(np.moveaxis(self.matrix[tiles], 2, 0)), self.stored),
            *(part for quarter in self.sums.quarters for part in self.epilogue.lanes(self.form, tiles[:, quarter])),
        ]
        return joined(self.epilogue.header(self.form), np.hstack(parts))


_tile = partial(DepthwiseTile, isa=HELIUM, generator=HeliumDepthwise, windows=(RowList, *COPIED), is_specialised=True)
TILES = [
    _tile(channels=HalfwordSums.lanes, weights=(WeightFormat.NIBBLES, WeightFormat.BYTES)),
    _tile(channels=WordSums.lanes, activations=(DType.INT8, DType.INT16), weights=tuple(WeightFormat)),
]
