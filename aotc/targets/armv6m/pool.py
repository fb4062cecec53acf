"""Maximum pools, and averages of bytes whose windows are all whole."""

from functools import cache
from typing import NamedTuple

from aotc.asm import Function, Register, Routine, at
from aotc.asm.armv6m import ARMV6M
from aotc.asm.thumb import SUFFIXES
from aotc.ir import Array, DType
from aotc.kernels.contract import Job, require, required
from aotc.kernels.pool.portable import is_unrolled
from aotc.kernels.pool.tiles import PoolMicroKernel, PoolTile
from aotc.kernels.requantize.averages import short_reciprocal
from aotc.kernels.windows import Indirection, Windows, WindowTile
from aotc.ops.pool import AveragePool, MaxPool
from aotc.targets.armv6m.channels import ChannelWriter, Sweep
from aotc.targets.armv6m.frames import Header, Slots, each_turn
from aotc.targets.armv6m.requantize import Output, limit, store

_FRACTION_BITS = 7  # of an average before it is rounded


class _Ending(NamedTuple):
    is_average: bool
    clamp: Output | None


class ChannelPool(PoolMicroKernel):
    def __init__(self, job: Job, tile: WindowTile, windows: Windows) -> None:
        super().__init__(job, tile, windows)
        layer, dtype = self.layer, self.layer.output.dtype
        output = Output.of(dtype, layer.clamp)
        self.sweep, values = Sweep.of(windows), output.header(layer.clamp)
        self.ending = _Ending(layer.op.is_average, None if layer.clamp == dtype.limits else output)
        if layer.op.is_average:
            require(not self.geometry.is_padded and layer.plain_average, "Every window is whole.")
            reciprocal = short_reciprocal(self.geometry.taps, _FRACTION_BITS)
            values["reciprocal"] = required(reciprocal, "A product of 32 bits divides exactly.")
        else:
            require(not is_unrolled(self.geometry), "The window is padded or large. Unrolled C is faster on others.")
        self.header = Header(windows, values)

    def generate(self) -> Routine:
        return _routine(self.sweep, self.ending, self.header.slots)

    def counts(self, pixels: int) -> dict[str, float]:
        return super().counts(pixels) | self.sweep.counts(self.windows)

    def constants(self, filters: Array) -> Array:
        return self.header.words


@cache
def _routine(sweep: Sweep, ending: _Ending, slots: Slots) -> Routine:
    summary = f"A run of {'averages' if ending.is_average else 'maxima'}, {sweep.channels} channels at a time."
    asm = Function(ARMV6M, "aotc_pool", Indirection.PARAMETERS, summary)
    with each_turn(asm, slots):
        _Writer(asm, sweep, ending).write()
    return asm.finish()


class _Writer(ChannelWriter):
    def __init__(self, asm: Function, sweep: Sweep, ending: _Ending) -> None:
        super().__init__(asm, sweep)
        self.clamp, self.reciprocal = ending.clamp, asm.fetch("reciprocal") if ending.is_average else None

    def fold(self, total: Register, value: Register, is_first: bool) -> None:
        if is_first or self.reciprocal:
            self.asm("mov" if is_first else "add", total, value)
        else:
            limit(self.asm, total, "bge", value)

    def finish(self, totals: list[Register], out: Register) -> None:
        asm, size, x = self.asm, self.sweep.size, self.asm.take("result")
        for index, total in enumerate(totals):
            asm.move(x, total)
            if self.reciprocal:
                asm("muls", x, self.reciprocal)
                asm("asrs", x, x, 16)
                asm("adds", x, 1 << _FRACTION_BITS - 1)
                asm("asrs", x, x, _FRACTION_BITS)
            if self.clamp:
                asm.advance(x, -self.clamp.origin)
                store(asm, self.clamp, x, at(out, index * size))
            else:
                asm(f"str{SUFFIXES[size]}", x, at(out, index * size))


TILES = [
    PoolTile(
        isa=ARMV6M,
        generator=ChannelPool,
        computes=(kind,),
        channels=channels,
        activations=dtypes,
        windows=(Indirection,),
    )
    for kind, dtypes in ((MaxPool, (DType.INT8, DType.INT16)), (AveragePool, (DType.INT8,)))
    for channels in (4, 1)
]
