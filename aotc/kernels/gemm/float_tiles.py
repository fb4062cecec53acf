"""The float tile of convolutions and dense layers: outer products, with all its sums in registers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial

from aotc.asm import Function, Register, Routine, at
from aotc.ir import DType
from aotc.kernels.contract import Job, require
from aotc.kernels.float_tiles import Blocks, FloatHeader, FloatMicroKernel, FloatUnit, Product, counted_by_header
from aotc.kernels.gemm.pixel_list import ENTRY_BYTES, OUT, PATCH, PixelList
from aotc.kernels.gemm.sequence_list import listed_pixels
from aotc.kernels.gemm.tiles import GemmTile
from aotc.kernels.linear_tiles import WeightFormat
from aotc.kernels.windows import Mover, Windows, WindowTile

_MOST_PRODUCTS = 64  # in a loop's body, which keeps it under 1 KB
_MOST_UNROLLED = 8


@dataclass(frozen=True)
class _Shape:
    blocks: Blocks
    pixels: int
    unrolled: int  # taps in a loop, or 0 if there is none
    last_taps: int


class FloatProduct(FloatMicroKernel):
    def __init__(self, job: Job, tile: WindowTile, windows: Windows, unit: FloatUnit) -> None:
        super().__init__(job, tile, windows, unit)
        require(tile.pixels < 2 * self.geometry.out_height * self.geometry.out_width, "The pixels fill half a tile.")
        length, products = self.layer.patch_length, tile.pixels * tile.channels // unit.lanes
        unrolled = min(1 << (_MOST_PRODUCTS // products).bit_length() - 1, _MOST_UNROLLED)
        self.rounds = length // unrolled if length >= 2 * unrolled else 0
        self.shape = _Shape(self.blocks, tile.pixels, unrolled * bool(self.rounds), length - self.rounds * unrolled)

    def generate(self) -> Routine:
        return _routine(self.shape)


@cache
def _routine(shape: _Shape) -> Routine:
    blocks = shape.blocks
    summary = f"Tiles of {blocks.filters or blocks.last} filters by {shape.pixels} pixels, in float."
    asm = Function(blocks.unit.isa, "aotc_float_product", PixelList.PARAMETERS, summary)
    header, pixel, pixels_end, workspace = asm.arguments
    asm.release(workspace)
    asm.spill(pixels_end)
    with asm.until(pixel, asm.slot("pixels_end"), "pixels"):
        asm.add_constant(weights := asm.take("weights"), header, FloatHeader.nbytes())
        if blocks.filters:
            with counted_by_header(asm, "blocks"):
                _block(asm, shape, weights, blocks.filters)
        if blocks.last:
            _block(asm, shape, weights, blocks.last)
        asm.advance(pixel, shape.pixels * ENTRY_BYTES)
    return asm.finish()


def _block(asm: Function, shape: _Shape, weights: Register, filters: int) -> None:
    """It moves each pixel's output on in the list itself, which leaves the registers to the patches."""
    (header, pixel, *_), blocks = asm.arguments, shape.blocks
    with asm.scope():
        sums = blocks.start(asm, weights, filters, shape.pixels)
        with asm.scope():
            patches = [asm.load(f"patch{i}", at(pixel, i * ENTRY_BYTES + PATCH)) for i in range(shape.pixels)]
            if shape.unrolled:
                with counted_by_header(asm, "rounds"):
                    _taps(asm, blocks.unit, sums, weights, patches, shape.unrolled)
            _taps(asm, blocks.unit, sums, weights, patches, shape.last_taps)
            asm.forget(*patches)
        blocks.clamp(asm, header, [total for each in sums for total in each])
        listed = [at(pixel, i * ENTRY_BYTES + OUT) for i in range(shape.pixels)]
        outs = [asm.load(f"out{i}", address) for i, address in enumerate(listed)]
        for of_pixel, out, address in zip(sums, outs, listed, strict=True):
            blocks.store(asm, of_pixel, out, filters)
            asm.store(out, address)


def _taps(
    asm: Function,
    unit: FloatUnit,
    sums: Sequence[Sequence[Register]],
    weights: Register,
    patches: Sequence[Register],
    count: int,
) -> None:
    for _ in range(count):
        with asm.scope():
            values, loaded = [unit.load_value(asm, patch) for patch in patches], []
            for _ in sums[0]:
                loaded.append(unit.take(asm, "weights"))
                asm.stream(unit.load, loaded[-1], weights)
            columns = zip(loaded, zip(*sums, strict=True), strict=True)
            pairs = ((each, pair) for each, totals in columns for pair in zip(totals, values, strict=True))
            unit.multiply_add(asm, [Product(total, each, value) for each, (total, value) in pairs])


def gemm_tiles(unit: FloatUnit, mover: Mover, *shapes: tuple[int, int]) -> Iterator[GemmTile]:
    """For each number of pixels and of filters."""
    for pixels, channels in shapes:
        yield GemmTile(
            isa=unit.isa,
            generator=partial(FloatProduct, unit=unit),
            pixels=pixels,
            channels=channels,
            activations=(DType.FLOAT32,),
            weights=(WeightFormat.FLOATS,),
            windows=(partial(listed_pixels, mover=mover),),
            is_specialised=unit.is_specialised,
        )
