"""Matrix products for lone pixels, as dense layers have, and for 16-bit inputs."""

from functools import partial

import numpy as np

from aotc.asm import Routine
from aotc.asm.rv32im import RV32IM
from aotc.ir import Array, DType
from aotc.kernels.contract import Job, require
from aotc.kernels.gemm import quads
from aotc.kernels.gemm.sequence_list import listed_pixels
from aotc.kernels.gemm.tiles import GemmTile
from aotc.kernels.linear_tiles import LinearMicroKernel, LinearTile, WeightFormat
from aotc.kernels.packing import in_tiles, pad_to_multiple
from aotc.kernels.windows import Windows
from aotc.targets.rv32im.dense_routines import CHUNK, CHUNK_REACH, UNROLLED, PixelShape, pixel_routine, quad_routine
from aotc.targets.rv32im.mover import MOVER
from aotc.targets.rv32im.requantize import ACTIVATIONS, epilogue_of
from aotc.targets.rv32im.weights import FORMATS, packed, side_by_side, stored_weights


class PixelProduct(LinearMicroKernel):
    """A `mul` for each product."""

    def __init__(self, job: Job, tile: LinearTile, windows: Windows) -> None:
        super().__init__(job, tile, windows)
        self.value_bytes = self.layer.input.type.dtype.size
        require(tile.pixels == 1 or self.value_bytes == 2, "The inputs are too wide to share a product.")
        self.rounds, self.last_taps = divmod(self.layer.patch_length, UNROLLED)
        self.chunks, self.epilogue = 0, job.shared(epilogue_of)
        if not self.stairs.fits_int32:
            require(self.rounds and self.layer.accumulator is DType.INT64, "Wide sums have 64 bits, and many taps.")
            require(np.abs(self.layer.folded_bias).max() < CHUNK_REACH, "A bias leaves room for a chunk's sum.")
            require(self.weight_format is not WeightFormat.OFFSET_BYTES, "Wide sums have no weights' zero point.")
            self.chunks = -(-self.rounds * UNROLLED // CHUNK)

    @property
    def shape(self) -> PixelShape:
        tile, loops = self.tile, (self.chunks, self.rounds > 0, self.last_taps)
        return PixelShape(tile.pixels, tile.channels, self.value_bytes, self.weight_format, *loops, self.epilogue.form)

    def generate(self) -> Routine:
        return pixel_routine(self.shape)

    def in_order(self, filters: Array) -> tuple[Array, Array]:
        """The two runs of columns that a tile's filters have in the stream of bytes, before their shifts."""
        return stored_weights(self, filters)

    def counts(self, pixels: int) -> dict[str, float]:
        tiles = -(-self.filters // self.tile.channels)
        return {
            "pixels": pixels // self.tile.pixels,
            "tiles": tiles,
            "rounds": self.rounds / max(self.chunks, 1),
            "used": self.filters / tiles / self.tile.channels,
        }

    def constants(self, filters: Array) -> Array:
        """The header's length is the bytes of a patch in the first chunk, which is the short one."""
        block, (shifts, multipliers) = self.tile.channels, self.epilogue.channel_constants(filters)
        weights, *columns = (in_tiles(each, block) for each in (*self.in_order(filters), shifts))
        bytes_ = side_by_side(packed(weights, self.weight_format), *columns)
        words = pad_to_multiple(np.column_stack([self.layer.folded_bias[filters], multipliers]), block)
        taps = self.rounds * UNROLLED - max(self.chunks - 1, 0) * CHUNK
        return self.epilogue.with_header(bytes_, words, taps * self.value_bytes, self.filters)


class QuadProduct(PixelProduct):
    """Three `mul`s for four products. See `aotc.kernels.gemm.quads`."""

    def __init__(self, job: Job, tile: LinearTile, windows: Windows) -> None:
        super().__init__(job, tile, windows)
        quads.require_quads(self)

    def generate(self) -> Routine:
        return quad_routine(self.shape)

    def in_order(self, filters: Array) -> tuple[Array, Array]:
        weights, lifts = quads.lifted_weights(self)
        return lifts[filters], weights[filters]


_tile = partial(
    GemmTile,
    isa=RV32IM,
    generator=PixelProduct,
    activations=ACTIVATIONS,
    windows=(partial(listed_pixels, mover=MOVER),),
)
TILES = [
    *(_tile(pixels=pixels, channels=channels, weights=FORMATS) for pixels, channels in ((1, 2), (1, 8), (2, 4))),
    _tile(pixels=3, channels=4),  # which has no register to spare for other weights
    _tile(generator=QuadProduct, channels=2 * quads.QUAD, weights=quads.FORMATS),
]
