"""The ways in which a C driver brings a layer's windows before a `Sweep`, a run of pixels at a time."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from aotc.ir import Array
from aotc.kernels.code import Call, Int8s, Struct, define
from aotc.kernels.contract import require
from aotc.kernels.geometry import Geometry
from aotc.targets.helium.builder import VECTOR_BYTES, Routine
from aotc.targets.helium.copies import Cells, copy_cells, fill_bytes
from aotc.targets.helium.sweep import MAX_UNROLLED_TAPS, Walk

HERE = Path(__file__).parent
STRIP_BUDGETS = (1536, 0)  # in bytes. The second, which holds the windows of one trip, is for when RAM matters most.
STEP_CYCLES = 60  # to get from the schedule into a driver and back
ROW_CYCLES = 20  # for a driver to find the rows
_LONGEST_SEQUENCE_RUN = 16  # rows


@dataclass(frozen=True, kw_only=True, eq=False)
class Constants(Struct):
    constants: Int8s


class Pixels(NamedTuple):
    """What a kernel's windows depend on besides the geometry."""

    size: int  # of an input element
    out_size: int
    padding: int  # each byte of it
    groups: int = 1
    abreast: int = 1
    is_by_channel: bool = False  # whether it finds an input for each output channel, and may read past the last


class Windows:
    walk: Walk
    scratch_bytes, row_multiple = 0, 1

    def __init__(self, geometry: Geometry, pixels: Pixels) -> None:
        self.geometry, self.pixels = geometry, pixels
        self.in_step, self.out_step = geometry.channels * pixels.size, geometry.out_channels * pixels.out_size

    def in_tap_order(self, weights: Array) -> Array:
        """`[filters, kernel height, kernel width, depth]` as `[filters, taps, depth]`."""
        return weights.reshape(len(weights), self.geometry.taps, -1)

    def cycles(self, rows: int, sweep: Routine) -> float:
        return STEP_CYCLES + rows * (ROW_CYCLES + self._sweep_cycles(sweep, self.geometry.out_width))

    def call(self, sweep: Routine, constants: Array | None) -> Call:
        raise NotImplementedError

    def _walk(self, pixel_step: int, out_step: int, tap_step: int, row_taps: int | None = None) -> Walk:
        g, pixels = self.geometry, self.pixels
        channels = g.out_channels // pixels.groups
        sizes = pixels.size, pixels.out_size
        return Walk(channels, pixel_step, out_step, g.taps, tap_step, *sizes, pixels.abreast, row_taps)

    def _sweep_cycles(self, sweep: Routine, pixels: int) -> float:
        return pixels and sweep.call_cycles + -(-pixels // self.pixels.abreast) * sweep.trip_cycles

    def _driver(self, stem: str, sweep: Routine, constants: Array | None, **context: Any) -> Call:
        context |= {"Params": Constants, "g": self.geometry, "w": self, "sweep": sweep.definition}
        function = define(HERE / f"{stem}.c.j2", f"aotc_{stem}", is_specialised=True, **context)
        return Call(function, Constants(constants=constants))


class Runs(Windows):
    """Windows that already are runs of bytes in an input row."""

    def __init__(self, geometry: Geometry, pixels: Pixels) -> None:
        super().__init__(geometry, pixels)
        self.walk = self._walk(geometry.stride_x * self.in_step, self.out_step, self.in_step)

    def call(self, sweep: Routine, constants: Array | None) -> Call:
        return self._driver("runs", sweep, constants)


class Rows(Windows):
    """Windows that are read where they are through a table of rows, for a kernel that takes channels one by one."""

    def __init__(self, geometry: Geometry, pixels: Pixels, lanes: int) -> None:
        super().__init__(g := geometry, pixels)
        require(not g.is_padded and g.taps <= MAX_UNROLLED_TAPS, "The window is small, and never leaves the input.")
        require(g.channels == g.out_channels and g.channels % lanes == 0, "The channels fill whole vectors.")
        self.walk = self._walk(g.stride_x * self.in_step, self.out_step, g.dilation_x * self.in_step, g.kernel_width)

    def cycles(self, rows: int, sweep: Routine) -> float:
        return super().cycles(rows, sweep) + rows * 6 * self.geometry.kernel_height

    def call(self, sweep: Routine, constants: Array | None) -> Call:
        return self._driver("row_table", sweep, constants)


class _Copied(Windows):
    """Windows that are copied to scratch, padding included. Each pixel's channels make a cell there."""

    def __init__(self, geometry: Geometry, pixels: Pixels) -> None:
        super().__init__(geometry, pixels)
        self.depth_bytes = self.in_step // pixels.groups
        self.repeats = self.out_step // self.in_step if pixels.is_by_channel else 1
        require(self.repeats == 1 or pixels.size == 1, "Only bytes are repeated for a depth multiplier.")
        self.cell = self.out_step + -self.out_step % 4 if pixels.is_by_channel else self.depth_bytes
        self.overread = pixels.is_by_channel * (-self.cell % VECTOR_BYTES)


class Strips(_Copied):
    """The columns that a run of windows covers are copied one after another.

    Each window is then one run of bytes, and shares its columns with its neighbours. Under dilation, only every so
    many pixels share columns, and each such phase has its own strips.
    """

    def __init__(self, geometry: Geometry, pixels: Pixels, budget: int) -> None:
        super().__init__(g := geometry, pixels)
        self.column = g.kernel_height * self.cell
        self.column_step = g.dilation_x if g.kernel_width > 1 else g.stride_x
        common = math.gcd(self.column_step, g.stride_x)
        self.phases, self.pixel_columns = self.column_step // common, g.stride_x // common
        self.run = self._run_length(budget)
        self.scratch_bytes = self._columns(self.run) * self.column + self.overread
        self.walk = self._walk(self.pixel_columns * self.column, self.phases * self.out_step, self.cell)
        self.copy = copy_cells(Cells(self.depth_bytes, self.repeats, self.column_step * self.in_step, self.column))

    def in_tap_order(self, weights: Array) -> Array:
        return super().in_tap_order(weights.swapaxes(1, 2))

    def cycles(self, rows: int, sweep: Routine) -> float:
        g = self.geometry

        def run_cycles(pixels: int) -> float:
            copying = 8 + self.copy.call_cycles + self._columns(pixels) * self.copy.trip_cycles
            return pixels and 20 + g.kernel_height * copying + self._sweep_cycles(sweep, pixels)

        phases = (divmod(len(range(phase, g.out_width, self.phases)), self.run) for phase in range(self.phases))
        runs = sum(whole * run_cycles(self.run) + run_cycles(rest) for whole, rest in phases)
        filling = (g.pad_left + g.pad_right) * (10 + self.column / 8)
        return STEP_CYCLES + rows * (ROW_CYCLES + self.pixels.groups * (filling + runs))

    def call(self, sweep: Routine, constants: Array | None) -> Call:
        group_bytes = 0 if constants is None else constants.nbytes // self.pixels.groups
        helpers = {"copy": self.copy.definition, "fill": fill_bytes().definition}
        return self._driver("strips", sweep, constants, group_bytes=group_bytes, **helpers)

    def _columns(self, pixels: int) -> int:
        return (pixels - 1) * self.pixel_columns + self.geometry.kernel_width

    def _run_length(self, budget: int) -> int:
        """The fewest whole trips that make the fewest runs. A budget stretches to two windows."""
        kernel_width, abreast = self.geometry.kernel_width, self.pixels.abreast
        pixels = -(-self.geometry.out_width // self.phases)
        columns = max(budget // self.column, kernel_width * (2 if budget else 1))
        longest = max(((columns - kernel_width) // self.pixel_columns + 1) // abreast, 1) * abreast
        runs = -(-pixels // longest)
        return min(-(-pixels // (runs * abreast)) * abreast, pixels)


class Sequence(_Copied):
    """For an image of width 1, whose rows are too short to sweep: a run is of rows, and its results are copied out."""

    def __init__(self, geometry: Geometry, pixels: Pixels, budget: int) -> None:
        super().__init__(g := geometry, pixels)
        self.shares_cells = g.dilation_y == 1 and g.stride_y <= g.kernel_height
        self.pixel_cells = g.stride_y if self.shares_cells else g.kernel_height
        longest = min(budget // (self.pixel_cells * self.cell + self.out_step), _LONGEST_SEQUENCE_RUN)
        self.run, self.row_multiple = min(max(longest - longest % 2, 2), g.out_height), pixels.abreast
        self.result_bytes = self.run * self.out_step + -self.run * self.out_step % 4
        self.scratch_bytes = self.result_bytes + self._cells(self.run) * self.cell + self.overread
        self.walk = self._walk(self.pixel_cells * self.cell, self.out_step, self.cell)
        self.copy_in = copy_cells(Cells(self.depth_bytes, self.repeats, 0, 0))
        self.copy_out = copy_cells(Cells(self.out_step, 1, 0, 0))

    def cycles(self, rows: int, sweep: Routine) -> float:
        def run_cycles(pixels: int) -> float:
            copying = ((self._cells(pixels), self.copy_in), (pixels, self.copy_out))
            copies = sum(count * (6 + copy.call_cycles + copy.trip_cycles) for count, copy in copying)
            return pixels and ROW_CYCLES + copies + self._sweep_cycles(sweep, pixels)

        return STEP_CYCLES + rows // self.run * run_cycles(self.run) + run_cycles(rows % self.run)

    def call(self, sweep: Routine, constants: Array | None) -> Call:
        copies = {"copy_in": self.copy_in.definition, "copy_out": self.copy_out.definition}
        return self._driver("sequence", sweep, constants, fill=fill_bytes().definition, **copies)

    def _cells(self, pixels: int) -> int:
        return (pixels - 1) * self.pixel_cells + self.geometry.kernel_height


def product_windows(geometry: Geometry, pixels: Pixels, strip_budget: int | None) -> Windows:
    """For a kernel that reads a window as one run of bytes. Without a budget for strips, it must be one already."""
    g = geometry
    is_run = g.kernel_height == 1 and (g.kernel_width == 1 or g.dilation_x == 1) and not g.is_padded
    is_run = is_run and pixels.groups == 1
    if strip_budget and _is_sequence(g, pixels):
        return Sequence(g, pixels, strip_budget)
    require(g.out_width >= pixels.abreast, "A row has enough pixels.")
    require(is_run == (strip_budget is None), "A window is copied exactly if it is not one run of bytes.")
    return Runs(g, pixels) if strip_budget is None else Strips(g, pixels, strip_budget)


def channel_windows(geometry: Geometry, lanes: int, size: int, padding: int, strip_budget: int | None) -> Windows:
    """For a kernel with a channel in each lane. Without a budget for strips, windows are read where they are."""
    pixels = Pixels(size, size, padding, is_by_channel=True)
    if strip_budget is None:
        return Rows(geometry, pixels, lanes)
    return (Sequence if strip_budget and _is_sequence(geometry, pixels) else Strips)(geometry, pixels, strip_budget)


def _is_sequence(g: Geometry, pixels: Pixels) -> bool:
    return g.width == g.out_width == g.kernel_width == pixels.groups == 1 < g.out_height and not g.pad_left
