"""Large dense layers, eight filters at a time: each word of the input is then loaded and extended half as often."""

from dataclasses import dataclass
from functools import cache, cached_property, partial

import numpy as np

from aotc.asm import Address, Function, Register, Routine, at, post_increment, pre_increment
from aotc.asm.armv7em import ARMV7EM
from aotc.ir import Array, DType
from aotc.kernels.code import load_fields
from aotc.kernels.contract import Job, require, required
from aotc.kernels.gemm.tiles import GemmTile
from aotc.kernels.linear_tiles import LinearTile
from aotc.kernels.packing import joined
from aotc.kernels.requantize.rungs import Rung
from aotc.kernels.windows import InPlace
from aotc.targets.armv7em.filters import cheapest_filters
from aotc.targets.armv7em.gemm_products import Block, Packing
from aotc.targets.armv7em.gemm_shape import Header
from aotc.targets.armv7em.linear import DspLinear
from aotc.targets.armv7em.loads import load_words
from aotc.targets.armv7em.requantize import Form
from aotc.targets.armv7em.straight import Straight, Value
from aotc.targets.armv7em.widen import in_extended_order

BLOCK = Block(1, Packing.MERGED, filters=8, reads_bytes=True)
_LEAST_WEIGHTS = 8192  # beside which its code is small
_MOST_BLOCKS = 8  # in a round, which is then under 1 KB
_NARROW_BLOCKS = 4  # whose weights 16-bit loads reach
_FREE_REGISTERS = 4
_BEHIND = 4  # the pointers stand so far before what they read next
_SUM_REGISTERS = ("r6", "r7", "r8", "r9", "r10", "r11", "r12", "lr")


@dataclass(frozen=True)
class Shape:
    """After a `Header` and any shared constants, each tile has: biases, blocks, then multipliers and controls."""

    round_blocks: int
    epilogue: Form
    shares_epilogue: bool  # the constants of one pair of filters serve all

    @property
    def pair_words(self) -> int:
        """Of the epilogue's constants."""
        if self.shares_epilogue and self.epilogue.rung is not Rung.FIXED_LINE:
            return 2
        return sum(self.epilogue.constant_words(bits) for bits in BLOCK.packing.scale_bits(2))


