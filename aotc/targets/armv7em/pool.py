"""Maximum and average pools, a word of channels at a time."""

import itertools
import math
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from aotc.asm import Function, Register, Routine, at, post_increment
from aotc.asm.armv7em import ARMV7EM
from aotc.ir import Array, DType
from aotc.kernels.contract import Job, require, required
from aotc.kernels.pool.tiles import PoolMicroKernel, PoolTile
from aotc.kernels.requantize.averages import short_average
from aotc.kernels.windows import Indirection, WindowTile
from aotc.ops.pool import AveragePool, MaxPool
from aotc.targets.armv7em.clamp import clamp_to, keep_greater
from aotc.targets.armv7em.linear import ACTIVATIONS
from aotc.targets.armv7em.loads import load_words, misaligned_share

_MOST_TAPS = 64  # they are all written out
_BATCH = 4  # taps that are loaded together. If there are no more, their pointers stay in registers.


class _Division(NamedTuple):
    """As in a `ShortAverage`. Only even rounding has a lift."""

    fraction_bits: int
    lift: int
    zero_point: int


@dataclass(frozen=True)
class _Shape:
    dtype: DType
    taps: int
    pixel_bytes: int
    stride: int
    division: _Division | None  # of an average


class DspPool(PoolMicroKernel):
    """An average's constants are a multiplier and an addend, for each number of taps that it leaves out."""

    def __init__(self, job: Job, tile: WindowTile, windows: Indirection) -> None:
        super().__init__(job, tile, windows)
        g, slide, op, self._constants = self.geometry, windows.slide, self.layer.op, list[tuple[int, int]]()
        require(slide.pixel_bytes >= 4, "The channels fill a word.")
        require(g.taps <= _MOST_TAPS, f"The window has at most {_MOST_TAPS} taps.")
        division = self._division(op) if isinstance(op, AveragePool) else None
        self.shape = _Shape(slide.dtype, g.taps, slide.pixel_bytes, g.stride_x, division)
        self.clamp = clamp_to(self.layer.clamp, job.node.output)

    def _division(self, op: AveragePool) -> _Division:
        layer, taps = self.layer, self.geometry.taps
        require(layer.input.dtype is DType.INT8, "An average is of int8.")
        require(layer.has_one_divisor or not layer.counts_padding, "All of the padding counts, or none.")
        divisors = set(map(math.prod, itertools.product(*(set(each.tolist()) for each in op.counts(layer.input)))))
        found = required(short_average(op, layer.input, divisors), "A product gives the average.")
        self._constants = [found.constants.get(count, (0, 0)) for count in range(taps, min(divisors) - 1, -1)]
        self.padded_tap_bytes = 0 if layer.has_one_divisor else 8
        return _Division(found.fraction_bits, found.lift, layer.output.zero_point if found.lift else 0)

    def constants(self, filters: Array) -> Array:
        return np.array(self._constants, np.int32)

    def generate(self) -> Routine:
        return _routine(self.shape)


@cache
def _routine(shape: _Shape) -> Routine:
    return _Writer(shape).write()


class _Writer:
    def __init__(self, shape: _Shape) -> None:
        self.shape, name = shape, f"aotc_{'average' if shape.division else 'max'}_of_{shape.taps}"
        self.asm = asm = Function(ARMV7EM, name, Indirection.PARAMETERS, "Pools a run of pixels.")
        constants, self.table, self.out, self.pixels = asm.arguments
        if division := shape.division:
            self.constants = [asm.take("multiplier"), asm.take("addend")]
            load_words(asm, self.constants, constants)
            self.lifts = asm.constant("lifts", division.lift * 0x10001) if division.lift else None
            self.zero_point = asm.constant("zero_point", division.zero_point) if division.lift else None
        self.offset, self.misaligned = asm.reuse(constants, "offset"), misaligned_share(shape.pixel_bytes)
        self.batch = _BATCH - bool(division and division.lift)
        self.pointers = asm.take_many("tap", shape.taps if shape.taps <= _BATCH and not shape.division else 0)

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
            self._average(self.shape.division) if self.shape.division else self._maximum()
        self.asm("adds", self.offset, 4)

    def _load(self, first: int) -> list[Register]:
        values = self.asm.take_many("values", min(self.batch, self.shape.taps - first))
        if not self.pointers:
            load_words(self.asm, values, self.table, 4 * first)
        for value, pointer in zip(values, self.pointers or values, strict=True):
            self.asm("ldr", value, at(pointer, self.offset, self.misaligned))
        return values

    def _maximum(self) -> None:
        asm = self.asm
        greatest, *values = self._load(0)
        difference = asm.take("difference")
        for first in range(0, self.shape.taps, self.batch):
            for value in self._load(first) if first else values:
                keep_greater(asm, 8 * self.shape.dtype.size, greatest, value, difference)
                asm.release(value)
        asm("str", greatest, post_increment(self.out, 4))

    def _average(self, division: _Division) -> None:
        asm, (multiplier, addend), bits = self.asm, self.constants, division.fraction_bits
        sums = asm.take("even_sums"), asm.take("odd_sums")
        for first in range(0, self.shape.taps, self.batch):
            for tap, value in enumerate(self._load(first), first):
                for total, rotation in zip(sums, ((), ("ror #8",)), strict=True):
                    so_far = total if tap else self.lifts
                    asm(*(("sxtab16", total, so_far) if so_far else ("sxtb16", total)), value, *rotation)
                asm.release(value)
        result = asm.take("average")
        for lane in range(4):
            asm(f"smlaw{'bt'[lane // 2]}", result, multiplier, sums[lane % 2], addend)
            if self.zero_point:
                with asm.scope():
                    asm("ubfx", is_odd := asm.take("is_odd"), result, bits, 1)
                    asm("add", result, is_odd)
                asm("add", result, self.zero_point, result, f"asr #{bits}")
                asm("ssat", result, 8, result)
            else:
                asm("asr", result, result, bits)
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
