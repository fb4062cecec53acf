"""Maximum and average pools, a word of channels at a time."""

from aotc.ir import DType
from aotc.kernels.code import Call, Definition
from aotc.kernels.contract import Job, require
from aotc.kernels.pool.portable import PoolKernel
from aotc.kernels.requantize.averages import short_reciprocal
from aotc.targets.armv7em.frames import add_constant, counted_loop, hashed_name, load_words
from aotc.targets.armv7em.linear import Entry
from aotc.targets.armv7em.tap_table import PARAMETERS, TapTable
from aotc.targets.assembly import Function, Register
from aotc.targets.thumb import THUMB2, at, post_increment

_MOST_TAPS = 64  # they are all written out
_BATCH = 4  # taps that are loaded together. If there are no more, their pointers stay in registers.
_FRACTION_BITS = 14


class DspPool(PoolKernel):
    lead = 0

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        g, self.pixel_bytes = self.geometry, self.geometry.channels * self.dtype.size
        require(self.dtype is DType.INT8 or (self.dtype is DType.INT16 and not self.is_average), "The lanes fit.")
        require(self.pixel_bytes >= 4, "The channels fill a word.")
        require(g.taps <= _MOST_TAPS and not g.is_global, f"The window slides, and has at most {_MOST_TAPS} taps.")
        require(not (self.is_average and g.is_padded), "All averages are of as many values.")
        self.reciprocal = short_reciprocal(g.taps, _FRACTION_BITS) if self.is_average else None
        require(self.reciprocal or not self.is_average, "A product gives the average.")
        self.table = TapTable(g, self.dtype, self.dtype.limits[0])
        self.entry = Entry(job.node.output, (self.parameters.low, self.parameters.high))
        self.scratch_bytes = self.table.scratch_bytes

    def cycles(self, rows: int) -> float:
        taps = self.geometry.taps
        tap = 3.25 + (taps > _BATCH) + 1.1 * bool(self.pixel_bytes % 4)
        word = taps * tap + (17 if self.is_average else 4)
        return self.entry.cycles(rows) + rows * self.table.cycles(5 + -(-self.pixel_bytes // 4) * word)

    def emit(self) -> Call:
        return self.table.call(self.entry, _Writer(self).definition())


class _Writer:
    def __init__(self, pool: DspPool) -> None:
        g, self.pool = pool.geometry, pool
        stem = f"aotc_{'average' if pool.is_average else 'max'}_of_{g.taps}"
        name = hashed_name(stem, (pool.dtype, g.channels, g.stride_x))
        self.asm = asm = Function(THUMB2, name, PARAMETERS, "Pools a run of pixels.")
        unused, self.table, self.out, self.pixels = asm.arguments
        self.offset = asm.reuse(unused, "offset")
        self.pointers = asm.take_many("tap", g.taps if g.taps <= _BATCH and not pool.is_average else 0)
        self.constants = [asm.take("reciprocal"), asm.take("half")] if pool.is_average else []

    def definition(self) -> Definition:
        asm, pool = self.asm, self.pool
        words, rest = divmod(pool.pixel_bytes, 4)
        asm("movs", self.offset, 0)
        load_words(asm, self.pointers, self.table)
        if pool.reciprocal:
            asm("movw", self.constants[0], pool.reciprocal & 0xFFFF)
            asm("movt", self.constants[0], pool.reciprocal >> 16)
            asm("mov", self.constants[1], 1 << _FRACTION_BITS - 1)
        with counted_loop(asm, self.pixels):
            with asm.scope():
                asm("movw", left := asm.take("words"), words)
                with counted_loop(asm, left):
                    self._word()
            if rest:
                for pointer in (self.offset, self.out):
                    asm("subs", pointer, 4 - rest, note="the last word overlaps")
                self._word()
            add_constant(asm, self.offset, (pool.geometry.stride_x - 1) * pool.pixel_bytes)
        return asm.definition()

    def _word(self) -> None:
        with self.asm.scope():
            (self._average if self.pool.is_average else self._maximum)()
        self.asm("adds", self.offset, 4)

    def _load(self, first: int) -> list[Register]:
        values = self.asm.take_many("values", min(_BATCH, self.pool.geometry.taps - first))
        if not self.pointers:
            load_words(self.asm, values, self.table, 4 * first)
        for value, pointer in zip(values, self.pointers or values, strict=True):
            self.asm("ldr", value, at(pointer, self.offset))
        return values

    def _maximum(self) -> None:
        asm = self.asm
        greatest, *values = self._load(0)
        difference = asm.take("difference")
        for first in range(0, self.pool.geometry.taps, _BATCH):
            for value in self._load(first) if first else values:
                asm(f"ssub{8 * self.pool.dtype.size}", difference, greatest, value)
                asm("sel", greatest, greatest, value)
                asm.release(value)
        asm("str", greatest, post_increment(self.out, 4))

    def _average(self) -> None:
        asm, (reciprocal, half) = self.asm, self.constants
        sums = asm.take("even_sums"), asm.take("odd_sums")
        for first in range(0, self.pool.geometry.taps, _BATCH):
            for tap, value in enumerate(self._load(first), first):
                for total, rotation in zip(sums, ((), ("ror #8",)), strict=True):
                    asm(*(("sxtab16", total, total) if tap else ("sxtb16", total)), value, *rotation)
                asm.release(value)
        result = asm.take("average")
        for lane in range(4):
            asm(f"smlaw{'bt'[lane // 2]}", result, reciprocal, sums[lane % 2], half)
            asm("asr", result, result, _FRACTION_BITS)
            asm("strb", result, post_increment(self.out, 1))


KERNELS = [DspPool]
