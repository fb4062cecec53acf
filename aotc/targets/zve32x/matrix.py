"""A matrix product as outer products: a lane for each filter, and each pixel's value as the scalar operand.

Bytes are multiplied as they are, into 16-bit sums. Those are added to the 32-bit ones after each run of taps, which
is as long as the weights prove that 16 bits suffice.
"""

import math
from collections.abc import Sequence
from functools import partial

from aotc.ir import Array
from aotc.kernels.code import Definition
from aotc.kernels.contract import Job
from aotc.kernels.streamed.base import TileParams, longest_short_run
from aotc.kernels.streamed.matrix import MICRO_PARAMETERS, OUT, PATCH, PIXEL_BYTES, StreamedMatrix
from aotc.targets.assembly import Address, Register
from aotc.targets.riscv import ZERO, at
from aotc.targets.zve32x.moving import VectorMover
from aotc.targets.zve32x.requantize import EpilogueWriter, epilogue_of, skip_words
from aotc.targets.zve32x.vectors import VectorRoutine, group_size, lanes_at

_MOST_UNROLLED = 16
_MOST_PRODUCTS = 64  # instructions in a loop's body, which keeps it under 1 KB


class VectorMatrix(StreamedMatrix):
    mover = VectorMover()

    def __init__(self, job: Job, lanes: int, pixels: int) -> None:
        super().__init__(job, pixels)
        self.lanes, self.epilogue = lanes, job.shared(epilogue_of)
        most = min(_MOST_UNROLLED, _MOST_PRODUCTS // pixels)
        self.unrolled = most if self.length % most == 0 else min(most, _MOST_UNROLLED // 2)
        self.looped = self.length - self.length % self.unrolled if self.length >= 2 * self.unrolled else 0
        self.run = longest_short_run(self.matrix, self.unrolled)

    def tile_cycles(self, pixels: int) -> float:
        bytes_, halves, words = (group_size(self.lanes, bits) for bits in (8, 16, 32))
        products = self.length * (bytes_ + 1 + self.pixels * (1 + halves))
        flushes = math.ceil(self.length / self.run) * (2 + self.pixels * words)
        looping = self.looped / self.unrolled * (3 + self.pixels)
        finishing = 24 + words + halves + self.pixels * (3 + words + self.epilogue.cycles(self.lanes))
        return 8 + math.ceil(self.filters / self.lanes) * (products + flushes + looping + finishing)

    def tile_parameters(self) -> TileParams:
        return self.epilogue.tile_parameters(self.looped, self.filters)

    def pack(self, filters: Array) -> tuple[Array, Array]:
        return self.epilogue.pack(filters, self.lanes, self.matrix, self.layer.folded_bias)

    def micro_kernel(self) -> Definition:
        return _Writer(self).write()


class _Writer:
    def __init__(self, kernel: VectorMatrix) -> None:
        self.kernel = kernel
        summary = f"Tiles of {kernel.lanes} filters by {kernel.pixels} pixels, in runs of {kernel.run} taps."
        self.asm = VectorRoutine("aotc_outer_product", MICRO_PARAMETERS, summary, kernel.lanes)
        self.parameters, self.bytes, self.words, self.pixel, self.pixels_end, workspace = self.asm.arguments
        self.asm.release(workspace)

    def write(self) -> Definition:
        asm = self.asm
        self.epilogue = EpilogueWriter(asm, self.kernel.epilogue, self.parameters)
        rewind = asm.park(self.bytes, self.words)
        with asm.until(self.pixel, self.pixels_end):
            left = asm.load("left", at(self.parameters, TileParams.offset_of("filters")))
            channel = asm.constant("channel", 0)
            with asm.until(left, ZERO):
                self._block(asm.take_block(left), channel)
            rewind()
            asm.advance(self.pixel, self.kernel.pixels * PIXEL_BYTES)
        return asm.definition([TileParams.definition()])

    def _listed(self, role: str, field: int) -> list[Register]:
        return [self.asm.load(f"{role}{i}", at(self.pixel, i * PIXEL_BYTES + field)) for i in range(self.kernel.pixels)]

    def _block(self, count: Register, channel: Register) -> None:
        asm = self.asm
        sums = asm.groups("sums", self.kernel.pixels, 32)
        for total in sums:
            asm("vle32.v", total, lanes_at(self.words), note="the bias")
        skip_words(asm, self.words, count)
        with asm.scope():
            self._multiply(sums, count)
        with asm.scope():
            self.epilogue.multiply(sums, self.epilogue.load_multipliers(self.words, count))
        self.epilogue.narrow(sums, self.epilogue.load_shifts(self.bytes, count))
        for total, out in zip(sums, self._listed("out", OUT), strict=True):
            asm("add", out, out, channel)
            asm("vse8.v", total, lanes_at(out))
        asm("add", channel, channel, count)

    def _multiply(self, sums: Sequence[Register], count: Register) -> None:
        asm, kernel = self.asm, self.kernel
        patches = self._listed("patch", PATCH)
        if kernel.looped:
            end = asm.load("patch_end", at(self.parameters, TileParams.offset_of("length")))
            asm("add", end, end, patches[0])
            with asm.until(patches[0], end):
                self._multiply_taps(sums, patches, count, kernel.unrolled)
                for patch in patches:
                    asm.advance(patch, kernel.unrolled)
            asm.release(end)
        self._multiply_taps(sums, patches, count, kernel.length - kernel.looped)

    def _multiply_taps(self, sums: Sequence[Register], patches: Sequence[Register], count: Register, taps: int) -> None:
        asm, run = self.asm, self.kernel.run
        with asm.scope():
            runs, weights = asm.groups("run", len(sums), 16), asm.group("weights", 8)
            for tap in range(taps):
                self._multiply_tap(runs, weights, [at(patch, tap) for patch in patches], starts_run=tap % run == 0)
                asm("add", self.bytes, self.bytes, count)
                if (tap + 1) % run == 0 or tap + 1 == taps:
                    asm.elements(16)
                    for total, short in zip(sums, runs, strict=True):
                        asm("vwadd.wv", total, total, short)

    def _multiply_tap(
        self, runs: Sequence[Register], weights: Register, addresses: Sequence[Address], starts_run: bool
    ) -> None:
        """Each value is loaded an instruction or more before its use."""
        asm = self.asm
        with asm.scope():
            values = asm.take_many("value", 2)
            asm("lb", values[0], addresses[0])
            asm.elements(8)
            asm("vle8.v", weights, lanes_at(self.bytes))
            for index, short in enumerate(runs):
                if index + 1 < len(runs):
                    asm("lb", values[(index + 1) % 2], addresses[index + 1])
                if starts_run:
                    asm("vwmul.vx", short, weights, values[index % 2])
                else:
                    asm("vwmacc.vx", short, values[index % 2], weights)


_TILES = ((32, 2), (16, 4), (8, 8), (32, 1), (16, 1))
KERNELS = [partial(VectorMatrix, lanes=lanes, pixels=pixels) for lanes, pixels in _TILES]
