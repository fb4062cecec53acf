"""The micro-kernel of a matrix product: widened patches meet every filter, and come out as bytes."""

from dataclasses import dataclass

from aotc.kernels.code import Definition
from aotc.targets.armv7em.frames import LOW, branch_unless_at, caller_slots, load_words, new_slot, spill
from aotc.targets.armv7em.products import FILTERS, Accumulation, Block, Packing, Start
from aotc.targets.armv7em.tails import Formula, requantize
from aotc.targets.assembly import Function, Label, Register
from aotc.targets.thumb import THUMB2, post_increment

_NARROW_REACH = 128  # of a 16-bit load
PARAMETERS = (
    "const int32_t *weights",
    "const void *patch",
    "int8_t *out0",
    "int8_t *out1",
    "const int32_t *weights_end",
    "const void *patches_end",
    "int blocks",
)


@dataclass(frozen=True)
class Multiply:
    """The weights are, for each tile of four filters: biases, blocks, then each filter's multiplier and control."""

    block: Block
    formula: Formula
    shares_tail: bool  # one multiplier and control, before the first tile, serve all filters
    last_filters: int  # in the last tile
    blocks: int | None  # all unrolled, or else None for a loop over any number

    @property
    def name(self) -> str:
        words = [f"aotc_multiply_{FILTERS}x{self.block.pixels}", self.block.packing, self.formula]
        words += ["shared"] * self.shares_tail + [f"last{self.last_filters}"] * (self.last_filters < FILTERS)
        return "_".join([*words, f"{self.blocks}_blocks" if self.blocks else "any"])

    def definition(self) -> Definition:
        return _Writer(self).definition()


def unrolled_blocks(block: Block) -> int:
    """As many as narrow loads reach. They stay under 1 KB of code."""
    return _NARROW_REACH // block.weight_bytes


