"""What kernels that slide a window share: the C that cuts rows into runs of pixels, and the loop over a run."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from aotc.ir import Array
from aotc.kernels.code import Call, Definition, Int32s, Struct, define
from aotc.kernels.geometry import Geometry
from aotc.targets.armv6m.add import AddRow, RowAdder
from aotc.targets.armv6m.tails import Scalars
from aotc.targets.armv6m.thumb1 import WORD, Thumb1
from aotc.targets.assembly import Register
from aotc.targets.thumb import SP, at

HERE = Path(__file__).parent


@dataclass(frozen=True, kw_only=True, eq=False)
class PixelRun(Struct):
    """What a micro-kernel is told. It keeps each field in a slot of the same name."""

    tap_bytes: int  # of the list of pointers
    depth: int  # the channels of a group
    filters: int  # of a group
    patch_bytes: int  # one for each weight of a filter, in whole words
    in_step: int  # from one window to the next
    out_step: int
    rounding: int
    mantissa: int
    shifts: int


@dataclass(frozen=True, kw_only=True, eq=False)
class WindowParams(Struct):
    geometry: Geometry
    inside_end: int  # the first output column whose window passes the right edge
    groups: int
    padding_start: int  # in words of scratch
    padding_words: int
    padding_word: int
    stream: Int32s  # weights and the tail's constants, in the order of their use
    group_words: int
    run: PixelRun


@dataclass(frozen=True, kw_only=True, eq=False)
class ResidualWindowParams(Struct):
    window: WindowParams
    add: AddRow


@dataclass(frozen=True)
class Slide:
    """A window's way over a layer. Scratch holds the list of taps, the micro-kernel's work, then a pixel of padding."""

    geometry: Geometry
    padding_value: int
    groups: int = 1
    work_bytes: int = 0
    adder: RowAdder | None = None

    @property
    def scratch_bytes(self) -> int:
        return WORD * (self.geometry.taps + self._padding_words) + self.work_bytes

    def cycles(self, rows: int, pixel_cycles: float) -> float:
        """`pixel_cycles` is for one group of one pixel."""
        geometry = self.geometry
        inside = self._inside_end - -(-geometry.pad_left // geometry.stride_x)
        runs = geometry.out_width - max(inside - 1, 0)
        run_cycles = 210 + 35 * geometry.kernel_height + 17 * geometry.taps
        row_cycles = self.groups * (runs * run_cycles + geometry.out_width * pixel_cycles)
        return 90 + rows * (90 + 7 * self._padding_words + row_cycles + (self.adder.cycles if self.adder else 0))

    def call(self, micro_kernel: Definition, stream: Array | None, scalars: Scalars) -> Call:
        window_row = define(
            HERE / "window_row.c.j2",
            "aotc_window_row",
            frame_bytes=112,
            Params=WindowParams,
            Run=PixelRun,
            Geometry=Geometry,
        )
        window, adder = self._parameters(stream, scalars), self.adder
        parameters = ResidualWindowParams(window=window, add=adder.parameters) if adder else window
        driver = define(
            HERE / "driver.c.j2",
            f"{micro_kernel.name}_rows{f'_{adder.name}' if adder else ''}",
            frame_bytes=64 + 112,  # the micro-kernel's frame comes on top of that of `window_row`
            Params=type(parameters),
            window_row=window_row,
            run=micro_kernel,
            add_row=adder and adder.function(),
        )
        return Call(driver, parameters)

    def _parameters(self, stream: Array | None, scalars: Scalars) -> WindowParams:
        geometry, depth = self.geometry, self.geometry.channels // self.groups
        return WindowParams(
            geometry=geometry,
            inside_end=self._inside_end,
            groups=self.groups,
            padding_start=geometry.taps + self.work_bytes // WORD,
            padding_words=self._padding_words,
            padding_word=int(np.full(WORD, self.padding_value, np.int8).view(np.int32)[0]),
            stream=stream,
            group_words=0 if stream is None else stream.size // self.groups,
            run=PixelRun(
                tap_bytes=WORD * geometry.taps,
                depth=depth,
                filters=geometry.out_channels // self.groups,
                patch_bytes=WORD * words_for(geometry.taps * depth),
                in_step=geometry.stride_x * geometry.channels,
                out_step=geometry.out_channels,
                **scalars._asdict(),
            ),
        )

    @property
    def _padding_words(self) -> int:
        return self.geometry.is_padded * words_for(self.geometry.channels // self.groups)

    @property
    def _inside_end(self) -> int:
        geometry = self.geometry
        last_left = geometry.width - 1 - (geometry.kernel_width - 1) * geometry.dilation_x
        return min(geometry.out_width, (last_left + geometry.pad_left) // geometry.stride_x + 1)


def words_for(nbytes: int) -> int:
    return -(-nbytes // WORD)


def as_words(values: Array) -> Array:
    """The low bytes of the values, four to a word along the last axis."""
    return np.ascontiguousarray(values.astype(np.int8)).view("<i4")


def begin_run(name: str, summary: str) -> Thumb1:
    """A micro-kernel with all its arguments in slots. `offset` is how far the window has moved from its first taps."""
    parameters = ("const int8_t **taps", "int8_t *out", "int pixels", "const int32_t *stream")
    asm = Thumb1(name, (f"const {PixelRun.definition()} *run", *parameters), summary)
    run, *others = asm.arguments
    asm.spill(*others)
    asm.copy_to_slots(run, PixelRun)
    offset = asm.take("offset")
    asm("movs", offset, 0)
    asm.spill(offset)
    return asm


def fetch_stream(asm: Thumb1) -> Register:
    stream = asm.take("stream")
    asm("ldr", stream, at(SP, asm.stack_arguments[0]))
    return stream


@contextmanager
def each_pixel(asm: Thumb1) -> Iterator[None]:
    top = asm.place(asm.label())
    with asm.scope():
        yield
    asm.sum_slots("offset", "offset", "in_step")
    asm.sum_slots("out", "out", "out_step")
    pixels = asm.fetch("pixels")
    asm("subs", pixels, 1)
    asm.spill(pixels)
    asm.far_branch("ne", top)


def end_run(asm: Thumb1) -> Definition:
    return asm.definition([PixelRun.definition()])
