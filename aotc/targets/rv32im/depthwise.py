"""A depthwise convolution over blocks of pixels, in which each input is loaded once for all the windows it is in.

The code is written for the layer's own row: offsets are immediates, and a tap in the padding loads nothing. In an image
of width 1, a block's pixels are rows.
"""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from aotc.asm import Address, Function, Register, Routine, at
from aotc.asm.rv32im import IMMEDIATES, LOADS, RV32IM
from aotc.ir import Array
from aotc.kernels.contract import Job, require
from aotc.kernels.depthwise.tiles import DepthwiseTile
from aotc.kernels.geometry import Geometry
from aotc.kernels.linear_tiles import LinearMicroKernel, LinearTile, WeightFormat
from aotc.kernels.packing import even_share
from aotc.kernels.windows import RowBlocks, RowList, Windows
from aotc.kernels.windows.row_list import ENTRY_BYTES
from aotc.targets.rv32im.mover import MOVER
from aotc.targets.rv32im.requantize import ACTIVATIONS, EpilogueWriter, Form, epilogue_of
from aotc.targets.rv32im.streams import open_streams
from aotc.targets.rv32im.weights import FORMATS, extract_nibble, packed, stored_weights

_MOST_SUMS = 8
_MOST_PRODUCTS = 72  # in a loop's body, which keeps it under 1 KB
_SUMS_AND_WEIGHTS = 12  # the registers that are left for them
_MOST_TAPS = 128
_FILLED = 12  # words in a loop's body
_MOST_HELD_ROWS = 3  # whose pointers take no more registers than finding them does


@dataclass(frozen=True)
class _Shape:
    geometry: Geometry
    block_width: int
    block_channels: int
    block_runs: tuple[tuple[range, int], ...]
    padding: int
    weights: WeightFormat
    form: Form


class _Depthwise(LinearMicroKernel):
    def __init__(self, job: Job, tile: LinearTile, windows: Windows) -> None:
        super().__init__(job, tile, windows)
        require(self.stairs.fits_int32, "The sums fit 32 bits.")
        require(self.geometry.taps <= _MOST_TAPS, f"The window has at most {_MOST_TAPS} taps.")
        self.epilogue = job.shared(epilogue_of)
        self.registers = _SUMS_AND_WEIGHTS - (self.weight_format is WeightFormat.OFFSET_BYTES)

    def constants(self, filters: Array) -> Array:
        shifts, multipliers = self.epilogue.channel_constants(filters)
        weights, offsets = stored_weights(self, filters)
        words = np.column_stack([self.layer.folded_bias[filters], multipliers])
        bytes_ = np.column_stack([packed(weights, self.weight_format), offsets, shifts])
        return self.epilogue.with_header(bytes_, words, 0, self.filters)


