"""A matrix product as outer products: a lane for each filter, and each pixel's value as the scalar operand."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial

from aotc.asm import Function, Register, Routine, at
from aotc.asm.rv32im import LOADS, ZERO
from aotc.asm.zve32x import ZVE32X, Vectors
from aotc.ir import Array
from aotc.kernels.code import load_fields
from aotc.kernels.contract import Job, require
from aotc.kernels.gemm.pixel_list import ENTRY_BYTES, OUT, PATCH, PixelList
from aotc.kernels.gemm.tiles import GemmTile
from aotc.kernels.linear_tiles import LinearMicroKernel, LinearTile
from aotc.kernels.windows import Windows
from aotc.targets.rv32im.streams import Header, open_streams
from aotc.targets.zve32x.mover import MOVER
from aotc.targets.zve32x.requantize import EpilogueWriter, Form, epilogue_of
from aotc.targets.zve32x.weights import ACTIVATIONS, WEIGHTS, Factors, WeightReader, stored_weights

_MOST_UNROLLED = 16
_MOST_PRODUCTS = 64  # instructions in a loop's body, which keeps it under 1 KB


@dataclass(frozen=True)
class _Shape:
    lanes: int
    pixels: int
    factors: Factors
    unrolled: int  # taps in a loop, or 0 if there is none
    last_taps: int
    form: Form


class OuterProduct(LinearMicroKernel):
    def __init__(self, job: Job, tile: LinearTile, windows: Windows) -> None:
        super().__init__(job, tile, windows)
        require(2 * self.filters > tile.channels or tile.channels <= 16, "The filters fill half the lanes.")
        require(tile.pixels < 2 * self.geometry.out_height * self.geometry.out_width, "The pixels fill half a tile.")
        self.epilogue, length = job.shared(epilogue_of), self.layer.patch_length
        most = min(_MOST_UNROLLED, _MOST_PRODUCTS // tile.pixels)
        unrolled = most if length % most == 0 else min(most, _MOST_UNROLLED // 2)
        self.rounds = length // unrolled if length >= 2 * unrolled else 0
        taps = unrolled * bool(self.rounds), length - self.rounds * unrolled
        self.shape = _Shape(tile.channels, tile.pixels, Factors.of(self, unrolled), *taps, self.epilogue.form)

    def generate(self) -> Routine:
        return _routine(self.shape)

    def counts(self, pixels: int) -> dict[str, float]:
        return super().counts(pixels) | {"blocks": -(-self.filters // self.tile.channels), "rounds": self.rounds}

    def constants(self, filters: Array) -> Array:
        looped_bytes = self.rounds * self.shape.unrolled * self.shape.factors.input_bytes
        return self.epilogue.pack(
            filters, self.tile.channels, stored_weights(self), self.layer.folded_bias, looped_bytes
        )


@cache
def _routine(shape: _Shape) -> Routine:
    return _Writer(shape).write()


class _Writer:
    def __init__(self, shape: _Shape) -> None:
        summary = f"Tiles of {shape.lanes} filters by {shape.pixels} pixels."
        self.shape, self.asm = shape, Function(ZVE32X, "aotc_outer_product", PixelList.PARAMETERS, summary)
        self.vectors = Vectors(self.asm, shape.lanes)
        self.header, self.pixel, self.pixels_end, workspace = self.asm.arguments
        self.asm.release(workspace)

    def write(self) -> Routine:
        asm = self.asm
        self.epilogue = EpilogueWriter(self.vectors, self.shape.form, self.header)
        with asm.until(self.pixel, self.pixels_end, "pixels"):
            (left,) = load_fields(asm, self.header, Header, "filters")
            self.bytes, self.words = open_streams(asm, self.header)
            offset = asm.constant("out_offset", 0)
            with asm.until(left, ZERO, "blocks"):
                self._block(self.vectors.take_block(left), offset)
            asm.advance(self.pixel, self.shape.pixels * ENTRY_BYTES)
        return asm.finish()

    def _listed(self, role: str, field: int) -> list[Register]:
        return [self.asm.load(f"{role}{i}", at(self.pixel, i * ENTRY_BYTES + field)) for i in range(self.shape.pixels)]

    def _block(self, count: Register, offset: Register) -> None:
        asm, bits = self.asm, self.shape.form.bits
        sums = self.vectors.groups("sums", self.shape.pixels, 32)
        self.epilogue.start(sums, self.words)
        with asm.scope():
            self._multiply(sums, WeightReader(self.vectors, self.shape.factors, self.bytes, count))
        self.epilogue.complete(sums, self.words)
        self.vectors.skip(count, 4, self.words)
        with asm.scope():
            self.epilogue.multiply(sums, self.epilogue.load_multipliers(self.words, count))
        self.epilogue.narrow(sums, self.epilogue.load_shifts(self.bytes, count))
        for total, out in zip(sums, self._listed("out", OUT), strict=True):
            asm("add", out, out, offset)
            asm(f"vse{bits}.v", total, at(out))
        self.vectors.skip(count, bits // 8, offset)

    def _multiply(self, sums: Sequence[Register], reader: WeightReader) -> None:
        asm, shape = self.asm, self.shape
        patches = self._listed("patch", PATCH)
        if shape.unrolled:
            end = asm.load("patch_end", at(self.header, Header.offset_of("length")))
            asm("add", end, end, patches[0])
            with asm.until(patches[0], end, "rounds"):
                self._multiply_taps(sums, patches, reader, shape.unrolled)
                for patch in patches:
                    asm.advance(patch, shape.unrolled * shape.factors.input_bytes)
            asm.release(end)
        self._multiply_taps(sums, patches, reader, shape.last_taps)

    def _multiply_taps(
        self, sums: Sequence[Register], patches: Sequence[Register], reader: WeightReader, taps: int
    ) -> None:
        """Each value is loaded an instruction or more before its use."""
        asm, factors = self.asm, self.shape.factors
        load, run = LOADS[factors.input_bytes], factors.run
        with asm.scope():
            totals = self.vectors.groups("run", len(sums), 16) if run else sums
            weights, values = self.vectors.group("weights", factors.bits), asm.take_many("value", 2)
            for tap in range(taps):
                addresses = [at(patch, tap * factors.input_bytes) for patch in patches]
                asm(load, values[0], addresses[0])
                reader.load(weights, self.bytes, tap, taps)
                for index, total in enumerate(totals):
                    if index + 1 < len(totals):
                        asm(load, values[(index + 1) % 2], addresses[index + 1])
                    if run and tap % run == 0:
                        asm("vwmul.vx", total, weights, values[index % 2])
                    else:
                        asm("vwmacc.vx", total, values[index % 2], weights)
                if run and ((tap + 1) % run == 0 or tap + 1 == taps):
                    self.vectors.elements(16)
                    for total, short in zip(sums, totals, strict=True):
                        asm("vwadd.wv", total, total, short)


TILES = [
    GemmTile(
        isa=ZVE32X,
        generator=OuterProduct,
        pixels=pixels,
        channels=lanes,
        activations=ACTIVATIONS,
        weights=WEIGHTS,
        windows=(partial(PixelList, mover=MOVER),),
    )
    for lanes, pixels in ((32, 2), (16, 4), (8, 8), (32, 1), (16, 1))
]
