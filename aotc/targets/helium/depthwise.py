"""Depthwise convolutions, with a channel in each lane."""

from collections.abc import Iterator
from functools import cache, partial

import numpy as np

from aotc.asm import Function, Register, Routine
from aotc.asm.helium import HELIUM, LOAD_WORDS, vector
from aotc.ir import Array, DType
from aotc.kernels.contract import Job, require
from aotc.kernels.depthwise.tiles import DepthwiseTile
from aotc.kernels.linear import LinearLayer
from aotc.kernels.linear_tiles import LinearTile, WeightFormat
from aotc.kernels.packing import as_bytes, joined
from aotc.kernels.windows import RowList, Windows
from aotc.targets.helium.mover import COPIED, MOVER
from aotc.targets.helium.requantize import EpilogueWriter, Form, cheapest_epilogue_of, epilogue_of
from aotc.targets.helium.row_sweep import RowSweep, RowWalk
from aotc.targets.helium.sweep import Sweep, Walk, WovenMicroKernel
from aotc.targets.helium.weights import WeightReader, pack_vectors

_Vectors = Iterator[tuple[int, Register, Register]]  # a tap, its inputs and its weights
_LEADING_TAPS = 5  # after which every sum has its register


class Sums:
    """How a tile's sums are kept. An instance emits the code, and the class methods lay out what it reads."""

    lanes: int
    # The tile's lanes that make up each vector of 32-bit sums, in the order in which they are scaled.
    quarters: tuple[slice, ...]

    def __init__(self, asm: Function, writer: EpilogueWriter) -> None:
        self.asm, self.epilogue = asm, writer

    @classmethod
    def check(cls, layer: LinearLayer) -> None:
        """Raises `NotApplicableError` unless the sums will be exact."""

    @classmethod
    def lay_out(cls, weights: list[Array], biases: list[Array], scales: list[list[Array]]) -> list[Array]:
        """In the order of reading. The biases and what scales the sums are by quarters."""
        raise NotImplementedError

    def compute(self, vectors: _Vectors) -> Register:
        """The results, ready to store. It releases each tap's vectors, and ends two taps with the same registers."""
        raise NotImplementedError


class WordSums(Sums):
    """Eight channels, whose even and odd lanes are multiplied into two vectors of words."""

    lanes, quarters = 8, (slice(0, None, 2), slice(1, None, 2))

    @classmethod
    def lay_out(cls, weights: list[Array], biases: list[Array], scales: list[list[Array]]) -> list[Array]:
        return [*biases, *weights, *scales[0], *scales[1]]

    def compute(self, vectors: _Vectors) -> Register:
        asm, totals = self.asm, [vector(self.asm, f"{name}_sums") for name in ("even", "odd")]
        for total in totals:
            asm.stream(LOAD_WORDS, total, self.epilogue.constants)
        for _, inputs, weights in vectors:
            for side, total in zip("bt", totals, strict=True):
                with asm.scope():
                    asm(f"vmull{side}.s16", products := vector(asm, "products"), inputs, weights)
                    asm("vadd.i32", total, total, products)
            asm.release(inputs, weights)
        for total in totals:
            self.epilogue.scale(total)
        self.epilogue.to_elements(*totals)
        return totals[0]


