"""A matrix product that spreads three pixels over two words, so that two `mul`s give three products.

See `aotc.kernels.gemm.triples`. Where the sums fit their lanes with the bias, they start from it and are requantized
*directly*, as they come apart. Otherwise each chunk's are stored, and a loop over the filters adds them up.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from aotc.asm import Function, Register, Routine, at
from aotc.asm.rv32im import RV32IM, ZERO
from aotc.ir import Array, DType
from aotc.kernels.contract import Job, require
from aotc.kernels.gemm.pixel_list import ENTRY_BYTES, OUT, PATCH, PixelList
from aotc.kernels.gemm.tiles import GemmTile
from aotc.kernels.gemm.triples import GAP, SUM_BITS, TRIPLE, chunk_length
from aotc.kernels.linear_tiles import LinearMicroKernel, LinearTile, WeightFormat, staircase_in_int32
from aotc.kernels.packing import in_tiles, pad_to_multiple
from aotc.kernels.windows import Windows
from aotc.targets.rv32im.lanes import separate, spread
from aotc.targets.rv32im.mover import MOVER
from aotc.targets.rv32im.products import multiply_accumulate
from aotc.targets.rv32im.requantize import ACTIVATIONS, Epilogue, EpilogueWriter, Form, epilogue_of, limit
from aotc.targets.rv32im.streams import Header, open_streams
from aotc.targets.rv32im.weights import FORMATS, packed, side_by_side, stored_weights

_TRIPLE_BYTES = 8
_UNROLLED = 4
_SUMS_AND_OUTPUTS = 18  # the registers that a lean epilogue leaves for them
_AMPLE_WORKSPACE_BYTES = 6 << 10


@dataclass(frozen=True)
class _Shape:
    block: int
    triples: int
    chunk: int  # in taps, or 0 if the whole patch is one
    chunks: int
    weights: WeightFormat
    form: Form


def _direct_epilogue(job: Job) -> Epilogue:
    return Epilogue(job.shared(staircase_in_int32), scale_bits=GAP)


class TripleProduct(LinearMicroKernel):
    """Where fewer pixels are left than its tile has, it takes one triple."""

    def __init__(self, job: Job, tile: LinearTile, windows: Windows) -> None:
        super().__init__(job, tile, windows)
        require(self.layer.input.type.dtype is DType.INT8 and self.stairs.fits_int32, "Bytes give sums of 32 bits.")
        is_direct = self.filters % tile.channels == 0 and self.stairs.reach().max() < 1 << SUM_BITS - 1
        self.triples, self.epilogue = tile.pixels // TRIPLE, job.shared(_direct_epilogue if is_direct else epilogue_of)
        self.taps = self.layer.patch_length + -self.layer.patch_length % _UNROLLED
        self.chunk = self.taps if is_direct else chunk_length(self.matrix, _UNROLLED)
        self.chunks = -(-self.taps // self.chunk)
        results = tile.channels * (not is_direct) + (self.weight_format is WeightFormat.OFFSET_BYTES)
        self.workspace_bytes = self.triples * _TRIPLE_BYTES * (self.taps + self.chunks * results)
        require(self.triples == 1 or self.workspace_bytes <= _AMPLE_WORKSPACE_BYTES, "The packed patches are small.")

    def generate(self) -> Routine:
        chunk, form = self.chunk * (self.chunks > 1), self.epilogue.form
        return _routine(_Shape(self.tile.channels, self.triples, chunk, self.chunks, self.weight_format, form))

    def counts(self, pixels: int) -> dict[str, float]:
        blocks, length = -(-self.filters // self.tile.channels), self.layer.patch_length
        return {
            "tiles": pixels // self.tile.pixels,
            "singles": pixels % self.tile.pixels // TRIPLE,
            "packed_4": length // _UNROLLED,
            "packed_1": length % _UNROLLED,
            "length": length,
            "blocks": blocks,
            "rounds": self.taps / _UNROLLED / self.chunks,
            "turns": self.taps / _UNROLLED / self.chunks / 2,
            "filters": self.filters / blocks,
        }

    def constants(self, filters: Array) -> Array:
        block, (shifts, multipliers) = self.tile.channels, self.epilogue.channel_constants(filters)
        weights, offsets = stored_weights(self, filters)
        filling = np.repeat(offsets, self.taps - weights.shape[1], axis=1)  # as weights of zero are stored
        weights = pad_to_multiple(np.column_stack([weights, filling]), _UNROLLED, axis=1)
        chunks = np.split(weights, range(self.chunk, self.taps, self.chunk), axis=1)
        taps = in_tiles(np.column_stack([part for chunk in chunks for part in (chunk, offsets)]), block)
        bytes_ = side_by_side(packed(taps, self.weight_format), in_tiles(shifts, block))
        words = np.column_stack([self.layer.folded_bias[filters], multipliers])
        return self.epilogue.with_header(bytes_, words, self.layer.patch_length, self.filters)


@cache
def _routine(shape: _Shape) -> Routine:
    """The sums need nearly all the registers, so the arguments and the outer loops' state live in the frame."""
    summary = f"Tiles of {shape.block} filters by {TRIPLE * shape.triples} pixels, three pixels to two words."
    asm = Function(RV32IM, "aotc_triple_product", PixelList.PARAMETERS, summary)
    asm.spill(*asm.arguments)
    single, done = asm.label(), asm.label()
    with asm.loop("tiles") as top:
        with asm.scope():
            pixel, end = asm.fetch("pixel"), asm.fetch("pixels_end")
            asm("beq", pixel, end, done)
            if shape.triples > 1:
                asm("addi", pixel, pixel, TRIPLE * shape.triples * ENTRY_BYTES)
                asm("bgtu", pixel, end, single)
        _Tile(asm, shape, shape.triples).write()
        asm("j", top)
    if shape.triples > 1:
        with asm.running("singles"):
            asm.place(single)
            _Tile(asm, shape, 1).write()
    asm.place(done)
    return asm.finish()


