"""Depthwise convolutions of any window."""

from functools import cache, partial
from typing import NamedTuple

import numpy as np

from aotc.asm import Function, Register, Routine
from aotc.asm.armv6m import ARMV6M, load_next
from aotc.ir import Array, DType
from aotc.kernels.contract import Job, require
from aotc.kernels.depthwise.tiles import DepthwiseTile
from aotc.kernels.linear_tiles import LinearMicroKernel, LinearTile, WeightFormat
from aotc.kernels.packing import as_bytes, in_tiles, joined
from aotc.kernels.windows import Indirection, Windows
from aotc.targets.armv6m.binary import ADDER
from aotc.targets.armv6m.channels import ChannelWriter, Sweep
from aotc.targets.armv6m.fields import extract, lifts_of, pack_fields
from aotc.targets.armv6m.frames import Header, Slots, each_turn
from aotc.targets.armv6m.requantize import EPILOGUES, EpilogueFactory, Form, finish_sums


class _Storage(NamedTuple):
    bits: int  # of a weight
    has_lifts: bool = False  # whether a first tap holds what to take off each of the others


_AS_IN_THE_MODEL = {
    WeightFormat.NIBBLES: _Storage(4),
    WeightFormat.BYTES: _Storage(8),
    WeightFormat.OFFSET_BYTES: _Storage(8, has_lifts=True),
}


class Depthwise(LinearMicroKernel):
    """No sum of inputs is shared here, so weights with a zero point lose it one by one."""

    def __init__(self, job: Job, tile: LinearTile, windows: Windows, epilogue: EpilogueFactory) -> None:
        super().__init__(job, tile, windows)
        require(self.stairs.fits_int32, "The sums fit a word.")
        self.sweep, self.epilogue = Sweep.of(windows), job.shared(epilogue)
        self.storage, self.header = _AS_IN_THE_MODEL[self.weight_format], Header(windows, self.epilogue.header)
        self.extra_flash_bytes = self.epilogue.extra_bytes

    def generate(self) -> Routine:
        return _routine(self.sweep, self.storage, self.epilogue.form, self.header.slots)

    def counts(self, pixels: int) -> dict[str, float]:
        return super().counts(pixels) | self.sweep.counts(self.windows)

    def constants(self, filters: Array) -> Array:
        sweep, (bits, has_lifts), matrix = self.sweep, self.storage, self.matrix[filters]
        if has_lifts:
            lifts = lifts_of(matrix)[:, None] - 128
            matrix = np.column_stack([lifts, matrix + lifts])
        weights = in_tiles(matrix, sweep.channels)[..., sweep.order].reshape(self.filters // sweep.channels, -1)
        runs = np.split(weights, [sweep.channels * (has_lifts + sweep.first_taps)], axis=1)
        records = self.epilogue.records(self.layer.folded_bias)[filters].reshape(len(weights), -1)
        words = np.column_stack([*(pack_fields(run, bits) for run in runs if run.size), records])
        return joined(self.header.words, as_bytes(words, np.int32))


class CentredDepthwise(Depthwise):
    """Weights lose their zero point beforehand, and so take 16 bits."""

    def __init__(self, job: Job, tile: LinearTile, windows: Windows, epilogue: EpilogueFactory) -> None:
        super().__init__(job, tile, windows, epilogue)
        self.storage = _Storage(16)
        self.extra_flash_bytes += self.layer.weights.size


@cache
def _routine(sweep: Sweep, storage: _Storage, form: Form, slots: Slots) -> Routine:
    summary = f"A run of depthwise pixels, {sweep.channels} channels at a time."
    asm = Function(ARMV6M, "aotc_depthwise", Indirection.PARAMETERS, summary)
    with each_turn(asm, slots):
        _Writer(asm, sweep, storage, form).write()
    return asm.finish()


class _Writer(ChannelWriter):
    def __init__(self, asm: Function, sweep: Sweep, storage: _Storage, form: Form) -> None:
        super().__init__(asm, sweep)
        self.storage, self.form, self.stream = storage, form, asm.fetch("stream")

    def start_run(self, is_first: bool) -> None:
        self.taken = 0  # of the run's weights, which start on a word
        if is_first:
            self.word, self.weight = self.asm.take("weights"), self.asm.take("weight")
            for channel in self.sweep.order * self.storage.has_lifts:
                self._next_weight()
                self.asm.store(self.weight, self.asm.slot(f"lift{channel}"))

    def before_value(self, channel: int) -> None:
        self._next_weight()
        if self.storage.has_lifts:
            self.asm("ldr", self.spare, self.asm.slot(f"lift{channel}"))
            self.asm("subs", self.weight, self.weight, self.spare)

    def fold(self, total: Register, value: Register, is_first: bool) -> None:
        self.asm("muls", value, self.weight)
        self.asm("mov" if is_first else "add", total, value)

    def finish(self, totals: list[Register], out: Register) -> None:
        finish_sums(self.asm, self.form, totals, self.stream, out, self.sweep.multiplier * self.sweep.size)

    def _next_weight(self) -> None:
        step = self.taken % (32 // self.storage.bits)
        if not step:
            load_next(self.asm, self.stream, self.word)
        extract(self.asm, self.weight, self.word, step, self.storage.bits)
        self.taken += 1


TILES = [
    DepthwiseTile(
        isa=ARMV6M,
        generator=partial(generator, epilogue=epilogue),
        channels=channels,
        activations=(DType.INT8, DType.INT16),
        weights=formats,
        windows=(Indirection,),
        adder=ADDER,
    )
    for generator, formats in ((Depthwise, tuple(_AS_IN_THE_MODEL)), (CentredDepthwise, (WeightFormat.OFFSET_BYTES,)))
    for channels in (4, 1)
    for epilogue in EPILOGUES
]
