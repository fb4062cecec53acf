"""A matrix product for one pixel at a time, which is all that most dense layers have."""

from collections.abc import Sequence
from functools import cache, partial

import numpy as np

from aotc.asm import Function, Label, Register, Routine, at
from aotc.asm.rv32im import RV32IM
from aotc.ir import Array
from aotc.kernels.code import load_fields
from aotc.kernels.contract import Job
from aotc.kernels.gemm.pixel_list import ENTRY_BYTES, OUT, PATCH, PixelList
from aotc.kernels.gemm.tiles import GemmTile
from aotc.kernels.linear_tiles import LinearMicroKernel, LinearTile
from aotc.kernels.packing import in_tiles, pad_to_multiple
from aotc.kernels.windows import Windows
from aotc.targets.rv32im.mover import MOVER
from aotc.targets.rv32im.requantize import EpilogueWriter, Form, epilogue_of
from aotc.targets.rv32im.streams import Header, open_streams

_UNROLLED = 8


class PixelProduct(LinearMicroKernel):
    def __init__(self, job: Job, tile: LinearTile, windows: Windows) -> None:
        super().__init__(job, tile, windows)
        self.epilogue = job.shared(epilogue_of)
        self.rounds, self.last_taps = divmod(self.layer.patch_length, _UNROLLED)

    def generate(self) -> Routine:
        return _routine(self.tile.channels, self.epilogue.form, self.rounds > 0, self.last_taps)

    def counts(self, pixels: int) -> dict[str, float]:
        tiles = -(-self.filters // self.tile.channels)
        return {
            "pixels": pixels,
            "tiles": tiles,
            "rounds": self.rounds,
            "used": self.filters / tiles / self.tile.channels,
        }

    def constants(self, filters: Array) -> Array:
        shifts, multipliers = self.epilogue.channel_constants(filters)
        bytes_ = in_tiles(np.column_stack([self.matrix[filters], shifts]), self.tile.channels)
        words = pad_to_multiple(np.column_stack([self.layer.folded_bias[filters], multipliers]), self.tile.channels)
        return self.epilogue.with_header(bytes_, words, self.rounds * _UNROLLED, self.filters)


@cache
def _routine(block: int, form: Form, has_loop: bool, last_taps: int) -> Routine:
    return _Writer(block, form).write(has_loop, last_taps)


class _Writer:
    def __init__(self, block: int, form: Form) -> None:
        self.block, self.form = block, form
        self.asm = Function(
            RV32IM, "aotc_pixel_product", PixelList.PARAMETERS, f"Tiles of {block} filters by one pixel."
        )
        self.header, self.pixel, self.pixels_end, workspace = self.asm.arguments
        self.asm.release(workspace)

    def write(self, has_loop: bool, last_taps: int) -> Routine:
        asm = self.asm
        epilogue = EpilogueWriter(asm, self.form, self.header)
        with asm.until(self.pixel, self.pixels_end, "pixels"):
            self.bytes, self.words = open_streams(asm, self.header)
            out, done = asm.load("out", at(self.pixel, OUT)), asm.label()
            (left,) = load_fields(asm, self.header, Header, "filters")
            with asm.loop("tiles") as top:
                sums = [asm.load(f"sum{i}", at(self.words, i * self.form.word_bytes)) for i in range(self.block)]
                with asm.scope():
                    self._multiply(sums, has_loop, last_taps)
                with asm.running("used"):
                    self._finish(epilogue, sums, out, left, done)
                asm("j", top)
            asm.place(done)
            asm.advance(self.pixel, ENTRY_BYTES)
        return asm.finish()

    def _multiply(self, sums: Sequence[Register], has_loop: bool, last_taps: int) -> None:
        asm = self.asm
        patch = asm.load("patch", at(self.pixel, PATCH))
        if has_loop:
            end = asm.load("patch_end", at(self.header, Header.offset_of("length")))
            asm("add", end, end, patch)
            with asm.until(patch, end, "rounds"):
                self._multiply_taps(sums, patch, _UNROLLED)
        self._multiply_taps(sums, patch, last_taps)

    def _multiply_taps(self, sums: Sequence[Register], patch: Register, taps: int) -> None:
        asm = self.asm
        with asm.scope():
            value, weights = asm.take("value"), asm.take_many("weight", 2)
            for _ in range(taps):
                asm.stream("lb", value, patch)
                for first in range(0, self.block, len(weights)):
                    for weight in weights:
                        asm.stream("lb", weight, self.bytes)
                    for weight in weights:
                        asm("mul", weight, weight, value)
                    for total, weight in zip(sums[first:], weights, strict=False):
                        asm("add", total, total, weight)

    def _finish(
        self, epilogue: EpilogueWriter, sums: Sequence[Register], out: Register, left: Register, done: Label
    ) -> None:
        asm = self.asm
        for index, total in enumerate(sums):
            with epilogue.channel(at(self.words, index * self.form.word_bytes + 4), at(self.bytes, index)):
                epilogue.store(total, at(out, index))
            asm.advance(left, -1)
            asm("beqz", left, done)
        asm.advance(out, self.block)
        asm.advance(self.words, self.block * self.form.word_bytes)
        asm.advance(self.bytes, self.block * self.form.is_per_channel)


TILES = [
    GemmTile(isa=RV32IM, generator=PixelProduct, channels=channels, windows=(partial(PixelList, mover=MOVER),))
    for channels in (2, 8)
]