class _Tile:
    """The workspace holds the packed taps, then the words of each chunk's sums, filter by filter.

    For weights with a zero point a chunk has one more tap, which lies before its sums: the others' total, negated.
    """

    def __init__(self, asm: Function, shape: _Shape, triples: int) -> None:
        self.asm, self.shape = asm, shape
        self.pixels, self.is_last = TRIPLE * triples, triples < shape.triples  # of a list, so its code is kept short
        self.tap_bytes = triples * _TRIPLE_BYTES
        self.has_offsets = shape.weights is WeightFormat.OFFSET_BYTES
        self.chunk_bytes = (shape.block + self.has_offsets) * self.tap_bytes  # of its sums

    def write(self) -> None:
        asm = self.asm
        with asm.scope():
            self._pack()
        if self.has_offsets:
            self._each_chunk(self._total_chunk)
        with asm.scope():
            self.bytes, self.words = open_streams(asm, header := asm.fetch("constants"))
            asm.release(header)
            asm.store(ZERO, asm.slot("channel"))
            with asm.loop("blocks") as top:
                if self.shape.form.scale_bits:
                    asm("bne", *self._finish_directly(self._multiply_directly()), top)
                else:
                    self._multiply()
                    asm("bnez", self._finish(), top)
            pixel = asm.fetch("pixel")
            asm.advance(pixel, self.pixels * ENTRY_BYTES)
            asm.store(pixel, asm.slot("pixel"))

    def _listed(self, role: str, field: int) -> list[Register]:
        asm = self.asm
        pixel = asm.fetch("pixel")
        pointers = [asm.load(f"{role}{i}", at(pixel, i * ENTRY_BYTES + field)) for i in range(self.pixels)]
        asm.release(pixel)
        return pointers

    def _pack(self) -> None:
        """Taps that round the length up have zero weights, so what they hold does not matter."""
        asm = self.asm
        length, to = asm.fetch("constants", "length"), asm.fetch("workspace", "to")
        asm("lw", length, at(length, Header.offset_of("length")))
        patches, stop = self._listed("patch", PATCH), asm.take("stop")
        asm("addi", stop, length, _UNROLLED - 1)
        asm("andi", stop, stop, -_UNROLLED)
        asm("slli", stop, stop, self.tap_bytes.bit_length() - 1)
        asm("add", stop, stop, to)
        asm.store(stop, asm.slot("packed_end"))
        loops = (_UNROLLED, -_UNROLLED, "packed_4"), (1, _UNROLLED - 1, "packed_1")
        for taps, mask, trips in [(1, -1, "length")] if self.is_last and not self.shape.form.scale_bits else loops:
            asm("andi", stop, length, mask)
            with asm.skipped_if("beqz", stop, taken=0):
                asm("add", stop, stop, patches[0])
                with asm.until(patches[0], stop, trips):
                    self._pack_taps(patches, to, taps)

    def _pack_taps(self, patches: Sequence[Register], to: Register, taps: int) -> None:
        asm = self.asm
        values = asm.take_many("value", TRIPLE)
        for tap, triple in itertools.product(range(taps), range(self.pixels // TRIPLE)):
            for index in (2, 0, 1):
                asm("lb", values[index], at(patches[TRIPLE * triple + index], tap))
            spread(asm, values[:-1], values, GAP)
            for half, word in enumerate(values[:-1]):
                asm("sw", word, at(to, tap * self.tap_bytes + triple * _TRIPLE_BYTES + 4 * half))
        for patch in patches:
            asm.advance(patch, taps)
        asm.advance(to, taps * self.tap_bytes)

    def _each_chunk(self, write: Callable[[Register, Register, Register], None]) -> None:
        """`write` gets the chunk's taps, their end and its results. It moves the first past the taps."""
        asm, shape = self.asm, self.shape
        with asm.scope():
            taps, stop = asm.fetch("workspace", "taps"), asm.fetch("packed_end", "stop")
            if shape.chunks == 1:
                write(taps, stop, stop)
                return
            asm.move(results := asm.take("results"), stop)
            with asm.loop(shape.chunks) as top:
                with asm.scope():
                    end = asm.fetch("packed_end", "end")
                    asm.add_constant(stop, taps, shape.chunk * self.tap_bytes)
                    limit(asm, stop, "bgtu", end)
                with asm.scope(), asm.stepping(results, self.chunk_bytes):
                    write(taps, stop, results)
                    asm("lw", stop, asm.slot("packed_end"))
                asm("bne", taps, stop, top)

    def _total_chunk(self, taps: Register, stop: Register, results: Register) -> None:
        asm = self.asm
        totals = [asm.constant(f"total{j}", 0) for j in range(self.tap_bytes // 4)]
        with asm.until(taps, stop, "rounds"):
            words = asm.take_many("word", len(totals))
            for _ in range(_UNROLLED):
                for word in words:
                    asm.stream("lw", word, taps)
                for total, word in zip(totals, words, strict=True):
                    asm("sub", total, total, word)
        for index, total in enumerate(totals):
            asm.store(total, at(results, 4 * index))

    def _multiply(self) -> None:
        if needs_room := self.shape.weights is WeightFormat.NIBBLES and self.shape.chunks > 1:
            self.asm.spill(self.words)
        self._each_chunk(self._multiply_chunk)
        if needs_room:
            self.words = self.asm.fetch("words")

    def _multiply_chunk(self, taps: Register, stop: Register, results: Register) -> None:
        asm, words = self.asm, range(self.tap_bytes // 4)
        sums = [[asm.constant(f"sum{i}{j}", 0) for j in words] for i in range(self.shape.block)]
        self._accumulate(sums, taps, stop, results)
        for index, total in enumerate(itertools.chain(*sums)):
            asm("sw", total, at(results, 4 * index))

    def _accumulate(self, sums: Sequence[Sequence[Register]], taps: Register, stop: Register, rest: Register) -> None:
        """`rest` points to the tap for the weights' zero points, and moves past it."""
        asm, words, are_nibbles = self.asm, len(sums[0]), self.shape.weights is WeightFormat.NIBBLES
        multiply = partial(multiply_accumulate, asm, sums, self.bytes, [taps] * words, 4, are_nibbles=are_nibbles)
        if self.is_last or not self.shape.form.scale_bits:
            with asm.until(taps, stop, "rounds"):
                multiply(_UNROLLED)
        else:  # two rounds in a turn. If their number is odd, it enters in the middle.
            asm("sub", is_odd := asm.take("is_odd"), stop, taps)
            asm("andi", is_odd, is_odd, _UNROLLED * self.tap_bytes)
            with asm.detour_if("bnez", is_odd, back=(middle := asm.label())):
                asm.advance(self.bytes, _UNROLLED * len(sums) >> are_nibbles)
                asm.advance(taps, -_UNROLLED * self.tap_bytes)
            asm.release(is_odd)
            with asm.until(taps, stop, "turns"):
                multiply(2 * _UNROLLED, middle=middle)
        if self.has_offsets:
            multiply_accumulate(asm, sums, self.bytes, [rest] * words, 4, 1)

    def _multiply_directly(self) -> list[list[Register]]:
        asm, shape = self.asm, self.shape
        sums = [asm.take_many(f"sum{i}", self.tap_bytes // 4) for i in range(shape.block)]
        with asm.scope():
            for index, of_filter in enumerate(sums):
                asm("lw", of_filter[-1], at(self.words, index * shape.form.word_bytes))
            ones = [asm.constant("spread_ones", 1 + (1 << shift)) for shift in (2 * GAP, GAP)]
            for of_filter in sums:
                for total, one in zip(of_filter, itertools.cycle(ones)):
                    asm("mul", total, of_filter[-1], one)
        self._each_chunk(partial(self._accumulate, sums))
        return sums

    def _finish_directly(self, sums: Sequence[Sequence[Register]]) -> tuple[Register, Register]:
        """Gives the filters that are done, and how many there are. The last sums wait in the frame, for room."""
        asm, form = self.asm, self.shape.form
        waiting = list(itertools.chain(*sums))[_SUMS_AND_OUTPUTS - self.pixels - 4 * (not form.is_lean) :]
        asm.spill(*waiting)
        with asm.scope():
            header, channel = asm.fetch("constants", "header"), asm.fetch("channel")
            outs, writer = self._listed("out", OUT), EpilogueWriter(asm, form, header, fills=True)
            for _, out in itertools.product(range(form.out_bytes), outs):
                asm("add", out, out, channel)
            asm.release(header, channel)
            for out, offset in itertools.product(outs, range(0, len(sums) * form.out_bytes * writer.is_filled, 4)):
                asm.store(writer.low, at(out, offset))
            for index, of_filter in enumerate(sums):
                words = [asm.fetch(each.role) if each in waiting else each for each in of_filter]
                with writer.channel(at(self.words, index * form.word_bytes + 4), at(self.bytes, index)):
                    for triple in range(self.pixels // TRIPLE):
                        lanes = separate(asm, words[2 * triple : 2 * triple + 2], GAP)
                        for lane, out in zip(lanes, outs[TRIPLE * triple :], strict=False):
                            writer.store(lane, at(out, index * form.out_bytes))
                            asm.release(lane)
        filters, channel = asm.fetch("constants", "filters"), asm.fetch("channel")
        asm("lw", filters, at(filters, Header.offset_of("filters")))
        asm.advance(channel, len(sums))
        asm.save(channel)
        asm.advance(self.words, len(sums) * form.word_bytes)
        asm.advance(self.bytes, len(sums) * form.is_per_channel)
        return channel, filters

    def _finish(self) -> Register:
        """Gives the number of filters that are left."""
        asm, out_bytes = self.asm, self.shape.form.out_bytes
        header, results = asm.fetch("constants", "header"), asm.fetch("packed_end", "results")
        asm.advance(results, self.has_offsets * self.tap_bytes)
        channel, outs = asm.fetch("channel"), self._listed("out", OUT)
        left = asm.load("left", at(header, Header.offset_of("filters")))
        writer, stop = EpilogueWriter(asm, self.shape.form, header), asm.constant("stop", self.shape.block)
        asm("sub", left, left, channel)
        limit(asm, stop, "bgt", left)
        asm("sub", left, left, stop)
        for _, out in itertools.product(range(out_bytes), outs):
            asm("add", out, out, channel)
        asm("add", channel, channel, stop)
        asm.store(channel, asm.slot("channel"))
        if out_bytes == 2:
            asm("slli", stop, stop, 1)
        asm("add", stop, stop, outs[0])
        asm.release(channel, header)
        with asm.until(outs[0], stop, "filters"):
            totals = self._totals(results)
            with writer.channel(at(self.words, 4), at(self.bytes)):
                for total, out in zip(totals, outs, strict=True):
                    writer.store(total, at(out))
                    asm.advance(out, out_bytes)
            asm.advance(results, self.tap_bytes)
            asm.advance(self.words, self.shape.form.word_bytes)
            asm.advance(self.bytes, self.shape.form.is_per_channel)
        return left

    def _totals(self, results: Register) -> list[Register]:
        """Of one filter, bias included."""
        asm, chunks = self.asm, self.shape.chunks
        totals = asm.take_many("total", self.pixels)
        with asm.scope():
            bias = asm.load("bias", at(self.words))
            if chunks == 1:
                self._add_chunk(totals, [bias] * self.pixels, results)
                return totals
            for total in totals:
                asm.move(total, bias)
            asm.release(bias)
            with asm.repeated(chunks):
                self._add_chunk(totals, totals, results)
                asm.advance(results, self.chunk_bytes)
        asm.advance(results, -chunks * self.chunk_bytes)
        return totals

    def _add_chunk(self, totals: Sequence[Register], bases: Sequence[Register], results: Register) -> None:
        asm = self.asm
        for first in range(0, self.pixels, TRIPLE):
            with asm.scope():
                words = [asm.load("word", at(results, first // TRIPLE * _TRIPLE_BYTES + 4 * half)) for half in range(2)]
                for index, lane in enumerate(separate(asm, words, GAP), first):
                    asm("srai", lane, lane, GAP)
                    asm("add", totals[index], bases[index], lane)


_tile = partial(
    GemmTile,
    isa=RV32IM,
    generator=TripleProduct,
    activations=ACTIVATIONS,
    weights=FORMATS,
    windows=(partial(PixelList, mover=MOVER, grain=TRIPLE, reads_first=True),),
)
TILES = [_tile(pixels=2 * TRIPLE, channels=4), _tile(pixels=TRIPLE, channels=8)]