class BlockDepthwise(_Depthwise):
    windows: RowList

    def __init__(self, job: Job, tile: LinearTile, windows: RowList) -> None:
        super().__init__(job, tile, windows)
        geometry, slide = self.geometry, windows.slide
        require(geometry.kernel_width < self.registers, "A row of the window fits the registers.")
        sums = min(_MOST_SUMS, self.registers - geometry.kernel_width, max(_MOST_PRODUCTS // geometry.taps, 1))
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
        return _routine(_RowWriter, _Shape(self.geometry, *blocks, padding, self.weight_format, self.epilogue.form))


class ColumnDepthwise(_Depthwise):
    windows: RowBlocks

    def __init__(self, job: Job, tile: LinearTile, windows: RowBlocks) -> None:
        super().__init__(job, tile, windows)
        rows, g = windows.block_rows, self.geometry
        held_weights = min(g.kernel_height, (rows - 1) * g.stride_y + 1)
        require(rows + held_weights <= self.registers, "The weights that an input meets fit the registers.")
        require(rows * g.kernel_height <= 2 * _MOST_PRODUCTS, "The window is short.")

    def generate(self) -> Routine:
        shape = _Shape(self.geometry, self.windows.block_rows, 1, (), 0, self.weight_format, self.epilogue.form)
        return _routine(_ColumnWriter, shape)


@cache
def _routine(writer: Callable[[_Shape], "_Writer"], shape: _Shape) -> Routine:
    return writer(shape).write()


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
    """Row pointers are `held` in registers, or else found in the list `rows`, and moved by `offset`."""

    held_rows: Sequence[Register] = ()
    rows: Register
    offset: Register
    padding: Register

    def __init__(self, shape: _Shape, name: str, parameters: Sequence[str], summary: str, fills: bool = False) -> None:
        self.shape, self.geometry, self.size = shape, shape.geometry, shape.form.out_bytes
        taps = self.geometry.taps
        self.weight_bytes = -(-taps // 2) if shape.weights is WeightFormat.NIBBLES else taps
        self.byte_step = self.weight_bytes + (shape.weights is WeightFormat.OFFSET_BYTES) + shape.form.is_per_channel
        self.word_step = shape.form.word_bytes
        self.asm = asm = Function(RV32IM, name, parameters, summary)
        self.header, self.rows = asm.arguments[:2]
        self.bytes, self.words = open_streams(asm, self.header)
        self.words_end = asm.take("words_end")
        asm.add_constant(self.words_end, self.words, self.geometry.channels * self.word_step)
        self.epilogue = EpilogueWriter(asm, shape.form, self.header, fills)

    def write(self) -> Routine:
        raise NotImplementedError

    def _products(self, block: range, sums: Sequence[Sequence[Register]]) -> Iterator[_Product]:
        """In the order of their inputs, each of which is then done with as soon as it can be."""
        raise NotImplementedError

    def _outputs(self, block: range, channel: int) -> Iterator[tuple[int, Address]]:
        """Each pixel and its place, in the order in which they are written."""
        raise NotImplementedError

    def _each_channel(self, block: range, *others: tuple[Register, int]) -> None:
        """The `others` are pointers, each with its step from channel to channel."""
        asm, channels = self.asm, self.shape.block_channels
        with asm.until(self.words, self.words_end, self.geometry.channels // channels):
            sums = [asm.take_many(f"sum{channel}", len(block)) for channel in range(channels)]
            for channel, of_channel in enumerate(sums):
                asm("lw", of_channel[-1], at(self.words, channel * self.word_step))
            with asm.scope():
                biases = {total: of_channel[-1] for of_channel in sums for total in of_channel}
                strayed = _Accumulator(self).write(list(self._products(block, sums)), biases)
            for channel, of_channel in enumerate(sums):
                shift = at(self.bytes, (channel + 1) * self.byte_step - 1)
                with self.epilogue.channel(at(self.words, channel * self.word_step + 4), shift):
                    for x, place in self._outputs(block, channel):
                        self.epilogue.store(of_channel[x], place)
            inputs = ((each, self.size) for each in self.held_rows or [self.offset])
            for pointer, step in ((self.bytes, self.byte_step), (self.words, self.word_step), *inputs, *others):
                asm.advance(pointer, channels * step - strayed[pointer])


class _ColumnWriter(_Writer):
    def __init__(self, shape: _Shape) -> None:
        summary = f"{shape.block_width} rows of a depthwise convolution of width 1."
        super().__init__(shape, "aotc_depthwise_column", RowBlocks.PARAMETERS, summary)

    def write(self) -> Routine:
        self.asm.release(self.header)
        self.offset = self.asm.constant("offset", 0)
        self._each_channel(range(self.shape.block_width))
        return self.asm.finish()

    def _products(self, block: range, sums: Sequence[Sequence[Register]]) -> Iterator[_Product]:
        g = self.geometry
        for row, y, tap in sorted((y * g.stride_y + tap, y, tap) for y in block for tap in range(g.kernel_height)):
            yield _Product(sums[0][y], _Weight(0, tap), _Input(len(block) + row, 0, True))

    def _outputs(self, block: range, channel: int) -> Iterator[tuple[int, Address]]:
        """Two at a time, so that no load is waited for."""
        asm, rows = self.asm, block[::-1]
        for first in range(0, len(rows), 2):
            with asm.scope():
                outs = {y: asm.load("out", at(self.rows, y * ENTRY_BYTES)) for y in rows[first : first + 2]}
                for y, out in outs.items():
                    asm("add", out, out, self.offset)
                    yield y, at(out)


class _RowWriter(_Writer):
    def __init__(self, shape: _Shape) -> None:
        summary = f"A row of a depthwise convolution, in blocks of {shape.block_width} pixels."
        g = shape.geometry
        self.row_words, rest = divmod(g.out_width * g.out_channels * shape.form.out_bytes, 4)
        fills = not rest and g.channels == g.out_channels and self.row_words >= _FILLED
        super().__init__(shape, "aotc_depthwise_row", RowList.PARAMETERS, summary, fills)
        geometry, (self.out, pixels) = self.geometry, self.asm.arguments[2:]
        self.asm.release(pixels)
        self.pixel_bytes, self.out_pixel_bytes = geometry.channels * self.size, geometry.out_channels * self.size
        self.out_step = self.out_pixel_bytes // geometry.channels

    def write(self) -> Routine:
        asm, shape, geometry = self.asm, self.shape, self.geometry
        if self.epilogue.is_filled:
            self._fill_row()
        self.padding = asm.reuse(self.header, "padding")
        asm.set(self.padding, shape.padding)
        if geometry.kernel_height <= _MOST_HELD_ROWS:
            self.held_rows = [
                asm.load(f"row{y}", at(self.rows, y * ENTRY_BYTES)) for y in range(geometry.kernel_height)
            ]
            asm.release(self.rows)
        else:
            self.offset = asm.constant("offset", 0)
        self._move_inputs(-geometry.pad_left)
        for block, count in shape.block_runs:
            with asm.repeated(count):
                self._each_channel(block, (self.out, self.out_step))
                if count > 1 or block != shape.block_runs[-1][0]:
                    self._next_block(len(block))
        return asm.finish()

    def _fill_row(self) -> None:
        asm = self.asm

        def fill(words: int) -> None:
            for _ in range(words):
                asm.stream("sw", self.epilogue.low, place)

        with asm.scope():
            asm.move(place := asm.take("place"), self.out)
            asm.in_batches(self.row_words, _FILLED, fill)
            asm.forget(place)

    def _move_inputs(self, pixels: int) -> None:
        for each in self.held_rows or [self.offset]:
            self.asm.advance(each, pixels * self.pixel_bytes)

    def _next_block(self, pixels: int) -> None:
        asm, geometry = self.asm, self.geometry
        asm.advance(self.bytes, -geometry.channels * self.byte_step)
        asm.advance(self.words, -geometry.channels * self.word_step)
        self._move_inputs(pixels * geometry.stride_x - 1)
        asm.advance(self.out, (pixels - 1) * self.out_pixel_bytes)

    def _outputs(self, block: range, channel: int) -> Iterator[tuple[int, Address]]:
        return ((x, at(self.out, x * self.out_pixel_bytes + channel * self.out_step)) for x in range(len(block)))

    def _products(self, block: range, sums: Sequence[Sequence[Register]]) -> Iterator[_Product]:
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
        self.pointer = writer.held_rows[0] if writer.held_rows else self.asm.take("row")
        self.row, self.strayed = -1, Counter[Register]()
        self.held: dict[_Weight | _Input, Register] = {}
        self.unpack: Callable[[], None] | None = None  # the weight that was loaded last, if it is not yet whole
        self.zero_points_filter = -1
        if writer.shape.weights is WeightFormat.OFFSET_BYTES:
            self.zero_point = self.asm.take("zero_point")

    def write(self, products: Sequence[_Product], biases: dict[Register, Register]) -> Counter[Register]:
        """Each sum starts from the register that `biases` names. Gives how far the pointers have moved.

        The next product's loads go between a multiplication and its addition, where nothing waits for them.
        """
        asm, uses = self.asm, Counter(factor for each in products for factor in each[1:])
        self._find_row(products[0].value)
        product, factors = asm.take("product"), self._fetch(products[0])
        for current, following in itertools.zip_longest(products, products[1:]):
            if following:
                self._find_row(following.value)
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
            asm("add", current.total, biases.pop(current.total, current.total), product)
        return self.strayed

    def _find_row(self, value: _Input) -> None:
        if value.is_inside and value.row != self.row and not self.writer.held_rows:
            self.asm("lw", self.pointer, at(self.writer.rows, value.row * ENTRY_BYTES))

    def _fetch(self, product: _Product) -> tuple[Register, Register]:
        asm, writer, (_, weight, value) = self.asm, self.writer, product
        if weight not in self.held:
            self._load_weight(weight)
        if not value.is_inside:
            return self.held[weight], writer.padding
        if writer.held_rows:
            self.pointer = writer.held_rows[value.row]
        elif value.row != self.row:
            asm("add", self.pointer, self.pointer, writer.offset)
            self.row, self.strayed[self.pointer] = value.row, 0
        if value not in self.held:
            if (step := value.offset - self.strayed[self.pointer]) not in IMMEDIATES:
                asm.advance(self.pointer, step)
                self.strayed[self.pointer] = value.offset
            self.held[value] = asm.take("value")
            asm(LOADS[writer.size], self.held[value], at(self.pointer, value.offset - self.strayed[self.pointer]))
        return self.held[weight], self.held[value]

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
        generator=generator,
        pixels=pixels,
        activations=ACTIVATIONS,
        weights=FORMATS,
        windows=(windows,),
    )
    for generator, windows, pixels in (
        (BlockDepthwise, partial(RowList, mover=MOVER), _MOST_SUMS),
        (ColumnDepthwise, RowBlocks, _MOST_SUMS),
        (ColumnDepthwise, RowBlocks, _SUMS_AND_WEIGHTS // 2),  # which leaves room for any window
    )
]