class _Writer:
    def __init__(self, shape: Multiply) -> None:
        self.shape, self.block = shape, shape.block
        summary = (
            f"Multiplies patches, {self.block.pixels} at a time, by all filters. Outputs go to two runs of pixels."
        )
        self.asm = asm = Function(THUMB2, shape.name, PARAMETERS, summary)
        self.weights, self.patch, *outs = asm.arguments
        self.weights_end, self.patches_end, self.blocks = caller_slots(asm)
        self.outs = [spill(asm, each) for each in outs[: self.block.pixels]]
        asm.release(*outs[self.block.pixels :])
        self.spare = list(LOW[2 : 2 + self.block.spare_registers])
        self.first_tile, self.patch_start = new_slot(asm), new_slot(asm)
        self.shared_tail = [new_slot(asm) for _ in range(2 * shape.shares_tail)]
        if not shape.blocks:
            self.patch_end, self.patch_bytes, self.weights_skew, self.entry = (new_slot(asm) for _ in range(4))

    def definition(self) -> Definition:
        asm = self.asm
        self._prepare()
        with asm.loop() as next_patch:
            asm("str", self.patch, self.patch_start)
            asm.release(self.patch)
            self._tiles()
            self.patch = asm.take("patch", among=[self.patch.physical])
            self._advance(next_patch)
        return asm.definition()

    def _prepare(self) -> None:
        asm = self.asm
        with asm.scope():
            for slot in self.shared_tail:
                asm("ldr", constant := asm.take("constant"), post_increment(self.weights, 4))
                asm("str", constant, slot)
        asm("str", self.weights, self.first_tile)
        if not self.shape.blocks:
            self._prepare_loop()

    def _prepare_loop(self) -> None:
        """The first round of the loop is entered part of the way, with the pointers set back by what it skips."""
        asm, block = self.asm, self.block
        with asm.scope():
            count, value, end = asm.take("blocks"), asm.take("value"), asm.take("patch_end")
            asm("ldr", count, self.blocks)
            asm("lsl", value, count, block.patch_bytes.bit_length() - 1)
            asm("str", value, self.patch_bytes)
            asm("add", end, self.patch, value)
            asm("str", end, self.patch_end)
            skipped = asm.reuse(count, "skipped")
            asm("rsb", skipped, skipped, 0)
            asm("and", skipped, skipped, unrolled_blocks(block) - 1)
            asm("sub", self.patch, self.patch, skipped, f"lsl #{block.patch_bytes.bit_length() - 1}")
            for slot, nbytes in ((self.weights_skew, block.weight_bytes), (self.entry, block.code_bytes)):
                asm("mov", value, nbytes)
                asm("mul", value, value, skipped)
                asm("str", value, slot)

    def _tiles(self) -> None:
        asm = self.asm
        done = asm.label()
        with asm.loop() as next_tile:
            patch = asm.take("patch", among=[self.patch.physical])
            free = [each for each in (*LOW, "r8", "r9", "r10", "r11", "r12", "lr") if each not in self.spare]
            sums = [asm.take_many(f"sum{filter}_", self.block.pixels, among=free) for filter in range(FILTERS)]
            accumulation = Accumulation(asm, self.block, sums, self.weights, patch, self.spare)
            asm("ldr", patch, self.patch_start)
            load_words(asm, [each[-1] for each in sums], self.weights)
            (self._unrolled if self.shape.blocks else self._looped)(accumulation)
            asm.release(patch)
            self._finish(sums, next_tile, done)

    def _tail_bytes(self) -> int:
        return 0 if self.shape.shares_tail else 8 * FILTERS

    def _unrolled(self, accumulation: Accumulation) -> None:
        blocks = self.shape.blocks or 0
        for index in range(blocks):
            accumulation.emit(index, weights_offset=4 * FILTERS, start=Start.SUMS if index else Start.BIAS)
        self.asm("add", self.weights, self.weights, 4 * FILTERS + blocks * self.block.weight_bytes + self._tail_bytes())

    def _looped(self, accumulation: Accumulation) -> None:
        asm, rounds = self.asm, unrolled_blocks(self.block)
        with asm.scope():
            asm("ldr", skew := asm.take("skew"), self.weights_skew)
            asm("ldr", entry := asm.take("entry"), self.entry)
            for *others, last in accumulation.sums:
                for total in others:
                    asm("mov", total, last)
            asm("sub", self.weights, self.weights, skew)
            asm("add", self.weights, self.weights, 4 * FILTERS)
            asm("add", "pc", entry, note="into the first round")
            asm("nop.n")
        with asm.loop() as next_round:
            for index in range(rounds):
                accumulation.emit(index, load="ldr.n")
            asm("add", self.weights, self.weights, rounds * self.block.weight_bytes)
            asm("add", accumulation.patch, accumulation.patch, rounds * self.block.patch_bytes)
            branch_unless_at(asm, accumulation.patch, self.patch_end, next_round)
        if self._tail_bytes():
            asm("add", self.weights, self.weights, self._tail_bytes())

    def _finish(self, sums: list[list[Register]], next_tile: Label, done: Label) -> None:
        """Each run of loads fills the registers that the filters before it have left."""
        asm, shape = self.asm, self.shape
        if self.block.packing is Packing.MERGED:
            for even, odd in zip(sums[0] + sums[2], sums[1] + sums[3], strict=True):
                asm("sub", odd, odd, even)
        outs = asm.take_many("out", self.block.pixels)
        for out, slot in zip(outs, self.outs, strict=True):
            asm("ldr", out, slot)
        shared = asm.take_many("constant", len(self.shared_tail))
        for register, slot in zip(shared, self.shared_tail, strict=True):
            asm("ldr", register, slot)
        for batch in ((0,), (1, 2), (3,)):
            constants = {filter: shared or self._load_constants(filter) for filter in batch}
            if shape.last_filters - 1 in batch:
                asm("ldr", end := asm.take("weights_end"), self.weights_end)
                asm("cmp", self.weights, end)
                asm.release(end)
            for filter in batch:
                self._store_filter(filter, sums[filter], constants[filter], outs)
                asm.release(*sums[filter], *([] if shared else constants[filter]))
                if filter + 1 == shape.last_filters < FILTERS:
                    asm("beq", done)
        self._keep(outs)
        asm("bne", next_tile)
        if shape.last_filters < FILTERS:
            asm.place(done)
            self._keep(outs)

    def _load_constants(self, filter: int) -> list[Register]:
        registers = [self.asm.take("multiplier"), self.asm.take("control")]
        load_words(self.asm, registers, self.weights, 8 * (filter - FILTERS))
        return registers

    def _store_filter(self, filter: int, sums: list[Register], constants: list[Register], outs: list[Register]) -> None:
        multiplier, control = constants
        scale_bits = int(self.block.packing.scale_bits(FILTERS)[filter])
        for total, out in zip(sums, outs, strict=True):
            requantize(self.asm, self.shape.formula, total, multiplier, control, scale_bits)
            self.asm("strb", total, post_increment(out, 1))

    def _keep(self, outs: list[Register]) -> None:
        for out, slot in zip(outs, self.outs, strict=True):
            self.asm("str", out, slot)

    def _advance(self, next_patch: Label) -> None:
        asm, limit = self.asm, self.asm.take("patches_end")
        asm("ldr", self.weights, self.first_tile)
        asm("ldr", self.patch, self.patch_start)
        asm("ldr", limit, self.patches_end)
        if self.shape.blocks:
            asm("add", self.patch, self.patch, self.shape.blocks * self.block.patch_bytes)
            asm("cmp", self.patch, limit)
        else:
            asm("ldr", end := asm.take("patch_end"), self.patch_end)
            asm("ldr", step := asm.take("patch_bytes"), self.patch_bytes)
            asm("cmp", end, limit)
            asm("add", self.patch, self.patch, step)
            asm("add", end, end, step)
            asm("str", end, self.patch_end)
        asm("bne", next_patch)
