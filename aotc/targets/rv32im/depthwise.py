"""A depthwise convolution over blocks of pixels, in which each input is loaded once for all the windows it is in.

The code is written for the layer's own row: offsets are immediates, and a tap in the padding loads nothing.
"""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from aotc.asm import Function, Register, Routine, at
from aotc.asm.rv32im import IMMEDIATES, LOADS, RV32IM
from aotc.ir import Array
from aotc.kernels.contract import Job, require
from aotc.kernels.depthwise.tiles import DepthwiseTile
from aotc.kernels.geometry import Geometry
from aotc.kernels.linear_tiles import LinearMicroKernel, LinearTile, WeightFormat
from aotc.kernels.packing import even_share
from aotc.kernels.windows import RowList
from aotc.kernels.windows.row_list import ENTRY_BYTES
from aotc.targets.rv32im.mover import MOVER
from aotc.targets.rv32im.requantize import ACTIVATIONS, EpilogueWriter, Form, epilogue_of
from aotc.targets.rv32im.streams import open_streams
from aotc.targets.rv32im.weights import FORMATS, extract_nibble, packed, stored_weights

_MOST_SUMS = 6
_MOST_PRODUCTS = 64  # in a loop's body, which keeps it under 1 KB
_SUMS_AND_WEIGHTS = 12  # the registers that are left for them
_MOST_TAPS = 128


@dataclass(frozen=True)
class _Shape:
    geometry: Geometry
    block_width: int
    block_channels: int
    block_runs: tuple[tuple[range, int], ...]
    padding: int
    weights: WeightFormat
    form: Form


