"""3x3 depthwise convolutions, by code that is written for the layer's own width."""

from dataclasses import dataclass

import numpy as np

from aotc.ir import Array, DType
from aotc.kernels.code import Call, Int32s, Struct, define
from aotc.kernels.contract import Job, require, required
from aotc.ops.linear import Conv2D
from aotc.targets.armv7em import sliding
from aotc.targets.armv7em.frames import REACH
from aotc.targets.armv7em.linear import DRIVER_FRAME_BYTES, HERE, DspLinear, as_words, function_type, starting_sums
from aotc.targets.armv7em.products import Packing
from aotc.targets.armv7em.requantize import cheapest_epilogue, fixed_epilogue
from aotc.targets.armv7em.sliding import SIZE, Slide


@dataclass(frozen=True, kw_only=True, eq=False)
class DspSlidingParams(Struct):
    height: int
    stride_y: int
    dilation_y: int
    pad_top: int
    weights: Int32s
    words: int
    padding_word: int
    padding_words: int


class DspDepthwise3x3(DspLinear):
    computes = (Conv2D,)
    lead = 0

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        layer, g = self.layer, self.geometry
        require(layer.is_depthwise and layer.filters == g.channels, "Each channel has one filter of its own.")
        require(g.kernel_height == g.kernel_width == SIZE, "The window is 3x3.")
        require(g.dilation_x == 1 and g.stride_x <= 2, "Neighbouring windows share a column.")
        has_nibbles = layer.weight_dtype is DType.INT4 and Packing.NIBBLES.holds(layer.weights)
        # The bias is chosen to end in the last tap, so that one register holds both.
        last_taps = layer.matrix[:, -1] - layer.folded_bias.astype(np.int64)
        epilogue = None if has_nibbles else fixed_epilogue(self.stairs, 8 if layer.has_int8_weights else 7, last_taps)
        epilogue = epilogue or cheapest_epilogue(self.stairs, np.full(layer.filters, sliding.scale_bits(has_nibbles)))
        self.epilogue = required(epilogue, "A high-word formula gives the results.")
        pixel_bytes, padding = g.channels * self.dtype.size, layer.input.type.zero_point
        self.slide = Slide(
            g.width, g.out_width, pixel_bytes, g.stride_x, g.pad_left, padding, self.epilogue.shape, has_nibbles
        )
        require(self.slide.written_columns * pixel_bytes <= REACH, "Offsets reach the columns.")
        self.scratch_bytes = -(-g.width * pixel_bytes // 8) * 8 if g.pad_top or g.pad_bottom else 0
        self.extra_flash_bytes = self.slide.code_bytes

    def cycles(self, rows: int) -> float:
        return self.entry.cycles(rows) + rows * (70 + self.slide.cycles)

    def emit(self) -> Call:
        g, words = self.geometry, self._packed()
        parameters = DspSlidingParams(
            height=g.height,
            stride_y=g.stride_y,
            dilation_y=g.dilation_y,
            pad_top=g.pad_top,
            weights=words.ravel(),
            words=words.size,
            padding_word=int(self.padding(4).view(np.int32)[0]),
            padding_words=self.scratch_bytes // 4,
        )
        driver = define(
            HERE / "sliding_rows.c.j2",
            "aotc_dsp_sliding_rows",
            frame_bytes=DRIVER_FRAME_BYTES,
            Params=DspSlidingParams,
            slide_t=function_type("aotc_slide_function", sliding.PARAMETERS),
        )
        return self.entry.call(driver, [self.slide.definition()], parameters)

    def _packed(self) -> Array:
        """`[channel, word]`."""
        epilogue, taps = self.epilogue, self.layer.matrix.astype(np.int64)
        pairs, scaled = taps[:, [0, 3, 1, 4, 2, 5, 6, 7]], taps[:, -1:] << epilogue.scale_bits[:, None]
        if self.slide.has_nibbles:
            words = Packing.NIBBLES.pack(pairs.reshape(-1, 2))
        else:
            words = Packing.HALFWORDS.pack((pairs << epilogue.scale_bits[:, None]).reshape(-1, 2))
        last_tap = [] if self.slide.is_fused else [scaled]
        return as_words(words, *last_tap, starting_sums(self.layer, epilogue)[:, None], epilogue.constants)


KERNELS = [DspDepthwise3x3]
