"""A matrix product that puts two pixels in the halves of a word, so that one `mul` gives two products.

The weights of each run of taps have magnitudes that add up to at most 255, so the run's sums fit their halves.
After each run the word is added to `whole`, and its upper half to `upper`. The lower pixel's sum is then
`whole - (upper << 16)`, modulo 2**32. Weights that would overfill a run are taken out, and applied one by one.
"""

import itertools
import math
from collections.abc import Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from aotc.ir import Array
from aotc.kernels.code import Definition
from aotc.kernels.contract import Job, require
from aotc.kernels.linear import pad_to_multiple
from aotc.kernels.streamed.base import SHORT_RUN_MAGNITUDE, TileParams
from aotc.kernels.streamed.matrix import MICRO_PARAMETERS, OUT, PATCH, PIXEL_BYTES, StreamedMatrix
from aotc.targets.assembly import Label, Register
from aotc.targets.riscv import SP, ZERO, Routine, at
from aotc.targets.rv32im.moving import ScalarMover
from aotc.targets.rv32im.scaling import Finisher, Scaling, exact_scaling

FILTERS, PAIRS = 2, 2
PIXELS = 2 * PAIRS
_TAP_BYTES = 4 * PAIRS  # in the workspace
_PACKED_TAPS = 4  # in the body of the packing loop
_LONGEST_GAP = 255


def split_outliers(matrix: Array, run: int) -> tuple[Array, Array]:
    """Weights whose runs all fit, and the sparse rest. The rows must be whole runs."""
    runs = matrix.reshape(-1, run).copy()
    while (overfull := np.flatnonzero(np.abs(runs).sum(axis=1) > SHORT_RUN_MAGNITUDE)).size:
        runs[overfull, np.abs(runs[overfull]).argmax(axis=1)] = 0
    kept = runs.reshape(matrix.shape)
    return kept, matrix - kept


def outlier_bytes(outliers: Array) -> list[int]:
    """For each, the taps since the one before and the weight. Zero ends the list."""
    listed: list[int] = []
    previous = -1
    for tap in np.flatnonzero(outliers).tolist():
        fillers, gap = divmod(tap - previous - 1, _LONGEST_GAP)
        listed += [_LONGEST_GAP, 0] * fillers + [gap + 1, int(outliers[tap])]
        previous = tap
    return [*listed, 0]


