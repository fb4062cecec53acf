"""A matrix product that spreads three pixels over two words, so that two `mul`s give three products.

See `aotc.kernels.gemm.triples`. Where the sums fit their lanes, with the bias and without, they are requantized
*directly*, as they come apart. Otherwise each chunk's are stored, and a loop over the filters adds them up.
"""

import math
from functools import cache, partial

import numpy as np

from aotc.asm import Function, Routine
from aotc.asm.rv32im import RV32IM
from aotc.ir import Array, DType
from aotc.kernels.contract import Job, require
from aotc.kernels.gemm.pixel_list import ENTRY_BYTES, PixelList
from aotc.kernels.gemm.sequence_list import listed_pixels
from aotc.kernels.gemm.tiles import GemmTile
from aotc.kernels.gemm.triples import TRIPLE, chunk_length
from aotc.kernels.linear_tiles import LinearMicroKernel, LinearTile, WeightFormat
from aotc.kernels.packing import in_tiles
from aotc.kernels.windows import Windows
from aotc.targets.rv32im.mover import MOVER
from aotc.targets.rv32im.requantize import ACTIVATIONS, epilogue_of, lanes_of
from aotc.targets.rv32im.triple_patches import ROUND, TRIPLE_BYTES, TURN, Shape, grain_of, measure_patches, pack_patches
from aotc.targets.rv32im.triple_tiles import DirectTile, StagedTile
from aotc.targets.rv32im.weights import FORMATS, packed, side_by_side, stored_weights

_AMPLE_WORKSPACE_BYTES = 6 << 10
_SHORT_BAND = 24  # pixels


