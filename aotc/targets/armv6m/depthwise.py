"""Depthwise convolutions of any window: four channels from whole words of the input, or one at a time."""

from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from aotc.asm import Function, Register, Routine, at
from aotc.asm.armv6m import ARMV6M, HIGH, far_branch, load_next
from aotc.asm.instruction_set import WORD
from aotc.asm.thumb import SUFFIXES
from aotc.ir import Array, DType
from aotc.kernels.contract import Job, require
from aotc.kernels.depthwise.tiles import DepthwiseTile
from aotc.kernels.linear_tiles import LinearMicroKernel, LinearTile, WeightFormat
from aotc.kernels.packing import as_bytes, in_tiles, joined
from aotc.kernels.windows import Indirection, Windows
from aotc.targets.armv6m.binary import ADDER
from aotc.targets.armv6m.fields import BYTE_ORDER, extract, lifts_of, pack_fields
from aotc.targets.armv6m.frames import Header, Slots, each_turn, fetch_high, sum_slots
from aotc.targets.armv6m.requantize import EPILOGUES, EpilogueFactory, Form, finish_sums

_ORDERS = {1: [0], 4: list(BYTE_ORDER)}  # in which a tile takes its channels
_ROUND_PRODUCTS = 24  # in one round of the loop over taps. Those left over come first, and start the sums.
_MOST_FILTERS_PER_CHANNEL = 10  # whose outputs a store can reach past


class _Shape(NamedTuple):
    channels: int
    multiplier: int
    bits: int  # of a stored weight
    has_lifts: bool  # whether a first tap holds what to take off each weight
    first_taps: int
    rounds: int  # 2 stands for any more
    form: Form
    slots: Slots


