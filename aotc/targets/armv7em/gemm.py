"""Convolutions and dense layers, on patches that are widened to 16 bits."""

from functools import partial

import numpy as np

from aotc.asm import Routine
from aotc.asm.armv7em import ARMV7EM, REACH
from aotc.ir import Array
from aotc.kernels.contract import Job, require, required
from aotc.kernels.gemm.tiles import GemmTile
from aotc.kernels.gemm.widened import Widened
from aotc.kernels.gemm.widened_sequence import WidenedSequence
from aotc.kernels.linear_tiles import LinearTile, WeightFormat
from aotc.kernels.packing import joined
from aotc.kernels.windows import Windows
from aotc.targets.armv7em.filters import cheapest_filters, offset_filters
from aotc.targets.armv7em.gemm_products import FILTERS, Block, Packing, block_code_bytes, unrolled_blocks
from aotc.targets.armv7em.gemm_routine import multiply
from aotc.targets.armv7em.gemm_shape import Header, Multiply, Rounds
from aotc.targets.armv7em.linear import ACTIVATIONS, DspLinear
from aotc.targets.armv7em.widen import WIDENER

# Code of its own saves a layer some 20 cycles on each tile of outputs. That is worth so many bytes.
_BYTES_FOR_A_TILE = 5
_EPILOGUE_BYTES, _CACHE_BYTES = 200, 1000


class DspProduct(DspLinear):
    """The base of the tiles whose routine is a `Multiply`."""

    has_offsets = False  # whether weights with a zero point stay bytes, at the price of a sum of each patch
    shape: Multiply
    blocks: int  # in a patch

    def __init__(self, job: Job, tile: LinearTile, windows: Windows) -> None:
        super().__init__(job, tile, windows)
        found = job.shared(offset_filters if self.has_offsets else cheapest_filters)
        self.arrangement = required(found, "A high-word formula gives the results.")
        if self.weight_format is WeightFormat.OFFSET_BYTES and self.arrangement.packing is Packing.HALFWORDS:
            self.extra_flash_bytes = self.layer.weights.size

    def generate(self) -> Routine:
        return multiply(self.shape)

    def rounds_of(self, block: Block) -> Rounds | None:
        """For a core that hides the loads of one block behind the products of the last."""
        if not (self.tile.tuning and self.tile.tuning.pairs_multiplies):
            return None
        blocks = min(self.blocks, unrolled_blocks(block))
        return Rounds(self.blocks % blocks, blocks)

    def counts(self, pixels: int) -> dict[str, float]:
        return super().counts(pixels) | self.shape.counts(self.arrangement.tiles, self.blocks)

    def constants(self, filters: Array) -> Array:
        shape, words, cut = self.shape, self.arrangement.words, self.arrangement.tiled
        blocks, none = self.blocks + bool(shape.overlap), np.zeros(0, np.int32)
        tiles = words(filters[:cut], self.matrix, shape.block, blocks) if shape.block else none
        slim = words(filters[cut:], self.matrix, shape.slim, shape.slim_blocks(blocks)) if shape.slim else none
        shared = self.arrangement.epilogue.constants[0].astype(np.int32) if shape.shares_epilogue else none
        return joined(Header(blocks=self.blocks, tile_bytes=tiles.nbytes).as_header(), shared, tiles, slim)


class DspGemm(DspProduct):
    def __init__(self, job: Job, tile: LinearTile, windows: Widened) -> None:
        super().__init__(job, tile, windows)
        g, filters = self.geometry, self.arrangement
        require(tile.pixels == 1 or not filters.is_wide, "The sums fit 32 bits.")
        block = Block(tile.pixels, filters.packing, is_wide=filters.is_wide, has_offsets=self.has_offsets)
        self.blocks = blocks = -(-windows.patch_length // (2 * block.steps))
        all_tiles = job.runs * g.out_height * g.out_width * g.out_channels / FILTERS / tile.pixels
        code_bytes = min(blocks, unrolled_blocks(block)) * block_code_bytes(block) + _EPILOGUE_BYTES
        is_busy, rounds = _BYTES_FOR_A_TILE * all_tiles >= code_bytes, self.rounds_of(block)
        is_unrolled = is_busy and blocks <= unrolled_blocks(block)
        is_very_busy, is_short = all_tiles >= 2 * code_bytes, is_unrolled and 2 * code_bytes <= _CACHE_BYTES
        if is_busy:
            self.arrangement = filters = filters if filters.shares_epilogue else filters.levelled
            rounds = rounds or Rounds.cheapest(block, blocks, filters.epilogue.shape)
        self.shape = Multiply(
            block=block if filters.tiles else None,
            slim=Block(tile.pixels, Packing.HALFWORDS, filters.slim) if filters.slim else None,
            epilogue=filters.epilogue.shape,
            shares_epilogue=filters.shares_epilogue,
            last_filters=filters.last_filters,
            blocks=blocks if is_unrolled else None,
            pairs_tiles=is_very_busy and is_short and filters.tiled % (2 * FILTERS) == 0,
            out_skip=(g.out_channels - self.filters) * self.stairs.dtype.size,
            out_distance=windows.out_distance if is_unrolled and windows.out_distance < REACH else 0,
            rounds=rounds,
        )
        # Its last blocks may read past the patch, where their weights are zero.
        read_blocks = self.shape.slim_blocks(blocks) if filters.slim else blocks
        self.workspace_bytes = read_blocks * block.patch_bytes - g.kernel_width * windows.column_bytes


class DspOffsetGemm(DspGemm):
    has_offsets = True


_WINDOWS = tuple(partial(strategy, widener=WIDENER) for strategy in (Widened, WidenedSequence))
_tile = partial(GemmTile, isa=ARMV7EM, channels=FILTERS, activations=ACTIVATIONS, windows=_WINDOWS)
TILES = [
    *(_tile(generator=DspGemm, pixels=pixels, weights=tuple(WeightFormat)) for pixels in (2, 1)),
    *(_tile(generator=DspOffsetGemm, pixels=pixels, weights=(WeightFormat.OFFSET_BYTES,)) for pixels in (2, 1)),
]
