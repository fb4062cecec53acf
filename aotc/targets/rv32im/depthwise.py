"""A depthwise convolution over blocks of pixels, in which each input is loaded once for all the windows it is in.

The code is written for the layer's own row: offsets are immediates, and a tap in the padding loads nothing.
"""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from aotc.asm import Address, Function, Register, Routine, at
from aotc.asm.rv32im import IMMEDIATES, RV32IM
from aotc.ir import Array
from aotc.kernels.contract import Job, require
from aotc.kernels.depthwise.tiles import DepthwiseTile
from aotc.kernels.linear_tiles import LinearMicroKernel, LinearTile
from aotc.kernels.windows import RowList
from aotc.kernels.windows.row_list import ENTRY_BYTES
from aotc.targets.rv32im.mover import MOVER
from aotc.targets.rv32im.requantize import EpilogueWriter, epilogue_of
from aotc.targets.rv32im.streams import open_streams

_MOST_SUMS = 6
_MOST_PRODUCTS = 64  # in a loop's body, which keeps it under 1 KB
_SUMS_AND_WEIGHTS = 12  # the registers that are left for them
_MOST_TAPS = 128


class BlockDepthwise(LinearMicroKernel):
    windows: RowList

    def __init__(self, job: Job, tile: LinearTile, windows: RowList) -> None:
        super().__init__(job, tile, windows)
        self.multiplier = windows.slide.multiplier
        geometry, self.epilogue = self.geometry, job.shared(epilogue_of)
        require(geometry.kernel_width < _SUMS_AND_WEIGHTS, "A row of the window fits the registers.")
        require(geometry.taps <= _MOST_TAPS, f"The window has at most {_MOST_TAPS} taps.")
        sums = min(_MOST_SUMS, _SUMS_AND_WEIGHTS - geometry.kernel_width, max(_MOST_PRODUCTS // geometry.taps, 1))
        widest = min(sums, 1 + (IMMEDIATES.stop - _MOST_SUMS * self.multiplier) // geometry.out_channels)
        self.block_width = _even_share(geometry.out_width, max(widest, 1))
        self.block_channels = max(n for n in (1, 2, 4) if geometry.channels % n == 0 and n * self.block_width <= sums)

    @cached_property
    def block_runs(self) -> list[tuple[range, int]]:
        """The pixels of the first block, and the count, of each run of blocks that meet the edges alike."""
        pixels = range(self.geometry.out_width)
        inside = self.windows.taps_inside
        blocks = (pixels[start : start + self.block_width] for start in pixels[:: self.block_width])
        runs = (list(run) for _, run in itertools.groupby(blocks, lambda block: list(map(inside, block))))
        return [(run[0], len(run)) for run in runs]

    def generate(self) -> Routine:
        return _Writer(self).write()

    def constants(self, filters: Array) -> Array:
        shifts, multipliers = self.epilogue.channel_constants(filters)
        words = np.column_stack([self.layer.folded_bias[filters], multipliers])
        return self.epilogue.with_header(np.column_stack([self.matrix[filters], shifts]), words, 0, self.filters)


def _even_share(total: int, most: int) -> int:
    """The size of the parts when there are as few as can be, and all but the last are alike."""
    parts = -(-total // most)
    return -(-total // parts)


class _Weight(NamedTuple):
    offset: int  # in the stream of bytes


class _Input(NamedTuple):
    row: int
    offset: int  # from the block's first column
    is_inside: bool


class _Product(NamedTuple):
    total: Register
    weight: _Weight
    value: _Input


class _Writer:
    def __init__(self, kernel: BlockDepthwise) -> None:
        self.kernel, self.geometry = kernel, kernel.geometry
        self.is_per_channel = kernel.epilogue.form.is_per_channel
        self.byte_step, self.word_step = self.geometry.taps + self.is_per_channel, kernel.epilogue.form.word_bytes
        summary = f"A row of a depthwise convolution, in blocks of {kernel.block_width} pixels."
        self.asm = Function(RV32IM, "aotc_depthwise_row", RowList.PARAMETERS, summary)
        self.header, self.rows, self.out, pixels = self.asm.arguments
        self.asm.release(pixels)
        self.bytes, self.words = open_streams(self.asm, self.header)

    def write(self) -> Routine:
        asm, kernel, geometry = self.asm, self.kernel, self.geometry
        self.offset = asm.constant("offset", -geometry.pad_left * geometry.channels)
        self.words_end = asm.take("words_end")
        asm.add_constant(self.words_end, self.words, geometry.channels * self.word_step)
        self.epilogue = EpilogueWriter(asm, kernel.epilogue.form, self.header)
        self.padding = asm.reuse(self.header, "padding")
        asm.set(self.padding, kernel.layer.input.type.zero_point)
        for block, count in kernel.block_runs:
            with asm.repeated(count):
                with asm.until(self.words, self.words_end, geometry.channels // kernel.block_channels):
                    self._channels_of_block(block)
                self._next_block(len(block))
        return asm.finish()

    def _next_block(self, pixels: int) -> None:
        asm, geometry = self.asm, self.geometry
        asm.advance(self.bytes, -geometry.channels * self.byte_step)
        asm.advance(self.words, -geometry.channels * self.word_step)
        asm.advance(self.offset, (pixels * geometry.stride_x - 1) * geometry.channels)
        asm.advance(self.out, (pixels - 1) * geometry.out_channels)

    def _channels_of_block(self, block: range) -> None:
        asm, channels, multiplier = self.asm, self.kernel.block_channels, self.kernel.multiplier
        sums = [
            [asm.load(f"sum{channel}{x}", at(self.words, channel * self.word_step)) for x in range(len(block))]
            for channel in range(channels)
        ]
        with asm.scope():
            _Accumulator(asm, self.bytes, self.rows, self.offset, self.padding).write(list(self._products(block, sums)))
        for channel, of_channel in enumerate(sums):
            shift = at(self.bytes, channel * self.byte_step + self.geometry.taps)
            with self.epilogue.channel(at(self.words, channel * self.word_step + 4), shift):
                for x, total in enumerate(of_channel):
                    self.epilogue.store(total, at(self.out, x * self.geometry.out_channels + channel * multiplier))
        asm.advance(self.bytes, channels * self.byte_step)
        asm.advance(self.words, channels * self.word_step)
        asm.advance(self.offset, channels)
        asm.advance(self.out, channels * multiplier)

    def _products(self, block: range, sums: Sequence[Sequence[Register]]) -> Iterator[_Product]:
        """In the order of their inputs, each of which is then done with as soon as it can be."""
        geometry, left = self.geometry, self.kernel.windows.columns(block[0])[0]
        taps = sorted(
            (column, i, tap) for i, x in enumerate(block) for tap, column in enumerate(self.kernel.windows.columns(x))
        )
        for row, channel in itertools.product(range(geometry.kernel_height), range(len(sums))):
            for column, pixel, tap in taps:
                weight = _Weight(channel * self.byte_step + row * geometry.kernel_width + tap)
                value = _Input(row, (column - left) * geometry.channels + channel, 0 <= column < geometry.width)
                yield _Product(sums[channel][pixel], weight, value)


class _Accumulator:
    """Keeps each factor in a register from its first product to its last."""

    def __init__(self, asm: Function, weights: Register, rows: Register, offset: Register, padding: Register) -> None:
        self.asm, self.weights, self.rows, self.offset, self.padding = asm, weights, rows, offset, padding
        self.pointer, self.row, self.pointer_offset = asm.take("row"), -1, 0
        self.held: dict[_Weight | _Input, Register] = {}

    def write(self, products: Sequence[_Product]) -> None:
        """The next product's loads go between a multiplication and its addition, where nothing waits for them."""
        asm, uses = self.asm, Counter(factor for each in products for factor in each[1:])
        product, factors = asm.take("product"), self._fetch(products[0])
        for current, following in itertools.zip_longest(products, products[1:]):
            asm("mul", product, *factors)
            for factor in current[1:]:
                uses[factor] -= 1
                if not uses[factor] and factor in self.held:
                    asm.release(self.held.pop(factor))
            if following:
                factors = self._fetch(following)
            asm("add", current.total, current.total, product)

    def _fetch(self, product: _Product) -> tuple[Register, Register]:
        _, weight, value = product
        starts_row = value.is_inside and value.row != self.row
        if starts_row:
            self.asm("lw", self.pointer, at(self.rows, value.row * ENTRY_BYTES))
        if weight not in self.held:
            self._load(weight, "weight", at(self.weights, weight.offset))
        if starts_row:
            self.asm("add", self.pointer, self.pointer, self.offset)
            self.row, self.pointer_offset = value.row, 0
        if value.is_inside and value not in self.held:
            if value.offset - self.pointer_offset not in IMMEDIATES:
                self.asm.advance(self.pointer, value.offset - self.pointer_offset)
                self.pointer_offset = value.offset
            self._load(value, "value", at(self.pointer, value.offset - self.pointer_offset))
        return self.held[weight], self.held.get(value, self.padding)

    def _load(self, factor: _Weight | _Input, role: str, address: Address) -> None:
        self.held[factor] = self.asm.take(role)
        self.asm("lb", self.held[factor], address)


TILES = [
    DepthwiseTile(isa=RV32IM, generator=BlockDepthwise, pixels=_MOST_SUMS, windows=(partial(RowList, mover=MOVER),))
]
