"""3x3 depthwise convolutions, by code that is written for the layer's own width."""

from dataclasses import dataclass

import numpy as np

from aotc.ir import Array
from aotc.kernels.code import Call, Int32s, Struct, define
from aotc.kernels.contract import Job, require, required
from aotc.kernels.geometry import Geometry
from aotc.ops.linear import Conv2D
from aotc.targets.armv7em import sliding
from aotc.targets.armv7em.frames import REACH
from aotc.targets.armv7em.linear import CALL_CYCLES, DRIVER_FRAME_BYTES, HERE, DspLinear, as_words, function_type
from aotc.targets.armv7em.sliding import DOUBLED, SIZE, Slide
from aotc.targets.armv7em.tails import GREATEST_SHIFT, Formula, Residue, cheapest_tail, fit_high_lines, is_constant


@dataclass(frozen=True, kw_only=True, eq=False)
class DspSlidingParams(Struct):
    geometry: Geometry
    weights: Int32s
    words: int
    padding_value: int


class DspDepthwise3x3(DspLinear):
    computes = (Conv2D,)
    lead = 0

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        layer, g = self.layer, self.geometry
        require(layer.is_depthwise and layer.filters == g.channels, "Each channel has one filter of its own.")
        require(g.kernel_height == g.kernel_width == SIZE, "The window is 3x3.")
        require(g.dilation_x == 1 and g.stride_x <= 2, "Neighbouring windows share a column.")
        tail, self.words, self.tail_cycles = self._fused() or self._separate()
        self.slide = Slide(g.width, g.out_width, g.channels, g.stride_x, g.pad_left, layer.input.type.zero_point, tail)
        require(self.slide.written_columns * g.channels <= REACH, "Offsets reach the columns.")
        self.scratch_bytes = g.width * g.channels if g.pad_top or g.pad_bottom else 0
        self.extra_flash_bytes = self.slide.code_bytes

    def _fused(self) -> tuple[int, Array, int] | None:
        """Scaling each channel's weights lets all share one shift, and the bias is chosen to end in the last tap."""
        stairs, most_bits = self.stairs, 8 if self.layer.has_int8_weights else 7
        exponent = int(stairs.exponent[~is_constant(stairs)].max(initial=-31))
        shift = min(most_bits - 1 - exponent, GREATEST_SHIFT)
        if shift < 1:
            return None
        scale_bits = np.clip(shift + 1 + stairs.exponent, 0, most_bits) * ~is_constant(stairs)
        taps, biases = self._tap_words(scale_bits), self.layer.folded_bias.astype(np.int64) << scale_bits
        offsets = [Residue(value, 16) for value in (taps[:, -1] - biases).tolist()]
        lines = fit_high_lines(stairs, scale_bits, np.full(len(taps), shift), offsets, [Residue()] * len(taps))
        if not lines:
            return None
        constants = np.array(lines)
        constants[:, 0] += biases
        return shift, as_words(taps[:, :-1], constants), 2

    def _separate(self) -> tuple[Formula, Array, int]:
        scale_bits = np.full(self.layer.filters, DOUBLED)
        tail = required(cheapest_tail(self.stairs, scale_bits), "A high-word formula gives the requantized sums.")
        words = as_words(self._tap_words(scale_bits), self.biases(tail, scale_bits)[:, None], tail.constants)
        return tail.formula, words, tail.cycles

    def _tap_words(self, scale_bits: Array) -> Array:
        taps = self.layer.matrix.astype(np.int64) << scale_bits[:, None]
        halves = np.pad(taps[:, [0, 3, 1, 4, 2, 5, 6, 7, 8]], ((0, 0), (0, 1)))
        return halves.astype("<i2", order="C").view("<i4")

    def cycles(self, rows: int) -> float:
        return CALL_CYCLES + rows * (70 + self.slide.cycles(self.tail_cycles)) + self.clamping_cycles(rows)

    def emit(self) -> Call:
        parameters = DspSlidingParams(
            geometry=self.geometry, weights=self.words.ravel(), words=self.words.size, padding_value=self.slide.padding
        )
        driver = define(
            HERE / "sliding_rows.c.j2",
            "aotc_dsp_sliding_rows",
            frame_bytes=DRIVER_FRAME_BYTES,
            Params=DspSlidingParams,
            Geometry=Geometry,
            slide_t=function_type("aotc_slide_function", sliding.PARAMETERS),
        )
        return self.call(driver, [self.slide.definition()], parameters)


KERNELS = [DspDepthwise3x3]
