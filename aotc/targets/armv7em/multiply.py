"""The micro-kernel of a matrix product: widened patches meet every filter, and come out requantized."""

from dataclasses import dataclass

from aotc.kernels.code import Definition
from aotc.targets.armv7em.frames import (
    LOW,
    add_constant,
    branch_unless_at,
    caller_slots,
    load_words,
    new_slot,
    spill,
)
from aotc.targets.armv7em.products import FILTERS, Accumulation, Block, Packing, Start
from aotc.targets.armv7em.requantize import EpilogueShape
from aotc.targets.assembly import Function, Label, Register
from aotc.targets.thumb import THUMB2, post_increment

_NARROW_REACH = 128  # of a 16-bit load
_LOOP_BYTES = 900  # leave room for the epilogue in a flash cache of 1 KB
_SLIM_ROUND = 4  # blocks
PARAMETERS = (
    "const int32_t *weights",
    "const void *patch",
    "int8_t *out0",
    "int8_t *out1",
    "const int32_t *tiles_end",
    "int count",
    "int patch_step",
    "int blocks",
)


def unrolled_blocks(block: Block) -> int:
    """A power of two, which narrow loads reach."""
    most = min(_NARROW_REACH // max(block.weight_bytes, block.patch_bytes), _LOOP_BYTES // block.code_bytes)
    return 1 << most.bit_length() - 1


@dataclass(frozen=True)
class Multiply:
    """The weights are, for each tile of filters: biases, blocks, then each filter's multiplier and control."""

    block: Block | None  # of the tiles of four filters, if there are any
    epilogue: EpilogueShape
    shares_epilogue: bool  # one multiplier and control, before the first tile, serve all filters
    last_filters: int  # that are wanted of the last tile of four
    slim: Block | None = None  # of a tile of one or two filters after those
    blocks: int | None = None  # all unrolled, or else None for a loop over any number
    out_skip: int = 0  # bytes of other groups' outputs
    overlap: int = 0  # if any, one more block follows the loop, and starts so many bytes early

    @property
    def any_block(self) -> Block:
        return next(filter(None, (self.block, self.slim)))

    @property
    def name(self) -> str:
        block, slim = self.any_block, self.slim
        words = [f"aotc_multiply_{block.filters}x{block.pixels}", block.packing, *["wide"] * block.is_wide]
        words += [str(self.epilogue), *["shared"] * self.shares_epilogue]
        words += [f"last{self.last_filters}"] * (self.last_filters < FILTERS)
        words += [f"plus{slim.filters}"] if slim and self.block else []
        words += [f"skip{self.out_skip}"] * bool(self.out_skip) + ["of_bytes"] * block.reads_bytes
        words += [f"overlap{self.overlap}"] * bool(self.overlap)
        return "_".join([*words, f"{self.blocks}_blocks" if self.blocks else "any"])

    def slim_blocks(self, blocks: int) -> int:
        """Its loop makes whole rounds, so it reads beyond the patch, where its weights are zero."""
        return self.blocks or blocks + -blocks % _SLIM_ROUND

    def cycles(self, tiles: int, blocks: int) -> float:
        """For one tile of pixels, and so many tiles of four filters."""
        output = self.any_block.pixels * (self.epilogue.cycles + 1 + 2 * self.any_block.is_wide)
        total = 12.0 if self.blocks else 16.0
        if block := self.block:
            looping = 0 if self.blocks else 11 + 8 * -(-blocks // unrolled_blocks(block))
            total += tiles * (blocks * block.cycles + looping + 29 + FILTERS * output)
        if slim := self.slim:
            total += self.slim_blocks(blocks) * (slim.cycles + 1.5 * (not self.blocks)) + 14 + slim.filters * output
        return total

    def definition(self) -> Definition:
        return _Writer(self).definition()


class _Writer:
    def __init__(self, shape: Multiply) -> None:
        self.shape, block = shape, shape.any_block
        summary = f"Multiplies patches, {block.pixels} at a time, by all filters. Outputs go to as many runs of pixels."
        self.asm = asm = Function(THUMB2, shape.name, PARAMETERS, summary)
        self.weights, self.patch, *outs = asm.arguments
        self.tiles_end, self.count, self.patch_step, self.blocks = caller_slots(asm)
        self.outs = [spill(asm, each) for each in outs[: block.pixels]]
        asm.release(*outs[block.pixels :])
        self.spare = list(LOW[2 : 2 + block.spare_registers])
        self.first_tile, self.patch_start = new_slot(asm), new_slot(asm)
        self.shared_epilogue = [new_slot(asm) for _ in range(2 * shape.shares_epilogue)]
        if not shape.blocks:
            self.patch_end, self.weights_skew, self.entry = (new_slot(asm) for _ in range(3))

    def definition(self) -> Definition:
        asm, shape = self.asm, self.shape
        self._prepare()
        with asm.loop() as next_patch:
            asm("str", self.patch, self.patch_start)
            asm.release(self.patch)
            if shape.block:
                self._tiles(shape.block)
            if shape.slim:
                self._slim_tile(shape.slim)
            self.patch = asm.take("patch", among=[self.patch.physical])
            self._advance(next_patch)
        return asm.definition()

    def _prepare(self) -> None:
        asm = self.asm
        with asm.scope():
            for slot in self.shared_epilogue:
                asm("ldr", constant := asm.take("constant"), post_increment(self.weights, 4))
                asm("str", constant, slot)
        asm("str", self.weights, self.first_tile)
        if not self.shape.blocks:
            with asm.scope():
                asm("ldr", count := asm.take("blocks"), self.blocks)
                asm("add", end := asm.take("patch_end"), self.patch, count, self._to_patch_bytes)
                asm("str", end, self.patch_end)
                if self.shape.block:
                    self._prepare_entry(self.shape.block, asm.reuse(count, "skipped"), asm.reuse(end, "value"))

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
        for slot, nbytes in ((self.weights_skew, block.weight_bytes), (self.entry, block.code_bytes)):
            asm("movs", value, nbytes)
            asm("muls", value, skipped, value)
            asm("str", value, slot)

    def _accumulation(self, block: Block) -> Accumulation:
        asm = self.asm
        patch = asm.take("patch", among=[self.patch.physical])
        free = [each for each in (*LOW, "r8", "r9", "r10", "r11", "r12", "lr") if each not in self.spare]
        sums = [asm.take_many(f"sum{filter}_", block.sum_registers, among=free) for filter in range(block.filters)]
        load_words(asm, [total for each in sums for total in each[-block.bias_words :]], self.weights)
        return Accumulation(asm, block, sums, self.weights, patch, self.spare)

    def _tiles(self, block: Block) -> None:
        asm, done = self.asm, self.asm.label()
        with asm.loop() as next_tile:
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
            accumulation = self._accumulation(block)
            (self._unrolled if self.shape.blocks else self._slim_loop)(accumulation)
            self._keep(self._finish(accumulation, None))

    def _epilogue_bytes(self, block: Block) -> int:
        return 0 if self.shape.shares_epilogue else 8 * block.filters

    def _unrolled(self, accumulation: Accumulation) -> None:
        block, blocks = accumulation.block, self.shape.blocks or 0
        biases = 4 * block.filters * block.bias_words
        self.asm("ldr", accumulation.patch, self.patch_start)
        for index in range(blocks):
            accumulation.emit(index, weights_offset=biases, start=Start.SUMS if index else Start.BIAS)
        add_constant(self.asm, self.weights, biases + blocks * block.weight_bytes + self._epilogue_bytes(block))

    def _pass_biases(self, accumulation: Accumulation) -> None:
        block = accumulation.block
        if block.pixels == 2:
            for first, second in accumulation.sums:
                self.asm("mov", first, second)
        self.asm("adds", self.weights, 4 * block.filters * block.bias_words)

    def _round(self, accumulation: Accumulation, blocks: int) -> None:
        for index in range(blocks):
            accumulation.emit(index, load="ldr.n")
        self.asm("adds", self.weights, blocks * accumulation.block.weight_bytes)
        self.asm("adds", accumulation.patch, blocks * accumulation.block.patch_bytes)

    def _looped(self, accumulation: Accumulation) -> None:
        asm = self.asm
        with asm.scope():
            asm("ldr", accumulation.patch, self.patch_start)
            asm("ldr", skew := asm.take("skew"), self.weights_skew)
            asm("ldr", entry := asm.take("entry"), self.entry)
            self._pass_biases(accumulation)
            asm("subs", self.weights, self.weights, skew)
            asm("add", "pc", entry, note="into the first round")
            asm("nop.n")
        with asm.loop() as next_round:
            self._round(accumulation, unrolled_blocks(accumulation.block))
            branch_unless_at(asm, accumulation.patch, self.patch_end, next_round)
        if self.shape.overlap:
            asm("subs", accumulation.patch, self.shape.overlap)
            self._round(accumulation, 1)
        add_constant(asm, self.weights, self._epilogue_bytes(accumulation.block))

    def _slim_loop(self, accumulation: Accumulation) -> None:
        asm, patch = self.asm, accumulation.patch
        asm("ldr", end := asm.take("patch_end", among=["lr"]), self.patch_end)
        asm("ldr", patch, self.blocks)
        asm("sub", patch, end, patch, self._to_patch_bytes)
        self._pass_biases(accumulation)
        with asm.loop() as next_round:
            self._round(accumulation, _SLIM_ROUND)
            asm("cmp", patch, end)
            asm("blo", next_round)
        add_constant(asm, self.weights, self._epilogue_bytes(accumulation.block))

    def _finish(self, accumulation: Accumulation, done: Label | None) -> list[Register]:
        """Each run of loads fills the registers that the filters before it have left.

        Given a label, it leaves the flags to say whether this tile is the last, and goes there if that ends early.
        """
        asm, shape, block, sums = self.asm, self.shape, accumulation.block, accumulation.sums
        asm.release(accumulation.patch)
        if block.packing is Packing.MERGED:
            for even, odd in zip(sums[0] + sums[2], sums[1] + sums[3], strict=True):
                asm("sub", odd, odd, even)
        outs, shared = asm.take_many("out", block.pixels), asm.take_many("constant", len(self.shared_epilogue))
        for register, slot in zip(outs + shared, self.outs + self.shared_epilogue, strict=True):
            asm("ldr", register, slot)
        for batch in ((0,), (1, 2), (3,)) if done else (range(block.filters),):
            constants = {filter: shared or self._load_constants(filter - block.filters) for filter in batch}
            if done and shape.last_filters - 1 in batch:
                asm("ldr", end := asm.take("tiles_end"), self.tiles_end)
                asm("cmp", self.weights, end)
                asm.release(end)
            for filter in batch:
                self._store_filter(block, filter, sums[filter], constants[filter], outs)
                asm.release(*sums[filter], *([] if shared else constants[filter]))
                if done and filter + 1 == shape.last_filters < FILTERS:
                    asm("beq", done)
        return outs

    def _load_constants(self, index: int) -> list[Register]:
        registers = [self.asm.take("multiplier"), self.asm.take("control")]
        load_words(self.asm, registers, self.weights, 8 * index)
        return registers

    def _store_filter(
        self, block: Block, filter: int, sums: list[Register], constants: list[Register], outs: list[Register]
    ) -> None:
        epilogue, (multiplier, control) = self.shape.epilogue, constants
        scale_bits, high = int(block.packing.scale_bits(FILTERS)[filter]), sums[1] if block.is_wide else None
        for total, out in zip(sums, outs, strict=False):
            epilogue.requantize(self.asm, total, multiplier, control, scale_bits, high)
            self.asm(epilogue.store, total, post_increment(out, epilogue.dtype.size))

    def _keep(self, outs: list[Register]) -> None:
        for out, slot in zip(outs, self.outs, strict=True):
            self.asm("str", out, slot)

    def _advance(self, next_patch: Label) -> None:
        asm, shape = self.asm, self.shape
        count, step, value = asm.take("count"), asm.take("patch_step"), asm.take("value")
        for slot in self.outs * bool(shape.out_skip):
            asm("ldr", value, slot)
            add_constant(asm, value, shape.out_skip)
            asm("str", value, slot)
        asm("ldr", self.weights, self.first_tile)
        asm("ldr", self.patch, self.patch_start)
        asm("ldr", count, self.count)
        asm("ldr", step, self.patch_step)
        if not shape.blocks:
            asm("ldr", value, self.patch_end)
            asm("add", value, step)
            asm("str", value, self.patch_end)
        asm("add", self.patch, step)
        asm("subs", count, 1)
        asm("str", count, self.count)
        asm("bne", next_patch)