class Depthwise(LinearMicroKernel):
    """No sum of inputs is shared here, so weights with a zero point lose it one by one, or else take 16 bits."""

    def __init__(self, job: Job, tile: LinearTile, windows: Windows, epilogue: EpilogueFactory, bits: int = 0) -> None:
        super().__init__(job, tile, windows)
        require(self.stairs.fits_int32, "The sums fit a word.")
        require(self.filters % tile.channels == 0, "The channels fill their tiles.")
        require(tile.channels == 1 or windows.slide.multiplier <= _MOST_FILTERS_PER_CHANNEL, "The multiplier is small.")
        self.epilogue, is_offset = job.shared(epilogue), self.weight_format is WeightFormat.OFFSET_BYTES
        self.bits = bits or (4 if self.weight_format is WeightFormat.NIBBLES else 8)
        self.has_lifts, self.round_taps = is_offset and self.bits == 8, _ROUND_PRODUCTS // tile.channels
        self.extra_flash_bytes = self.epilogue.extra_bytes + (is_offset and self.bits == 16) * self.layer.weights.size
        self.rounds = (self.geometry.taps - 1) // self.round_taps
        self.first_taps = self.geometry.taps - self.rounds * self.round_taps
        self.header = Header(windows, self.epilogue.header)

    def generate(self) -> Routine:
        weights, taps = (self.bits, self.has_lifts), (self.first_taps, min(self.rounds, 2))
        channels, multiplier = self.tile.channels, self.windows.slide.multiplier
        return _routine(_Shape(channels, multiplier, *weights, *taps, self.epilogue.form, self.header.slots))

    def counts(self, pixels: int) -> dict[str, float]:
        return {"pixels": pixels, "tiles": self.filters // self.tile.channels, "rounds": self.rounds}

    def constants(self, filters: Array) -> Array:
        channels, matrix = self.tile.channels, self.matrix[filters]
        if self.has_lifts:
            lifts = lifts_of(matrix)[:, None] - 128
            matrix = np.column_stack([lifts, matrix + lifts])
        weights = in_tiles(matrix, channels)[..., _ORDERS[channels]].reshape(self.filters // channels, -1)
        runs = np.split(weights, [channels * (self.has_lifts + self.first_taps)], axis=1)
        records = self.epilogue.records(self.layer.folded_bias)[filters].reshape(len(weights), -1)
        words = np.column_stack([*(pack_fields(run, self.bits) for run in runs if run.size), records])
        return joined(self.header.words, as_bytes(words, np.int32))


@cache
def _routine(shape: _Shape) -> Routine:
    summary = f"A run of depthwise pixels, {shape.channels} channels at a time."
    asm, size = Function(ARMV6M, "aotc_depthwise", Indirection.PARAMETERS, summary), shape.form.output.size
    with each_turn(asm, shape.slots):
        sum_slots(asm, "pixel_end", "out", "out_step")
        stream, offset, cursor = asm.fetch("stream"), fetch_high(asm, "offset"), fetch_high(asm, "out")
        with asm.loop("tiles") as top:
            sums = asm.take_many("sum", shape.channels, HIGH)
            with asm.scope():
                _Taps(asm, shape, stream, sums).sum_all(offset)
            asm.move(out := asm.take("out"), cursor)
            finish_sums(asm, shape.form, sums, stream, out, shape.multiplier * size)
            asm.advance(out, shape.channels * shape.multiplier * size)
            asm.move(cursor, out)
            asm("cmp", out, asm.fetch("pixel_end"))
            far_branch(asm, "ne", top)
    return asm.finish()


class _Taps:
    def __init__(self, asm: Function, shape: _Shape, stream: Register, sums: Sequence[Register]) -> None:
        self.asm, self.shape, self.stream, self.sums = asm, shape, stream, sums
        self.size, self.order = shape.form.output.size, _ORDERS[shape.channels]
        self.tap, self.channel = asm.fetch("taps", "tap"), asm.take("channel")
        self.word, self.weight, self.spare = map(asm.take, ("weights", "weight", "value"))
        self.taken = 0  # of the weights of a straight run of code, which start on a word

    def sum_all(self, offset: Register) -> None:
        """`offset` is that of the tile's values from each tap's pointer, and moves on to the next tile's."""
        asm, shape = self.asm, self.shape
        asm.move(self.channel, offset)
        asm.add_constant(self.spare, self.channel, shape.channels * self.size)
        asm.move(offset, self.spare)
        for channel in self.order * shape.has_lifts:
            asm.store(self._next_weight(), asm.slot(f"lift{channel}"))
        self._accumulate(["mov", *["add"] * (shape.first_taps - 1)])
        self.taken, a_round = 0, ["add"] * (_ROUND_PRODUCTS // shape.channels)
        if shape.rounds == 1:
            self._accumulate(a_round)
        elif shape.rounds:
            with asm.loop("rounds") as top:
                self._accumulate(a_round)
                asm("cmp", self.tap, asm.fetch("taps_end"))
                far_branch(asm, "ne", top)

    def _accumulate(self, mnemonics: Sequence[str]) -> None:
        """One tap for each of the instructions that are to take products to the sums."""
        asm, shape = self.asm, self.shape
        for words, mnemonic in zip(self._load_taps(len(mnemonics)), mnemonics, strict=True):
            for step, channel in enumerate(self.order):
                weight, value = self._next_weight(), self.spare
                if shape.has_lifts:
                    asm("ldr", value, asm.slot(f"lift{channel}"))
                    asm("subs", weight, weight, value)
                if shape.channels == 1:
                    (value,) = words
                else:
                    word, field = (0, step) if self.size == 1 else divmod(channel, 2)
                    extract(asm, value, words[word], field, 8 * self.size)
                asm("muls", value, weight)
                asm(mnemonic, self.sums[channel], value)

    def _next_weight(self) -> Register:
        step = self.taken % (32 // self.shape.bits)
        if not step:
            load_next(self.asm, self.stream, self.word)
        extract(self.asm, self.weight, self.word, step, self.shape.bits)
        self.taken += 1
        return self.weight

    def _load_taps(self, count: int) -> Iterator[list[Register]]:
        """The registers that hold each tap's values, in turn. Two are free, so one load gives two taps' pointers."""
        asm, nbytes = self.asm, self.shape.channels * self.size
        at_once = 1 if nbytes > WORD else 2
        for first in range(0, count, at_once):
            with asm.scope():
                pointers = asm.take_many("values", min(at_once, count - first))
                load_next(asm, self.tap, *pointers)
                for each in pointers:
                    if nbytes > WORD:
                        asm("adds", more := asm.take("values"), each, self.channel)
                        asm("ldr", each, at(more))
                        asm("ldr", more, at(more, WORD))
                        yield [each, more]
                    else:
                        asm("ldr" if nbytes == WORD else f"ldrs{SUFFIXES[nbytes]}", each, at(each, self.channel))
                        yield [each]


_STORAGE = {  # by the bits of a stored weight, where 0 is the model's own
    0: (WeightFormat.BYTES, WeightFormat.NIBBLES, WeightFormat.OFFSET_BYTES),
    16: (WeightFormat.OFFSET_BYTES,),
}
TILES = [
    DepthwiseTile(
        isa=ARMV6M,
        generator=partial(Depthwise, epilogue=epilogue, bits=bits),
        channels=channels,
        activations=(DType.INT8, DType.INT16),
        weights=formats,
        windows=(Indirection,),
        adder=ADDER,
    )
    for channels in (4, 1)
    for bits, formats in _STORAGE.items()
    for epilogue in EPILOGUES
]
