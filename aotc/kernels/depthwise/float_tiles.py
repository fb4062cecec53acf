"""The float tile of depthwise convolutions: a block of one pixel's channels, with the taps found through a list."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial

from aotc.asm import Function, Register, Routine
from aotc.asm.instruction_set import WORD
from aotc.ir import DType
from aotc.kernels.contract import Job, require
from aotc.kernels.depthwise.tiles import DepthwiseTile
from aotc.kernels.float_tiles import Blocks, FloatHeader, FloatMicroKernel, FloatUnit, Product, counted_by_header
from aotc.kernels.linear_tiles import WeightFormat
from aotc.kernels.windows import Indirection, WindowTile

_UNROLLED = 3  # taps


@dataclass(frozen=True)
class _Shape:
    blocks: Blocks
    has_loop: bool
    last_taps: int
    gap: int  # from one pixel's last channel to the next one's first


class FloatDepthwise(FloatMicroKernel):
    def __init__(self, job: Job, tile: WindowTile, windows: Indirection, unit: FloatUnit) -> None:
        super().__init__(job, tile, windows, unit)
        require(windows.slide.multiplier == 1, "Each channel has one filter.")
        self.rounds, last_taps = divmod(self.geometry.taps, _UNROLLED)
        self.shape = _Shape(self.blocks, self.rounds > 0, last_taps, windows.turn_step - windows.slide.pixel_bytes)

    def generate(self) -> Routine:
        return _routine(self.shape)


@cache
def _routine(shape: _Shape) -> Routine:
    blocks = shape.blocks
    summary = (
        f"A run of a depthwise convolution's pixels, {blocks.filters or blocks.last} channels at a time, in float."
    )
    asm = Function(blocks.unit.isa, "aotc_float_depthwise", Indirection.PARAMETERS, summary)
    header, _, _, turns = asm.arguments
    offset = asm.constant("offset", 0)
    with asm.counted(turns, "pixels"):
        asm.add_constant(weights := asm.take("weights"), header, FloatHeader.nbytes())
        if blocks.filters:
            with counted_by_header(asm, "blocks"):
                _block(asm, shape, weights, offset, blocks.filters)
        if blocks.last:
            _block(asm, shape, weights, offset, blocks.last)
        asm.forget(weights)
        asm.advance(offset, shape.gap)
    return asm.finish()


def _block(asm: Function, shape: _Shape, weights: Register, offset: Register, filters: int) -> None:
    (header, taps, out, _), blocks = asm.arguments, shape.blocks
    with asm.scope():
        (sums,) = blocks.start(asm, weights, filters, pixels=1)
        asm.move(tap := asm.take("tap"), taps)
        multiply = partial(_taps, asm, blocks, sums, blocks.lanes(filters), weights, tap, offset)
        if shape.has_loop:
            with counted_by_header(asm, "rounds"):
                multiply(_UNROLLED)
        multiply(shape.last_taps)
        asm.forget(tap)
        blocks.clamp(asm, header, sums)
        blocks.store(asm, sums, out, filters)
        asm.advance(offset, WORD * filters)


def _taps(
    asm: Function,
    blocks: Blocks,
    sums: Sequence[Register],
    lanes: Sequence[int],
    weights: Register,
    tap: Register,
    offset: Register,
    count: int,
) -> None:
    unit = blocks.unit
    with asm.scope():
        inputs = asm.take_many("input", count)
        for pointer in inputs:
            asm.stream(asm.isa.load_word, pointer, tap)
        for pointer in inputs:
            asm("add", pointer, pointer, offset)
        for pointer in inputs:
            with asm.scope():
                products = [Product(total, unit.take(asm, "weights"), unit.take(asm, "values")) for total in sums]
                for product, used in zip(products, lanes, strict=True):
                    asm.stream(unit.load, product.weights, weights)
                    unit.transfer(asm, unit.load, product.values, pointer, used)
                asm.forget(pointer)
                unit.multiply_add(asm, products)


def depthwise_tile(unit: FloatUnit, channels: int) -> DepthwiseTile:
    return DepthwiseTile(
        isa=unit.isa,
        generator=partial(FloatDepthwise, unit=unit),
        channels=channels,
        activations=(DType.FLOAT32,),
        weights=(WeightFormat.FLOATS,),
        windows=(Indirection,),
        is_specialised=unit.is_specialised,
    )
