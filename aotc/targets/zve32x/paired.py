"""Outer products with two filters in each lane, whose sums share 48 bits and are never carried elsewhere.

A halfword of weights is `low + 256 * high`. Its products go into a word, and those of `high` alone into a halfword,
where they wrap around. Bits 8 to 23 of the word, less that halfword, are then the low filter's sum without its last
byte. Taking that from all of the word's upper bits leaves the high filter's sum. Both must fit 24 bits.

A block of `2 * count` filters has its first half as the low ones.
"""

from collections.abc import Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from aotc.asm import Register, Routine, at
from aotc.asm.zve32x import REGISTERS, ZVE32X, RoundingMode, VectorType
from aotc.ir import Array
from aotc.kernels.contract import Job, require
from aotc.kernels.gemm.pixel_list import OUT
from aotc.kernels.gemm.tiles import GemmTile
from aotc.kernels.linear_tiles import LinearTile, WeightFormat
from aotc.kernels.requantize.rungs import Rung
from aotc.kernels.windows import Windows
from aotc.targets.zve32x.blocks import STRATEGIES, BlockProduct, BlockWriter, Loops
from aotc.targets.zve32x.weights import ACTIVATIONS

_LARGEST_SUM = 2**23 - 2**16  # which leaves the word room for both
_SUM_BYTES = 6  # in a lane


