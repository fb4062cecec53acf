"""The ways in which a C driver brings a layer's windows before a `Sweep`, a run of pixels at a time."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from aotc.ir import Array
from aotc.kernels.code import Call, Int8s, Struct, define
from aotc.kernels.contract import require
from aotc.kernels.geometry import Geometry
from aotc.targets.helium.builder import VECTOR_BYTES, Routine
from aotc.targets.helium.copies import Cells, copy_cells, fill_bytes
from aotc.targets.helium.sweep import MAX_UNROLLED_TAPS, Walk

HERE = Path(__file__).parent
STRIP_BUDGETS = (1536, 0)  # in bytes. The second, which holds one window, is for when RAM matters most.
STEP_CYCLES = 60  # to get from the schedule into a driver and back
ROW_CYCLES = 20  # for a driver to find the rows


@dataclass(frozen=True, kw_only=True, eq=False)
class Constants(Struct):
    constants: Int8s


class Windows:
    walk: Walk
    scratch_bytes = 0

    def __init__(self, geometry: Geometry) -> None:
        self.geometry = geometry

    def in_tap_order(self, weights: Array) -> Array:
        """`[filters, kernel height, kernel width, depth]` as `[filters, taps, depth]`."""
        return weights.reshape(len(weights), self.geometry.taps, -1)

    def cycles(self, rows: int, sweep: Routine) -> float:
        return STEP_CYCLES + rows * self._row_cycles(sweep)

    def call(self, sweep: Routine, constants: Array | None) -> Call:
        raise NotImplementedError

    def _row_cycles(self, sweep: Routine) -> float:
        return ROW_CYCLES + sweep.call_cycles + self.geometry.out_width * sweep.trip_cycles

    def _driver(self, stem: str, sweep: Routine, constants: Array | None, **context: Any) -> Call:
        context |= {"Params": Constants, "g": self.geometry, "sweep": sweep.definition}
        function = define(HERE / f"{stem}.c.j2", f"aotc_{stem}", is_specialised=True, **context)
        return Call(function, Constants(constants=constants))


class Runs(Windows):
    """Windows that already are runs of bytes in an input row."""

    def __init__(self, geometry: Geometry) -> None:
        super().__init__(g := geometry)
        is_run = g.kernel_height == 1 and (g.kernel_width == 1 or g.dilation_x == 1) and not g.is_padded
        require(is_run, "A window is one run of bytes.")
        self.walk = Walk(
            g.out_channels, g.stride_x * g.channels, g.out_channels, g.taps, g.channels, g.channels % 4 == 0
        )

    def call(self, sweep: Routine, constants: Array | None) -> Call:
        return self._driver("runs", sweep, constants)


class Rows(Windows):
    """Windows that are read where they are through a table of rows, for a kernel that takes channels one by one."""

    def __init__(self, geometry: Geometry, lanes: int) -> None:
        super().__init__(g := geometry)
        require(not g.is_padded and g.taps <= MAX_UNROLLED_TAPS, "The window is small, and never leaves the input.")
        require(g.channels == g.out_channels and g.channels % lanes == 0, "The channels fill whole vectors.")
        pixel_step, tap_step = g.stride_x * g.channels, g.dilation_x * g.channels
        self.walk = Walk(g.channels, pixel_step, g.channels, g.taps, tap_step, is_aligned=True, row_taps=g.kernel_width)

    def call(self, sweep: Routine, constants: Array | None) -> Call:
        return self._driver("row_table", sweep, constants)

    def _row_cycles(self, sweep: Routine) -> float:
        return super()._row_cycles(sweep) + 8 * self.geometry.kernel_height


class Strips(Windows):
    """The columns that a run of windows covers are copied to scratch one after another, padding included.

    Each window is then one run of bytes, and shares its columns with its neighbours. Under dilation, only every so
    many pixels share columns, and each such phase has its own strips.
    """

    def __init__(
        self, geometry: Geometry, padding: int, budget: int, groups: int = 1, is_by_channel: bool = False
    ) -> None:
        """A kernel that `is_by_channel` finds an input for each output channel, and may read past the last."""
        super().__init__(g := geometry)
        self.padding, self.groups = padding, groups
        depth, channels = g.channels // groups, g.out_channels // groups
        self.cell = channels + -channels % 4 if is_by_channel else depth
        self.column = g.kernel_height * self.cell
        self.column_step = g.dilation_x if g.kernel_width > 1 else g.stride_x
        common = math.gcd(self.column_step, g.stride_x)
        self.phases, self.pixel_columns = self.column_step // common, g.stride_x // common
        self.pixels = self._run_length(budget)
        self.scratch_bytes = self._columns(self.pixels) * self.column + is_by_channel * (-self.cell % VECTOR_BYTES)
        pixel_step, out_step = self.pixel_columns * self.column, self.phases * g.out_channels
        self.walk = Walk(channels, pixel_step, out_step, g.taps, self.cell, is_aligned=self.cell % 4 == 0)
        repeats = channels // depth if is_by_channel else 1
        self.copy = copy_cells(Cells(depth, repeats, self.column_step * g.channels, self.column))

    def in_tap_order(self, weights: Array) -> Array:
        return super().in_tap_order(weights.swapaxes(1, 2))

    def call(self, sweep: Routine, constants: Array | None) -> Call:
        group_bytes = 0 if constants is None else constants.nbytes // self.groups
        helpers = {"copy": self.copy.definition, "fill": fill_bytes().definition}
        return self._driver("strips", sweep, constants, s=self, group_bytes=group_bytes, **helpers)

    def _columns(self, pixels: int) -> int:
        return (pixels - 1) * self.pixel_columns + self.geometry.kernel_width

    def _run_length(self, budget: int) -> int:
        """The fewest pixels that make the fewest runs. A budget stretches to two windows."""
        kernel_width, pixels = self.geometry.kernel_width, -(-self.geometry.out_width // self.phases)
        columns = max(budget // self.column, kernel_width * (2 if budget else 1))
        runs = -(-pixels // ((columns - kernel_width) // self.pixel_columns + 1))
        return -(-pixels // runs)

    def _row_cycles(self, sweep: Routine) -> float:
        g = self.geometry
        runs = min(self.phases * -(-g.out_width // (self.phases * self.pixels)), g.out_width)
        copying = g.kernel_height * (10 + self.copy.call_cycles + self._columns(self.pixels) * self.copy.trip_cycles)
        filling = (g.pad_left + g.pad_right) * (15 + self.column / 8)
        return ROW_CYCLES + self.groups * (
            filling + runs * (30 + copying + sweep.call_cycles) + g.out_width * sweep.trip_cycles
        )


def channel_windows(geometry: Geometry, lanes: int, padding: int, strip_budget: int | None) -> Windows:
    """For a kernel with a channel in each lane. Without a budget for strips, windows are read where they are."""
    return (
        Rows(geometry, lanes) if strip_budget is None else Strips(geometry, padding, strip_budget, is_by_channel=True)
    )
