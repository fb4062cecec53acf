"""A matrix product that spreads three pixels over two words, so that two `mul`s give three products.

For each tap the words are `a + (b << 21)` and `c + (b << 10)`. Summed modulo 2**32, they give back all three sums
if those fit 21 bits, which the weights prove. A longer patch is summed in chunks.
"""

import itertools
import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from aotc.ir import Array
from aotc.kernels.code import Definition
from aotc.kernels.contract import Job, require
from aotc.kernels.linear import pad_to_multiple
from aotc.kernels.streamed.base import TileParams
from aotc.kernels.streamed.matrix import MICRO_PARAMETERS, OUT, PATCH, PIXEL_BYTES, StreamedMatrix
from aotc.targets.assembly import Register
from aotc.targets.riscv import SP, ZERO, Routine, at
from aotc.targets.rv32im.moving import ScalarMover
from aotc.targets.rv32im.products import multiply_accumulate
from aotc.targets.rv32im.requantize import EpilogueWriter, epilogue_of, limit

TRIPLE = 3
SUM_BITS = 21
_LOW_SHIFT = 10  # of the middle pixel in the second word, which then holds all the bits of its sum
_LIFT = 1 << SUM_BITS - 1  # added to each sum of a chunk, so that it is not negative
_TRIPLE_BYTES = 8
_UNROLLED = 4
_AMPLE_WORKSPACE_BYTES = 6 << 10


