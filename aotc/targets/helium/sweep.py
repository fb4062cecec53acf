"""The loops that every windowed micro-kernel has: over a run of pixels, and over each one's channels in tiles."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

import numpy as np

from aotc.ir import Array
from aotc.targets.assembly import Register
from aotc.targets.helium.builder import BYTES, LOW, Builder, bytes_access
from aotc.targets.thumb import at

MAX_UNROLLED_TAPS = 25


@dataclass(frozen=True)
class Walk:
    """Where a run of pixels has its windows and its outputs. Distances are in bytes."""

    channels: int  # outputs for each pixel
    pixel_step: int  # from one window to the next
    out_step: int
    taps: int
    tap_step: int
    is_aligned: bool  # whether every tap starts at a word
    row_taps: int | None = None  # if given, `in` is a table of rows, in each of which a window has so many taps

    @property
    def has_many_taps(self) -> bool:
        return self.taps > MAX_UNROLLED_TAPS

    def tiles(self, lanes: int) -> Array:
        """The channel of each `[tile, lane]`. Lanes past the end repeat the last."""
        channels = np.arange(self.channels + -self.channels % lanes).reshape(-1, lanes)
        return np.asarray(np.minimum(channels, self.channels - 1))


class Sweep:
    """Builds `void f(in, out, pixels, constants)`, which reads the same constants in order for each pixel."""

    def __init__(self, name: str, summary: str, walk: Walk, lanes: int, has_inner_loop: bool) -> None:
        source = "const int8_t *const *rows" if walk.row_taps else "const int8_t *in"
        self.asm = asm = Builder(name, [source, "int8_t *out", "int pixels", "const void *constants"], summary)
        self.walk, self.lanes, self._has_inner_loop = walk, lanes, has_inner_loop
        self._source, self._out, self._pixels, self.constants = asm.arguments
        self._tile_count, self._is_ragged = -(-walk.channels // lanes), walk.channels % lanes != 0
        self.window = self._tap = self._source
        if walk.row_taps:
            self._tap = asm.take("tap", among=LOW)
            self.window = asm.constant("offset", 0)

    @contextmanager
    def pixels(self) -> Iterator[None]:
        asm, is_innermost = self.asm, self._tile_count == 1 and not self._has_inner_loop
        with (
            asm.hardware_loop(self._pixels) if is_innermost else asm.counted_loop(self._pixels),
            asm.stepping(self.window, self.walk.pixel_step),
            asm.stepping(self._out, self.walk.out_step),
            asm.stepping(self.constants, 0),
        ):
            yield

    @contextmanager
    def tiles(self, window_step: int) -> Iterator[None]:
        """The body ends with `store`."""
        asm = self.asm
        with asm.scope():
            if self._is_ragged or self._has_inner_loop:
                self._channels_left = asm.constant("channels_left", self.walk.channels)
            with self._tile_loop(), asm.stepping(self.window, window_step):
                yield

    def taps(self) -> Iterator[int]:
        """The taps to emit code for. If they are many, the code for taps 1 and 2 is looped over."""
        looped = (self.walk.taps - 1) // 2 if self.walk.has_many_taps else 0
        yield 0
        if looped:
            with self.asm.hardware_loop(looped):
                yield from (1, 2)
        yield from range(1 + 2 * looped, self.walk.taps)

    def load_tap(self, index: int, vector: Register) -> None:
        """The tile's channels of one tap. Taps are loaded in order."""
        asm, walk = self.asm, self.walk
        if walk.row_taps and index % walk.row_taps == 0:
            asm("ldr", self._tap, at(self._source, 4 * (index // walk.row_taps)))
            asm("add", self._tap, self._tap, self.window)
        ends_row = walk.row_taps and (index + 1) % walk.row_taps == 0
        with asm.stepping(self._tap, 0 if ends_row else walk.tap_step):
            asm.load(bytes_access(self.lanes, walk.is_aligned), self._tap, vector)

    def store(self, results: Register) -> None:
        asm = self.asm
        if self._is_ragged:
            asm.mask(self.lanes, self._channels_left)
        asm.store(BYTES[self.lanes], self._out, results, is_masked=self._is_ragged)
        if self._is_ragged and not self._has_inner_loop and self._tile_count > 1:
            asm("sub", self._channels_left, self._channels_left, self.lanes)

    def _tile_loop(self) -> AbstractContextManager[None]:
        if self._has_inner_loop:
            return self.asm.counted_loop(self._channels_left, self._tile_count, self.lanes)
        return self.asm.hardware_loop(self._tile_count)
