"""Products of two activations: one vector against four columns, through `smlad`.

The centred vector is stored as `sxtb16` leaves it, each four elements as the pairs (0, 2) and (1, 3). A word of a
column extends to the same pairs. Where the rows of `b` are the runs of bytes, words of two rows are packed first.
"""

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np

from aotc.asm import Function, Register, Routine, at, post_increment
from aotc.asm.armv7em import ARMV7EM, REACH
from aotc.ir import Array
from aotc.kernels.contract import Job, require, required
from aotc.kernels.matmul.tiles import OUTPUT_OPERAND, PARAMETERS, ProductMicroKernel, ProductTile, Walk
from aotc.kernels.tiles import Tile
from aotc.targets.armv7em.clamp import clamp_to
from aotc.targets.armv7em.loads import misaligned_share
from aotc.targets.armv7em.requantize import Form, cheapest_epilogue, fixed_epilogue, is_rectified

_BLOCK = 4  # elements of a vector, and columns of a tile
_MOST_UNROLLED = 4  # blocks


class DspProducts(ProductMicroKernel):
    def __init__(self, job: Job, tile: Tile) -> None:
        super().__init__(job, tile)
        walk, stairs, unscaled = self.walk, self.stairs, np.zeros(1, np.int64)
        require(_BLOCK * max(walk.depth_step, walk.column_step) < REACH, "A load reaches the whole of a block.")
        epilogue = fixed_epilogue(stairs, 0, unscaled) or cheapest_epilogue(stairs, unscaled)
        self.epilogue = required(epilogue, "A high-word formula gives the results.")
        if not is_rectified(stairs):
            self.clamp = clamp_to((stairs.low, stairs.high), self.product.output, OUTPUT_OPERAND)
        self.scratch_bytes = 2 * walk.depth + -2 * walk.depth % 4

    def generate(self) -> Routine:
        return _routine(self.walk, self.epilogue.shape)

    def epilogue_constants(self) -> Array:
        return np.array([*self.epilogue.offsets, *self.epilogue.constants[0]]).astype(np.int32)


@cache
def _routine(walk: Walk, form: Form) -> Routine:
    return _Writer(walk, form).write()


