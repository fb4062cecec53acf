"""Takes the packed patches of `triples` through all the filters."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial

from aotc.asm import Function, Register, at
from aotc.asm.instruction_set import WORD
from aotc.asm.rv32im import LAST_FIRST, ZERO
from aotc.kernels.gemm.pixel_list import ENTRY_BYTES, OUT
from aotc.kernels.gemm.triples import GAP, TRIPLE
from aotc.kernels.requantize.rungs import Rung
from aotc.targets.rv32im.lanes import separate
from aotc.targets.rv32im.products import multiply, multiply_accumulate
from aotc.targets.rv32im.requantize import EpilogueWriter, limit
from aotc.targets.rv32im.streams import Header, open_streams
from aotc.targets.rv32im.triple_patches import ROUND, TRIPLE_BYTES, Shape

_SUMS_AND_OUTPUTS = 18  # the registers that a lean epilogue leaves for them

_Sums = Sequence[Sequence[Register]]  # [filter][word]


class _Tile:
    """The workspace holds the packed taps, then the words of each chunk's sums, filter by filter.

    For weights with a zero point a chunk has one more tap, which lies before its sums: the others' total, negated.

    The products of that tap, or else of the chunk's first, start the sums. A computed jump then enters the loop so far
    into its body that the other taps make whole turns.
    """

    def __init__(self, asm: Function, shape: Shape, triples: int) -> None:
        self.asm, self.shape = asm, shape
        self.pixels, self.is_last = TRIPLE * triples, triples < shape.triples  # of a list
        self.turn, self.entries = shape.turn(triples), (asm.label(), asm.label())
        self.tap_words = triples * TRIPLE_BYTES // WORD
        self.weight_bytes = shape.block >> shape.are_nibbles  # of a tap
        self.chunk_bytes = (shape.block + shape.has_offsets) * shape.tap_bytes  # of its sums

    def find_entry(self) -> None:
        """Fills the slots `entry`, and `tap_step` and `weight_step`, which take the pointers there from a chunk."""
        asm, shape = self.asm, self.shape
        with asm.scope():
            skipped, entry, step = asm.fetch("chunk", "skipped"), asm.take("entry"), asm.take("step")
            asm("lla", entry, self.entries[0])
            asm("lla", step, self.entries[1])
            asm("sub", step, step, entry)
            asm.advance(skipped, shape.has_offsets - 1)
            asm("sub", skipped, ZERO, skipped)
            asm("andi", skipped, skipped, self.turn - 1)
            asm("mul", step, step, skipped)
            asm("add", entry, entry, step)
            asm.save(entry)
            steps = ("tap_step", shape.tap_bytes, not shape.has_offsets), ("weight_step", self.weight_bytes, True)
            for slot, nbytes, passes_one in steps:
                asm.set(step, -nbytes)
                asm("mul", step, step, skipped)
                asm.advance(step, passes_one * nbytes)
                asm.store(step, asm.slot(slot))

    def total_chunks(self) -> None:
        self._each_chunk(self._total_chunk)

    def _outputs(self, pixel: Register) -> list[Register]:
        """Releases `pixel`."""
        asm = self.asm
        pointers = [asm.load(f"out{i}", at(pixel, i * ENTRY_BYTES + OUT)) for i in range(self.pixels)]
        asm.release(pixel)
        return pointers

    def _take_sums(self, filters: int) -> _Sums:
        return [self.asm.take_many(f"sum{i}", self.tap_words, among=LAST_FIRST) for i in range(filters)]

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
                asm.add_constant(stop, taps, shape.chunk * shape.tap_bytes)
                with asm.scope(), asm.stepping(results, self.chunk_bytes):
                    write(taps, stop, results)
                    asm("lw", stop, asm.slot("packed_end"))
                asm("bne", taps, stop, top)

    def _total_chunk(self, taps: Register, stop: Register, results: Register) -> None:
        asm = self.asm
        totals = [asm.constant(f"total{j}", 0) for j in range(self.tap_words)]
        with asm.until(taps, stop, "rounds"):
            words = asm.take_many("word", len(totals))
            for _ in range(ROUND):
                for word in words:
                    asm.stream("lw", word, taps)
                for total, word in zip(totals, words, strict=True):
                    asm("sub", total, total, word)
        for index, total in enumerate(totals):
            asm.store(total, at(results, 4 * index))

    def _sum(self, sums: _Sums, weights: Sequence[Register], taps: Register, stop: Register, total: Register) -> None:
        """Of one chunk. `total` points to the tap for the weights' zero points."""
        asm, shape, words = self.asm, self.shape, self.tap_words
        multiply(asm, sums, weights, total if shape.has_offsets else taps, shape.are_nibbles)
        with asm.scope():
            tap_step, weight_step, entry = map(asm.fetch, ("tap_step", "weight_step", "entry"))
            asm("add", taps, taps, tap_step)
            for pointer in weights:
                asm("add", pointer, pointer, weight_step)
            asm("jr", entry)
        values, gap = [taps] * words, shape.tap_bytes - WORD * words
        with asm.until(taps, stop, f"turns{self.pixels}"), asm.running(f"filled{self.pixels}"):
            multiply_accumulate(
                asm, sums, weights, values, WORD, self.turn, shape.are_nibbles, entries=self.entries, value_gap=gap
            )


