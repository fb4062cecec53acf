"""Windows that are copied to a strip, a run of one row's pixels at a time."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np

from aotc.asm import Routine
from aotc.ir import Array
from aotc.kernels.code import Call, Struct
from aotc.kernels.contract import require
from aotc.kernels.windows.base import HERE, Passes, Slide, WindowMicroKernel, WindowTile
from aotc.kernels.windows.in_place import RUN_PARAMETERS, Runs, is_in_place
from aotc.kernels.windows.movers import Mover
from aotc.kernels.windows.strip import Strip, StripParams


@dataclass(frozen=True, kw_only=True, eq=False)
class StripsParams(Struct):
    tile: Annotated[Routine, RUN_PARAMETERS]
    passes: Passes
    strip: StripParams
    out_width: int
    out_pixel_bytes: int
    stride_x: int
    pad_left: int
    kernel_width: int
    phases: int
    pixel_columns: int
    run: int


class CopiedRuns(Runs):
    """A depth multiplier is no pass of its own, since the copy repeats each input."""

    @cached_property
    def passes(self) -> Array:
        return np.arange(self.geometry.out_channels).reshape(self.slide.groups, -1)

    def overread(self, cell_bytes: int) -> int:
        """A tile that goes by channel may read a whole tile of them."""
        return self.slide.is_by_channel * (-cell_bytes % (self.tile.channels * self.slide.dtype.size))


class Strips(CopiedRuns):
    def __init__(self, slide: Slide, tile: WindowTile, mover: Mover, budget: int) -> None:
        """`budget` is in bytes of scratch, and stretches to two windows. With 0 a strip holds those of one tile."""
        super().__init__(slide, tile)
        require(slide.is_by_channel or not is_in_place(slide), "The windows are not runs of bytes already.")
        require(self.geometry.out_width >= tile.pixels, "A row has the pixels of a tile.")
        self.strip = strip = Strip(self, mover)
        self.run = self._run_length(budget)
        beyond = max(self.overread(strip.cell_bytes), mover.overrun)
        self.scratch_bytes = strip.columns(self.run) * strip.column_bytes + beyond
        self.pixel_step, self.tap_step = strip.pixel_columns * strip.column_bytes, strip.cell_bytes
        self.out_step = strip.phases * slide.out_pixel_bytes

    def in_tap_order(self, weights: Array) -> Array:
        return super().in_tap_order(weights.swapaxes(1, 2))

    def cycles(self, rows: int, micro: WindowMicroKernel) -> float:
        def run_cycles(pixels: int) -> float:
            return pixels and self.tile.in_c(15) + self.strip.cycles(pixels) + micro.cycles(pixels)

        width, phases = self.geometry.out_width, self.strip.phases
        runs = (divmod(len(range(phase, width, phases)), self.run) for phase in range(phases))
        row = sum(whole * run_cycles(self.run) + run_cycles(rest) for whole, rest in runs)
        return rows * (self.tile.in_c(10) + len(self.passes) * row)

    def call(self, micro: WindowMicroKernel) -> Call:
        g = self.geometry
        parameters = StripsParams(
            tile=micro.routine,
            passes=self.pack(micro),
            strip=self.strip.parameters,
            out_width=g.out_width,
            out_pixel_bytes=self.slide.out_pixel_bytes,
            stride_x=g.stride_x,
            pad_left=g.pad_left,
            kernel_width=g.kernel_width,
            phases=self.strip.phases,
            pixel_columns=self.strip.pixel_columns,
            run=self.run,
        )
        return self.drive(HERE / "strips.c.j2", parameters, frame_bytes=176, strip=self.strip.function)

    def _run_length(self, budget: int) -> int:
        """The fewest whole tiles that make the fewest runs."""
        strip, kernel_width, abreast = self.strip, self.geometry.kernel_width, self.tile.pixels
        pixels = -(-self.geometry.out_width // strip.phases)
        columns = max(budget // strip.column_bytes, kernel_width * (2 if budget else 1))
        longest = max(((columns - kernel_width) // strip.pixel_columns + 1) // abreast, 1) * abreast
        runs = -(-pixels // longest)
        return min(-(-pixels // (runs * abreast)) * abreast, pixels)
