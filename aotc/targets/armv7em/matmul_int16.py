"""Products of two int16 activations, into 64-bit sums. Their zero points are 0, so nothing is centred."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from aotc.asm import Function, Register, Routine, at, post_increment
from aotc.asm.armv7em import ARMV7EM, REACH
from aotc.ir import Array, DType
from aotc.kernels.contract import Job, require, required
from aotc.kernels.matmul.tiles import OUTPUT_OPERAND, PARAMETERS, ProductMicroKernel, ProductTile, Walk
from aotc.kernels.packing import as_bytes
from aotc.kernels.tiles import Tile
from aotc.targets.armv7em.clamp import clamp_to
from aotc.targets.armv7em.loads import misaligned_share
from aotc.targets.armv7em.requantize import Form, is_rectified, wide_epilogue

SIZE = 2
_UNROLLED = 8  # elements
Sum = tuple[Register, Register]  # its low word and its high one


class WideWriter:
    """The loops and the epilogue, which Helium shares."""

    def __init__(self, asm: Function, walk: Walk) -> None:
        self.asm, self.walk = asm, walk
        self.constants, self.a, self.b, self.out = asm.arguments

    def write(self, most: int, form: Form) -> Routine:
        asm, walk = self.asm, self.walk
        with asm.repeated_in_frame("vectors", walk.vectors), asm.stepping(self.b, SIZE * walk.b_step):
            for columns, count in walk.runs(most):
                with asm.repeated_in_frame("tiles", count), asm.stepping(self.b, SIZE * columns * walk.column_step):
                    self._tile([self.take_sum() for _ in range(columns)], form)
            asm.skip(self.a, SIZE * walk.a_step)
        return asm.finish()

    def take_sum(self) -> Sum:
        return self.asm.take("low"), self.asm.take("high")

    def multiply(self, sums: Sequence[Sum]) -> None:
        """It may move `a` and `b` as it likes."""
        raise NotImplementedError

    def _tile(self, sums: Sequence[Sum], form: Form) -> None:
        asm = self.asm
        for low, high in sums:
            asm.set(low, 0)
            asm.set(high, 0)
        with asm.scope(), asm.stepping(self.a, 0):
            self.multiply(sums)
        multiplier, control = asm.load("multiplier", at(self.constants)), asm.load("control", at(self.constants, 4))
        for low, high in sums:
            form.requantize(asm, low, multiplier, control, 0, high)
            asm("strh", low, post_increment(self.out, SIZE))


class WideProducts(ProductMicroKernel):
    scratch_bytes = 0

    def __init__(self, job: Job, tile: Tile) -> None:
        super().__init__(job, tile)
        stairs = self.stairs
        self.epilogue = required(wide_epilogue(stairs, np.zeros(1, np.int64)), "A high-word formula gives the results.")
        if not is_rectified(stairs):
            self.clamp = clamp_to((stairs.low, stairs.high), self.product.output, OUTPUT_OPERAND)

    def constants(self) -> Array:
        return as_bytes(self.epilogue.constants[0], np.int32)


class DspWideProducts(WideProducts):
    def __init__(self, job: Job, tile: Tile) -> None:
        super().__init__(job, tile)
        reach = SIZE * (_UNROLLED * self.walk.depth_step + self.walk.column_step)
        require(reach < REACH, "A load reaches the whole of a block.")

    def generate(self) -> Routine:
        return _routine(self.walk, self.tile.channels, self.epilogue.shape)


@cache
def _routine(walk: Walk, columns: int, form: Form) -> Routine:
    return _Writer(Function(ARMV7EM, "aotc_multiply_halfwords", PARAMETERS, walk.summary), walk).write(columns, form)


class _Writer(WideWriter):
    """Two elements against two columns. Where a word of `b` is two columns, those of two rows are exchanged."""

    def multiply(self, sums: Sequence[Sum]) -> None:
        asm, (rounds, rest) = self.asm, divmod(self.walk.depth, _UNROLLED)
        if rounds:
            with asm.repeated(rounds):
                self._elements(sums, _UNROLLED)
        self._elements(sums, rest)

    def _elements(self, sums: Sequence[Sum], count: int) -> None:
        asm, walk = self.asm, self.walk
        paired = count - count % 2 if walk.depth_step == 1 or len(sums) == 2 else 0
        for index in range(0, paired, 2):
            with asm.scope():
                self._pair(sums, index)
        for index in range(paired, count):
            with asm.scope():
                asm("ldrsh", value := asm.take("value"), at(self.a, SIZE * index))
                for column, other in enumerate(others := asm.take_many("column", len(sums))):
                    asm("ldrsh", other, at(self.b, SIZE * (index * walk.depth_step + column * walk.column_step)))
                for total, other in zip(sums, others, strict=True):
                    asm("smlal", *total, value, other)
        asm.skip(self.a, SIZE * count)
        asm.skip(self.b, SIZE * count * walk.depth_step)

    def _pair(self, sums: Sequence[Sum], index: int) -> None:
        asm, walk = self.asm, self.walk
        pair = asm.load("pair", at(self.a, SIZE * index, misaligned_share(SIZE * walk.a_step)))
        step = SIZE * max(walk.depth_step, walk.column_step)
        words = [
            asm.load("word", at(self.b, SIZE * index * walk.depth_step + i * step, misaligned_share(step)))
            for i in range(len(sums))
        ]
        if walk.depth_step > 1:
            asm("pkhbt", first := asm.take("first"), *words, "lsl #16")
            asm("pkhtb", words[1], words[1], words[0], "asr #16")
            words[0] = first
        for total, word in zip(sums, words, strict=True):
            asm("smlald", *total, pair, word)


TILES = [ProductTile(isa=ARMV7EM, generator=DspWideProducts, channels=2, activations=(DType.INT16,))]