def chunk_length(matrix: Array) -> int:
    """The taps in each of the fewest even chunks whose sums all fit. The rows must be whole turns of the loop."""
    turns: int = matrix.shape[1] // _UNROLLED
    lengths = (_UNROLLED * -(-turns // chunks) for chunks in range(1, turns + 1))

    def fits(length: int) -> bool:
        chunks = np.abs(pad_to_multiple(matrix, length, axis=1)).reshape(-1, length)
        return bool(128 * chunks.sum(axis=1).max() < _LIFT)

    return next(filter(fits, lengths))


class TripleMatrix(StreamedMatrix):
    """A tile is `block` filters by `triples` of pixels, or by one triple where no more are left."""

    mover = ScalarMover()

    def __init__(self, job: Job, block: int, triples: int) -> None:
        super().__init__(job, pixels=TRIPLE * triples, grain=TRIPLE)
        self.block, self.triples, self.epilogue = block, triples, job.shared(epilogue_of)
        self.padded = pad_to_multiple(self.matrix, _UNROLLED, axis=1)
        self.taps, self.chunk = int(self.padded.shape[1]), chunk_length(self.padded)
        self.chunks = math.ceil(self.taps / self.chunk)
        self.workspace_bytes = triples * _TRIPLE_BYTES * (self.taps + self.chunks * block)
        require(triples == 1 or self.workspace_bytes <= _AMPLE_WORKSPACE_BYTES, "The packed patches are small.")
        self.scratch_bytes += self.workspace_bytes
        if self.layer.groups == 1:
            self.lead = 0  # a tile is packed before any of it is written

    def tile_cycles(self, pixels: int) -> float:
        triples = pixels // TRIPLE
        per_tap = self.block + triples * (2 + 4 * self.block) + 5 / _UNROLLED
        per_block = 25 + 2 * pixels + self.taps * per_tap + self.chunks * (4 + 4 * self.block * triples)
        per_filter = 12 + pixels * (1 + self.epilogue.cycles) + 12 * triples * self.chunks
        per_filter += (pixels + 4 * self.chunks) * (self.chunks > 1)
        packing = 25 + self.length * (2 + 9.8 * triples)
        return packing + math.ceil(self.filters / self.block) * per_block + self.filters * per_filter

    def tile_parameters(self) -> TileParams:
        return self.epilogue.tile_parameters(self.length, self.filters)

    def pack(self, filters: Array) -> tuple[Array, Array]:
        shifts, multipliers = self.epilogue.channel_constants(filters)
        columns = pad_to_multiple(np.column_stack([self.padded[filters], shifts]), self.block)
        bias = self.layer.folded_bias[filters].astype(np.int64) - self.chunks * _LIFT
        return columns.reshape(-1, self.block, columns.shape[1]).transpose(0, 2, 1), np.column_stack(
            [bias, multipliers]
        )

    def micro_kernel(self) -> Definition:
        summary = f"Tiles of {self.block} filters by {self.pixels} pixels, three pixels to two words."
        asm = Routine("aotc_triple_product", MICRO_PARAMETERS, summary)
        frame = _Frame(asm)
        with asm.loop() as top:
            single, done = asm.label(), asm.label()
            with asm.scope():
                pixel, left = asm.load("pixel", frame.pixel), asm.load("left", frame.pixels_end)
                asm("beq", pixel, left, done)
                if self.triples > 1:
                    asm("addi", pixel, pixel, self.pixels * PIXEL_BYTES)
                    asm("bgtu", pixel, left, single)
            _Tile(asm, frame, self, self.triples).write()
            asm("j", top)
            if self.triples > 1:
                asm.place(single)
                _Tile(asm, frame, self, 1).write()
            asm.place(done)
        return asm.definition([TileParams.definition()])


class _Frame:
    """The sums need nearly all the registers, so the arguments and the outer loops' state live on the stack."""

    def __init__(self, asm: Routine) -> None:
        slots = [asm.spill(argument) for argument in asm.arguments]
        self.parameters, self.first_bytes, self.first_words, self.pixel, self.pixels_end, self.packed = slots
        self.packed_end, self.channel = (at(SP, asm.local()) for _ in range(2))


class _Tile:
    """The workspace holds the packed taps, then the words of each chunk's sums, filter by filter."""

    def __init__(self, asm: Routine, frame: _Frame, kernel: TripleMatrix, triples: int) -> None:
        self.asm, self.frame, self.kernel = asm, frame, kernel
        self.pixels = TRIPLE * triples
        self.tap_bytes = triples * _TRIPLE_BYTES
        self.chunk_bytes = kernel.block * self.tap_bytes  # of its sums

    def write(self) -> None:
        asm, frame = self.asm, self.frame
        with asm.scope():
            self._pack()
        with asm.scope():
            self.bytes, self.words = asm.load("bytes", frame.first_bytes), asm.load("words", frame.first_words)
            asm("sw", ZERO, frame.channel)
            with asm.loop() as top:
                with asm.scope():
                    self._multiply()
                asm("bnez", self._finish(), top)
            pixel = asm.load("pixel", frame.pixel)
            asm.advance(pixel, self.pixels * PIXEL_BYTES)
            asm("sw", pixel, frame.pixel)

    def _listed(self, role: str, field: int) -> list[Register]:
        asm = self.asm
        pixel = asm.load("pixel", self.frame.pixel)
        pointers = [asm.load(f"{role}{i}", at(pixel, i * PIXEL_BYTES + field)) for i in range(self.pixels)]
        asm.release(pixel)
        return pointers

    def _pack(self) -> None:
        """Taps that round the length up have zero weights, so what they hold does not matter."""
        asm, frame = self.asm, self.frame
        length, to = asm.load("length", frame.parameters), asm.load("to", frame.packed)
        asm("lw", length, at(length, TileParams.offset_of("length")))
        patches, stop = self._listed("patch", PATCH), asm.take("stop")
        asm("addi", stop, length, _UNROLLED - 1)
        asm("andi", stop, stop, -_UNROLLED)
        asm("slli", stop, stop, self.tap_bytes.bit_length() - 1)
        asm("add", stop, stop, to)
        asm("sw", stop, frame.packed_end)
        for taps, mask in ((_UNROLLED, -_UNROLLED), (1, _UNROLLED - 1)):
            asm("andi", stop, length, mask)
            with asm.skipped_if("beqz", stop):
                asm("add", stop, stop, patches[0])
                with asm.until(patches[0], stop):
                    self._pack_taps(patches, to, taps)

    def _pack_taps(self, patches: Sequence[Register], to: Register, taps: int) -> None:
        asm = self.asm
        a, b, c, shifted = map(asm.take, ("a", "b", "c", "shifted"))
        for tap, triple in itertools.product(range(taps), range(self.pixels // TRIPLE)):
            for index, value in ((1, b), (0, a), (2, c)):
                asm("lb", value, at(patches[TRIPLE * triple + index], tap))
            for half, (value, shift) in enumerate(((a, SUM_BITS), (c, _LOW_SHIFT))):
                asm("slli", shifted, b, shift)
                asm("add", value, value, shifted)
                asm("sw", value, at(to, tap * self.tap_bytes + triple * _TRIPLE_BYTES + 4 * half))
        for patch in patches:
            asm.advance(patch, taps)
        asm.advance(to, taps * self.tap_bytes)

    def _multiply(self) -> None:
        asm, frame, kernel = self.asm, self.frame, self.kernel
        taps, stop = asm.load("taps", frame.packed), asm.load("stop", frame.packed_end)
        if kernel.chunks == 1:
            self._multiply_chunk(taps, stop, stop)
            return
        results = asm.take("results")
        asm("mv", results, stop)
        with asm.loop() as top:
            with asm.scope():
                end = asm.load("end", frame.packed_end)
                asm.add_constant(stop, taps, kernel.chunk * self.tap_bytes)
                limit(asm, stop, "bgtu", end)
            self._multiply_chunk(taps, stop, results)
            asm("lw", stop, frame.packed_end)
            asm.advance(results, self.chunk_bytes)
            asm("bne", taps, stop, top)

    def _multiply_chunk(self, taps: Register, stop: Register, results: Register) -> None:
        asm, block = self.asm, self.kernel.block
        lifts = (_LIFT, _LIFT + (_LIFT << _LOW_SHIFT)) * (self.pixels // TRIPLE)
        with asm.scope():
            sums = [[asm.constant(f"sum{i}{j}", lift) for j, lift in enumerate(lifts)] for i in range(block)]
            with asm.until(taps, stop):
                multiply_accumulate(asm, sums, ("lb", self.bytes), ("lw", taps), _UNROLLED)
            for index, total in enumerate(itertools.chain(*sums)):
                asm("sw", total, at(results, 4 * index))

    def _finish(self) -> Register:
        """Gives the number of filters that are left."""
        asm, frame = self.asm, self.frame
        parameters, results = asm.load("parameters", frame.parameters), asm.load("results", frame.packed_end)
        channel, outs = asm.load("channel", frame.channel), self._listed("out", OUT)
        left = asm.load("left", at(parameters, TileParams.offset_of("filters")))
        writer, stop = EpilogueWriter(asm, self.kernel.epilogue, parameters), asm.constant("stop", self.kernel.block)
        asm("sub", left, left, channel)
        limit(asm, stop, "bgt", left)
        asm("sub", left, left, stop)
        for out in outs:
            asm("add", out, out, channel)
        asm("add", channel, channel, stop)
        asm("sw", channel, frame.channel)
        asm("add", stop, stop, outs[0])
        asm.release(channel, parameters)
        mask = asm.constant("mask", (1 << SUM_BITS) - 1)
        with asm.until(outs[0], stop):
            totals = self._totals(results, mask)
            with writer.channel(at(self.words, 4), at(self.bytes)):
                for total, out in zip(totals, outs, strict=True):
                    writer.store(total, at(out))
                    asm.advance(out, 1)
            asm.advance(results, self.tap_bytes)
            asm.advance(self.words, 4 + 4 * writer.is_per_channel)
            asm.advance(self.bytes, writer.is_per_channel)
        return left

    def _totals(self, results: Register, mask: Register) -> list[Register]:
        """Of one filter, bias included."""
        asm, chunks = self.asm, self.kernel.chunks
        totals = asm.take_many("total", self.pixels)
        with asm.scope():
            bias = asm.load("bias", at(self.words))
            if chunks == 1:
                self._add_chunk(totals, [bias] * self.pixels, results, mask)
                return totals
            for total in totals:
                asm("mv", total, bias)
            asm.release(bias)
            with asm.repeated(chunks):
                self._add_chunk(totals, totals, results, mask)
                asm.advance(results, self.chunk_bytes)
        asm.advance(results, -chunks * self.chunk_bytes)
        return totals

    def _add_chunk(
        self, totals: Sequence[Register], bases: Sequence[Register], results: Register, mask: Register
    ) -> None:
        asm = self.asm
        for first in range(0, self.pixels, TRIPLE):
            with asm.scope():
                offset, a = first // TRIPLE * _TRIPLE_BYTES, asm.take("a")
                c, b = asm.load("first_word", at(results, offset)), asm.load("second_word", at(results, offset + 4))
                asm("and", a, c, mask)
                asm("srli", c, c, SUM_BITS, note="the low bits of b")
                asm("slli", c, c, _LOW_SHIFT)
                asm("sub", c, b, c)
                asm("and", c, c, mask, note="c")
                asm("sub", b, b, c)
                asm("srli", b, b, _LOW_SHIFT, note="b")
                for index, value in enumerate((a, b, c), first):
                    asm("add", totals[index], bases[index], value)


KERNELS = [partial(TripleMatrix, block=4, triples=2), partial(TripleMatrix, block=8, triples=1)]
