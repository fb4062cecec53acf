"""A matrix product that spreads three pixels over two words, so that two `mul`s give three products.

See `aotc.kernels.gemm.triples`. Where the sums fit their lanes with the bias, they start from it and are requantized
*directly*, as they come apart. Otherwise each chunk's are stored, and a loop over the filters adds them up.
"""

from functools import cache, partial

import numpy as np

from aotc.asm import Function, Routine
from aotc.asm.rv32im import RV32IM
from aotc.ir import Array, DType
from aotc.kernels.contract import Job, require
from aotc.kernels.gemm.pixel_list import ENTRY_BYTES, PixelList
from aotc.kernels.gemm.sequence_list import listed_pixels
from aotc.kernels.gemm.tiles import GemmTile
from aotc.kernels.gemm.triples import GAP, SUM_BITS, TRIPLE, chunk_length
from aotc.kernels.linear_tiles import LinearMicroKernel, LinearTile, WeightFormat, staircase_in_int32
from aotc.kernels.packing import in_tiles, pad_to_multiple
from aotc.kernels.windows import Windows
from aotc.targets.rv32im.mover import MOVER
from aotc.targets.rv32im.requantize import ACTIVATIONS, Epilogue, epilogue_of
from aotc.targets.rv32im.triple_patches import ROUND, TRIPLE_BYTES, TURN, Shape, measure_patches, pack_patches
from aotc.targets.rv32im.triple_tiles import IN_B, DirectTile, StagedTile
from aotc.targets.rv32im.weights import FORMATS, packed, side_by_side, stored_weights

_AMPLE_WORKSPACE_BYTES = 6 << 10


def _direct_epilogue(job: Job) -> Epilogue:
    return Epilogue(job.shared(staircase_in_int32), scale_bits=GAP)


class TripleProduct(LinearMicroKernel):
    """Where fewer pixels are left than its tile has, it takes one triple, and if it is direct twice the filters."""

    def __init__(self, job: Job, tile: LinearTile, windows: Windows) -> None:
        super().__init__(job, tile, windows)
        require(self.layer.input.type.dtype is DType.INT8 and self.stairs.fits_int32, "Bytes give sums of 32 bits.")
        self.is_direct = is_direct = self.filters % tile.channels == 0 and self.stairs.reach().max() < 1 << SUM_BITS - 1
        self.triples, self.epilogue = tile.pixels // TRIPLE, job.shared(_direct_epilogue if is_direct else epilogue_of)
        self.taps = self.layer.patch_length + -self.layer.patch_length % ROUND
        self.chunk = self.taps if is_direct else chunk_length(self.matrix, ROUND)
        self.chunks = -(-self.taps // self.chunk)
        results = tile.channels * (not is_direct) + (self.weight_format is WeightFormat.OFFSET_BYTES)
        self.workspace_bytes = self.triples * TRIPLE_BYTES * (self.taps + self.chunks * results)
        require(self.triples == 1 or self.workspace_bytes <= _AMPLE_WORKSPACE_BYTES, "The packed patches are small.")

    def generate(self) -> Routine:
        block, chunks = self.tile.channels, (self.chunk * (self.chunks > 1), self.chunks)
        pairs_blocks = self.is_direct and self.triples > 1 and self.filters > block
        return _routine(Shape(block, self.triples, *chunks, self.weight_format, self.epilogue.form, pairs_blocks))

    def counts(self, pixels: int) -> dict[str, float]:
        blocks, length = -(-self.filters // self.tile.channels), self.layer.patch_length
        tiles, pairs = -(-pixels // self.tile.pixels), -(-blocks // 2)
        return {
            "tiles": tiles,
            "triples": pixels / TRIPLE / tiles,
            "whole": pixels // self.tile.pixels / tiles,
            "singles": pixels % self.tile.pixels // TRIPLE,
            "packed_turns": (length - length % ROUND) / TURN,
            "packed_taps": length % ROUND,
            "blocks": blocks,
            "pairs": pairs,
            "halves": blocks / pairs,
            "rounds": self.taps / ROUND / self.chunks,
            "turns": self.taps / TURN / self.chunks,
            "filters": self.filters / blocks,
        }

    def constants(self, filters: Array) -> Array:
        block, (shifts, multipliers) = self.tile.channels, self.epilogue.channel_constants(filters)
        weights, offsets = stored_weights(self, filters)
        filling = np.repeat(offsets, self.taps - weights.shape[1], axis=1)  # as weights of zero are stored
        weights = pad_to_multiple(np.column_stack([weights, filling]), ROUND, axis=1)
        chunks = np.split(weights, range(self.chunk, self.taps, self.chunk), axis=1)
        taps = in_tiles(np.column_stack([part for chunk in chunks for part in (chunk, offsets)]), block)
        parts, biases = [packed(taps, self.weight_format), in_tiles(shifts, block)], self.layer.folded_bias[filters]
        if self.is_direct:
            starts, scalings = (_bytes_by_block(each, block) for each in (biases.astype(np.int64) * IN_B, multipliers))
            bytes_, words = side_by_side(starts, parts[0], scalings, parts[1]), np.zeros(0)
        else:
            bytes_, words = side_by_side(*parts), np.column_stack([biases, multipliers])
        return self.epilogue.with_header(bytes_, words, self.layer.patch_length, self.filters)


def _bytes_by_block(words: Array, block: int) -> Array:
    return (
        np.ascontiguousarray(words, "<i4").reshape(len(words) // block, words.size * block // len(words)).view(np.int8)
    )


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
            tile_of(1).write()
    asm.place(done)
    return asm.finish()


_tile = partial(
    GemmTile,
    isa=RV32IM,
    generator=TripleProduct,
    activations=ACTIVATIONS,
    weights=FORMATS,
    windows=(partial(listed_pixels, mover=MOVER, grain=TRIPLE, reads_first=True),),
)
TILES = [_tile(pixels=2 * TRIPLE, channels=4), _tile(pixels=TRIPLE, channels=8)]
