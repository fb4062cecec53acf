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

from aotc.asm import Address, Function, Register, Routine, at
from aotc.asm.rv32im import IMMEDIATES, LOADS, RV32IM
from aotc.kernels.geometry import Geometry
from aotc.kernels.linear_tiles import WeightFormat
from aotc.kernels.windows import ENTRY_BYTES, RowBlocks, RowList
from aotc.targets.rv32im.depthwise_channels import Record, fill_row, filled_words
from aotc.targets.rv32im.requantize import EpilogueWriter, Form
from aotc.targets.rv32im.streams import open_streams
from aotc.targets.rv32im.weights import extract_nibble

_MOST_HELD_ROWS = 3  # whose pointers take no more registers than finding them does
_HELD_OUTS = 3  # of a column, in what a row takes for its inputs and output. One more if no multiplier is held.


@dataclass(frozen=True)
class BlockShape:
    geometry: Geometry
    block_width: int
    block_channels: int
    block_runs: tuple[tuple[range, int], ...]
    padding: int
    weights: WeightFormat
    form: Form


@cache
def row_routine(shape: BlockShape) -> Routine:
    return _RowWriter(shape).write()


@cache
def column_routine(shape: BlockShape) -> Routine:
    return _ColumnWriter(shape).write()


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

    def __init__(
        self, shape: BlockShape, name: str, parameters: Sequence[str], summary: str, fills: bool = False
    ) -> None:
        self.shape, self.geometry, self.size = shape, shape.geometry, shape.form.out_bytes
        record = Record(self.geometry.taps, shape.weights, shape.form)
        self.weight_bytes, self.byte_step, self.word_step = record.weight_bytes, record.byte_step, record.word_step
        self.asm = asm = Function(RV32IM, name, parameters, summary)
        self.header, self.rows = asm.arguments[:2]
        self.bytes, self.words = open_streams(asm, self.header)
        self.words_end = asm.take("words_end")
        asm.add_constant(self.words_end, self.words, self.geometry.channels * self.word_step)
        self.epilogue = EpilogueWriter(asm, shape.form, self.header, fills)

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
    def __init__(self, shape: BlockShape) -> None:
        summary = f"{shape.block_width} rows of a depthwise convolution of width 1."
        super().__init__(shape, "aotc_depthwise_column", RowBlocks.PARAMETERS, summary)

    def write(self) -> Routine:
        asm = self.asm
        asm.release(self.header)
        self.offset = asm.constant("offset", 0)
        block, held = range(self.shape.block_width), _HELD_OUTS + self.shape.form.is_per_channel
        self.outs = [asm.load(f"out{y}", at(self.rows, y * ENTRY_BYTES)) for y in block[:held]]
        self._each_channel(block, *((out, self.size) for out in self.outs))
        return asm.finish()

    def _products(self, block: range, sums: Sequence[Sequence[Register]]) -> Iterator[_Product]:
        g = self.geometry
        for row, y, tap in sorted((y * g.stride_y + tap, y, tap) for y in block for tap in range(g.kernel_height)):
            yield _Product(sums[0][y], _Weight(0, tap), _Input(len(block) + row, 0, True))

    def _outputs(self, block: range, channel: int) -> Iterator[tuple[int, Address]]:
        """Those that are not held are loaded two at a time, so that none is waited for."""
        asm, rows = self.asm, block[len(self.outs) :][::-1]
        for first in range(0, len(rows), 2):
            with asm.scope():
                outs = {y: asm.load("out", at(self.rows, y * ENTRY_BYTES)) for y in rows[first : first + 2]}
                for y, out in outs.items():
                    asm("add", out, out, self.offset)
                    yield y, at(out)
        yield from reversed(list(enumerate(map(at, self.outs))))


class _RowWriter(_Writer):
    def __init__(self, shape: BlockShape) -> None:
        summary = f"A row of a depthwise convolution, in blocks of {shape.block_width} pixels."
        self.row_words = filled_words(shape.geometry, shape.form)
        super().__init__(shape, "aotc_depthwise_row", RowList.PARAMETERS, summary, fills=self.row_words > 0)
        geometry, (self.out, pixels) = self.geometry, self.asm.arguments[2:]
        self.asm.release(pixels)
        self.pixel_bytes, self.out_pixel_bytes = geometry.channels * self.size, geometry.out_channels * self.size
        self.out_step = self.out_pixel_bytes // geometry.channels

    def write(self) -> Routine:
        asm, shape, geometry = self.asm, self.shape, self.geometry
        if self.epilogue.is_filled:
            fill_row(asm, self.epilogue.low, self.out, self.row_words)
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
        left = g.columns(block[0]).start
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
