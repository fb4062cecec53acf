"""The loops that every windowed micro-kernel has: over a run of pixels, and over each one's channels in tiles."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache

import numpy as np

from aotc.asm import Function, Register, Routine, at
from aotc.asm.helium import HELIUM, LOAD_WORDS, LOADS, STORES, VECTOR_BYTES, hardware_loop, mask, stream
from aotc.asm.thumb import LOW
from aotc.asm.weaving import as_if_woven, weave
from aotc.ir import Array
from aotc.kernels.contract import require
from aotc.kernels.linear_tiles import LinearMicroKernel
from aotc.kernels.windows import ENTRY_BYTES, RowList, RowPairs, Runs, Windows

_MAX_UNROLLED_TAPS = 25
_woven, _as_if_woven = cache(weave), cache(as_if_woven)


@dataclass(frozen=True)
class Walk:
    """Where a run of pixels has its windows and its outputs. Distances are in bytes."""

    channels: int  # outputs for each pixel
    pixel_step: int  # from one window to the next
    out_step: int
    taps: int
    tap_step: int
    size: int  # of an input element
    out_size: int
    abreast: int  # the pixels in a trip: 1, or 2 with one from each half of the run
    row_taps: int = 0  # if not 0 it reads a list of rows, in each of which a window has so many taps
    pairs_rows: bool = False  # whether the two pixels are from two runs instead
    padding_bytes = 0  # that its constants start with

    @classmethod
    def of(cls, windows: Windows) -> "Walk":
        g, slide, tile = windows.geometry, windows.slide, windows.tile
        channels, rest = g.out_channels // slide.groups, (slide.dtype.size, slide.out_dtype.size, tile.pixels)
        if isinstance(windows, Runs):
            return cls(
                channels,
                windows.pixel_step,
                windows.out_step,
                g.taps,
                windows.tap_step,
                *rest,
                pairs_rows=isinstance(windows, RowPairs),
            )
        require(not g.pad_left and not g.pad_right, "No window leaves its rows.")
        require(g.taps <= _MAX_UNROLLED_TAPS, "The window is small.")
        require(g.channels == channels and channels % tile.channels == 0, "The channels fill whole vectors.")
        pixel_step, tap_step = g.stride_x * slide.pixel_bytes, g.dilation_x * slide.pixel_bytes
        return cls(channels, pixel_step, slide.out_pixel_bytes, g.taps, tap_step, *rest, g.kernel_width)

    @property
    def has_many_taps(self) -> bool:
        return self.taps > _MAX_UNROLLED_TAPS

    def load(self, lanes: int) -> str:
        return LOAD_WORDS if lanes * self.size == VECTOR_BYTES and self.tap_step % 4 == 0 else LOADS[self.size][lanes]

    def tiles(self, lanes: int) -> Array:
        """The channel of each `[tile, lane]`. Lanes past the end repeat the last."""
        channels = np.arange(self.channels + -self.channels % lanes).reshape(-1, lanes)
        return np.asarray(np.minimum(channels, self.channels - 1))


class WovenMicroKernel(LinearMicroKernel):
    """Only a candidate that is emitted gets the search for an order. Costs are estimates, for the Cortex-M55."""

    def draft(self) -> Routine:
        """In the order in which it is written. Cache it by what the code depends on."""
        raise NotImplementedError

    def generate(self) -> Routine:
        return _woven(self.draft())

    def cycles(self, pixels: int) -> float:
        return _as_if_woven(self.draft()).cycles(**self.counts(pixels)) if pixels else 0


class Sweep:
    """Builds a routine that reads the same constants in order for each pixel."""

    def __init__(
        self, name: str, summary: str, walk: Walk, lanes: int, has_inner_loop: bool, unrolled: int = 1
    ) -> None:
        """The body of `tiles` is for so many of them as are `unrolled`, which must all be whole."""
        strategy = RowList if walk.row_taps else RowPairs if walk.pairs_rows else Runs
        self.asm = asm = Function(HELIUM, name, strategy.PARAMETERS, summary)
        asm.stores_apart = True
        self.walk, self.lanes, self._has_inner_loop = walk, lanes, has_inner_loop
        self.constants, self._source, out, self._pixels = asm.arguments
        self._tile_count, self._is_ragged = -(-walk.channels // (lanes * unrolled)), walk.channels % lanes != 0
        self.windows, self._outs, self._tap = [self._source], [out], self._source
        if walk.row_taps:
            self._tap = asm.take("tap", among=LOW)
            self.windows = [asm.constant("offset", 0)]
        if walk.abreast == 2:
            self._split_run()

    @contextmanager
    def pixels(self) -> Iterator[None]:
        asm, is_innermost = self.asm, self._tile_count == 1 and not self._has_inner_loop
        with (
            hardware_loop(asm, self._pixels) if is_innermost else asm.counted(self._pixels, "pixels"),
            self.stepping_windows(self.walk.pixel_step),
            self._stepping(self._outs, self.walk.out_step),
            asm.stepping(self.constants, 0),
        ):
            yield

    def stepping_windows(self, nbytes: int) -> AbstractContextManager[None]:
        return self._stepping(self.windows, nbytes)

    @contextmanager
    def tiles(self, window_step: int) -> Iterator[None]:
        """The windows move on by so many elements. The body ends with `store`."""
        asm = self.asm
        with asm.scope():
            if self._is_ragged or self._has_inner_loop:
                self._channels_left = asm.constant("channels_left", self.walk.channels)
            with self._tile_loop(), self.stepping_windows(window_step * self.walk.size):
                yield

    def taps(self, leading: int = 1) -> Iterator[int]:
        """The taps to emit code for. If they are many, the code for the two after the leading ones is looped over."""
        looped = (self.walk.taps - leading) // 2 if self.walk.has_many_taps else 0
        yield from range(min(leading, self.walk.taps))
        if looped:
            with hardware_loop(self.asm, looped):
                yield from (leading, leading + 1)
        yield from range(leading + 2 * looped, self.walk.taps)

    def load_tap(self, index: int, values: Register) -> None:
        """The tile's channels of one tap. Taps are loaded in order."""
        asm, walk = self.asm, self.walk
        if walk.row_taps and index % walk.row_taps == 0:
            asm("ldr", self._tap, at(self._source, ENTRY_BYTES * (index // walk.row_taps)))
            asm("add", self._tap, self._tap, *self.windows)
        ends_row = walk.row_taps and (index + 1) % walk.row_taps == 0
        with asm.stepping(self._tap, 0 if ends_row else walk.tap_step):
            asm.stream(walk.load(self.lanes), values, self._tap)

    def store(self, *results: Register) -> None:
        """A vector for each pixel."""
        asm = self.asm
        if self._is_ragged:
            mask(asm, self.lanes, self._channels_left)
        for out, each in zip(self._outs, results, strict=True):
            stream(asm, STORES[self.walk.out_size][self.lanes], each, out, is_masked=self._is_ragged)
        if self._is_ragged and not self._has_inner_loop and self._tile_count > 1:
            asm("sub", self._channels_left, self._channels_left, self.lanes)

    def _tile_loop(self) -> AbstractContextManager[None]:
        if self._has_inner_loop:
            return self.asm.counted(self._channels_left, self._tile_count, self.lanes)
        return hardware_loop(self.asm, self._tile_count)

    def _split_run(self) -> None:
        """The halves of an odd run share its middle pixel, which is computed twice."""
        asm, walk = self.asm, self.walk
        self.windows.append(asm.take("other_in", among=LOW[1::2]))  # which leaves the even registers for sums
        self._outs.append(asm.take("other_out", among=LOW[1::2]))
        if walk.pairs_rows:
            for pointer, argument in zip((self.windows[1], self._outs[1]), asm.stack_arguments, strict=True):
                asm("ldr", pointer, argument)
            return
        with asm.scope():
            asm("lsr", half := asm.take("half"), self._pixels, 1)
            asm("sub", self._pixels, self._pixels, half)
            for (first, other), step in (self.windows, walk.pixel_step), (self._outs, walk.out_step):
                asm.set(other, step)
                asm("mla", other, other, half, first)

    @contextmanager
    def _stepping(self, pointers: Sequence[Register], nbytes: int) -> Iterator[None]:
        with ExitStack() as stack:
            for pointer in pointers:
                stack.enter_context(self.asm.stepping(pointer, nbytes))
            yield