class DspLargeDense(DspLinear):
    def __init__(self, job: Job, tile: LinearTile, windows: InPlace) -> None:
        g = windows.geometry
        require(g.width == 1 and g.channels % 4 == 0, "Each row is one vector, in whole words.")
        require(g.out_channels % BLOCK.filters == 0, f"The filters are in tiles of {BLOCK.filters}.")
        require(g.channels * g.out_channels >= _LEAST_WEIGHTS, f"There are at least {_LEAST_WEIGHTS} weights.")
        super().__init__(job, tile, windows)
        filters = required(job.shared(cheapest_filters), "A high-word formula gives the results.")
        require(filters.packing is BLOCK.packing and not filters.slim, "The sums fit 24 bits.")
        self.arrangement, self.blocks = (filters := filters.levelled), g.channels // 4
        round_blocks = max(each for each in range(1, _MOST_BLOCKS + 1) if self.blocks % each == 0)
        self.shape = Shape(round_blocks, filters.epilogue.shape, filters.shares_epilogue)

    @cached_property
    def matrix(self) -> Array:
        return in_extended_order(self.layer.matrix, self.dtype)

    def generate(self) -> Routine:
        return _routine(self.shape)

    def counts(self, pixels: int) -> dict[str, float]:
        return {"tiles": self.filters // BLOCK.filters, "rounds": self.blocks // self.shape.round_blocks}

    def constants(self, filters: Array) -> Array:
        shape, tiles = self.shape, self.arrangement.words(filters, self.matrix, BLOCK, self.blocks)
        shared = self.arrangement.epilogue.constants[:2].ravel()[: shape.pair_words * shape.shares_epilogue]
        return joined(Header(blocks=self.blocks, tile_bytes=tiles.nbytes).as_header(), shared.astype(np.int32), tiles)


@cache
def _routine(shape: Shape) -> Routine:
    return _Writer(shape).write()


class _Writer:
    def __init__(self, shape: Shape) -> None:
        self.shape, name = shape, f"aotc_large_dense_{shape.epilogue}"
        self.asm = asm = Function(ARMV7EM, name, InPlace.PARAMETERS, "Multiplies a vector by all filters.")
        asm.stores_apart = True
        self.weights, values, out, unused = asm.arguments
        self.patch = asm.reuse(values, "patch")
        asm.release(unused)
        asm.spill(out)
        self.shared = [asm.slot(f"constant{index}") for index in range(shape.pair_words * shape.shares_epilogue)]

    def write(self) -> Routine:
        asm = self.asm
        self._prepare()
        with asm.loop("tiles") as next_tile:
            asm.restore(self.patch)
            load_words(asm, sums := asm.take_many("sum", BLOCK.filters, among=_SUM_REGISTERS), self.weights, _BEHIND)
            asm("adds", self.weights, BLOCK.start_bytes)
            with asm.loop("rounds") as next_round:
                for first in range(0, self.shape.round_blocks, _NARROW_BLOCKS):
                    self._blocks(sums, range(first, min(first + _NARROW_BLOCKS, self.shape.round_blocks)))
                asm("bne", next_round)
            self._finish(sums)
            asm("bne", next_tile)
        return asm.finish()

    def _prepare(self) -> None:
        asm = self.asm
        with asm.scope():
            blocks, end = load_fields(asm, self.weights, Header, "blocks", "tile_bytes")
            load_words(asm, shared := asm.take_many("constant", len(self.shared)), self.weights, Header.nbytes())
            for constant, slot in zip(shared, self.shared, strict=True):
                asm.store(constant, slot)
            asm("adds", self.weights, Header.nbytes() + 4 * len(shared) - _BEHIND)
            asm("subs", self.patch, _BEHIND)
            asm("add", end := asm.reuse(end, "tiles_end"), self.weights)
            asm("add", patch_end := asm.reuse(blocks, "patch_end"), self.patch, blocks, "lsl #2")
            asm.save(self.patch, patch_end, end)

    def _blocks(self, sums: list[Register], blocks: range) -> None:
        """The last of a round leave the flags to say whether it is the last."""
        asm, code, in_a_round = self.asm, Straight(self.asm), self.shape.round_blocks
        words = len(blocks) * BLOCK.steps * BLOCK.words
        taps = (Value("taps", ("ldr", _word(self.weights, index, words))) for index in range(words))
        for block in blocks:
            inputs = Value("inputs", ("ldr", _word(self.patch, block, in_a_round)))
            for step in range(BLOCK.steps):
                pair = code.compute("values", "sxtb16", inputs, *["ror #8"] * step)
                for even, odd in zip(sums[::2], sums[1::2], strict=True):
                    code.use(partial(self._multiply, even, odd), pair, next(taps))
        if blocks.stop == in_a_round:
            code.use(partial(asm, "cmp", self.patch), Value("end", ("ldr", asm.slot("patch_end"))))
        code.write(_FREE_REGISTERS)

    def _multiply(self, even: Register, odd: Register, pair: Register, taps: Register) -> None:
        self.asm("smlad", odd, pair, taps, odd)
        self.asm("sxtb16", taps, taps)
        self.asm("smlad", even, pair, taps, even)

    def _finish(self, sums: list[Register]) -> None:
        """Leaves the flags to say whether this tile is the last."""
        asm, shape, words = self.asm, self.shape, self.shape.pair_words
        asm.restore(out := asm.reuse(self.patch, "out"))
        asm.advance(self.weights, 4 * words * BLOCK.words * (not self.shared))
        constants = [asm.load("constant", slot) for slot in self.shared]
        with asm.scope():
            asm("cmp", self.weights, asm.fetch("tiles_end"))
        constants = constants or asm.take_many("constant", words)
        for pair in range(BLOCK.words):
            if not self.shared:
                load_words(asm, constants, self.weights, _BEHIND - 4 * words * (BLOCK.words - pair))
            even, odd = sums[2 * pair : 2 * pair + 2]
            asm("sub", odd, odd, even)
            own = constants[:2], (constants[2:] + constants[1:2])[:2] if words > 2 else constants
            for total, (multiplier, control), bits in zip((even, odd), own, BLOCK.packing.scale_bits(2), strict=True):
                shape.epilogue.requantize(asm, total, multiplier, control, int(bits))
                asm(shape.epilogue.store, total, post_increment(out, shape.epilogue.dtype.size))
        asm.save(out)


def _word(pointer: Register, index: int, count: int) -> Address:
    """The last of so many takes the pointer along, at no cost."""
    return (pre_increment if index == count - 1 else at)(pointer, _BEHIND + 4 * index)


TILES = [
    GemmTile(
        isa=ARMV7EM, generator=DspLargeDense, channels=BLOCK.filters, activations=(DType.INT8,), windows=(InPlace,)
    )
]
