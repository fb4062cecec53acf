"""Depthwise convolutions of any window, stride, dilation and multiplier, a word of channels at a time."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from aotc.asm import Function, Register, Routine, at, post_increment
from aotc.asm.armv7em import ARMV7EM
from aotc.asm.thumb import SUFFIXES
from aotc.ir import Array
from aotc.kernels.code import Struct, load_fields
from aotc.kernels.contract import Job, require, required
from aotc.kernels.depthwise.tiles import DepthwiseTile
from aotc.kernels.linear_tiles import LinearTile
from aotc.kernels.packing import joined, pad_to_multiple
from aotc.kernels.windows import Indirection
from aotc.targets.armv7em.linear import ACTIVATIONS, ALL_BUT_NIBBLES, DspLinear, as_words, starting_sums
from aotc.targets.armv7em.loads import load_words, misaligned_share
from aotc.targets.armv7em.requantize import Form, cheapest_epilogue

_SCALE_BITS = 1  # the weights are doubled, as double rounding wants the sums
_UNROLLED_TAPS = 26  # stay under 1 KB of code
_ROUND_TAPS = 8
_GREATEST_STEP = 255  # of a post-indexed store


@dataclass(frozen=True, kw_only=True, eq=False)
class _Header(Struct):
    whole_bytes: int  # of a pixel, in words of channels
    skip: int  # from a window's last channel to the next one's first


@dataclass(frozen=True)
class Taps:
    """After a `_Header`, each word of channels and then each channel left over has: the biases, 16-bit weights,
    then each channel's multiplier and control.

    Weights come as a word of two taps for each channel, and an odd last tap as a halfword for each.
    """

    count: int
    epilogue: Form
    out_step: int  # in bytes, from one channel's output to the next
    has_tiles: bool
    loose_channels: int

    @property
    def lanes(self) -> int:
        return 4 // self.epilogue.dtype.size


class DspDepthwise(DspLinear):
    def __init__(self, job: Job, tile: LinearTile, windows: Indirection) -> None:
        super().__init__(job, tile, windows)
        out_step = windows.slide.multiplier * self.dtype.size
        require(out_step <= _GREATEST_STEP, f"A channel's outputs take at most {_GREATEST_STEP} bytes.")
        epilogue = cheapest_epilogue(self.stairs, np.full(self.layer.filters, _SCALE_BITS))
        self.epilogue = required(epilogue, "A high-word formula gives the results.")
        self.tiles, loose_channels = divmod(self.geometry.channels, 4 // self.dtype.size)
        self.shape = Taps(self.geometry.taps, self.epilogue.shape, out_step, self.tiles > 0, loose_channels)

    def generate(self) -> Routine:
        return _routine(self.shape)

    def counts(self, pixels: int) -> dict[str, float]:
        return {"pixels": pixels, "tiles": self.tiles}

    def constants(self, filters: Array) -> Array:
        skip, whole = (self.geometry.stride_x - 1) * self.windows.slide.pixel_bytes, self.tiles * self.shape.lanes
        groups = filters[:whole].reshape(-1, self.shape.lanes), filters[whole:, None]
        header = _Header(whole_bytes=4 * self.tiles, skip=skip).as_header()
        return joined(header, *(self._tiles(each) for each in groups if each.size))

    def _tiles(self, filters: Array) -> Array:
        """`filters[tile, lane]`."""
        tiles, lanes = filters.shape
        weights, paired = self.layer.matrix[filters] << _SCALE_BITS, self.geometry.taps & ~1
        pairs = weights[..., :paired].reshape(tiles, lanes, paired // 2, 2).transpose(0, 2, 1, 3)
        last = pad_to_multiple(weights[..., paired:].reshape(tiles, -1), 2, axis=1)
        words = np.concatenate([pairs.reshape(tiles, -1), last], axis=1).astype("<i2", order="C").view("<i4")
        biases = starting_sums(self.layer, self.epilogue)[filters]
        return as_words(biases, words, self.epilogue.constants[filters].reshape(tiles, -1))


@cache
def _routine(shape: Taps) -> Routine:
    return _Writer(shape).write()


class _Writer:
    def __init__(self, shape: Taps) -> None:
        self.shape, self.size = shape, shape.epilogue.dtype.size
        name, summary = f"aotc_taps_{shape.count}_{shape.epilogue}", "A depthwise convolution of a run of pixels."
        self.asm = asm = Function(ARMV7EM, name, Indirection.PARAMETERS, summary)
        asm.stores_apart = True
        self.weights, self.table, out, pixels = asm.arguments
        asm.spill(out, pixels)
        self.out, self.pixels, self.end = asm.slot(out.role), asm.slot(pixels.role), asm.slot("end")
        self.offset = asm.take("offset")

    def write(self) -> Routine:
        asm, shape = self.asm, self.shape
        asm.save(self.weights)
        asm("movs", self.offset, 0)
        with asm.loop("pixels") as next_pixel:
            with asm.scope():
                whole = load_fields(asm, self.weights, _Header, *["whole_bytes"] * shape.has_tiles)
                asm("adds", self.weights, _Header.nbytes())
                if whole:
                    self._channels_until(whole[0], shape.lanes, "tiles")
            if shape.loose_channels:
                self._channels_until(asm.constant("bytes", shape.loose_channels * self.size), 1, shape.loose_channels)
            asm.restore(self.weights)
            left, (skip,) = asm.load("pixels", self.pixels), load_fields(asm, self.weights, _Header, "skip")
            asm("add", self.offset, skip)
            asm("subs", left, 1)
            asm.store(left, self.pixels)
            asm("bne", next_pixel)
        return asm.finish()

    def _channels_until(self, channels: Register, lanes: int, trips: int | str) -> None:
        asm = self.asm
        asm("add", channels, channels, self.offset)
        asm("str", channels, self.end)
        asm.release(channels)
        with asm.loop(trips) as top:
            sums = asm.take_many("sum", lanes, among=("r8", "r9", "r10", "r11"))
            load_words(asm, sums, self.weights)
            nbytes = self._all_taps(sums)
            self._finish(sums, nbytes)
            asm("bne", top)

    def _all_taps(self, sums: list[Register]) -> int:
        """Returns how far on from the weights pointer the epilogue's constants are."""
        asm, count, first = self.asm, self.shape.count, 4 * len(sums)
        looped = count - count % _ROUND_TAPS if count > _UNROLLED_TAPS else 0
        if looped:
            with asm.scope():
                asm.add_constant(end := asm.take("last_round"), self.table, 4 * looped)
                asm.save(end)
            with asm.until(self.table, asm.slot("last_round"), looped // _ROUND_TAPS):
                asm.advance(self.weights, self._taps(sums, _ROUND_TAPS, first) - first)
                asm.advance(self.table, 4 * _ROUND_TAPS)
        nbytes = self._taps(sums, count - looped, first)
        asm.advance(self.table, -4 * looped)
        return nbytes

    def _taps(self, sums: list[Register], count: int, nbytes: int) -> int:
        load = "ldr" if len(sums) > 1 else f"ldrs{SUFFIXES[self.size]}"
        misaligned = (len(sums) > 1) * misaligned_share(self.shape.loose_channels * self.size)
        for tap in range(0, count, 2):
            with self.asm.scope():
                values = self.asm.take_many("values", min(2, count - tap))
                taps = self.asm.take_many("taps", -(-len(sums) * len(values) // 2))
                load_words(self.asm, values, self.table, 4 * tap)
                load_words(self.asm, taps, self.weights, nbytes)
                for value in values:
                    self.asm(load, value, at(value, self.offset, misaligned))
                if len(sums) <= 2:
                    self._halves(sums, values, taps)
                else:
                    (self._two_taps if len(values) == 2 else self._one_tap)(sums, values, taps)
                nbytes += 4 * len(taps)
        return nbytes

    def _halves(self, sums: list[Register], values: list[Register], taps: list[Register]) -> None:
        """For values that are 16 bits as they are loaded."""
        for lane, total in enumerate(sums):
            for tap, value in enumerate(values):
                word, half = divmod(lane * len(values) + tap, 2)
                self.asm(f"smla{'bt'[lane]}{'bt'[half]}", total, value, taps[word], total)

    def _two_taps(self, sums: list[Register], values: list[Register], taps: list[Register]) -> None:
        asm, (first, second) = self.asm, values
        asm("pkhbt", front := asm.take("front"), first, second, "lsl #16")
        asm("pkhtb", second, second, first, "asr #16")
        even = asm.reuse(first, "even")
        for lane, odd in ((0, front), (2, second)):
            asm("sxtb16", even, odd)
            asm("sxtb16", odd, odd, "ror #8")
            for total, pair, tap in zip(sums[lane:], (even, odd), taps[lane:], strict=False):
                asm("smlad", total, pair, tap, total)

    def _one_tap(self, sums: list[Register], values: list[Register], taps: list[Register]) -> None:
        asm, (odd,) = self.asm, values
        asm("sxtb16", even := asm.take("even"), odd)
        asm("sxtb16", odd, odd, "ror #8")
        for lane, total in enumerate(sums):
            asm(f"smla{'bt'[lane // 2]}{'bt'[lane % 2]}", total, (even, odd)[lane % 2], taps[lane // 2], total)

    def _finish(self, sums: list[Register], nbytes: int) -> None:
        """Leaves the flags to say whether the last channel is done."""
        asm = self.asm
        asm("add", self.offset, self.offset, len(sums) * self.size)
        asm("ldr", out := asm.take("out"), self.out)
        for first in range(0, len(sums), 2):
            with asm.scope():
                batch = sums[first : first + 2]
                constants = asm.take_many("constant", 2 * len(batch))
                load_words(asm, constants, self.weights, nbytes + 8 * first)
                if not first:
                    asm("ldr", end := asm.take("end"), self.end)
                    asm("cmp", self.offset, end)
                for total, multiplier, control in zip(batch, constants[::2], constants[1::2], strict=True):
                    self.shape.epilogue.requantize(asm, total, multiplier, control, _SCALE_BITS)
                    asm(self.shape.epilogue.store, total, post_increment(out, self.shape.out_step))
        asm("str", out, self.out)
        asm.advance(self.weights, nbytes + 8 * len(sums))


TILES = [
    DepthwiseTile(
        isa=ARMV7EM,
        generator=DspDepthwise,
        channels=4,
        activations=ACTIVATIONS,
        weights=ALL_BUT_NIBBLES,
        windows=(Indirection,),
    )
]
