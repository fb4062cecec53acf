"""Convolutions and dense layers, one pixel at a time."""

from functools import partial

from aotc.ir import Array
from aotc.kernels.code import Definition
from aotc.kernels.contract import Job, require
from aotc.kernels.linear import linear_layer
from aotc.targets.armv6m import patches, tiles
from aotc.targets.armv6m.linear import StreamKernel
from aotc.targets.armv6m.requantize import EPILOGUES, EpilogueFactory
from aotc.targets.armv6m.run import Run
from aotc.targets.armv6m.thumb1 import HIGH, WORD, Thumb1, words_for
from aotc.targets.assembly import Register


class Matrix(StreamKernel):
    """If it `widens`, the patch is telescoped once into words. Otherwise it stays bytes, and each tile does that."""

    def __init__(self, job: Job, epilogue: EpilogueFactory, widens: bool) -> None:
        layer = job.shared(linear_layer)
        require(not layer.is_depthwise, "The layer is not depthwise.")
        self.widens, self.words = widens, words_for(layer.patch_length)
        self.has_word_taps, self.is_thin = layer.depth % WORD == 0, layer.depth <= patches.UNROLLED_DEPTH
        self.reads_in_place = not widens and self.has_word_taps and layer.geometry.taps == 1
        patch_bytes = 0 if self.reads_in_place else WORD * self.words * (WORD if widens else 1)
        if widens:
            tiles.require_modest(patch_bytes, layer)
        super().__init__(job, epilogue, layer.groups, patch_bytes)
        self.filters = layer.filters // layer.groups
        self.tile = min(tiles.TILE, self.filters)

    @property
    def sizes(self) -> dict[str, int]:
        return {"patch_bytes": WORD * self.words}

    @property
    def turn_cycles(self) -> float:
        tile_cycles = (
            18 + self.tile * self.epilogue.cycles + self.words * (13 * self.tile + (6.5 if self.widens else 14.5))
        )
        return 50 + self._layout_cycles + -(-self.filters // self.tile) * tile_cycles

    @property
    def _layout_cycles(self) -> float:
        scanning = 8 * self.geometry.taps + self.words * (24 if self.widens else 13)
        if self.has_word_taps:
            return scanning + (0 if self.widens or self.reads_in_place else 7 * self.words)
        return scanning + self.layer.patch_length * (4 if self.is_thin else 7)

    def stream(self) -> Array:
        layer = self.layer
        return tiles.pack_tiles(layer.matrix, self.epilogue.records(layer.folded_bias), layer.groups, self.tile)

    def micro_kernel(self) -> Definition:
        source = "words" if self.has_word_taps else f"depth{self.layer.depth}" if self.is_thin else "bytes"
        variant = ["in_place" if self.reads_in_place else source, "wide" * self.widens, "odd" * (self.words % 2)]
        name = "_".join(filter(None, [f"aotc_matrix_{self.tile}x1", *variant, self.epilogue.name]))
        asm = Run(name, f"Each pixel against all filters, {self.tile} at a time.")
        if not self.reads_in_place:
            patches.locate(asm, WORD if self.widens else 1)
        with asm.each_turn():
            correction = asm.zero_high("total")
            self._lay_out(asm, correction)
            with asm.scope():
                asm("mov", correction, tiles.correction_from(asm, correction))
            correction = asm.reuse(correction, "correction")
            patch_end, stream = asm.fetch_high("patch_end"), asm.fetch("stream")
            with tiles.each_tile(asm, self.tile):
                self._tile(asm, correction, patch_end, stream)
        return asm.finish()

    def _lay_out(self, asm: Thumb1, total: Register) -> None:
        if self.widens and self.has_word_taps:
            patches.widen_taps(asm, total)
            return
        if self.reads_in_place:
            patches.point_at_input(asm)
        elif self.is_thin:
            patches.gather_thin(asm, self.layer.depth)
        else:
            patches.gather(asm, WORD if self.has_word_taps else 1)
        patches.scan_bytes(asm, total, self.widens)

    def _tile(self, asm: Thumb1, correction: Register, patch_end: Register, stream: Register) -> None:
        sums = asm.take_many("sum", self.tile, HIGH)
        for each in sums:
            asm("mov", each, correction)
        with asm.scope():
            load = tiles.load_words if self.widens else patches.load_and_telescope
            tiles.multiply(asm, load, asm.fetch("patch"), patch_end, stream, sums, self.words)
        self.epilogue.emit_all(asm, sums, stream, asm.fetch("cursor"))


KERNELS = [partial(Matrix, epilogue=epilogue, widens=widens) for widens in (True, False) for epilogue in EPILOGUES]
