"""3x3 depthwise convolutions, by code that is written for the layer's own width."""

from functools import partial

import numpy as np

from aotc.asm import Routine
from aotc.asm.armv7em import ARMV7EM, REACH
from aotc.ir import Array
from aotc.kernels.contract import Job, require, required
from aotc.kernels.depthwise.tiles import DepthwiseTile
from aotc.kernels.linear_tiles import LinearTile, WeightFormat
from aotc.kernels.windows import RowList
from aotc.targets.armv7em.gemm_products import Packing
from aotc.targets.armv7em.linear import ACTIVATIONS, ALL_BUT_NIBBLES, DspLinear, as_words, starting_sums
from aotc.targets.armv7em.mover import MOVER
from aotc.targets.armv7em.requantize import cheapest_epilogue, fixed_epilogue
from aotc.targets.armv7em.short_rows import WIDEST, ShortRow, short_row
from aotc.targets.armv7em.sliding import SIZE, Sliding, scale_bits, slide

_BUSY_ROWS = 1000  # of one channel: so many repay the code of a second channel in each round


class DspDepthwise3x3(DspLinear):
    def __init__(self, job: Job, tile: LinearTile, windows: RowList) -> None:
        super().__init__(job, tile, windows)
        layer, g = self.layer, self.geometry
        require(layer.filters == g.channels, "Each channel has one filter of its own.")
        require(g.kernel_width == SIZE, "The window is 3x3.")
        require(g.dilation_x == 1 and g.stride_x <= 2, "Neighbouring windows share a column.")
        has_nibbles = self.weight_format is WeightFormat.NIBBLES
        # The bias is chosen to end in the last tap, so that one register holds both.
        last_taps = layer.matrix[:, -1] - layer.folded_bias.astype(np.int64)
        epilogue = None if has_nibbles else fixed_epilogue(self.stairs, 8 if layer.has_int8_weights else 7, last_taps)
        epilogue = epilogue or cheapest_epilogue(self.stairs, np.full(layer.filters, scale_bits(has_nibbles)))
        self.epilogue = required(epilogue, "A high-word formula gives the results.")
        pixel_bytes, padding = windows.slide.pixel_bytes, windows.slide.padding
        self.shape = Sliding(
            g.width, g.out_width, pixel_bytes, g.stride_x, g.pad_left, padding, self.epilogue.shape, has_nibbles
        ).with_period(job.runs * g.out_height * g.channels)
        require(self.shape.written_columns * pixel_bytes <= REACH, "Offsets reach the columns.")
        self.extra_flash_bytes = self.routine.code_bytes

    def generate(self) -> Routine:
        return slide(self.shape)

    def constants(self, filters: Array) -> Array:
        epilogue, taps = self.epilogue, self.layer.matrix.astype(np.int64)
        pairs, scaled = taps[:, [0, 3, 1, 4, 2, 5, 6, 7]], taps[:, -1:] << epilogue.scale_bits[:, None]
        if self.shape.has_nibbles:
            words = Packing.NIBBLES.pack(pairs.reshape(-1, 2))
        else:
            words = Packing.HALFWORDS.pack((pairs << epilogue.scale_bits[:, None]).reshape(-1, 2))
        last_tap = [] if self.shape.is_fused else [scaled]
        return as_words(words, *last_tap, starting_sums(self.layer, epilogue)[:, None], epilogue.constants)


class DspShortRows3x3(DspDepthwise3x3):
    def __init__(self, job: Job, tile: LinearTile, windows: RowList) -> None:
        require(windows.geometry.out_width <= WIDEST, f"A row has at most {WIDEST} outputs.")
        super().__init__(job, tile, windows)

    def generate(self) -> Routine:
        g = self.geometry
        require(self.shape.is_fused, "A line with a fixed shift gives the results.")
        is_busy = self.job.runs * g.out_height * g.channels >= _BUSY_ROWS
        return short_row(ShortRow(self.shape, unrolled=2 if is_busy and g.channels % 2 == 0 else 1))


_tile = partial(DepthwiseTile, isa=ARMV7EM, windows=(partial(RowList, mover=MOVER, height=SIZE),))
TILES = [
    _tile(generator=DspDepthwise3x3, activations=ACTIVATIONS, weights=tuple(WeightFormat)),
    _tile(generator=DspShortRows3x3, weights=ALL_BUT_NIBBLES),
]