class TripleProduct(LinearMicroKernel):
    """Where fewer pixels are left than its tile has, it takes one triple."""

    is_long = False

    def __init__(self, job: Job, tile: LinearTile, windows: Windows) -> None:
        super().__init__(job, tile, windows)
        require(self.layer.input.type.dtype is DType.INT8 and self.stairs.fits_int32, "Bytes give sums of 32 bits.")
        require(self.layer.patch_length > 1, "A patch has several taps.")
        length, grain = self.layer.patch_length, grain_of(self.weight_format)
        self.triples, self.has_offsets = tile.pixels // TRIPLE, self.weight_format is WeightFormat.OFFSET_BYTES
        self.lanes = job.shared(lanes_of) if self.filters % tile.channels == 0 else None
        self.epilogue = self.lanes.epilogue if self.lanes else job.shared(epilogue_of)
        self.chunk = length + -length % grain if self.lanes else chunk_length(self.matrix, grain)
        self.chunks = -(-length // self.chunk)
        results = (0 if self.lanes else tile.channels) + self.has_offsets
        self.workspace_bytes = self.triples * TRIPLE_BYTES * self.chunks * (self.chunk + results)
        require(self.triples == 1 or self.workspace_bytes <= _AMPLE_WORKSPACE_BYTES, "The packed patches are small.")

        require(bool(self.lanes) or not self.is_long, "The sums are requantized as they come apart.")
        can_pair = bool(self.lanes) and self.triples > 1 and self.filters > tile.channels
        require(self.is_long or not (can_pair and self._has_odd_bands), "Bands seldom end in a lone triple.")
        chunks, code = (self.chunk * (self.chunks > 1), self.chunks), (self.is_long, self.is_long and can_pair)
        self.shape = Shape(tile.channels, self.triples, *chunks, self.weight_format, self.epilogue.form, *code)

    @property
    def _has_odd_bands(self) -> bool:
        """Of few triples. Kernels are chosen by the cycles of the whole image, which do not show that."""
        width = self.geometry.out_width
        band = self.windows.row_multiple * width
        return width > 1 and band % self.tile.pixels > 0 and band < _SHORT_BAND

    def generate(self) -> Routine:
        return _routine(self.shape)

    def counts(self, pixels: int) -> dict[str, float]:
        blocks, length = -(-self.filters // self.tile.channels), self.layer.patch_length
        tiles = -(-pixels // self.tile.pixels)
        turns = {n * TRIPLE: (self.chunk + self.has_offsets - 1) / self.shape.turn(n) for n in (1, self.triples)}
        return {
            **{f"turns{size}": math.ceil(each) for size, each in turns.items()},
            **{f"filled{size}": each / math.ceil(each) for size, each in turns.items()},
            "tiles": tiles,
            "triples": pixels / TRIPLE / tiles,
            "whole": pixels // self.tile.pixels / tiles,
            "singles": pixels % self.tile.pixels // TRIPLE,
            "packed_turns": (length - length % ROUND) / TURN,
            "packed_taps": length % ROUND,
            "blocks": blocks,
            "pairs": -(-blocks // 2),
            "rounds": self.chunk / ROUND,
            "filters": self.filters / blocks,
        }

    def constants(self, filters: Array) -> Array:
        block, (shifts, multipliers) = self.tile.channels, self.epilogue.channel_constants(filters)
        weights, offsets = stored_weights(self, filters)
        zeros = offsets if self.has_offsets else np.zeros((len(filters), 1), weights.dtype)  # as they are stored
        filling = np.repeat(zeros, self.chunks * self.chunk - weights.shape[1], axis=1)
        chunks = np.split(np.column_stack([weights, filling]), self.chunks, axis=1)
        taps = in_tiles(np.column_stack([part for chunk in chunks for part in (offsets, chunk)]), block)
        parts, biases = [packed(taps, self.weight_format), in_tiles(shifts, block)], self.layer.folded_bias[filters]
        if self.lanes:
            words = np.ascontiguousarray(np.column_stack([self.lanes.origins[filters], multipliers]), "<i4")
            records = words.view(np.int8).reshape(len(filters) // block, -1)
            bytes_, words = side_by_side(parts[0], records, parts[1]), np.zeros(0)
        else:
            bytes_, words = side_by_side(*parts), np.column_stack([biases, multipliers])
        return self.epilogue.with_header(bytes_, words, self.layer.patch_length, self.filters)


class LongTripleProduct(TripleProduct):
    """Spends code on longer loops, and on a lone triple, which meets two blocks of filters at once."""

    is_long = True


@cache
def _routine(shape: Shape) -> Routine:
    """The sums need nearly all the registers, so the arguments and the outer loops' state live in the frame."""
    summary = f"Tiles of {shape.block} filters by {TRIPLE * shape.triples} pixels, three pixels to two words."
    asm = Function(RV32IM, "aotc_triple_product", PixelList.PARAMETERS, summary)
    tile_of = partial(DirectTile if shape.form.scale_bits else StagedTile, asm, shape)
    whole, single, done = tile_of(shape.triples), asm.label(), asm.label()
    constants, pixel, end, workspace = asm.arguments
    asm.spill(constants, asm.reuse(pixel, "next_pixel"), end, workspace)
    measure_patches(asm, shape)
    whole.find_entry()
    with asm.loop("tiles") as top:
        with asm.scope():
            pixel, end = asm.fetch("next_pixel", "pixel"), asm.fetch("pixels_end")
            asm("beq", pixel, end, done)
            asm.save(pixel)
            pack_patches(asm, shape, pixel, end)
            asm.store(pixel, asm.slot("next_pixel"))
        if shape.has_offsets:
            whole.total_chunks()
        if shape.triples > 1:
            with asm.scope():
                pixel, end = asm.fetch("pixel"), asm.fetch("pixels_end")
                asm.advance(pixel, TRIPLE * ENTRY_BYTES)
                asm("beq", pixel, end, single)
        with asm.running("whole"):
            whole.write()
        asm("j", top)
    if shape.triples > 1:
        with asm.running("singles"):
            asm.place(single)
            (last := tile_of(1)).find_entry()
            last.write()
    asm.place(done)
    return asm.finish()


_tile = partial(
    GemmTile,
    isa=RV32IM,
    activations=ACTIVATIONS,
    weights=FORMATS,
    windows=(partial(listed_pixels, mover=MOVER, grain=TRIPLE, reads_first=True),),
)
TILES = [
    _tile(generator=generator, pixels=pixels, channels=channels)
    for generator in (TripleProduct, LongTripleProduct)
    for pixels, channels in ((2 * TRIPLE, 4), (TRIPLE, 8))
]