class PairedMatrix(StreamedMatrix):
    mover = ScalarMover()

    def __init__(self, job: Job, run: int) -> None:
        self.run = run
        super().__init__(job, PIXELS)
        require(self.length > run // 2, "A patch is more than half a run.")
        self.scaling = job.shared(exact_scaling)
        self.unrolled = math.gcd(self.padded_length, 16)
        if self.layer.groups == 1:
            self.lead = 0  # a tile is packed before any of it is written

    @property
    def padded_length(self) -> int:
        return self.length + -self.length % max(self.run, _PACKED_TAPS)

    @property
    def workspace_bytes(self) -> int:
        return self.padded_length * _TAP_BYTES

    @cached_property
    def split(self) -> tuple[Array, Array]:
        return split_outliers(pad_to_multiple(self.matrix, self.padded_length, axis=1), self.run)

    @cached_property
    def outliers_per_pass(self) -> float:
        return np.count_nonzero(self.split[1]) / self.layer.groups

    def tile_cycles(self) -> float:
        per_tap = FILTERS + PAIRS + FILTERS * PAIRS * (2 + 3 / self.run) + 5 / self.unrolled
        block = 26 + self.padded_length * per_tap + FILTERS * (16 + PIXELS * self.scaling.cycles)
        return 25 + 12 * self.length + math.ceil(self.filters / FILTERS) * block + 22 * self.outliers_per_pass

    def tile_parameters(self) -> TileParams:
        return self.scaling.tile_parameters(self.length, self.filters)

    def pack(self, filters: Array) -> tuple[Array, Array]:
        kept, outliers = (pad_to_multiple(each[filters], FILTERS) for each in self.split)
        shifts, multipliers = (pad_to_multiple(each, FILTERS) for each in self.scaling.channel_constants(filters))
        pieces: list[Array | list[int]] = []
        for start in range(0, len(kept), FILTERS):
            block = slice(start, start + FILTERS)
            pieces += [kept[block].T.ravel(), *map(outlier_bytes, outliers[block]), shifts[block].ravel()]
        bias = pad_to_multiple(self.layer.folded_bias[filters], FILTERS)
        return np.concatenate(pieces), np.column_stack([bias, multipliers])

    def micro_kernel(self) -> Definition:
        return _Writer(self.run, self.unrolled, self.scaling).write()


class _Sums(NamedTuple):
    """Of one filter and one pair of pixels."""

    whole: Register
    upper: Register


class _Writer:
    def __init__(self, run: int, unrolled: int, scaling: Scaling) -> None:
        self.run, self.unrolled, self.scaling = run, unrolled, scaling
        self.words_per_filter = 1 if scaling.stairs.is_per_tensor else 2
        summary = f"Tiles of {FILTERS} filters by {PAIRS} pairs of pixels, in runs of {run} taps."
        self.asm = Routine("aotc_paired_product", MICRO_PARAMETERS, summary)
        self.parameters, self.bytes, self.words, self.pixel, self.pixels_end, self.packed = self.asm.arguments

    def write(self) -> Definition:
        asm = self.asm
        rewind, end_slot = asm.park(self.bytes, self.words), at(SP, asm.local())
        asm("sw", self.pixels_end, end_slot)
        asm.release(self.pixels_end)
        self.packed_end = self._packed_end()
        self.half = asm.constant("half", 1 << 15)
        with asm.loop() as top:
            with asm.scope():
                self._pack_tile()
            rewind()
            with asm.scope():
                self._all_filters()
            pixels_end = asm.load("pixels_end", end_slot)
            asm.advance(self.pixel, PIXELS * PIXEL_BYTES)
            asm("bne", self.pixel, pixels_end, top)
        return asm.definition([TileParams.definition()])

    def _field(self, name: str) -> Register:
        return self.asm.load(name, at(self.parameters, TileParams.offset_of(name)))

    def _packed_end(self) -> Register:
        """Taps that round the length up have zero weights, so what they hold does not matter."""
        asm, multiple = self.asm, max(self.run, _PACKED_TAPS)
        end = asm.reuse(self._field("length"), "packed_end")
        asm("addi", end, end, multiple - 1)
        asm("andi", end, end, -multiple)
        asm("slli", end, end, _TAP_BYTES.bit_length() - 1)
        asm("add", end, end, self.packed)
        return end

    def _pack_tile(self) -> None:
        asm, length = self.asm, self._field("length")
        patches = [asm.load(f"patch{i}", at(self.pixel, i * PIXEL_BYTES + PATCH)) for i in range(PIXELS)]
        to, stop = asm.take("to"), asm.take("stop")
        asm("mv", to, self.packed)
        for taps, mask in ((_PACKED_TAPS, -_PACKED_TAPS), (1, _PACKED_TAPS - 1)):
            asm("andi", stop, length, mask)
            with asm.skipped_if("beqz", stop):
                asm("add", stop, stop, patches[0])
                with asm.until(patches[0], stop):
                    self._pack_taps(patches, to, taps)

    def _pack_taps(self, patches: Sequence[Register], to: Register, taps: int) -> None:
        asm = self.asm
        values = asm.take_many("value", PIXELS)
        for tap in range(taps):
            for value, patch in zip(values, patches, strict=True):
                asm("lb", value, at(patch, tap))
            for pair, (lower, upper) in enumerate(zip(values[::2], values[1::2], strict=True)):
                asm("slli", upper, upper, 16)
                asm("add", lower, lower, upper)
                asm("sw", lower, at(to, tap * _TAP_BYTES + 4 * pair))
        for patch in patches:
            asm.advance(patch, taps)
        asm.advance(to, taps * _TAP_BYTES)

    def _all_filters(self) -> None:
        asm = self.asm
        channel = asm.constant("channel", 0)
        with asm.loop() as top:
            sums = [self._start(index) for index in range(FILTERS)]
            with asm.scope():
                self._multiply(sums)
            for of_filter in sums:
                with asm.scope():
                    self._apply_outliers(of_filter)
            self._finish(sums, channel, top)

    def _start(self, index: int) -> list[_Sums]:
        """Both pixels' sums begin at the bias."""
        asm = self.asm
        first, *others = sums = [
            _Sums(asm.take(f"whole{index}{i}"), asm.take(f"upper{index}{i}")) for i in range(PAIRS)
        ]
        asm("lw", first.upper, at(self.words, 4 * self.words_per_filter * index))
        for other in others:
            asm("lw", other.upper, at(self.words, 4 * self.words_per_filter * index))
        asm("slli", first.whole, first.upper, 16)
        asm("add", first.whole, first.whole, first.upper)
        for other in others:
            asm("mv", other.whole, first.whole)
        return sums

    def _multiply(self, sums: Sequence[Sequence[_Sums]]) -> None:
        asm = self.asm
        taps = asm.take("taps")
        asm("mv", taps, self.packed)
        with asm.until(taps, self.packed_end):
            runs = [asm.take_many(f"run{index}", PAIRS) for index in range(FILTERS)]
            for tap in range(self.unrolled):
                with asm.scope():
                    self._multiply_tap(runs, taps, tap)
                if (tap + 1) % self.run == 0:
                    for run, of_filter in zip(runs, sums, strict=True):
                        self._flush(run, of_filter)
            asm.advance(taps, self.unrolled * _TAP_BYTES)
            asm.advance(self.bytes, self.unrolled * FILTERS)

    def _multiply_tap(self, runs: Sequence[Sequence[Register]], taps: Register, tap: int) -> None:
        asm = self.asm
        pairs = [asm.load(f"pair{i}", at(taps, tap * _TAP_BYTES + 4 * i)) for i in range(PAIRS)]
        weights = asm.take_many("weight", FILTERS)
        for index, weight in enumerate(weights):
            asm("lb", weight, at(self.bytes, tap * FILTERS + index))
        spare = asm.take("product")
        for weight, run in zip(weights, runs, strict=True):
            products = (spare, weight) if tap % self.run else run
            for product, pair in zip(products, pairs, strict=True):
                asm("mul", product, pair, weight)
            if tap % self.run:
                for total, product in zip(run, products, strict=True):
                    asm("add", total, total, product)

    def _flush(self, runs: Sequence[Register], of_filter: Sequence[_Sums]) -> None:
        asm = self.asm
        for run, sums in zip(runs, of_filter, strict=True):
            asm("add", sums.whole, sums.whole, run)
            asm("add", run, run, self.half, note="so that a negative lower half borrows nothing")
            asm("srai", run, run, 16)
            asm("add", sums.upper, sums.upper, run)

    def _apply_outliers(self, of_filter: Sequence[_Sums]) -> None:
        asm = self.asm
        gap, tap, weight = map(asm.take, ("gap", "tap", "weight"))
        asm("lbu", gap, at(self.bytes))
        asm.advance(self.bytes, 1)
        asm("addi", tap, self.packed, -_TAP_BYTES)
        with asm.skipped_if("beqz", gap), asm.until(gap, ZERO):
            asm("slli", gap, gap, _TAP_BYTES.bit_length() - 1)
            asm("add", tap, tap, gap)
            asm("lb", weight, at(self.bytes))
            pairs = [asm.load(f"pair{i}", at(tap, 4 * i)) for i in range(PAIRS)]
            asm("lbu", gap, at(self.bytes, 1))
            asm.advance(self.bytes, 2)
            for pair in pairs:
                asm("mul", pair, pair, weight)
            self._flush(pairs, of_filter)

    def _finish(self, sums: Sequence[Sequence[_Sums]], channel: Register, top: Label) -> None:
        """Goes back to `top` if any filters are left."""
        asm, done = self.asm, self.asm.label()
        for each in itertools.chain(*sums):
            with asm.scope():
                asm("slli", carried := asm.take("carried"), each.upper, 16)
                asm("sub", each.whole, each.whole, carried)
        outs = [asm.load(f"out{i}", at(self.pixel, i * PIXEL_BYTES + OUT)) for i in range(PIXELS)]
        for out in outs:
            asm("add", out, out, channel)
        finisher = Finisher(asm, self.scaling, self.parameters)
        for index, of_filter in enumerate(sums):
            with finisher.channel(at(self.words, 8 * index + 4), at(self.bytes, index)):
                for total, out in zip(itertools.chain(*of_filter), outs, strict=True):
                    finisher.store(total, at(out, index))
            with asm.scope():
                filters = self._field("filters")
                asm.advance(channel, 1)
                if index + 1 < FILTERS:
                    asm("beq", channel, filters, done)
                else:
                    asm.advance(self.words, 4 * self.words_per_filter * FILTERS)
                    asm.advance(self.bytes, FILTERS * finisher.is_per_channel)
                    asm("bne", channel, filters, top)
        asm.place(done)


KERNELS = [partial(PairedMatrix, run=run) for run in (2, 4, 8)]
