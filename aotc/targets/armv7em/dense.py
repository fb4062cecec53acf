"""Dense layers that read their input where it is, and so need no scratch however long it is."""

from functools import cached_property, partial

import numpy as np

from aotc.asm.armv7em import ARMV7EM
from aotc.ir import Array, DType
from aotc.kernels.contract import Job, require
from aotc.kernels.gemm.tiles import GemmTile
from aotc.kernels.linear_tiles import LinearTile, WeightFormat
from aotc.kernels.windows import InPlace
from aotc.targets.armv7em.gemm import DspProduct
from aotc.targets.armv7em.gemm_products import FILTERS, Block
from aotc.targets.armv7em.gemm_shape import Multiply, Rounds
from aotc.targets.armv7em.linear import ACTIVATIONS
from aotc.targets.armv7em.widen import in_extended_order

_BLOCK_VALUES = 4


class DspDense(DspProduct):
    def __init__(self, job: Job, tile: LinearTile, windows: InPlace) -> None:
        is_vector = windows.geometry.width == 1 and windows.geometry.channels >= _BLOCK_VALUES
        require(is_vector, f"Each row is one vector of at least {_BLOCK_VALUES} values.")
        super().__init__(job, tile, windows)
        filters, length, are_bytes = self.arrangement, self.geometry.channels, self.dtype is DType.INT8
        require(not filters.slim, "All filters are in tiles of four.")
        self.blocks, self.repeated = length // _BLOCK_VALUES, -length % _BLOCK_VALUES
        block = Block(1, filters.packing, is_wide=filters.is_wide, reads_bytes=are_bytes, has_offsets=self.has_offsets)
        self.shape = Multiply(
            block,
            filters.epilogue.shape,
            filters.shares_epilogue,
            filters.last_filters,
            is_in_place=True,
            overlap=self.repeated * self.dtype.size,
            rounds=self.rounds_of(block),
        )

    @cached_property
    def matrix(self) -> Array:
        """A last block that would not be full starts earlier, and has zeros for what it repeats."""
        whole = self.blocks * _BLOCK_VALUES
        return in_extended_order(np.insert(self.layer.matrix, [whole] * self.repeated, 0, axis=1), self.dtype)


class DspOffsetDense(DspDense):
    has_offsets = True


class DspShortDense(DspDense):
    """Its loop is some 500 bytes shorter than the one for any length, and loses a cycle in about 20 products."""

    round_blocks = 4

    def rounds_of(self, block: Block) -> Rounds:
        require(self.blocks >= self.round_blocks, f"A vector has at least {self.round_blocks * _BLOCK_VALUES} values.")
        return Rounds(self.blocks % self.round_blocks, self.round_blocks)


class DspShortestDense(DspShortDense):
    round_blocks = 2


_tile = partial(GemmTile, isa=ARMV7EM, channels=FILTERS, activations=ACTIVATIONS, windows=(InPlace,))
TILES = [
    *(_tile(generator=each, weights=tuple(WeightFormat)) for each in (DspDense, DspShortDense, DspShortestDense)),
    _tile(generator=DspOffsetDense, weights=(WeightFormat.OFFSET_BYTES,)),
]