class DirectTile(_Tile):
    """The sums are requantized as they come apart.

    The constants are one stream. A block has its weights, its filters' origins and multipliers, and their shifts.
    """

    def __init__(self, asm: Function, shape: Shape, triples: int) -> None:
        super().__init__(asm, shape, triples)
        self.scaling_bytes = shape.block * (shape.form.word_bytes + shape.form.shift_bytes)

    def write(self) -> None:
        asm, shape = self.asm, self.shape
        with asm.scope():
            asm("lw", first := asm.take("bytes", among=LAST_FIRST), asm.slot("constants"))
            asm.store(ZERO, asm.slot("channel"))
            asm.advance(first, Header.nbytes())
            if self.is_last and shape.pairs_blocks:
                self._each_pair(first)
            else:
                with asm.until(first, asm.slot("bytes_end"), "blocks"):
                    self._blocks([first])
                    asm.advance(first, self.scaling_bytes)

    def find_entry(self) -> None:
        """And the slot `bytes_end`."""
        super().find_entry()
        asm = self.asm
        with asm.scope():
            header = asm.fetch("constants", "header")
            end = asm.load("bytes_end", at(header, Header.offset_of("words_offset")))
            asm("add", end, end, header)
            asm.save(end)

    def _each_pair(self, first: Register) -> None:
        """Two blocks share the loads of the taps. With an odd number, the last but one is in two pairs."""
        asm, shape, second = self.asm, self.shape, self.asm.take("second", among=LAST_FIRST)
        with asm.scope():
            span = asm.fetch("chunk", "block_bytes")
            asm("slli", span, span, self.weight_bytes.bit_length() - 1)
            asm.advance(span, self.weight_bytes * shape.has_offsets + self.scaling_bytes)
            asm.save(span)
            asm("add", second, first, span)
        with asm.loop("pairs") as top:
            self._blocks([first, second])
            span, end = asm.fetch("block_bytes"), asm.fetch("bytes_end")
            asm.add_constant(first, second, self.scaling_bytes)
            asm("add", second, first, span)
            asm("bltu", second, end, top)
        span, end = asm.fetch("block_bytes"), asm.fetch("bytes_end")
        with asm.detour_if("bne", first, end, back=top):
            channel = asm.fetch("channel")
            asm.move(second, first)
            asm("sub", first, first, span)
            asm.advance(channel, -shape.block)
            asm.save(channel)

    def _blocks(self, streams: Sequence[Register]) -> None:
        """Moves each stream past its block's weights. The last sums wait in the frame, for room."""
        asm, form, block = self.asm, self.shape.form, self.shape.block
        sums = self._take_sums(block * len(streams))
        self._each_chunk(partial(self._sum, sums, streams))
        # A ReLU needs neither the least output nor a sign, and a channel's constants come only after a separation.
        room = _SUMS_AND_OUTPUTS + 2 * (form.has_relu and form.is_per_channel) - 4 * (not form.is_lean)
        room += 2 * (form.rung is Rung.LINE)  # which has no shift and no addend
        waiting = list(itertools.chain(*sums))[room - self.pixels - len(streams[1:]) :]
        slots = {total: f"waiting{index}" for index, total in enumerate(waiting)}
        for total, slot in slots.items():
            asm.store(total, asm.slot(slot))
            asm.release(total)
        with asm.scope():
            outs, writer = self._open_outputs(len(sums))
            for channel, (stream, index) in enumerate(itertools.product(streams, range(block))):
                words = [asm.fetch(slots[each], each.role) if each in slots else each for each in sums[channel]]
                lanes = separate(asm, words[:2], GAP)  # first, for the spare register
                record, shift = index * form.word_bytes, block * form.word_bytes + index
                origin = asm.load("origin", at(stream, record))
                with writer.channel(at(stream, record + WORD), at(stream, shift)):
                    for triple in range(self.pixels // TRIPLE):
                        if triple:
                            lanes = separate(asm, words[2 * triple : 2 * triple + 2], GAP)
                        for lane, out in zip(lanes, outs[TRIPLE * triple :], strict=False):
                            writer.store(lane, at(out, channel * form.out_bytes), origin)
                            asm.release(lane)
                asm.release(origin)

    def _open_outputs(self, filters: int) -> tuple[list[Register], EpilogueWriter]:
        """Of the next so many filters."""
        asm, form = self.asm, self.shape.form
        pixel, header, channel = asm.fetch("pixel"), asm.fetch("constants", "header"), asm.fetch("channel")
        outs, writer = self._outputs(pixel), EpilogueWriter(asm, form, header, fills=True)
        for _, out in itertools.product(range(form.out_bytes), outs):
            asm("add", out, out, channel)
        asm.advance(channel, filters)
        asm.spill(channel)
        asm.release(header)
        if writer.is_filled:
            for out, offset in itertools.product(outs, range(0, filters * form.out_bytes, WORD)):
                asm.store(writer.low, at(out, offset))
            asm.release(writer.low)
        return outs, writer


class StagedTile(_Tile):
    """Each chunk's sums are stored, and a loop over the filters adds them up."""

    def write(self) -> None:
        asm = self.asm
        with asm.scope():
            self.bytes, self.words = open_streams(asm, header := asm.fetch("constants"), among=LAST_FIRST)
            asm.release(header)
            asm.store(ZERO, asm.slot("channel"))
            with asm.loop("blocks") as top:
                self._multiply()
                asm("bnez", self._finish(), top)

    def _multiply(self) -> None:
        if needs_room := self.shape.are_nibbles and self.shape.chunks > 1:
            self.asm.spill(self.words)
        self._each_chunk(self._multiply_chunk)
        if needs_room:
            self.words = self.asm.load("words", self.asm.slot("words"), among=[self.words.physical])

    def _multiply_chunk(self, taps: Register, stop: Register, results: Register) -> None:
        asm, sums = self.asm, self._take_sums(self.shape.block)
        self._sum(sums, [self.bytes], taps, stop, results)
        for index, of_filter in enumerate(sums):
            for word, total in enumerate(of_filter):
                asm.store(total, at(results, (self.shape.has_offsets + index) * self.shape.tap_bytes + WORD * word))

    def _finish(self) -> Register:
        """Gives the number of filters that are left."""
        asm, out_bytes = self.asm, self.shape.form.out_bytes
        header, results = asm.fetch("constants", "header"), asm.fetch("packed_end", "results")
        asm.advance(results, self.shape.has_offsets * self.shape.tap_bytes)
        pixel, channel = asm.fetch("pixel"), asm.fetch("channel")
        outs = self._outputs(pixel)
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
            asm.advance(results, self.shape.tap_bytes)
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
                words = [asm.load("word", at(results, first // TRIPLE * TRIPLE_BYTES + 4 * half)) for half in range(2)]
                for index, lane in enumerate(separate(asm, words, GAP), first):
                    asm("srai", lane, lane, GAP)
                    asm("add", totals[index], bases[index], lane)