class BlockDepthwise(LinearMicroKernel):
    windows: RowList

    def __init__(self, job: Job, tile: LinearTile, windows: RowList) -> None:
        super().__init__(job, tile, windows)
        geometry, slide, self.epilogue = self.geometry, windows.slide, job.shared(epilogue_of)
        registers = _SUMS_AND_WEIGHTS - (self.weight_format is WeightFormat.OFFSET_BYTES)
        require(geometry.kernel_width < registers, "A row of the window fits the registers.")
        require(self.stairs.fits_int32, "The sums fit 32 bits.")
        require(geometry.taps <= _MOST_TAPS, f"The window has at most {_MOST_TAPS} taps.")
        sums = min(_MOST_SUMS, registers - geometry.kernel_width, max(_MOST_PRODUCTS // geometry.taps, 1))
        reach = IMMEDIATES.stop - _MOST_SUMS * slide.multiplier * slide.dtype.size
        self.block_width = even_share(geometry.out_width, max(min(sums, 1 + reach // slide.out_pixel_bytes), 1))
        self.block_channels = max(n for n in (1, 2, 4) if geometry.channels % n == 0 and n * self.block_width <= sums)

    def block_runs(self) -> tuple[tuple[range, int], ...]:
        """The pixels of the first block, and the count, of each run of blocks that meet the edges alike."""
        pixels = range(self.geometry.out_width)
        inside = self.windows.taps_inside
        blocks = (pixels[start : start + self.block_width] for start in pixels[:: self.block_width])
        runs = (list(run) for _, run in itertools.groupby(blocks, lambda block: list(map(inside, block))))
        return tuple((run[0], len(run)) for run in runs)

    def generate(self) -> Routine:
        blocks = self.block_width, self.block_channels, self.block_runs()
        padding = self.windows.slide.padding
        return _routine(_Shape(self.geometry, *blocks, padding, self.weight_format, self.epilogue.form))

    def constants(self, filters: Array) -> Array:
        shifts, multipliers = self.epilogue.channel_constants(filters)
        weights, offsets = stored_weights(self, filters)
        words = np.column_stack([self.layer.folded_bias[filters], multipliers])
        bytes_ = np.column_stack([packed(weights, self.weight_format), offsets, shifts])
        return self.epilogue.with_header(bytes_, words, 0, self.filters)


@cache
def _routine(shape: _Shape) -> Routine:
    return _Writer(shape).write()


class _Weight(NamedTuple):
    filter_offset: int  # in the stream of bytes
    tap: int


class _Input(NamedTuple):
    row: int
    offset: int  # from the block's first column
    is_inside: bool


class _Product(NamedTuple):
    total: Register
    weight: _Weight
    value: _Input


class _Writer:
    def __init__(self, shape: _Shape) -> None:
        self.shape, self.geometry, self.size = shape, shape.geometry, shape.form.out_bytes
        geometry = self.geometry
        self.pixel_bytes, self.out_pixel_bytes = geometry.channels * self.size, geometry.out_channels * self.size
        self.out_step = self.out_pixel_bytes // geometry.channels
        self.weight_bytes = -(-geometry.taps // 2) if shape.weights is WeightFormat.NIBBLES else geometry.taps
        self.byte_step = self.weight_bytes + (shape.weights is WeightFormat.OFFSET_BYTES) + shape.form.is_per_channel
        self.word_step = shape.form.word_bytes
        summary = f"A row of a depthwise convolution, in blocks of {shape.block_width} pixels."
        self.asm = Function(RV32IM, "aotc_depthwise_row", RowList.PARAMETERS, summary)
        self.header, self.rows, self.out, pixels = self.asm.arguments
        self.asm.release(pixels)
        self.bytes, self.words = open_streams(self.asm, self.header)

    def write(self) -> Routine:
        asm, shape, geometry = self.asm, self.shape, self.geometry
        self.offset = asm.constant("offset", -geometry.pad_left * self.pixel_bytes)
        self.words_end = asm.take("words_end")
        asm.add_constant(self.words_end, self.words, geometry.channels * self.word_step)
        self.epilogue = EpilogueWriter(asm, shape.form, self.header)
        self.padding = asm.reuse(self.header, "padding")
        asm.set(self.padding, shape.padding)
        for block, count in shape.block_runs:
            with asm.repeated(count):
                with asm.until(self.words, self.words_end, geometry.channels // shape.block_channels):
                    self._channels_of_block(block)
                self._next_block(len(block))
        return asm.finish()

    def _next_block(self, pixels: int) -> None:
        asm, geometry = self.asm, self.geometry
        asm.advance(self.bytes, -geometry.channels * self.byte_step)
        asm.advance(self.words, -geometry.channels * self.word_step)
        asm.advance(self.offset, (pixels * geometry.stride_x - 1) * self.pixel_bytes)
        asm.advance(self.out, (pixels - 1) * self.out_pixel_bytes)

    def _channels_of_block(self, block: range) -> None:
        asm, channels = self.asm, self.shape.block_channels
        sums = [
            [asm.load(f"sum{channel}{x}", at(self.words, channel * self.word_step)) for x in range(len(block))]
            for channel in range(channels)
        ]
        with asm.scope():
            _Accumulator(self).write(list(self._products(block, sums)))
        for channel, of_channel in enumerate(sums):
            shift = at(self.bytes, (channel + 1) * self.byte_step - 1)
            with self.epilogue.channel(at(self.words, channel * self.word_step + 4), shift):
                for x, total in enumerate(of_channel):
                    self.epilogue.store(total, at(self.out, x * self.out_pixel_bytes + channel * self.out_step))
        asm.advance(self.bytes, channels * self.byte_step)
        asm.advance(self.words, channels * self.word_step)
        asm.advance(self.offset, channels * self.size)
        asm.advance(self.out, channels * self.out_step)

    def _products(self, block: range, sums: Sequence[Sequence[Register]]) -> Iterator[_Product]:
        """In the order of their inputs, each of which is then done with as soon as it can be."""
        g = self.geometry
        left = block[0] * g.stride_x - g.pad_left
        taps = sorted(
            (pixel * g.stride_x + tap * g.dilation_x, pixel, tap)
            for pixel, tap in itertools.product(range(len(block)), range(g.kernel_width))
        )
        for row, channel in itertools.product(range(g.kernel_height), range(len(sums))):
            for column, pixel, tap in taps:
                weight = _Weight(channel * self.byte_step, row * g.kernel_width + tap)
                value = _Input(row, column * self.pixel_bytes + channel * self.size, 0 <= left + column < g.width)
                yield _Product(sums[channel][pixel], weight, value)


class _Accumulator:
    """Keeps each factor in a register from its first product to its last."""

    def __init__(self, writer: _Writer) -> None:
        self.asm, self.writer = writer.asm, writer
        self.pointer, self.row, self.pointer_offset = self.asm.take("row"), -1, 0
        self.held: dict[_Weight | _Input, Register] = {}
        self.unpack: Callable[[], None] | None = None  # the weight that was loaded last, if it is not yet whole
        self.zero_points_filter = -1
        if writer.shape.weights is WeightFormat.OFFSET_BYTES:
            self.zero_point = self.asm.take("zero_point")

    def write(self, products: Sequence[_Product]) -> None:
        """The next product's loads go between a multiplication and its addition, where nothing waits for them."""
        asm, uses = self.asm, Counter(factor for each in products for factor in each[1:])
        product, factors = asm.take("product"), self._fetch(products[0])
        for current, following in itertools.zip_longest(products, products[1:]):
            if self.unpack:
                self.unpack()
                self.unpack = None
            asm("mul", product, *factors)
            for factor in current[1:]:
                uses[factor] -= 1
                if not uses[factor] and factor in self.held:
                    asm.release(self.held.pop(factor))
            if following:
                factors = self._fetch(following)
            asm("add", current.total, current.total, product)

    def _fetch(self, product: _Product) -> tuple[Register, Register]:
        asm, writer, (_, weight, value) = self.asm, self.writer, product
        starts_row = value.is_inside and value.row != self.row
        if starts_row:
            asm("lw", self.pointer, at(writer.rows, value.row * ENTRY_BYTES))
        if weight not in self.held:
            self._load_weight(weight)
        if starts_row:
            asm("add", self.pointer, self.pointer, writer.offset)
            self.row, self.pointer_offset = value.row, 0
        if value.is_inside and value not in self.held:
            if value.offset - self.pointer_offset not in IMMEDIATES:
                asm.advance(self.pointer, value.offset - self.pointer_offset)
                self.pointer_offset = value.offset
            self.held[value] = asm.take("value")
            asm(LOADS[writer.size], self.held[value], at(self.pointer, value.offset - self.pointer_offset))
        return self.held[weight], self.held.get(value, writer.padding)

    def _load_weight(self, weight: _Weight) -> None:
        asm, writer, (start, tap) = self.asm, self.writer, weight
        self.held[weight] = register = asm.take("weight")
        are_nibbles = writer.shape.weights is WeightFormat.NIBBLES
        asm("lb", register, at(writer.bytes, start + (tap >> are_nibbles)))
        if are_nibbles:
            self.unpack = partial(extract_nibble, asm, register, register, tap % 2 == 1)
        elif writer.shape.weights is WeightFormat.OFFSET_BYTES:
            if start != self.zero_points_filter:
                asm("lb", self.zero_point, at(writer.bytes, start + writer.weight_bytes))
            self.zero_points_filter, self.unpack = start, partial(asm, "sub", register, register, self.zero_point)


TILES = [
    DepthwiseTile(
        isa=RV32IM,
        generator=BlockDepthwise,
        pixels=_MOST_SUMS,
        activations=ACTIVATIONS,
        weights=FORMATS,
        windows=(partial(RowList, mover=MOVER),),
    )
]
