"""Dense layers that read their input where it is, and so need no scratch however long it is."""

from dataclasses import dataclass, replace

import numpy as np

from aotc.ir import DType
from aotc.kernels.code import Call, Int32s, Struct, define
from aotc.kernels.contract import Job, require, required
from aotc.targets.armv7em.filters import cheapest_filters
from aotc.targets.armv7em.linear import HERE, DspLinear, as_words
from aotc.targets.armv7em.multiply import Multiply
from aotc.targets.armv7em.products import Block
from aotc.targets.armv7em.widen import Column

_BLOCK_VALUES = 4


@dataclass(frozen=True, kw_only=True, eq=False)
class DspDenseParams(Struct):
    weights: Int32s
    words: int
    blocks: int


class DspDense(DspLinear):
    lead, may_change_type = 0, True

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        g = self.geometry
        is_dense = g.is_pointwise and g.width == g.stride_y == self.layer.groups == 1
        require(is_dense and g.channels >= _BLOCK_VALUES, f"Each row is one vector of at least {_BLOCK_VALUES} values.")
        self.filters = filters = required(job.shared(cheapest_filters), "A high-word formula gives the results.")
        require(not filters.slim, "All filters are in tiles of four.")
        self.block = Block(1, filters.packing, is_wide=filters.is_wide, reads_bytes=self.dtype is DType.INT8)
        self.blocks, self.repeated = -(-g.channels // _BLOCK_VALUES), -g.channels % _BLOCK_VALUES
        overlap = self.repeated * self.dtype.size
        self.multiply = Multiply(
            self.block, filters.epilogue.shape, filters.shares_epilogue, filters.last_filters, overlap=overlap
        )

    def cycles(self, rows: int) -> float:
        return self.entry.cycles(rows) + rows * (90 + self.multiply.cycles(self.filters.tiles, self.blocks))

    def emit(self) -> Call:
        filters, looped = self.filters, self.geometry.channels // _BLOCK_VALUES
        if self.repeated:
            last = self.layer.matrix[None, :, None, -_BLOCK_VALUES:] * (np.arange(_BLOCK_VALUES) >= self.repeated)
            parts = filters.weights[..., : looped * _BLOCK_VALUES], Column(self.dtype, 1, _BLOCK_VALUES).ordered(last)
            filters = replace(filters, weights=np.concatenate(parts, axis=-1))
        weights = as_words(filters.opening, filters.words(self.block, self.blocks)).ravel()
        multiply = self.multiply.definition()
        driver = define(
            HERE / "dense_rows.c.j2",
            f"{multiply}_rows".replace("multiply", "dense"),
            frame_bytes=32,
            Params=DspDenseParams,
            multiply=multiply,
        )
        return self.entry.call(driver, [], DspDenseParams(weights=weights, words=weights.size, blocks=looped))


KERNELS = [DspDense]
