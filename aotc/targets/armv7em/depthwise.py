"""Depthwise convolutions of any window, stride, dilation and multiplier."""

import numpy as np

from aotc.ir import Array, DType
from aotc.kernels.code import Call
from aotc.kernels.contract import Job, require, required
from aotc.kernels.packing import pad_to_multiple
from aotc.ops.linear import Conv
from aotc.targets.armv7em.linear import DspLinear, as_words, starting_sums
from aotc.targets.armv7em.requantize import cheapest_epilogue
from aotc.targets.armv7em.tap_table import TapTable
from aotc.targets.armv7em.taps import SCALE_BITS, Taps

_GREATEST_STEP = 255  # of a post-indexed store


class DspDepthwise(DspLinear):
    computes = (Conv,)
    lead = 0

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        layer, channels, lanes = self.layer, self.geometry.channels, 4 // self.dtype.size
        require(layer.is_depthwise, "The layer is depthwise.")
        require(layer.weight_dtype is not DType.INT4, "The weights are not packed in nibbles.")
        self.multiplier = layer.filters // channels
        out_step = self.multiplier * self.dtype.size
        require(out_step <= _GREATEST_STEP, f"A channel's outputs take at most {_GREATEST_STEP} bytes.")
        epilogue = cheapest_epilogue(self.stairs, np.full(layer.filters, SCALE_BITS))
        self.epilogue = required(epilogue, "A high-word formula gives the results.")
        self.taps = Taps(self.geometry.taps, self.epilogue.shape, out_step, channels >= lanes, channels % lanes)
        self.table = TapTable(self.geometry, self.dtype, layer.input.type.zero_point)
        self.scratch_bytes = self.table.scratch_bytes

    def cycles(self, rows: int) -> float:
        return self.entry.cycles(rows) + rows * self.table.cycles(self.taps.cycles(self.geometry.channels))

    def emit(self) -> Call:
        weights = np.stack([self._packed(copy) for copy in range(self.multiplier)])
        return self.table.call(self.entry, self.taps.definition(), weights)

    def _packed(self, copy: int) -> Array:
        filters = np.arange(copy, self.layer.filters, self.multiplier)
        whole = len(filters) - len(filters) % self.taps.lanes
        groups = filters[:whole].reshape(-1, self.taps.lanes), filters[whole:, None]
        return np.concatenate([self._tiles(each).ravel() for each in groups if each.size])

    def _tiles(self, filters: Array) -> Array:
        """`filters[tile, lane]`."""
        tiles, lanes = filters.shape
        weights, paired = self.layer.matrix[filters] << SCALE_BITS, self.geometry.taps & ~1
        pairs = weights[..., :paired].reshape(tiles, lanes, paired // 2, 2).transpose(0, 2, 1, 3)
        last = pad_to_multiple(weights[..., paired:].reshape(tiles, -1), 2, axis=1)
        words = np.concatenate([pairs.reshape(tiles, -1), last], axis=1).astype("<i2", order="C").view("<i4")
        biases = starting_sums(self.layer, self.epilogue)[filters]
        return as_words(biases, words, self.epilogue.constants[filters].reshape(tiles, -1))


KERNELS = [DspDepthwise]
