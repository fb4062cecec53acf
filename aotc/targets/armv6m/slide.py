"""The C driver of every kernel that slides a window. It lists pointers to the taps, so that assembly needs no edges."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from aotc.ir import Array
from aotc.kernels.code import Call, Definition, Int32s, Struct, define
from aotc.kernels.geometry import Geometry
from aotc.kernels.streamed.base import HERE as STREAMED
from aotc.targets.armv6m.add import AddRow, RowAdder
from aotc.targets.armv6m.run import PixelRun
from aotc.targets.armv6m.thumb1 import WORD, words_for

HERE = Path(__file__).parent


@dataclass(frozen=True, kw_only=True, eq=False)
class SlideParams(Struct):
    geometry: Geometry
    inside_top: int  # the output pixels whose windows lie inside the input
    inside_bottom: int
    inside_left: int
    inside_right: int
    lanes: int
    lanes_reciprocal: int  # times 2**17, since the core cannot divide
    groups: int
    padding_start: int  # in words of scratch
    padding_words: int
    padding_word: int
    stream: Int32s  # weights and the epilogue's constants, in the order of their use
    group_words: int
    run: PixelRun


@dataclass(frozen=True, kw_only=True, eq=False)
class ResidualSlideParams(Struct):
    slide: SlideParams
    add: AddRow


@dataclass(frozen=True)
class Slide:
    """Scratch holds the list of pointers, the micro-kernel's work, then a pixel of padding.

    A residual is added to each row once that is whole.
    """

    geometry: Geometry
    padding_value: int
    lanes: int = 1  # the pixels in a turn
    groups: int = 1
    work_bytes: int = 0
    adder: RowAdder | None = None

    @property
    def scratch_bytes(self) -> int:
        return WORD * (self._list_words + self._padding_words) + self.work_bytes

    def cycles(self, rows: int, turn_cycles: float) -> float:
        """`turn_cycles` is for one group."""
        geometry, lanes = self.geometry, self.lanes
        turns = -(-rows * geometry.out_width // lanes)
        runs = turns - rows * max(len(self._inside_columns) // lanes - 1, 0)
        run_cycles = 230 + lanes * (90 + 35 * geometry.kernel_height + 20 * geometry.taps)
        adding = rows * self.adder.cycles if self.adder else 0
        return 170 + 7 * self._padding_words + self.groups * (runs * run_cycles + turns * turn_cycles) + adding

    def call(self, micro_kernel: Definition, stream: Array | None = None, **fields: int) -> Call:
        """`fields` are those of `PixelRun` that depend on the micro-kernel."""
        slide, adder, driver = self._parameters(stream, fields), self.adder, _driver()
        entry = define(
            STREAMED / "entry.c.j2",
            "aotc_run",
            frame_bytes=driver.frame_bytes + 32,
            is_specialised=True,
            Params="void",
            driver=driver,
            routines=(micro_kernel, adder.function() if adder else "NULL"),
        )
        return Call(entry, ResidualSlideParams(slide=slide, add=adder.parameters) if adder else slide)

    def _parameters(self, stream: Array | None, fields: dict[str, int]) -> SlideParams:
        geometry, rows, columns = self.geometry, self._inside_rows, self._inside_columns
        return SlideParams(
            geometry=geometry,
            inside_top=rows.start,
            inside_bottom=rows.stop,
            inside_left=columns.start,
            inside_right=columns.stop,
            lanes=self.lanes,
            lanes_reciprocal=-(-(1 << 17) // self.lanes),
            groups=self.groups,
            padding_start=self._list_words + self.work_bytes // WORD,
            padding_words=self._padding_words,
            padding_word=int(np.full(WORD, self.padding_value, np.int8).view(np.int32)[0]),
            stream=stream,
            group_words=0 if stream is None else stream.size // self.groups,
            run=PixelRun(
                list_bytes=WORD * self._list_words,
                depth=geometry.channels // self.groups,
                filters=geometry.out_channels // self.groups,
                in_step=self.lanes * geometry.stride_x * geometry.channels,
                out_step=self.lanes * geometry.out_channels,
                **fields,
            ),
        )

    @property
    def _list_words(self) -> int:
        return self.lanes * (1 + self.geometry.taps)

    @property
    def _padding_words(self) -> int:
        return self.geometry.is_padded * words_for(self.geometry.channels // self.groups)

    @property
    def _inside_rows(self) -> range:
        g = self.geometry
        return _inside(g.height, g.out_height, (g.kernel_height - 1) * g.dilation_y, g.stride_y, g.pad_top)

    @property
    def _inside_columns(self) -> range:
        g = self.geometry
        return _inside(g.width, g.out_width, (g.kernel_width - 1) * g.dilation_x, g.stride_x, g.pad_left)


def _inside(length: int, outputs: int, reach: int, stride: int, padding: int) -> range:
    return range(-(-padding // stride), min(outputs, (length - 1 - reach + padding) // stride + 1))


def _driver() -> Definition:
    list_pointers = define(
        HERE / "list_pointers.c.j2", "aotc_list_pointers", frame_bytes=72, Params=SlideParams, Geometry=Geometry
    )
    return define(
        HERE / "slide.c.j2",
        "aotc_slide",
        frame_bytes=112,
        Params=SlideParams,
        Geometry=Geometry,
        ResidualParams=ResidualSlideParams,
        Run=PixelRun,
        AddRow=AddRow,
        list_pointers=list_pointers,
    )
