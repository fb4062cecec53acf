"""The loops over a row of windows that are read where they lie, sixteen channels at a time, edges included.

Each row of the window has a pointer in a register. A column that ever leaves the input has pointers of its own, which
go to some padding among the constants while it does. So the row is a few spans, which all run the same loop.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from aotc.asm import Function, Register, at
from aotc.asm.helium import HELIUM, LOAD_WORDS, STORES, VECTOR_BYTES, hardware_loop
from aotc.asm.thumb import LR
from aotc.ir import Array
from aotc.kernels.windows import ENTRY_BYTES, RowList, Windows
from aotc.kernels.windows.row_list import Span

_REGISTERS = 11  # beside the loop's, and those for the constants and the output
_MOST_TAPS = 25
_MOST_SPANS = 5
_MOST_PADDING_PIXELS = 4


@dataclass(frozen=True)
class RowWalk:
    """Distances are in bytes."""

    channels: int
    height: int
    pixel_step: int
    tap_step: int
    left: int  # from the start of a row to the first window
    spans: tuple[Span, ...]

    @classmethod
    def of(cls, windows: Windows, scalars: int) -> "RowWalk | None":
        """If the pointers leave so many registers. Channels come in words, for a short tile is masked by bytes."""
        g = windows.geometry
        if not isinstance(windows, RowList) or g.channels != g.out_channels or g.channels % 4 or g.taps > _MOST_TAPS:
            return None
        pixel_step, tap_step, left = (each * g.channels for each in (g.stride_x, g.dilation_x, -g.pad_left))
        walk = cls(g.channels, g.kernel_height, pixel_step, tap_step, left, tuple(windows.spans))
        is_simple = len(walk.spans) <= _MOST_SPANS and len(walk.edges) < walk.width
        has_room = walk.height * (1 + len(walk.edges)) + scalars <= _REGISTERS
        return walk if is_simple and has_room and walk.padding_bytes <= _MOST_PADDING_PIXELS * g.channels else None

    @property
    def width(self) -> int:
        return len(self.spans[0].inside)

    @property
    def taps(self) -> int:
        return self.height * self.width

    @cached_property
    def edges(self) -> list[int]:
        """The columns that leave the input."""
        return [column for column in range(self.width) if not all(span.inside[column] for span in self.spans)]

    @property
    def tile_count(self) -> int:
        return -(-self.channels // VECTOR_BYTES)

    @property
    def abreast(self) -> int:
        """The pixels in a vector, or 0 if each needs a loop over its channels."""
        is_dense = self.channels == VECTOR_BYTES or self.pixel_step == self.channels
        return VECTOR_BYTES // self.channels if is_dense and VECTOR_BYTES % self.channels == 0 else 0

    @property
    def padding_bytes(self) -> int:
        pixels = max((span.pixels for span in self.spans if not all(span.inside)), default=0)
        return pixels and (pixels - 1) * self.pixel_step + self.channels

    def tiles(self, lanes: int) -> Array:
        """The channel of each `[tile, lane]`."""
        return np.arange(self.tile_count * lanes).reshape(-1, lanes) % self.channels


class RowSweep:
    """Like a `Sweep`. Between its loops the only free register is their counter."""

    def __init__(self, name: str, summary: str, walk: RowWalk) -> None:
        self.asm, self.walk = Function(HELIUM, name, RowList.PARAMETERS, summary), walk
        self.constants, self._rows, self._out, pixels = self.asm.arguments
        self.asm.release(pixels)
        self.asm.stores_apart = True
        self._anchor = min(set(range(walk.width)) - set(walk.edges))  # whose pointers serve all but the edges
        self._pointers: dict[int, list[Register]] = {}  # by column and row

    @contextmanager
    def pixels(self) -> Iterator[None]:
        asm, walk = self.asm, self.walk
        asm.advance(self.constants, walk.padding_bytes)
        self._find_rows()
        self._enter(0)
        if len(walk.spans) == 1:
            with self._span_loop():
                yield
            return
        top = asm.place(asm.label())
        with asm.running(len(walk.spans)), self._span_loop():
            yield
        asm.restore(span := asm.take("span", among=[LR.physical]))
        asm.release(span)
        for index in range(1, len(walk.spans)):
            with asm.running(len(walk.spans) - index + 1):
                asm("cmp", span, index)
                asm("bne", further := asm.label(), taken=1 - 1 / (len(walk.spans) - index + 1))
            self._enter(index)
            asm("b", top)
            asm.place(further)

    @contextmanager
    def tiles(self, window_step: int) -> Iterator[None]:
        asm, walk = self.asm, self.walk
        if walk.abreast:
            yield
            return
        is_ragged = walk.channels % VECTOR_BYTES != 0
        with (
            hardware_loop(asm, walk.channels, VECTOR_BYTES) if is_ragged else hardware_loop(asm, walk.tile_count),
            self._stepping(window_step),
        ):
            yield

    def taps(self, leading: int) -> Iterator[int]:
        return iter(range(self.walk.taps))

    def load_tap(self, index: int, values: Register) -> None:
        """Taps are loaded in order."""
        row, column = divmod(index, self.walk.width)
        pointer = self._pointers.get(column, self._pointers[self._anchor])[row]
        with self.asm.stepping(pointer, self.walk.tap_step):
            self.asm.stream(LOAD_WORDS, values, pointer)

    def store(self, results: Register) -> None:
        self.asm.stream(STORES[1][VECTOR_BYTES], results, self._out)

    def _find_rows(self) -> None:
        asm, walk = self.asm, self.walk
        asm.move(rows := asm.take("rows", among=[LR.physical]), self._rows)
        asm.release(self._rows)
        self._pointers = {column: asm.take_many(f"tap{column}_", walk.height) for column in (self._anchor, *walk.edges)}
        for row, pointer in enumerate(self._pointers[self._anchor]):
            asm("ldr", pointer, at(rows, ENTRY_BYTES * row))
        for pointer in self._pointers[self._anchor]:
            asm.advance(pointer, walk.left + self._anchor * walk.tap_step)
        asm.release(rows)

    def _enter(self, index: int) -> None:
        """Aims the pointers for a span, and leaves its count in the loop's register."""
        asm, walk, span = self.asm, self.walk, self.walk.spans[index]
        before, anchors = walk.spans[index - 1] if index else None, self._pointers[self._anchor]
        overshoot = -before.pixels % walk.abreast * walk.channels if before and walk.abreast else 0
        for pointer in (*anchors, self._out):
            asm.advance(pointer, -overshoot)
        for column in walk.edges:
            for pointer, anchor in zip(self._pointers[column], anchors, strict=True):
                if not span.inside[column]:
                    asm.add_constant(pointer, self.constants, -walk.padding_bytes)
                elif overshoot or not before or not before.inside[column]:
                    asm.add_constant(pointer, anchor, (column - self._anchor) * walk.tap_step)
        if len(walk.spans) > 1:
            asm.spill(asm.constant("span", index + 1, among=[LR.physical]))
        asm.set(LR, span.pixels * (walk.channels if walk.abreast else 1))

    @contextmanager
    def _span_loop(self) -> Iterator[None]:
        asm, walk = self.asm, self.walk
        trips = sum(-(-span.pixels // (walk.abreast or 1)) for span in walk.spans) / len(walk.spans)
        if walk.abreast:
            with (
                hardware_loop(asm, LR, VECTOR_BYTES, trips),
                self._stepping(walk.abreast * walk.pixel_step),
                asm.stepping(self.constants, 0),
            ):
                yield
            return
        with asm.loop(trips) as top:
            asm.store(LR, asm.slot("pixels"))
            with (
                self._stepping(walk.pixel_step),
                asm.stepping(self._out, walk.channels),
                asm.stepping(self.constants, 0),
            ):
                yield
            asm("ldr", LR, asm.slot("pixels"))
            asm.emit(asm.isa.count_down(LR, 1, top))

    @contextmanager
    def _stepping(self, nbytes: int) -> Iterator[None]:
        with ExitStack() as stack:
            for pointers in self._pointers.values():
                for pointer in pointers:
                    stack.enter_context(self.asm.stepping(pointer, nbytes))
            yield
