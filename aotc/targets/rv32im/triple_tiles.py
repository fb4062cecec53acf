"""Takes the packed patches of `triples` through all the filters."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial

from aotc.asm import Function, Register, at
from aotc.asm.instruction_set import WORD
from aotc.asm.rv32im import LAST_FIRST, ZERO
from aotc.kernels.gemm.pixel_list import ENTRY_BYTES, OUT
from aotc.kernels.gemm.triples import GAP, TRIPLE
from aotc.targets.rv32im.lanes import separate
from aotc.targets.rv32im.products import multiply_accumulate
from aotc.targets.rv32im.requantize import EpilogueWriter, limit
from aotc.targets.rv32im.streams import Header, open_streams
from aotc.targets.rv32im.triple_patches import ROUND, TRIPLE_BYTES, TURN, Shape

IN_B = 1 + (1 << GAP)  # a bias times this is in both lanes of a triple's second word
_B_TO_A = (1 + (1 << 2 * GAP)) * pow(IN_B, -1, 2**32) % 2**32
_SUMS_AND_OUTPUTS = 19  # the registers that a lean epilogue leaves for them

_Sums = Sequence[Sequence[Register]]  # [filter][word]


class _Tile:
    """The workspace holds the packed taps, then the words of each chunk's sums, filter by filter.

    For weights with a zero point a chunk has one more tap, which lies before its sums: the others' total, negated.
    """

    bytes: Register

    def __init__(self, asm: Function, shape: Shape, triples: int) -> None:
        self.asm, self.shape = asm, shape
        self.pixels, self.is_last = TRIPLE * triples, triples < shape.triples  # of a list, so its code is kept short
        self.tap_words = triples * TRIPLE_BYTES // WORD
        self.chunk_bytes = (shape.block + shape.has_offsets) * shape.tap_bytes  # of its sums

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
                with asm.scope():
                    end = asm.fetch("packed_end", "end")
                    asm.add_constant(stop, taps, shape.chunk * shape.tap_bytes)
                    limit(asm, stop, "bgtu", end)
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

    def _accumulate(
        self,
        sums: _Sums,
        weights: Sequence[Register],
        taps: Register,
        stop: Register,
        rest: Register,
        is_odd: Register | None = None,
    ) -> None:
        """`rest` points to the tap for the weights' zero points, and moves past it.

        Told whether the number of rounds `is_odd`, it goes by turns, and releases that register.
        """
        asm, shape, words = self.asm, self.shape, self.tap_words
        gap = shape.tap_bytes - WORD * words
        multiply = partial(multiply_accumulate, asm, sums, weights, are_nibbles=shape.are_nibbles, value_gap=gap)
        if not is_odd:
            with asm.until(taps, stop, "rounds"):
                multiply([taps] * words, WORD, ROUND)
        else:
            with asm.detour_if("bnez", is_odd, back=(middle := asm.label())):
                asm.advance(self.bytes, ROUND * len(sums) >> shape.are_nibbles)
                asm.advance(taps, -ROUND * shape.tap_bytes)
            asm.release(is_odd)
            with asm.until(taps, stop, "turns"):
                multiply([taps] * words, WORD, TURN, middle=middle)
        if shape.has_offsets:
            multiply([rest] * words, WORD, 1)


class DirectTile(_Tile):
    """The sums start from the bias, and are requantized as they come apart.

    The constants are one stream. A block has its biases times `IN_B`, its weights, its multipliers and its shifts.
    """

    def __init__(self, asm: Function, shape: Shape, triples: int) -> None:
        super().__init__(asm, shape, triples)
        self.bias_bytes, self.scaling_bytes = WORD * shape.block, shape.form.word_bytes - WORD
        self.between_weights = shape.block * (shape.form.word_bytes + shape.form.is_per_channel)

    def write(self) -> None:
        asm = self.asm
        with asm.scope():
            header, end = asm.fetch("constants", "header"), asm.take("bytes_end")
            self.bytes = asm.take("bytes", among=LAST_FIRST)
            asm("lw", end, at(header, Header.offset_of("words_offset")))
            asm.add_constant(self.bytes, header, Header.nbytes() + self.bias_bytes)
            asm.advance(end, self.bias_bytes)
            asm("add", end, end, header)
            asm.release(header)
            asm.spill(end)
            asm.store(ZERO, asm.slot("channel"))
            if self.is_last and self.shape.pairs_blocks:
                self._each_pair()
            else:
                with asm.loop("blocks") as top:
                    self._finish(self._multiply([self.bytes]))
                    end = asm.fetch("bytes_end")
                    asm.advance(self.bytes, self.between_weights)
                    asm("bne", self.bytes, end, top)

    def _each_pair(self) -> None:
        """Two blocks share the loads of the taps, and the second's sums wait in the frame for their turn.

        With an odd number of blocks, those of the first pair's second are dropped.
        """
        asm, shape = self.asm, self.shape
        with asm.scope():
            span, workspace = asm.fetch("packed_end", "weight_bytes"), asm.fetch("workspace")
            asm("sub", span, span, workspace)
            asm("srli", span, span, (shape.tap_bytes // shape.block).bit_length() - 1 + shape.are_nibbles)
            asm.advance(span, shape.block * shape.has_offsets)
            asm.save(span)
        with asm.until(self.bytes, asm.slot("bytes_end"), "pairs"):
            asm("lw", second := asm.take("second", among=LAST_FIRST), asm.slot("weight_bytes"))
            asm("add", second, second, self.bytes)
            asm.advance(second, self.between_weights)
            sums = self._multiply([self.bytes, second])
            present, waiting = (list(itertools.chain(*each)) for each in (sums[: shape.block], sums[shape.block :]))
            for index, total in enumerate(waiting):
                asm.store(total, asm.slot(f"waiting{index}"))
            asm.release(second, *waiting)
            with asm.running("halves"):
                again = asm.place(asm.label())
                self._finish(sums[: shape.block])
                left, channel = asm.fetch("constants", "left"), asm.fetch("channel")
                asm("lw", left, at(left, Header.offset_of("filters")))
                asm.advance(self.bytes, self.between_weights)
                asm("sub", left, left, channel)
                asm("andi", left, left, shape.block)
                with asm.detour_if("bnez", left, taken=0.5, back=again):
                    asm("lw", left, asm.slot("weight_bytes"))
                    asm("add", self.bytes, self.bytes, left)
                    asm.release(left, channel)
                    for index, total in enumerate(present):
                        asm.load(total.role, asm.slot(f"waiting{index}"), among=[total.physical])

    def _multiply(self, blocks: Sequence[Register]) -> _Sums:
        asm, block = self.asm, self.shape.block
        sums = self._take_sums(block * len(blocks))
        with asm.scope():
            for of_filter, (weights, index) in zip(sums, itertools.product(blocks, range(block)), strict=True):
                asm("lw", of_filter[1], at(weights, WORD * index - self.bias_bytes))
            to_a = asm.constant("to_a", _B_TO_A)
            for of_filter in sums:
                for total in of_filter[::2]:
                    asm("mul", total, of_filter[1], to_a)
                for total in of_filter[3::2]:
                    asm.move(total, of_filter[1])
        with asm.scope():
            is_odd = None if self.is_last else asm.load("is_odd", asm.slot("is_odd"), among=LAST_FIRST)
            self._each_chunk(partial(self._accumulate, sums, blocks, is_odd=is_odd))
        return sums

    def _finish(self, sums: _Sums) -> None:
        """Releases the sums. The last wait in the frame, for room."""
        asm, form = self.asm, self.shape.form
        # A ReLU needs neither the least output nor a sign, and a channel's constants come only after a separation.
        room = _SUMS_AND_OUTPUTS + 2 * (form.has_relu and form.is_per_channel) - 4 * (not form.is_lean) - self.pixels
        slots = {total: f"waiting{index}" for index, total in enumerate(list(itertools.chain(*sums))[room:])}
        for total, slot in slots.items():
            asm.store(total, asm.slot(slot))
            asm.release(total)
        with asm.scope():
            outs, writer = self._open_outputs()
            for index, of_filter in enumerate(sums):
                words = [asm.fetch(slots[each], each.role) if each in slots else each for each in of_filter]
                shift = at(self.bytes, len(sums) * self.scaling_bytes + index)
                lanes = separate(asm, words[:2], GAP)  # first, for the spare register
                with writer.channel(at(self.bytes, index * self.scaling_bytes), shift):
                    for triple in range(self.pixels // TRIPLE):
                        if triple:
                            lanes = separate(asm, words[2 * triple : 2 * triple + 2], GAP)
                        for lane, out in zip(lanes, outs[TRIPLE * triple :], strict=False):
                            writer.store(lane, at(out, index * form.out_bytes))
                            asm.release(lane)

    def _open_outputs(self) -> tuple[list[Register], EpilogueWriter]:
        """Of the next block of filters."""
        asm, form, block = self.asm, self.shape.form, self.shape.block
        pixel, header, channel = asm.fetch("pixel"), asm.fetch("constants", "header"), asm.fetch("channel")
        outs, writer = self._outputs(pixel), EpilogueWriter(asm, form, header, fills=True)
        for _, out in itertools.product(range(form.out_bytes), outs):
            asm("add", out, out, channel)
        asm.advance(channel, block)
        asm.spill(channel)
        asm.release(header)
        if writer.is_filled:
            for out, offset in itertools.product(outs, range(0, block * form.out_bytes, WORD)):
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
        for total in itertools.chain(*sums):
            asm.set(total, 0)
        self._accumulate(sums, [self.bytes], taps, stop, results)
        for index, of_filter in enumerate(sums):
            for word, total in enumerate(of_filter):
                asm.store(total, at(results, index * self.shape.tap_bytes + WORD * word))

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
