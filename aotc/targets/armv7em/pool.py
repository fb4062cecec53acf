"""Maximum and average pools, a word of channels at a time."""

from dataclasses import dataclass
from functools import cache

from aotc.asm import Function, Register, Routine, at, post_increment
from aotc.asm.armv7em import ARMV7EM
from aotc.ir import DType
from aotc.kernels.contract import Job, require
from aotc.kernels.pool.tiles import PoolMicroKernel, PoolTile
from aotc.kernels.requantize.averages import short_reciprocal
from aotc.kernels.windows import Indirection, WindowTile
from aotc.ops.fixed_point import Rounding
from aotc.ops.pool import AveragePool, MaxPool
from aotc.targets.armv7em.clamp import clamp_to, keep_greater
from aotc.targets.armv7em.linear import ACTIVATIONS
from aotc.targets.armv7em.loads import load_words, misaligned_share

_MOST_TAPS = 64  # they are all written out
_BATCH = 4  # taps that are loaded together. If there are no more, their pointers stay in registers.
_FRACTION_BITS = 14


@dataclass(frozen=True)
class _Shape:
    dtype: DType
    taps: int
    pixel_bytes: int
    stride: int
    reciprocal: int | None  # of an average


class DspPool(PoolMicroKernel):
    def __init__(self, job: Job, tile: WindowTile, windows: Indirection) -> None:
        super().__init__(job, tile, windows)
        g, slide, op, reciprocal = self.geometry, windows.slide, self.layer.op, None
        require(slide.pixel_bytes >= 4, "The channels fill a word.")
        require(g.taps <= _MOST_TAPS, f"The window has at most {_MOST_TAPS} taps.")
        if isinstance(op, AveragePool):
            require(slide.dtype is DType.INT8, "An average is of int8.")
            require(not g.is_padded, "All averages are of as many values.")
            require(op.rounding is not Rounding.EVEN and not op.ties_up, "Ties go away from zero.")
            require(reciprocal := short_reciprocal(g.taps, _FRACTION_BITS), "A product gives the average.")
        self.shape = _Shape(slide.dtype, g.taps, slide.pixel_bytes, g.stride_x, reciprocal)
        self.clamp = clamp_to(self.layer.clamp, job.node.output)

    def generate(self) -> Routine:
        return _routine(self.shape)


@cache
def _routine(shape: _Shape) -> Routine:
    return _Writer(shape).write()


class _Writer:
    def __init__(self, shape: _Shape) -> None:
        self.shape, name = shape, f"aotc_{'average' if shape.reciprocal else 'max'}_of_{shape.taps}"
        self.asm = asm = Function(ARMV7EM, name, Indirection.PARAMETERS, "Pools a run of pixels.")
        unused, self.table, self.out, self.pixels = asm.arguments
        self.offset, self.misaligned = asm.reuse(unused, "offset"), misaligned_share(shape.pixel_bytes)
        self.pointers = asm.take_many("tap", shape.taps if shape.taps <= _BATCH and not shape.reciprocal else 0)
        if shape.reciprocal:
            self.constants = asm.constant("reciprocal", shape.reciprocal), asm.constant("half", 1 << _FRACTION_BITS - 1)

    def write(self) -> Routine:
        asm, shape = self.asm, self.shape
        words, rest = divmod(shape.pixel_bytes, 4)
        asm("movs", self.offset, 0)
        load_words(asm, self.pointers, self.table)
        with asm.counted(self.pixels, "pixels"):
            with asm.repeated(words):
                self._word()
            if rest:
                for pointer in (self.offset, self.out):
                    asm("subs", pointer, 4 - rest, note="the last word overlaps")
                self._word()
            asm.advance(self.offset, (shape.stride - 1) * shape.pixel_bytes)
        return asm.finish()

    def _word(self) -> None:
        with self.asm.scope():
            (self._average if self.shape.reciprocal else self._maximum)()
        self.asm("adds", self.offset, 4)

    def _load(self, first: int) -> list[Register]:
        values = self.asm.take_many("values", min(_BATCH, self.shape.taps - first))
        if not self.pointers:
            load_words(self.asm, values, self.table, 4 * first)
        for value, pointer in zip(values, self.pointers or values, strict=True):
            self.asm("ldr", value, at(pointer, self.offset, self.misaligned))
        return values

    def _maximum(self) -> None:
        asm = self.asm
        greatest, *values = self._load(0)
        difference = asm.take("difference")
        for first in range(0, self.shape.taps, _BATCH):
            for value in self._load(first) if first else values:
                keep_greater(asm, 8 * self.shape.dtype.size, greatest, value, difference)
                asm.release(value)
        asm("str", greatest, post_increment(self.out, 4))

    def _average(self) -> None:
        asm, (reciprocal, half) = self.asm, self.constants
        sums = asm.take("even_sums"), asm.take("odd_sums")
        for first in range(0, self.shape.taps, _BATCH):
            for tap, value in enumerate(self._load(first), first):
                for total, rotation in zip(sums, ((), ("ror #8",)), strict=True):
                    asm(*(("sxtab16", total, total) if tap else ("sxtb16", total)), value, *rotation)
                asm.release(value)
        result = asm.take("average")
        for lane in range(4):
            asm(f"smlaw{'bt'[lane // 2]}", result, reciprocal, sums[lane % 2], half)
            asm("asr", result, result, _FRACTION_BITS)
            asm("strb", result, post_increment(self.out, 1))


TILES = [
    PoolTile(
        isa=ARMV7EM,
        generator=DspPool,
        computes=(MaxPool, AveragePool),
        channels=4,
        activations=ACTIVATIONS,
        windows=(Indirection,),
    )
]