class _Writer:
    """A tile takes all the registers, so what the loops around it need is in the frame."""

    def __init__(self, walk: Walk, form: Form) -> None:
        self.walk, self.form = walk, form
        self.asm = Function(ARMV7EM, "aotc_multiply_vectors", PARAMETERS, walk.summary)
        self.constants, a, self.b, self.out = self.asm.arguments
        self.blocks, self.last = divmod(walk.depth, _BLOCK)
        self.asm.spill(a)

    def write(self) -> Routine:
        asm, walk = self.asm, self.walk
        self.centered = asm.load("centered", asm.stack_arguments[0])
        with asm.repeated_in_frame("vectors", walk.vectors), asm.stepping(self.b, walk.b_step):
            self._center()
            for columns, count in walk.runs(_BLOCK):
                with asm.repeated_in_frame("tiles", count), asm.stepping(self.b, columns * walk.column_step):
                    self._tile(columns)
        return asm.finish()

    def _center(self) -> None:
        """Also leaves what each sum starts from in its slot."""
        asm = self.asm
        with asm.scope(), asm.stepping(self.centered, 0):
            a, offsets, total = asm.fetch("a"), asm.load("a_offsets", at(self.constants)), asm.constant("total", 0)
            ones, even, odd = asm.constant("ones", 0x10001), asm.take("even"), asm.take("odd")
            asm("pkhbt", offsets, offsets, offsets, "lsl #16")
            with asm.stepping(a, self.walk.a_step):
                for _ in self._in_rounds(self.blocks, 2):
                    asm.stream("ldr", odd, a, misaligned=misaligned_share(self.walk.a_step))
                    asm("sxtab16", even, offsets, odd)
                    asm("sxtab16", odd, offsets, odd, "ror #8")
                    for pair in (even, odd):
                        asm("smlad", total, pair, ones, total)
                        asm.stream("str", pair, self.centered)
                for _ in range(self.last):
                    asm.stream("ldrsb", even, a)
                    asm("sxtah", even, even, offsets)
                    asm("add", total, total, even)
                    asm.stream("strh", even, self.centered)
            asm.save(a)
            asm("ldr", even, at(self.constants, 4), note="minus the zero point of b")
            asm("ldr", odd, at(self.constants, 8), note="the epilogue's offset")
            asm("mla", total, total, even, odd)
            asm.store(total, asm.slot("start"))

    def _in_rounds(self, count: int, most: int) -> Iterator[None]:
        """Yields for each of `count` things to emit code for, with a loop around `most` at a time if there are more."""
        rounds = count // most if count >= 2 * most else 0
        if rounds:
            with self.asm.repeated(rounds):
                yield from [None] * most
        yield from [None] * (count - rounds * most)

    def _tile(self, columns: int) -> None:
        asm = self.asm
        sums = asm.take_many("sum", columns)
        asm("ldr", sums[-1], asm.slot("start"))
        with asm.scope(), asm.stepping(self.centered, 0):
            self._multiply(sums)
        with asm.scope():
            multiplier, control = asm.load("multiplier", at(self.constants, 12)), asm.take("control")
            asm("ldr", control, at(self.constants, 16))
            for total in sums:
                self.form.requantize(asm, total, multiplier, control, 0)
                asm("strb", total, post_increment(self.out, 1))

    def _multiply(self, sums: Sequence[Register]) -> None:
        """Straight code reads at offsets, and moves the pointers only when it must."""
        asm, walk = self.asm, self.walk
        self.pairs, self.words = asm.take_many("pair", 2), asm.take_many("word", 2)
        self.addends, self.done = dict.fromkeys(sums, sums[-1]), 0  # the last sum holds the start, and changes last
        if walk.depth_step == 1:
            block, most = self._dots, _MOST_UNROLLED
        else:
            block, most = (self._outer, _MOST_UNROLLED // 2) if len(sums) == _BLOCK else (self._bytewise, 1)
        rounds = self.blocks // most if self.blocks >= 2 * most else 0
        if rounds:
            for total in sums[:-1]:
                asm.move(total, self.addends.pop(total))
            with asm.repeated(rounds):
                for _ in range(most):
                    block(sums)
                self._catch_up()
        for _ in range(self.blocks - rounds * most):
            block(sums)
        for index in range(self.last):
            self._element(sums, self.done + index, self.done + index)

    def _catch_up(self) -> None:
        self.asm.skip(self.centered, 2 * self.done)
        self.asm.skip(self.b, self.done * self.walk.depth_step)
        self.done = 0

    def _next_block(self) -> None:
        self.done += _BLOCK
        if (self.done + _BLOCK) * self.walk.depth_step + (_BLOCK - 1) * self.walk.column_step >= REACH - _BLOCK:
            self._catch_up()

    def _load(self, mnemonic: str, register: Register, index: int, column: int) -> None:
        walk = self.walk
        share = misaligned_share(max(walk.depth_step, walk.column_step)) if mnemonic == "ldr" else 0
        self.asm(mnemonic, register, at(self.b, index * walk.depth_step + column * walk.column_step, share))

    def _accumulate(self, mnemonic: str, total: Register, first: Register, second: Register) -> None:
        self.asm(mnemonic, total, first, second, self.addends.pop(total, total))

    def _dots(self, sums: Sequence[Register]) -> None:
        """Loads come together, so that they pipeline."""
        asm = self.asm
        for index, pair in enumerate(self.pairs):
            asm("ldr", pair, at(self.centered, 2 * self.done + 4 * index))
        for first in range(0, len(sums), 2):
            columns = list(zip(range(first, len(sums)), self.words, strict=False))
            for column, word in columns:
                self._load("ldr", word, self.done, column)
            for column, word in columns:
                with asm.scope():
                    asm("sxtb16", even := asm.take("even"), word)
                    asm("sxtb16", word, word, "ror #8")
                    self._accumulate("smlad", sums[column], even, self.pairs[0])
                    self._accumulate("smlad", sums[column], word, self.pairs[1])
        self._next_block()

    def _outer(self, sums: Sequence[Register]) -> None:
        asm, (upper, lower), (pair, packed) = self.asm, self.words, self.pairs
        for index in range(2):
            asm("ldr", pair, at(self.centered, 2 * self.done + 4 * index))
            self._load("ldr", upper, self.done + index, 0)
            self._load("ldr", lower, self.done + index + 2, 0)
            asm("pkhbt", packed, upper, lower, "lsl #16", note="the first two columns of both rows")
            asm("pkhtb", lower, lower, upper, "asr #16", note="the last two")
            for column, total in enumerate(sums):
                asm("sxtb16", upper, (packed, lower)[column // 2], *["ror #8"] * (column % 2))
                self._accumulate("smlad", total, upper, pair)
        self._next_block()

    def _bytewise(self, sums: Sequence[Register]) -> None:
        for place, index in enumerate((0, 2, 1, 3)):
            self._element(sums, self.done + place, self.done + index)
        self._next_block()

    def _element(self, sums: Sequence[Register], place: int, index: int) -> None:
        """The one of this index, which has that place in the centred vector."""
        value, *others = *self.pairs, *self.words
        self.asm("ldrsh", value, at(self.centered, 2 * place))
        for first in range(0, len(sums), len(others)):
            columns = list(zip(range(first, len(sums)), others, strict=False))
            for column, byte in columns:
                self._load("ldrsb", byte, index, column)
            for column, byte in columns:
                self._accumulate("mla", sums[column], value, byte)


TILES = [ProductTile(isa=ARMV7EM, generator=DspProducts, channels=_BLOCK)]
