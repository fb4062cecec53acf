"""Depthwise convolutions of any window, stride, dilation and multiplier."""

from dataclasses import dataclass

import numpy as np

from aotc.ir import Array
from aotc.kernels.code import Call, Int8s, Int32s, Struct, define
from aotc.kernels.contract import Job, require, required
from aotc.kernels.geometry import Geometry
from aotc.kernels.linear import pad_to_multiple
from aotc.ops.linear import Conv
from aotc.targets.armv7em import taps
from aotc.targets.armv7em.linear import (
    CALL_CYCLES,
    DRIVER_FRAME_BYTES,
    HERE,
    DspLinear,
    as_words,
    function_type,
    inner_columns,
)
from aotc.targets.armv7em.tails import cheapest_tail
from aotc.targets.armv7em.taps import LANES, SCALE_BITS, Taps

_GREATEST_STEP = 255  # of a post-indexed store


@dataclass(frozen=True, kw_only=True, eq=False)
class DspDepthwiseParams(Struct):
    geometry: Geometry
    inner_first: int
    inner_end: int
    multiplier: int
    weights: Int32s
    copy_words: int  # for one filter of each channel
    padding: Int8s  # a pixel of zero points


class DspDepthwise(DspLinear):
    computes = (Conv,)
    lead = 0

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        require(self.layer.is_depthwise, "The layer is depthwise.")
        channels = self.geometry.channels
        self.multiplier = self.layer.filters // channels
        require(self.multiplier <= _GREATEST_STEP, f"The depth multiplier is at most {_GREATEST_STEP}.")
        self.scale_bits = np.full(self.layer.filters, SCALE_BITS)
        tail = cheapest_tail(self.stairs, self.scale_bits)
        self.tail = required(tail, "A high-word formula gives the requantized sums.")
        self.taps = Taps(self.geometry.taps, self.tail.formula, self.multiplier, channels >= LANES, channels % LANES)
        self.scratch_bytes = 4 * self.geometry.taps

    def cycles(self, rows: int) -> float:
        geometry = self.geometry
        tables = 1 + geometry.out_width - max(1, len(inner_columns(geometry)))
        table = 60 + 18 * geometry.kernel_height + 9 * geometry.taps + 50 * self.multiplier
        pixel = self.multiplier * self.taps.cycles(geometry.channels, self.tail.cycles)
        return CALL_CYCLES + rows * (40 + tables * table + geometry.out_width * pixel) + self.clamping_cycles(rows)

    def emit(self) -> Call:
        geometry, inner = self.geometry, inner_columns(self.geometry)
        weights = np.stack([self._packed(copy) for copy in range(self.multiplier)])
        parameters = DspDepthwiseParams(
            geometry=geometry,
            inner_first=inner.start,
            inner_end=inner.stop,
            multiplier=self.multiplier,
            weights=weights.ravel(),
            copy_words=weights.shape[1],
            padding=np.full(geometry.channels * geometry.is_padded, self.layer.input.type.zero_point, np.int8),
        )
        driver = define(
            HERE / "depthwise_rows.c.j2",
            "aotc_dsp_depthwise_rows",
            frame_bytes=DRIVER_FRAME_BYTES,
            Params=DspDepthwiseParams,
            Geometry=Geometry,
            taps_t=function_type("aotc_taps_function", taps.PARAMETERS),
        )
        return self.call(driver, [self.taps.definition()], parameters)

    def _packed(self, copy: int) -> Array:
        filters = np.arange(copy, self.layer.filters, self.multiplier)
        whole = len(filters) - len(filters) % LANES
        groups = filters[:whole].reshape(-1, LANES), filters[whole:, None]
        return np.concatenate([self._tiles(each).ravel() for each in groups if each.size])

    def _tiles(self, filters: Array) -> Array:
        """`filters[tile, lane]`."""
        tiles, lanes = filters.shape
        weights, paired = self.layer.matrix[filters] << SCALE_BITS, self.geometry.taps & ~1
        pairs = weights[..., :paired].reshape(tiles, lanes, paired // 2, 2).transpose(0, 2, 1, 3)
        last = pad_to_multiple(weights[..., paired:].reshape(tiles, -1), 2, axis=1)
        words = np.concatenate([pairs.reshape(tiles, -1), last], axis=1).astype("<i2", order="C").view("<i4")
        biases = self.biases(self.tail, self.scale_bits)[filters]
        return as_words(biases, words, self.tail.constants[filters].reshape(tiles, -1))


KERNELS = [DspDepthwise]