class HalfwordSums(Sums):
    """Sixteen channels in 16-bit lanes, each summed twice: exactly but modulo 2**16, and coarsely in larger units.

    While the coarse sum is off by less than 2**15, the two give the whole sum, so it can do without its first term.
    Products are added in pairs first. The even lanes pair taps 0 and 1, and the odd lanes 1 and 2, so that only one
    vector of products is ever waiting.
    """

    lanes, quarters = 16, tuple(slice(first, None, 4) for first in (0, 2, 1, 3))
    UNITS = (32, 64)  # the least and the greatest

    def __init__(self, asm: Function, writer: EpilogueWriter) -> None:
        super().__init__(asm, writer)
        # What scales the sums under a line also takes a halfword to units, which saves a register.
        self.unit_bits = 15 - writer.form.scale_bits if writer.form.is_line else self.UNITS[0].bit_length() - 1
        self.to_units = writer.scalars.get("scale") or asm.constant("to_units", 2**15 >> self.unit_bits)
        self.less_units = asm.constant("minus_unit", -1 << self.unit_bits & 0xFFFF)
        self.exact, self.coarse = dict[int, Register](), dict[int, Register]()  # by the parity of the lanes

    @classmethod
    def check(cls, layer: LinearLayer) -> None:
        require(layer.weights.min() > -128, "Two products fit 16 bits.")
        reach, roundings = 128 * np.abs(layer.matrix.astype(np.int64)), (layer.geometry.taps // 2 + 1) / 2
        require(reach.sum(axis=1).max() / cls.UNITS[0] + roundings < 2**15, "A coarse sum fits 16 bits.")
        error = reach[:, :2].sum(axis=1).max() + roundings * cls.UNITS[1]
        require(error < 2**15, "A coarse sum is off by less than 16 bits can tell.")

    @classmethod
    def lay_out(cls, weights: list[Array], biases: list[Array], scales: list[list[Array]]) -> list[Array]:
        return [*weights, *biases[:2], *scales[0], *scales[1], *biases[2:], *scales[2], *scales[3]]

    def compute(self, vectors: _Vectors) -> Register:
        asm, waiting, opening = self.asm, vector(self.asm, "products"), 0
        for tap, inputs, weights in vectors:
            opening, closing = tap % 2, 1 - tap % 2
            asm(f"vmull{'bt'[closing]}.s8", products := vector(asm, "products"), inputs, weights)
            if tap:
                asm("vadd.i16", products, products, waiting)
            asm(f"vmull{'bt'[opening]}.s8", waiting, inputs, weights)
            asm.release(inputs, weights)
            self._accumulate(closing, products)
        self._accumulate(opening, waiting)
        even, odd = self._halfwords(0), self._halfwords(1)
        self.epilogue.to_bytes(even, odd)
        return even

    def _accumulate(self, parity: int, products: Register) -> None:
        asm, name = self.asm, ("even", "odd")[parity]
        if parity not in self.exact:
            self.exact[parity] = asm.reuse(products, f"{name}_exact")
            return
        asm("vadd.i16", self.exact[parity], self.exact[parity], products)
        if parity in self.coarse:
            asm("vqrdmlah.s16", self.coarse[parity], products, self.to_units)
            asm.release(products)
        else:
            self.coarse[parity] = asm.reuse(products, f"{name}_coarse")
            asm("vrshr.s16", self.coarse[parity], products, self.unit_bits)

    def _halfwords(self, parity: int) -> Register:
        asm, exact, coarse, sums = self.asm, self.exact[parity], self.coarse.get(parity), []
        if coarse:
            asm("vmla.s16", exact, coarse, self.less_units, note="what the coarse sum is off by")
        for side in "bt":
            asm(f"vmovl{side}.s16", rest := vector(asm, "sums"), exact)
            sums += self.epilogue.biased(rest)
            if coarse:
                with asm.scope():
                    bits = self.unit_bits + self.epilogue.form.scale_bits
                    asm(f"vshll{side}.s16", units := vector(asm, "units"), coarse, bits)
                    asm("vadd.i32", sums[-1], sums[-1], units)
        asm.release(*filter(None, (exact, coarse)))
        for each in sums:
            self.epilogue.scale(each)
        self.epilogue.to_halfwords(*sums)
        asm.release(sums[1])
        return sums[0]


_SUMS: dict[int, type[Sums]] = {kind.lanes: kind for kind in (HalfwordSums, WordSums)}


@cache
def _routine(walk: Walk | RowWalk, form: Form, stored: WeightFormat, lanes: int) -> Routine:
    name = "aotc_depthwise", f"Sums {walk.taps} taps for each of a pixel's {walk.channels} channels, {lanes} at a time."
    sweep = RowSweep(*name, walk) if isinstance(walk, RowWalk) else Sweep(*name, walk, lanes, walk.has_many_taps)
    asm = sweep.asm
    sums = _SUMS[lanes](asm, EpilogueWriter(asm, form, sweep.constants))
    reader = WeightReader(asm, sweep.constants, stored, lanes)

    def vectors() -> _Vectors:
        for tap in sweep.taps(_LEADING_TAPS):
            sweep.load_tap(tap, inputs := vector(asm, "inputs"))
            reader.load(weights := vector(asm, "weights"), tap)
            yield tap, inputs, weights
        reader.finish(walk.taps)

    with sweep.pixels(), sweep.tiles(window_step=lanes):
        sweep.store(sums.compute(vectors()))
    return asm.finish(is_in_order=True)


class HeliumDepthwise(WovenMicroKernel):
    def __init__(self, job: Job, tile: LinearTile, windows: Windows) -> None:
        super().__init__(job, tile, windows)
        self.sums = _SUMS[tile.channels]
        self.sums.check(self.layer)
        is_wide = self.sums is HalfwordSums
        self.epilogue = job.shared(cheapest_epilogue_of) if is_wide else job.shared(epilogue_of)
        self.form = self.epilogue.form(may_be_scalar=False)
        scalars = 2 if self.form.is_line else 4
        self.walk = (is_wide and RowWalk.of(windows, scalars)) or Walk.of(windows)
        has_offsets = self.weight_format is WeightFormat.OFFSET_BYTES
        self.stored = WeightFormat.HALFWORDS if has_offsets else self.weight_format

    def draft(self) -> Routine:
        return _routine(self.walk, self.form, self.stored, self.sums.lanes)

    def constants(self, filters: Array) -> Array:
        tiles, biases = filters[self.walk.tiles(self.sums.lanes)], self.epilogue.biases(self.layer.folded_bias)
        quarters = [tiles[:, quarter] for quarter in self.sums.quarters]
        parts = self.sums.lay_out(
            pack_vectors(list(np.moveaxis(self.matrix[tiles], 2, 0)), self.stored),
            [as_bytes(biases[each], np.int32) for each in quarters],
            [self.epilogue.lanes(self.form, each) for each in quarters],
        )
        padding = np.full(self.walk.padding_bytes, self.layer.input.type.zero_point).astype(np.int8)
        return joined(self.epilogue.header(self.form), padding, np.hstack(parts))


_WINDOWS = partial(RowList, mover=MOVER), *COPIED
_tile = partial(DepthwiseTile, isa=HELIUM, generator=HeliumDepthwise, windows=_WINDOWS, is_specialised=True)
TILES = [
    _tile(channels=HalfwordSums.lanes, weights=(WeightFormat.NIBBLES, WeightFormat.BYTES)),
    _tile(channels=WordSums.lanes, activations=(DType.INT8, DType.INT16), weights=tuple(WeightFormat)),
]
