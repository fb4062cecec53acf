"""Convolutions and dense layers: one pixel at a time meets tiles of four filters, whose sums are in high registers."""

from functools import partial

import numpy as np

from aotc.ir import Array
from aotc.kernels.code import Definition
from aotc.kernels.contract import Job, require
from aotc.kernels.linear import linear_layer, pad_to_multiple
from aotc.targets.armv6m import patches
from aotc.targets.armv6m.linear import StreamKernel
from aotc.targets.armv6m.tails import TAILS, TailFactory
from aotc.targets.armv6m.thumb1 import HIGH, WORD, Thumb1
from aotc.targets.armv6m.window import begin_run, each_pixel, end_run, fetch_stream, words_for
from aotc.targets.assembly import Register
from aotc.targets.thumb import at

TILE = 4
_SMALL_SCRATCH = 512


class Matrix(StreamKernel):
    """If it `widens`, the patch is telescoped once into words. Otherwise it stays bytes, and each tile does that anew.

    Where the filters do not fill the last tile, that tile starts earlier and repeats some.
    """

    def __init__(self, job: Job, tail: TailFactory, widens: bool) -> None:
        layer = job.shared(linear_layer)
        require(not layer.is_depthwise, "The layer is not depthwise.")
        self.widens, self.words = widens, words_for(layer.patch_length)
        self.has_word_taps = layer.depth % WORD == 0
        self.reads_in_place = not widens and self.has_word_taps and layer.geometry.taps == 1
        patch_bytes = 0 if self.reads_in_place else WORD * self.words * (WORD if widens else 1)
        tensor_bytes = layer.input.type.nbytes + layer.output.type.nbytes
        require(not widens or patch_bytes <= max(_SMALL_SCRATCH, tensor_bytes), "The patch is not the largest buffer.")
        super().__init__(job, tail, layer.groups, patch_bytes)
        self.filters = layer.filters // layer.groups
        self.tile = min(TILE, self.filters)

    @property
    def pixel_cycles(self) -> float:
        tile_cycles = 16 + self.tile * self.tail.cycles + self.words * (13 * self.tile + (6.5 if self.widens else 14.5))
        return 50 + self._layout_cycles + -(-self.filters // self.tile) * tile_cycles

    @property
    def _layout_cycles(self) -> float:
        taps, scanning = self.geometry.taps, self.words * (24 if self.widens else 13)
        if self.has_word_taps:
            return scanning + 8 * taps + (0 if self.widens or self.reads_in_place else 7 * self.words)
        return scanning + 8 * taps + self.layer.patch_length * (4 if self._is_thin else 7)

    @property
    def _is_thin(self) -> bool:
        return self.layer.depth <= patches.UNROLLED_DEPTH

    def stream(self) -> Array:
        layer = self.layer
        starts = np.minimum(np.arange(0, self.filters, self.tile), self.filters - self.tile)
        starts = (starts + self.filters * np.arange(layer.groups)[:, None]).ravel()
        tiles = starts[:, None] + np.arange(self.tile)
        weights = patches.weight_words(pad_to_multiple(layer.matrix, WORD, axis=1))[tiles].transpose(0, 2, 1)
        records = self.tail.records(layer.folded_bias)[tiles]
        return np.concatenate([each.reshape(len(tiles), -1) for each in (weights, records)], axis=1)

    def micro_kernel(self) -> Definition:
        source = "words" if self.has_word_taps else f"depth{self.layer.depth}" if self._is_thin else "bytes"
        variant = ["in_place" if self.reads_in_place else source, "wide" * self.widens, "odd" * (self.words % 2)]
        name = "_".join(filter(None, [f"aotc_matrix{self.tile}", *variant, self.tail.name]))
        asm = begin_run(name, f"A run of pixels, each against all filters, {self.tile} at a time.")
        if not self.reads_in_place:
            patches.locate(asm, WORD if self.widens else 1)
        with each_pixel(asm):
            correction = asm.take("correction", HIGH)
            with patches.correcting(asm, correction):
                self._lay_out(asm, correction)
            self._tiles(asm, correction)
        return end_run(asm)

    def _lay_out(self, asm: Thumb1, total: Register) -> None:
        if self.widens and self.has_word_taps:
            patches.widen_taps(asm, total)
            return
        if self.reads_in_place:
            patches.point_at_input(asm)
        elif self._is_thin:
            patches.gather_thin(asm, self.layer.depth)
        else:
            patches.gather(asm, WORD if self.has_word_taps else 1)
        patches.scan_bytes(asm, total, self.widens)

    def _tiles(self, asm: Thumb1, correction: Register) -> None:
        patch_end, stream = asm.fetch_high("patch_end"), fetch_stream(asm)
        cursor = asm.fetch("out", "cursor")
        last = asm.fetch("filters", "last_tile")
        asm("adds", last, last, cursor)
        asm("subs", last, self.tile)
        asm.spill(last)
        with asm.loop() as top:
            asm.spill(cursor)
            sums = asm.take_many("sum", self.tile, HIGH)
            for each in sums:
                asm("mov", each, correction)
            self._products(asm, stream, sums, patch_end)
            cursor = asm.fetch("cursor")
            for index, each in enumerate(sums):
                self.tail.emit(asm, each, stream, at(cursor, index))
            last = asm.fetch("last_tile")
            asm("adds", cursor, self.tile)
            asm("cmp", cursor, last)
            asm.far_branch("ls", top)
            asm("subs", cursor, self.tile)
            asm("cmp", cursor, last)
            asm("mov", cursor, last, note="a last tile that overlaps")
            asm.far_branch("ne", top)

    def _products(self, asm: Thumb1, stream: Register, sums: list[Register], patch_end: Register) -> None:
        """Two words of each filter in a turn. An odd count enters in the middle."""
        with asm.scope():
            patch, middle = asm.fetch("patch"), asm.label()
            if self.words % 2:
                asm("b", middle)
            with asm.loop() as top:
                self._word(asm, patch, stream, sums)
                asm.place(middle)
                self._word(asm, patch, stream, sums)
                asm("cmp", patch, patch_end)
                asm("bne", top)

    def _word(self, asm: Thumb1, patch: Register, stream: Register, sums: list[Register]) -> None:
        with asm.scope():
            if self.widens:
                values = asm.take_many("value", WORD)
                asm.load_next(patch, *values)
            else:
                values = patches.load_values(asm, patch)
                patches.telescope(asm, values)
            weights, product = asm.take("weights"), asm.take("product")
            for total in sums:
                asm.load_next(stream, weights)
                for index in (3, 2, 1):
                    asm("asrs", product, weights, 8 * index)
                    asm("muls", product, values[index])
                    asm("add", total, product)
                asm("muls", weights, values[0])
                asm("add", total, weights)


KERNELS = [partial(Matrix, tail=tail, widens=widens) for widens in (True, False) for tail in TAILS]
