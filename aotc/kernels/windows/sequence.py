"""For an image of width 1, whose rows are too short for a tile: a run is of rows, and its results are copied out."""

from dataclasses import dataclass
from typing import Annotated

from aotc.asm import Routine
from aotc.kernels.code import Call, Int8s, Struct
from aotc.kernels.contract import require, required
from aotc.kernels.geometry import WindowAxis
from aotc.kernels.windows.base import HERE, Slide, WindowMicroKernel, WindowTile
from aotc.kernels.windows.in_place import RUN_PARAMETERS
from aotc.kernels.windows.movers import Cells, Copy, Fill, Mover
from aotc.kernels.windows.strip import cell_bytes
from aotc.kernels.windows.strips import CopiedRuns

_LONGEST_RUN = 16  # rows


@dataclass(frozen=True, kw_only=True, eq=False)
class SequenceParams(Struct):
    tile: Annotated[Routine, RUN_PARAMETERS]
    fill: Fill
    copy_in: Copy
    copy_out: Copy
    constants: Int8s
    y: WindowAxis
    padding_word: int
    run: int
    shares_cells: int  # whether neighbouring windows do
    pixel_cells: int
    cell_bytes: int
    out_pixel_bytes: int
    result_bytes: int


class Sequence(CopiedRuns):
    def __init__(self, slide: Slide, tile: WindowTile, mover: Mover, budget: int) -> None:
        """`budget` is in bytes of scratch."""
        super().__init__(slide, tile)
        g, self.mover = self.geometry, mover
        require(g.is_sequence and slide.groups == 1, "The image is a sequence.")
        self.tap_step, self.out_step = cell_bytes(slide), slide.out_pixel_bytes
        self.time = g.y_axis
        self.pixel_step = self.time.fresh_taps * self.tap_step
        longest = min(budget // (self.pixel_step + self.out_step), _LONGEST_RUN)
        grain = max(2, tile.pixels)
        self.run, self.row_multiple = min(max(longest - longest % grain, grain), g.out_height), tile.pixels
        self.result_bytes = self.run * self.out_step + -self.run * self.out_step % 4
        beyond = max(self.overread(self.tap_step), mover.overrun)
        self.scratch_bytes = self.result_bytes + self.time.taps_of(self.run) * self.tap_step + beyond
        copy = required(mover.copy, "The instruction set can copy.")
        self.copy_in = copy(Cells(slide.depth_bytes, slide.pixel_bytes, self.tap_step, repeats=slide.multiplier))
        self.copy_out = copy(Cells(self.out_step, self.out_step, self.out_step))

    def cycles(self, rows: int, micro: WindowMicroKernel) -> float:
        """A call for all rows finds both tensors whole."""
        g, tile = self.geometry, self.tile
        reads_whole, writes_whole = (each or rows >= g.out_height for each in self.slide.are_contiguous)
        run = min(rows, self.run)
        padded_runs = sum(-(-each // (run * g.stride_y)) for each in (g.pad_top, g.pad_bottom))
        joined_share = reads_whole * self.time.is_gapless * max(0, 1 - padded_runs / -(-g.out_height // run))

        def copying(copy: Routine, cells: int, finding: int, joined: float) -> float:
            apart = cells * (tile.in_c(finding) + tile.cycles(copy, cells=1))
            return joined * (tile.in_c(finding) + tile.cycles(copy, cells=cells)) + (1 - joined) * apart

        def run_cycles(pixels: int) -> float:
            finding = 15 + 3 * g.is_padded + 4 * (not self.time.is_gapless)
            copies = copying(self.copy_in, self.time.taps_of(pixels), finding, joined_share)
            copies += copying(self.copy_out, pixels, 15, writes_whole)
            return pixels and tile.in_c(18) + copies + micro.cycles(pixels)

        return rows // self.run * run_cycles(self.run) + run_cycles(rows % self.run)

    def call(self, micro: WindowMicroKernel) -> Call:
        parameters = SequenceParams(
            tile=micro.routine,
            fill=self.mover.fill() if self.geometry.is_padded else None,
            copy_in=self.copy_in,
            copy_out=self.copy_out,
            constants=self.pack(micro).constants,
            y=self.time,
            padding_word=self.slide.padding_word,
            run=self.run,
            shares_cells=int(self.time.is_gapless),
            pixel_cells=self.time.fresh_taps,
            cell_bytes=self.tap_step,
            out_pixel_bytes=self.out_step,
            result_bytes=self.result_bytes,
        )
        return self.drive(HERE / "sequence.c.j2", parameters, frame_bytes=176)
