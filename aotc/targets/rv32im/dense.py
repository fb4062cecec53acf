"""A matrix product for one pixel at a time, which is all that most dense layers have."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from aotc.ir import Array
from aotc.kernels.code import Definition
from aotc.kernels.contract import Job
from aotc.kernels.linear import pad_to_multiple
from aotc.kernels.streamed.base import TileParams
from aotc.kernels.streamed.matrix import MICRO_PARAMETERS, OUT, PATCH, PIXEL_BYTES, StreamedMatrix
from aotc.targets.assembly import Label, Register
from aotc.targets.riscv import Routine, at
from aotc.targets.rv32im.moving import ScalarMover
from aotc.targets.rv32im.requantize import Epilogue, EpilogueWriter, epilogue_of

_UNROLLED = 8


class OnePixelMatrix(StreamedMatrix):
    mover = ScalarMover()

    def __init__(self, job: Job, block: int) -> None:
        super().__init__(job, pixels=1)
        self.block, self.epilogue = block, job.shared(epilogue_of)

    def tile_cycles(self, pixels: int) -> float:
        per_tap = 1 + 3 * self.block + 5 / _UNROLLED
        per_output = 3 + self.epilogue.cycles + 5 * (not self.staircase.is_per_tensor)
        return 10 + math.ceil(self.filters / self.block) * (10 + self.length * per_tap) + self.filters * per_output

    def tile_parameters(self) -> TileParams:
        return self.epilogue.tile_parameters(self.length - self.length % _UNROLLED, self.filters)

    def pack(self, filters: Array) -> tuple[Array, Array]:
        shifts, multipliers = self.epilogue.channel_constants(filters)
        columns = pad_to_multiple(np.column_stack([self.matrix[filters], shifts]), self.block)
        words = pad_to_multiple(np.column_stack([self.layer.folded_bias[filters], multipliers]), self.block)
        return columns.reshape(-1, self.block, columns.shape[1]).transpose(0, 2, 1), words

    def micro_kernel(self) -> Definition:
        return _Writer(self.block, self.epilogue).write(self.length >= _UNROLLED, self.length % _UNROLLED)


class _Writer:
    def __init__(self, block: int, epilogue: Epilogue) -> None:
        self.block, self.epilogue = block, epilogue
        self.filter_bytes = 4 if epilogue.stairs.is_per_tensor else 8  # in the stream of words
        self.asm = Routine("aotc_pixel_product", MICRO_PARAMETERS, f"Tiles of {block} filters by one pixel.")
        self.parameters, self.bytes, self.words, self.pixel, self.pixels_end, workspace = self.asm.arguments
        self.asm.release(workspace)

    def write(self, has_loop: bool, last_taps: int) -> Definition:
        asm = self.asm
        rewind = asm.park(self.bytes, self.words)
        writer = EpilogueWriter(asm, self.epilogue, self.parameters)
        with asm.until(self.pixel, self.pixels_end):
            out, done = asm.load("out", at(self.pixel, OUT)), asm.label()
            left = asm.load("left", at(self.parameters, TileParams.offset_of("filters")))
            with asm.loop() as top:
                sums = [asm.load(f"sum{i}", at(self.words, i * self.filter_bytes)) for i in range(self.block)]
                with asm.scope():
                    self._multiply(sums, has_loop, last_taps)
                self._finish(writer, sums, out, left, done)
                asm("j", top)
            asm.place(done)
            rewind()
            asm.advance(self.pixel, PIXEL_BYTES)
        return asm.definition([TileParams.definition()])

    def _multiply(self, sums: Sequence[Register], has_loop: bool, last_taps: int) -> None:
        asm = self.asm
        patch = asm.load("patch", at(self.pixel, PATCH))
        if has_loop:
            end = asm.load("patch_end", at(self.parameters, TileParams.offset_of("length")))
            asm("add", end, end, patch)
            with asm.until(patch, end):
                self._multiply_taps(sums, patch, _UNROLLED)
                asm.advance(patch, _UNROLLED)
        self._multiply_taps(sums, patch, last_taps)

    def _multiply_taps(self, sums: Sequence[Register], patch: Register, taps: int) -> None:
        asm = self.asm
        with asm.scope():
            value, weights = asm.take("value"), asm.take_many("weight", 2)
            for tap in range(taps):
                asm("lb", value, at(patch, tap))
                for first in range(0, self.block, len(weights)):
                    for index, weight in enumerate(weights, first):
                        asm("lb", weight, at(self.bytes, tap * self.block + index))
                    for weight in weights:
                        asm("mul", weight, weight, value)
                    for total, weight in zip(sums[first:], weights, strict=False):
                        asm("add", total, total, weight)
        asm.advance(self.bytes, taps * self.block)

    def _finish(
        self, writer: EpilogueWriter, sums: Sequence[Register], out: Register, left: Register, done: Label
    ) -> None:
        asm = self.asm
        for index, total in enumerate(sums):
            with writer.channel(at(self.words, index * self.filter_bytes + 4), at(self.bytes, index)):
                writer.store(total, at(out, index))
            asm.advance(left, -1)
            asm("beqz", left, done)
        asm.advance(out, self.block)
        asm.advance(self.words, self.block * self.filter_bytes)
        asm.advance(self.bytes, self.block * writer.is_per_channel)


KERNELS = [partial(OnePixelMatrix, block=block) for block in (2, 8)]
