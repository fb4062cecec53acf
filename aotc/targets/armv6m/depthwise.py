"""Depthwise convolutions of any window, through the list of taps."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from aotc.ir import Array
from aotc.kernels.code import Definition
from aotc.kernels.contract import Job, require
from aotc.kernels.linear import linear_layer
from aotc.kernels.packing import pad_to_multiple
from aotc.ops.linear import Conv
from aotc.targets.armv6m.linear import StreamKernel
from aotc.targets.armv6m.requantize import EPILOGUES, EpilogueFactory
from aotc.targets.armv6m.run import Run
from aotc.targets.armv6m.thumb1 import BYTE_ORDER, HIGH, WORD, Thumb1, as_words
from aotc.targets.assembly import Register
from aotc.targets.thumb import at


class _Tile(NamedTuple):
    tap: Register  # goes through the list of taps
    channel: Register  # the offset of the tile's values from each tap's pointer
    stream: Register
    sums: list[Register]


class Depthwise(StreamKernel):
    """The loops over pixels, tiles and taps."""

    computes = (Conv,)
    filters: int  # in a tile
    turn: int  # the taps in one turn of their loop. Those left over come first, and start the sums.
    tap_cycles: float  # for a tile

    def __init__(self, job: Job, epilogue: EpilogueFactory) -> None:
        require(job.shared(linear_layer).is_depthwise, "The layer is depthwise.")
        super().__init__(job, epilogue)
        self.turns = (self.geometry.taps - 1) // self.turn
        self.first_taps = self.geometry.taps - self.turns * self.turn

    @property
    def turn_cycles(self) -> float:
        tile_cycles = 16 + self.geometry.taps * self.tap_cycles + self.filters * (self.epilogue.cycles - 1)
        return 32 + self.layer.filters // self.filters * tile_cycles

    def micro_kernel(self) -> Definition:
        taps = self.geometry.taps
        name = f"aotc_depthwise{self.filters}_taps{taps}_{self.epilogue.name}"
        asm = Run(name, f"A run of depthwise pixels, {self.filters} filters at a time.")
        with asm.each_turn():
            asm.sum_slots("pixel_end", "out", "filters")
            stream, offset, cursor = asm.fetch("stream"), asm.fetch_high("offset"), asm.fetch_high("out")
            with asm.loop() as top:
                sums = asm.take_many("sum", self.filters, HIGH)
                self._sum_taps(asm, offset, stream, sums)
                out = asm.take("out")
                asm("mov", out, cursor)
                self.epilogue.emit_all(asm, sums, stream, out)
                asm("adds", out, self.filters)
                asm("mov", cursor, out)
                asm("cmp", out, asm.fetch("pixel_end"))
                asm.far_branch("ne", top)
        return asm.finish()

    def _sum_taps(self, asm: Thumb1, offset: Register, stream: Register, sums: list[Register]) -> None:
        with asm.scope():
            tile = _Tile(asm.fetch("taps", "tap"), asm.take("channel"), stream, sums)
            self._find_channel(asm, tile, offset)
            self._taps(asm, tile, ["mov", *["add"] * (self.first_taps - 1)])
            if self.turns:
                top = asm.place(asm.label())
                self._taps(asm, tile, ["add"] * self.turn)
                if self.turns > 1:
                    asm("cmp", tile.tap, asm.fetch("taps_end"))
                    asm.far_branch("ne", top)

    def _find_channel(self, asm: Thumb1, tile: _Tile, offset: Register) -> None:
        raise NotImplementedError

    def _taps(self, asm: Thumb1, tile: _Tile, accumulations: list[str]) -> None:
        """One tap for each of the instructions that are to take products to the sums."""
        raise NotImplementedError


class WordDepthwise(Depthwise):
    """Four channels from each word of the input."""

    filters, turn, tap_cycles = WORD, 6, 23.5

    def __init__(self, job: Job, epilogue: EpilogueFactory) -> None:
        super().__init__(job, epilogue)
        layer = self.layer
        require(layer.filters == layer.groups and layer.groups % WORD == 0, "Words of input give words of output.")

    def stream(self) -> Array:
        weights = as_words(self.layer.matrix.T).T
        return np.concatenate(
            [weights, self.epilogue.records(self.layer.folded_bias).reshape(len(weights), -1)], axis=1
        )

    def _find_channel(self, asm: Thumb1, tile: _Tile, offset: Register) -> None:
        with asm.scope():
            following = asm.take("following")
            asm("mov", tile.channel, offset)
            asm("adds", following, tile.channel, WORD)
            asm("mov", offset, following)

    def _taps(self, asm: Thumb1, tile: _Tile, accumulations: list[str]) -> None:
        for values, accumulate in zip(_load_taps(asm, tile, "ldr", len(accumulations)), accumulations, strict=True):
            with asm.scope():
                weights, value, weight = map(asm.take, ("weights", "value", "weight"))
                asm.load_next(tile.stream, weights)
                for step, byte in enumerate(BYTE_ORDER):
                    asm.extract(value, values, step)
                    asm.extract(weight, weights, step)
                    asm("muls", value, weight)
                    asm(accumulate, tile.sums[byte], value)


class ByteDepthwise(Depthwise):
    """One filter at a time, whose channel is in the stream: for any channel count and any multiplier."""

    filters, turn, tap_cycles = 1, 24, 7.25

    def stream(self) -> Array:
        layer = self.layer
        channels = np.arange(layer.filters)[:, None] // (layer.filters // layer.groups)
        first, rest = np.split(layer.matrix, [self.first_taps], axis=1)
        taps = np.concatenate([pad_to_multiple(first, WORD, axis=1), rest], axis=1).reshape(layer.filters, -1, WORD)
        weights = as_words(taps[..., np.argsort(BYTE_ORDER)])[..., 0]
        return np.concatenate([channels, weights, self.epilogue.records(layer.folded_bias)], axis=1)

    def _find_channel(self, asm: Thumb1, tile: _Tile, offset: Register) -> None:
        asm.load_next(tile.stream, tile.channel)
        asm("add", tile.channel, offset)

    def _taps(self, asm: Thumb1, tile: _Tile, accumulations: list[str]) -> None:
        with asm.scope():
            weights, weight = asm.take("weights"), asm.take("weight")
            for index, value in enumerate(_load_taps(asm, tile, "ldrsb", len(accumulations))):
                if index % WORD == 0:
                    asm.load_next(tile.stream, weights)
                asm.extract(weight, weights, index % WORD)
                asm("muls", value, weight)
                asm(accumulations[index], tile.sums[0], value)


def _load_taps(asm: Thumb1, tile: _Tile, load: str, count: int) -> Iterator[Register]:
    """Each tap's values in turn. One instruction loads the pointers of two."""
    for first in range(0, count, 2):
        with asm.scope():
            pair = asm.take_many("tap", min(2, count - first))
            asm.load_next(tile.tap, *pair)
            for each in pair:
                asm(load, each, at(each, tile.channel))
                yield each


KERNELS = [partial(kernel, epilogue=epilogue) for kernel in (WordDepthwise, ByteDepthwise) for epilogue in EPILOGUES]