class PairedProduct(BlockProduct):
    filters_per_lane = 2

    def __init__(self, job: Job, tile: LinearTile, windows: Windows) -> None:
        super().__init__(job, tile, windows)
        require(self.layer.input.type.dtype.size == 1, "The input is int8.")
        require(self.filters % 2 == 0, "The filters come in pairs.")
        require(self.stairs.reach().max() <= _LARGEST_SUM and not self.stairs.fraction_bits, "The sums fit 24 bits.")
        require(self.layer.weights.min() > -128, "No weight is -128.")
        require(_lacking_halfwords(self.loops) <= 3 * (tile.pixels > 1), "The sums leave registers for the epilogue.")
        self.workspace_bytes = _sets_aside(self.loops) * self.loops.lanes * _SUM_BYTES

    def generate(self) -> Routine:
        return _routine(self.loops)

    def constants(self, filters: Array) -> Array:
        """Each block has the high bias, the pairs and the shifts as bytes; both biases and the multipliers as words."""
        epilogue, bias, bytes_, words = self.epilogue, self.layer.folded_bias.astype(np.int64), [], []
        for block in np.split(filters, range(self.tile.channels, len(filters), self.tile.channels)):
            low, high = np.split(block, 2)
            halfwords = np.vstack([bias[high], (self.matrix[low] + 256 * self.matrix[high]).T])
            bytes_.append(halfwords.astype("<i2").ravel().view(np.int8))
            words.append(bias[low] + 256 * bias[high])
            if epilogue.form.is_per_channel:
                bytes_ += [epilogue.shift[high], epilogue.shift[low]]
                words += [epilogue.multiplier[high], epilogue.multiplier[low]]
        return epilogue.header(np.concatenate(bytes_), np.concatenate(words), self.looped_bytes, len(filters) // 2)


class _Sums(NamedTuple):
    """Of one pixel."""

    both: Register
    high: Register


def _free_halfwords(loops: Loops) -> int:
    """The groups of halfwords that the sums leave."""
    return REGISTERS // int(VectorType(loops.lanes, 16).registers) - 3 * loops.pixels


def _lacking_halfwords(loops: Loops) -> int:
    """The first pixel's epilogue takes words for its high sums, and may for multipliers and for signs."""
    return 2 * (1 + loops.form.is_per_channel + (loops.form.rung is Rung.TWICE_AWAY)) - _free_halfwords(loops)


def _sets_aside(loops: Loops) -> bool:
    """Whether the last pixel's sums wait in the workspace, to make that room."""
    return _lacking_halfwords(loops) > 0


@cache
def _routine(loops: Loops) -> Routine:
    summary = f"Tiles of {loops.lanes} pairs of filters by {loops.pixels} pixels."
    return _Writer(loops, "aotc_paired_product", summary).write()


class _Writer(BlockWriter):
    def block(self, count: Register, offset: Register) -> None:
        asm, vectors, pixels = self.asm, self.vectors, self.loops.pixels
        sums = list(map(_Sums, vectors.groups("both", pixels, 32), vectors.groups("high", pixels, 16)))
        self.count, self.row_bytes = count, asm.take("row_bytes")
        asm("slli", self.row_bytes, count, 1)
        for each in sums:
            asm("vle32.v", each.both, at(self.words), note="the bias")
            asm("vle16.v", each.high, at(self.bytes))
        vectors.skip(count, 4, self.words)
        asm("add", self.bytes, self.bytes, self.row_bytes)
        if not self.loops.form.rounds_up:
            vectors.rounding(RoundingMode.NEAREST_UP)
        vectors.elements(16)
        with asm.scope():
            self.over_taps(partial(self._multiply, sums))
        self._finish(sums, offset)
        vectors.skip(count, 2 * self.loops.form.bits // 8, offset)

    def _multiply(self, sums: Sequence[_Sums], patches: Sequence[Register], taps: int) -> None:
        """Each value is loaded an instruction or more before its use."""
        asm, is_cramped = self.asm, _free_halfwords(self.loops) < 2
        pairs = self.vectors.group("pairs", 16)
        highs = pairs if is_cramped else self.vectors.group("highs", 16)
        values = asm.take_many("value", len(sums) if is_cramped else 2)
        for tap in range(taps):
            asm("lb", values[0], at(patches[0], tap))
            asm("vle16.v", pairs, at(self.bytes))
            asm("add", self.bytes, self.bytes, self.row_bytes)
            if not is_cramped:
                asm("vssra.vi", highs, pairs, 8)
            for index, each in enumerate(sums):
                if index + 1 < len(sums):
                    asm("lb", values[(index + 1) % len(values)], at(patches[index + 1], tap))
                asm("vwmacc.vx", each.both, value := values[index % len(values)], pairs)
                if not is_cramped:
                    asm("vmacc.vx", each.high, value, highs)
            if is_cramped:
                asm("vssra.vi", highs, pairs, 8)
                for each, value in zip(sums, values, strict=True):
                    asm("vmacc.vx", each.high, value, highs)

    def _finish(self, sums: list[_Sums], offset: Register) -> None:
        """All the high filters and then all the low ones, so that only half the multipliers are in registers."""
        asm, vectors = self.asm, self.vectors
        outs = self.listed("out", OUT)
        with asm.scope():
            spare = vectors.group("spare", 16)
            vectors.elements(16)
            for each, out in zip(sums, outs, strict=True):
                asm("vnsra.wi", spare, each.both, 8)
                asm("vsub.vv", each.high, spare, each.high, note="the low sum without its last byte")
                asm("add", out, out, offset)
        if waits := _sets_aside(self.loops):
            self._in_workspace("vse", sums[-1])
            asm.release(*sums[-1])
        high, factor, scaling = vectors.group("high", 32), asm.constant("factor", -256), None
        for index, out in enumerate(outs):
            if waits and index + 1 == len(outs):
                sums[index] = _Sums(vectors.group("both", 32), vectors.group("upper", 16))
                self._in_workspace("vle", sums[index])
            both, upper = sums[index]
            vectors.elements(32)
            asm("vsra.vi", high, both, 8)
            vectors.elements(16)
            asm("vwsub.wv", high, high, upper)
            asm.release(upper)
            scaling = scaling or self._load_scaling()
            vectors.elements(32)
            asm("vmacc.vx", both, factor, high)
            with asm.scope():
                asm(
                    "add",
                    beyond := asm.take("beyond"),
                    out,
                    self.count if self.loops.form.bits == 8 else self.row_bytes,
                )
                self._store([high], [beyond], *scaling)
        asm.release(high, *(scaling if scaling and self.loops.form.is_per_channel else ()))
        self._store([each.both for each in sums], outs, *self._load_scaling())

    def _in_workspace(self, access: str, sums: _Sums) -> None:
        with self.asm.scope():
            self.asm(f"{access}32.v", sums.both, at(self.workspace))
            self.asm.add_constant(beyond := self.asm.take("beyond"), self.workspace, 4 * self.loops.lanes)
            self.asm(f"{access}16.v", sums.high, at(beyond))

    def _load_scaling(self) -> tuple[Register, Register]:
        return self.epilogue.load_shifts(self.bytes, self.count), self.epilogue.load_multipliers(self.words, self.count)

    def _store(
        self, sums: Sequence[Register], outs: Sequence[Register], shifts: Register, multipliers: Register
    ) -> None:
        self.epilogue.multiply(sums, multipliers)
        self.epilogue.narrow(sums, shifts)
        for total, out in zip(sums, outs, strict=True):
            self.asm(f"vse{self.loops.form.bits}.v", total, at(out))


TILES = [
    GemmTile(
        isa=ZVE32X,
        generator=PairedProduct,
        pixels=pixels,
        channels=filters,
        activations=ACTIVATIONS,
        weights=(WeightFormat.BYTES,),
        windows=STRATEGIES,
    )
    for filters, pixels in ((32, 5), (32, 4), (32, 3), (16, 8), (64, 1))
]
