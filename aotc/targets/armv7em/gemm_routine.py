"""The micro-kernel of a matrix product: widened patches meet every filter, and come out requantized."""

from collections.abc import Sequence
from functools import cache

from aotc.asm import Function, Label, Register, Routine, at, post_increment
from aotc.asm.armv7em import ARMV7EM
from aotc.asm.thumb import PC
from aotc.kernels.code import load_fields
from aotc.kernels.gemm.widened import Widened
from aotc.kernels.windows import InPlace
from aotc.targets.armv7em.gemm_products import (
    FILTERS,
    Accumulation,
    Block,
    Packing,
    Start,
    block_code_bytes,
    unrolled_blocks,
)
from aotc.targets.armv7em.gemm_shape import SLIM_ROUND, Header, Multiply, Rounds
from aotc.targets.armv7em.loads import load_words


@cache
def multiply(shape: Multiply) -> Routine:
    return _Writer(shape).write()


class _Writer:
    def __init__(self, shape: Multiply) -> None:
        self.shape, block = shape, shape.any_block
        name = f"aotc_multiply_{block.filters}x{block.pixels}_{block.packing}_{shape.epilogue}"
        summary = f"Multiplies patches, {block.pixels} at a time, by all filters. Outputs go to as many runs of pixels."
        self.asm = asm = Function(ARMV7EM, name, (InPlace if shape.is_in_place else Widened).PARAMETERS, summary)
        asm.stores_apart = True
        self.weights, self.patch, *outs = asm.arguments
        asm.save(*outs[: shape.out_pointers])
        asm.release(*outs)
        self.outs = [asm.slot(each.role) for each in outs[: shape.out_pointers]]
        self.shared_epilogue = [asm.slot(name) for name in ("multiplier", "control") * shape.shares_epilogue]

    def write(self) -> Routine:
        asm = self.asm
        self._prepare()
        if self.shape.is_in_place:
            self._one_patch()
        else:
            asm.store(self.weights, asm.slot("first_tile"))
            with asm.loop("pixels") as next_patch:
                self._one_patch()
                self._advance(next_patch)
        return asm.finish()

    def _prepare(self) -> None:
        asm, shape = self.asm, self.shape
        with asm.scope():
            blocks, end = load_fields(asm, self.weights, Header, "blocks", "tile_bytes")
            shared = asm.take_many("constant", len(self.shared_epilogue))
            load_words(asm, shared, self.weights, Header.nbytes())
            asm("adds", self.weights, Header.nbytes() + 4 * len(shared))
            for constant, slot in zip(shared, self.shared_epilogue, strict=True):
                asm.store(constant, slot)
            asm("add", end, self.weights)
            asm.store(end, asm.slot("tiles_end"))
            if shape.needs_patch_end:
                if shape.slim or shape.any_block.has_offsets:
                    asm.save(blocks)
                asm("add", end := asm.reuse(end, "patch_end"), self.patch, blocks, self._to_patch_bytes)
                asm.save(end)
                if shape.block and not shape.rounds:
                    self._prepare_entry(shape.block, asm.reuse(blocks, "skipped"), asm.reuse(end, "value"))

    def _one_patch(self) -> None:
        asm, shape = self.asm, self.shape
        if shape.any_block.has_offsets or not shape.keeps_patch:
            asm.save(self.patch)
        if shape.any_block.has_offsets:
            self._sum_patch(shape.any_block)
            asm.restore(*[self.patch] * shape.keeps_patch)
        asm.release(*[self.patch] * (not shape.keeps_patch))
        if shape.block:
            self._tiles(shape.block)
        if shape.slim:
            self._slim_tile(shape.slim)
        if not shape.keeps_patch:
            asm.take("patch", among=[self.patch.physical])

    def _sum_patch(self, block: Block) -> None:
        """All that the blocks read, for each pixel. Spoils the pointer."""
        asm = self.asm
        with asm.scope():
            sums, ones = asm.take_many("patch_sum", block.pixels), asm.take("ones")
            asm("mov", ones, "#0x00010001")
            for total in sums:
                asm("movs", total, 0)
            if self.shape.blocks:
                left = asm.constant("left", self.shape.blocks)
            else:
                left = asm.fetch("blocks", "left")
                asm("sub", self.patch, asm.fetch("patch_end"), left, self._to_patch_bytes)
            with asm.counted(left, "blocks"):
                self._sum_block(block, sums, ones)
            if self.shape.overlap:
                asm("subs", self.patch, self.shape.overlap)
                self._sum_block(block, sums, ones)
            asm.save(*sums)

    def _sum_block(self, block: Block, sums: list[Register], ones: Register) -> None:
        asm = self.asm
        first, second = values = asm.take_many("values", 2)
        for each in values[: block.patch_bytes // 4]:
            asm("ldr", each, post_increment(self.patch, 4))
        if block.reads_bytes:
            asm("sxtb16", second, first, "ror #8")
            asm("sxtb16", first, first)
        for total, pair in ((sums[0], first), (sums[-1], second)):
            asm("smlad", total, pair, ones, total)

    @property
    def _to_patch_bytes(self) -> str:
        """From blocks."""
        return f"lsl #{self.shape.any_block.patch_bytes.bit_length() - 1}"

    def _prepare_entry(self, block: Block, skipped: Register, value: Register) -> None:
        """The first round of the loop is entered part of the way, with the pointers set back by what it skips."""
        asm = self.asm
        asm("rsb", skipped, skipped, 0)
        asm("and", skipped, skipped, unrolled_blocks(block) - 1)
        asm("sub", self.patch, self.patch, skipped, self._to_patch_bytes)
        for slot, nbytes in (("skew", block.weight_bytes), ("entry", block_code_bytes(block))):
            asm("movs", value, nbytes)
            asm("muls", value, skipped, value)
            asm.store(value, asm.slot(slot))

    def _accumulation(self, block: Block, restores: bool = True) -> Accumulation:
        asm = self.asm
        if not self.shape.keeps_patch:
            asm.take("patch", among=[self.patch.physical])
            asm.restore(*[self.patch] * restores)  # first, since a load that follows that of its address has to wait
        sums = block.take_sums(asm)
        load_words(asm, [total for each in sums for total in each[-block.bias_words :]], self.weights)
        if block.has_offsets:
            self._add_offsets(block, sums)
        return Accumulation(asm, block, sums, self.weights, self.patch)

    def _add_offsets(self, block: Block, sums: list[list[Register]]) -> None:
        """Gives each pixel its own starting sums, from the biases in the last one's."""
        asm = self.asm
        with asm.scope():
            patch_sums = [asm.fetch(f"patch_sum{pixel}") for pixel in range(block.pixels)]
            offsets = asm.take_many("offset", 2)
            for first in range(0, FILTERS, len(offsets)):
                load_words(asm, offsets, self.weights, 4 * (FILTERS + first))
                for offset, totals in zip(offsets, sums[first:], strict=False):
                    for total, patch_sum in zip(totals, patch_sums, strict=True):
                        asm("mla", total, offset, patch_sum, totals[-1])

    def _tiles(self, block: Block) -> None:
        asm, done = self.asm, self.asm.label()
        with asm.loop("tiles") as next_tile:
            if self.shape.pairs_tiles:
                with asm.scope():
                    self._unrolled(accumulation := self._accumulation(block))
                    self._keep(self._finish(accumulation, None))
            accumulation = self._accumulation(block)
            (self._unrolled if self.shape.blocks else self._looped)(accumulation)
            outs = self._finish(accumulation, done)
            self._keep(outs)
            asm("bne", next_tile)
            if self.shape.last_filters < FILTERS:
                asm.place(done)
                self._keep(outs)

    def _slim_tile(self, block: Block) -> None:
        with self.asm.scope():
            accumulation = self._accumulation(block, restores=bool(self.shape.blocks))
            (self._unrolled if self.shape.blocks else self._slim_loop)(accumulation)
            self._keep(self._finish(accumulation, None))

    def _constant_words(self, block: Block) -> list[int]:
        """Of each filter's epilogue."""
        shape, scales = self.shape, block.packing.scale_bits(block.filters)
        return [0 if shape.shares_epilogue else shape.epilogue.constant_words(bits) for bits in scales]

    def _epilogue_bytes(self, block: Block) -> int:
        return 4 * sum(self._constant_words(block))

    def _unrolled(self, accumulation: Accumulation) -> None:
        passed = self._first_blocks(accumulation, self.shape.blocks or 0)
        self.asm.advance(self.weights, passed + self._epilogue_bytes(accumulation.block))

    def _first_blocks(self, accumulation: Accumulation, blocks: int) -> int:
        """Returns the bytes of the tile's constants that have been read."""
        block = accumulation.block
        first = Start.SUMS if block.has_offsets else Start.BIAS
        for index in range(blocks):
            accumulation.emit(index, weights_offset=block.start_bytes, start=Start.SUMS if index else first)
        return block.start_bytes + blocks * block.weight_bytes

    def _pass_biases(self, accumulation: Accumulation) -> None:
        block = accumulation.block
        if block.pixels == 2 and not block.has_offsets:
            for first, second in accumulation.sums:
                self.asm("mov", first, second)
        self.asm("adds", self.weights, block.start_bytes)

    def _round(self, accumulation: Accumulation, blocks: int) -> None:
        for index in range(blocks):
            accumulation.emit(index, load="ldr.n")
        self._pass(accumulation, blocks)

    def _pass(self, accumulation: Accumulation, blocks: int) -> None:
        self.asm("adds", self.weights, blocks * accumulation.block.weight_bytes)
        self.asm("adds", accumulation.patch, blocks * accumulation.block.patch_bytes)

    def _looped(self, accumulation: Accumulation) -> None:
        asm = self.asm
        passed = 0
        if self.shape.rounds:
            passed = self._whole_rounds(accumulation, self.shape.rounds)
        else:
            self._entered_rounds(accumulation)
        if self.shape.overlap:
            asm("subs", accumulation.patch, self.shape.overlap)
            self._round(accumulation, 1)
        asm.advance(self.weights, passed + self._epilogue_bytes(accumulation.block))

    def _whole_rounds(self, accumulation: Accumulation, rounds: Rounds) -> int:
        """Returns the bytes of weights that the pointer has yet to pass."""
        asm = self.asm
        if rounds.ahead:
            asm("adds", self.weights, self._first_blocks(accumulation, rounds.ahead))
            asm("adds", accumulation.patch, rounds.ahead * accumulation.block.patch_bytes)
        else:
            self._pass_biases(accumulation)
        if rounds.are_two:
            self._two_rounds(accumulation, rounds.blocks)
            return rounds.blocks * accumulation.block.weight_bytes
        with asm.until(accumulation.patch, asm.slot("patch_end"), "rounds"):
            self._round(accumulation, rounds.blocks)
        return 0

    def _two_rounds(self, accumulation: Accumulation, blocks: int) -> None:
        """The flags come from the step of a pointer, so they say "equal" only once the first round has set them so."""
        asm, done = self.asm, self.asm.label()
        with asm.loop(2) as top:
            for index in range(blocks):
                accumulation.emit(index, load="ldr.n")
            asm("beq", done)
            with asm.running(0.5):
                self._pass(accumulation, blocks)
                asm("cmp", self.patch, self.patch)
            asm("b", top)
        asm.place(done)

    def _entered_rounds(self, accumulation: Accumulation) -> None:
        asm = self.asm
        with asm.scope():
            skew, entry = asm.fetch("skew"), asm.fetch("entry")
            self._pass_biases(accumulation)
            asm("subs", self.weights, self.weights, skew)
            asm("add.pc", PC, entry, note="into the first round")
            with asm.running(0), asm.as_written():
                asm("nop.n")
        with asm.loop("rounds") as next_round:
            with asm.running("filled"), asm.as_written():
                self._round(accumulation, unrolled_blocks(accumulation.block))
            asm.branch_unless_at(accumulation.patch, asm.slot("patch_end"), next_round)

    def _slim_loop(self, accumulation: Accumulation) -> None:
        asm, patch = self.asm, accumulation.patch
        end = asm.load("patch_end", asm.slot("patch_end"), among=["lr"])
        asm("ldr", patch, asm.slot("blocks"))
        asm("sub", patch, end, patch, self._to_patch_bytes)
        self._pass_biases(accumulation)
        with asm.loop("slim_rounds") as next_round:
            self._round(accumulation, SLIM_ROUND)
            asm("cmp", patch, end)
            asm("blo", next_round)
        asm.advance(self.weights, self._epilogue_bytes(accumulation.block))

    def _finish(self, accumulation: Accumulation, done: Label | None) -> list[Register]:
        """Each run of loads fills the registers that the filters before it have left.

        Given a label, it leaves the flags to say whether this tile is the last, and goes there if that ends early.
        """
        asm, shape, block, sums = self.asm, self.shape, accumulation.block, accumulation.sums
        asm.release(*[self.patch] * (not shape.keeps_patch))
        if block.packing is Packing.MERGED:
            for even, odd in zip(sums[0] + sums[2], sums[1] + sums[3], strict=True):
                asm("sub", odd, odd, even)
        words = self._constant_words(block)
        batches: Sequence[Sequence[int]] = ((0, 1), (2, 3)) if sum(words[:2]) < 4 else ((0,), (1, 2), (3,))
        if block.filters < FILTERS:
            batches = (range(block.filters),)
        if done and shape.last_filters - 1 in batches[0]:
            self._compare_with_end()  # while a register is free
        outs, shared = asm.take_many("out", shape.out_pointers), asm.take_many("constant", len(self.shared_epilogue))
        for register, slot in zip(outs + shared, self.outs + self.shared_epilogue, strict=True):
            asm("ldr", register, slot)
        for batch in batches:
            constants = {filter: shared or self._load_constants(words, filter) for filter in batch}
            if done and shape.last_filters - 1 in batch and 0 not in batch:
                self._compare_with_end()
            for filter in batch:
                borrowed = constants[filter - 1][1:] if words[filter] == 1 else []
                self._store_filter(block, filter, sums[filter], constants[filter] + borrowed, outs)
                if done and filter + 1 == shape.last_filters < FILTERS:
                    asm("beq", done)
            for filter in batch:
                asm.release(*sums[filter], *([] if shared else constants[filter]))
        return outs

    def _compare_with_end(self) -> None:
        with self.asm.scope():
            self.asm("cmp", self.weights, self.asm.fetch("tiles_end"))

    def _load_constants(self, words: list[int], filter: int) -> list[Register]:
        """They lie just before the pointer."""
        registers = [self.asm.take(role) for role in ("multiplier", "control")[: words[filter]]]
        load_words(self.asm, registers, self.weights, -4 * sum(words[filter:]))
        return registers

    def _store_filter(
        self, block: Block, filter: int, sums: list[Register], constants: list[Register], outs: list[Register]
    ) -> None:
        epilogue, (multiplier, control) = self.shape.epilogue, constants
        scale_bits, high = int(block.packing.scale_bits(FILTERS)[filter]), sums[1] if block.is_wide else None
        size, distance = epilogue.dtype.size, self.shape.out_distance
        places = [post_increment(out, size) for out in outs] + [at(outs[0], distance - size)] * bool(distance)
        for total, place in zip(sums, places, strict=False):
            epilogue.requantize(self.asm, total, multiplier, control, scale_bits, high)
            self.asm(epilogue.store, total, place)

    def _keep(self, outs: list[Register]) -> None:
        for out, slot in zip(outs, self.outs, strict=True):
            self.asm("str", out, slot)

    def _advance(self, next_patch: Label) -> None:
        asm, shape = self.asm, self.shape
        count_slot, step_slot = asm.stack_arguments
        count, step, value = asm.take("count"), asm.take("patch_step"), asm.take("value")
        for slot in self.outs * bool(shape.out_skip):
            asm("ldr", value, slot)
            asm.advance(value, shape.out_skip)
            asm("str", value, slot)
        asm("ldr", self.weights, asm.slot("first_tile"))
        asm.restore(*[self.patch] * (not shape.keeps_patch))
        asm("ldr", count, count_slot)
        asm("ldr", step, step_slot)
        if shape.needs_patch_end:
            asm("ldr", value, asm.slot("patch_end"))
            asm("add", value, step)
            asm("str", value, asm.slot("patch_end"))
        asm("add", self.patch, step)
        asm("subs", count, 1)
        asm("str", count, count_slot)
        asm("bne", next_patch)
