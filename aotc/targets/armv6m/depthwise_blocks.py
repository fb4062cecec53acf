"""A depthwise convolution over blocks of pixels, in which each input is loaded once for all the windows it is in.

A *strip* is up to three neighbouring taps, whose weights are one word. It meets all the block's pixels while their sums
wait in the high registers. The frame has pointers to the outputs and to some of the inputs, and the others are a step
on from those. The code knows neither the channels nor the width, so layers share it.
"""

from functools import cache, partial
from typing import NamedTuple

import numpy as np

from aotc.asm import Address, Function, Register, Routine, at
from aotc.asm.armv6m import ARMV6M, HIGH, far_branch, load_next
from aotc.asm.instruction_set import WORD
from aotc.ir import Array
from aotc.kernels.contract import Job, require
from aotc.kernels.depthwise.tiles import DepthwiseTile
from aotc.kernels.linear_tiles import LinearMicroKernel, LinearTile, WeightFormat
from aotc.kernels.packing import as_bytes, even_share, joined, pad_to_multiple
from aotc.kernels.windows import RowBlocks, RowList, Windows
from aotc.targets.armv6m.frames import add_slot, clear, copy_to_slots, header_words, words_for
from aotc.targets.armv6m.mover import MOVER
from aotc.targets.armv6m.requantize import EPILOGUES, EpilogueFactory, Form, finish, hold_record

_MOST_PIXELS = 6
_STRIP = 3  # taps
_MOST_STRIPS = 6  # which keeps the loop near 1 KB
# Where a strip's weights lie in their word. Bytes are where they take the fewest instructions.
_FIELDS = {WeightFormat.BYTES: (8, (0, 24, 8)), WeightFormat.OFFSET_BYTES: (9, (23, 0, 9))}


class _Block(NamedTuple):
    pixels: int
    kernel: tuple[int, int]
    stride: int
    weights: WeightFormat
    form: Form

    @property
    def columns(self) -> int:
        return (self.pixels - 1) * self.stride + self.kernel[1]

    @property
    def strips(self) -> list[tuple[int, range]]:
        """The row and the taps of each."""
        taps = range(self.kernel[1])
        return [(row, taps[first : first + _STRIP]) for row in range(self.kernel[0]) for first in taps[::_STRIP]]


class _Blocks(LinearMicroKernel):
    """Channels go from the last to the first."""

    def __init__(self, job: Job, tile: LinearTile, windows: Windows, epilogue: EpilogueFactory) -> None:
        super().__init__(job, tile, windows)
        require(self.stairs.fits_int32, "The sums fit a word.")
        require(windows.slide.multiplier == 1, "Each channel has one filter.")
        self.epilogue = job.shared(epilogue)
        self.extra_flash_bytes = self.epilogue.extra_bytes
        self.header = {"step": self.geometry.channels} | self.epilogue.header

    def fit(self, pixels: int, kernel: tuple[int, int], stride: int) -> None:
        self.block = _Block(pixels, kernel, stride, self.weight_format, self.epilogue.form)
        require(kernel[1] > stride, "Neighbouring windows overlap.")
        require(len(self.block.strips) <= _MOST_STRIPS, "The window is small.")

    def stream(self) -> Array:
        bits, places = _FIELDS[self.weight_format]
        rows = pad_to_multiple(self.matrix.reshape(self.filters, *self.block.kernel).astype(np.int64), _STRIP, axis=2)
        strips = (rows.reshape(self.filters, -1, _STRIP) % (1 << bits) << np.array(places)).sum(axis=2)
        return as_bytes(np.column_stack([strips, self.epilogue.records(self.layer.folded_bias)])[::-1], np.int32)


class BlockDepthwise(_Blocks):
    """Along a row, whose last block may overlap the one before. A pixel of padding follows the header."""

    windows: RowList

    def __init__(self, job: Job, tile: LinearTile, windows: RowList, epilogue: EpilogueFactory) -> None:
        super().__init__(job, tile, windows, epilogue)
        g = self.geometry
        require(g.out_width >= _MOST_PIXELS // 2 and g.dilation_x == 1, "The rows have several pixels, side by side.")
        self.edges = g.pad_left, max(g.columns(g.out_width - 1).stop - g.width, 0)
        require(max(self.edges) <= 1, "The padding is at most one pixel wide.")
        self.fit(even_share(g.out_width, _MOST_PIXELS), (g.kernel_height, g.kernel_width), g.stride_x)
        self.padding = np.full(WORD * words_for(g.channels) * any(self.edges), windows.slide.padding, np.int8)
        self.header |= {"last_x": g.out_width - self.block.pixels, "padding_bytes": self.padding.size}

    def generate(self) -> Routine:
        return _row(self.block, self.edges, tuple(self.header))

    def counts(self, pixels: int) -> dict[str, float]:
        return {"blocks": -(-pixels // self.block.pixels), "channels": self.geometry.channels}

    def constants(self, filters: Array) -> Array:
        return joined(header_words(self.header), self.padding, self.stream())


class ColumnDepthwise(_Blocks):
    """Down an image of width 1, whose rows the code takes for the columns of one row."""

    def __init__(self, job: Job, tile: LinearTile, windows: RowBlocks, epilogue: EpilogueFactory) -> None:
        super().__init__(job, tile, windows, epilogue)
        self.fit(windows.block_rows, (1, self.geometry.kernel_height), self.geometry.stride_y)

    def generate(self) -> Routine:
        return _column(self.block, tuple(self.header))

    def counts(self, pixels: int) -> dict[str, float]:
        return {"channels": self.geometry.channels}

    def constants(self, filters: Array) -> Array:
        return joined(header_words(self.header), self.stream())


@cache
def _column(block: _Block, slots: tuple[str, ...]) -> Routine:
    summary = f"{block.pixels} rows of a depthwise convolution of width 1."
    asm = Function(ARMV6M, "aotc_depthwise_column", RowBlocks.PARAMETERS, summary)
    constants, rows = asm.arguments
    copy_to_slots(asm, constants, slots)
    copy_to_slots(asm, rows, [*(f"out{i}" for i in range(block.pixels)), *(f"in0_{i}" for i in range(block.columns))])
    asm.spill(constants)
    asm.release(rows)
    _each_channel(asm, block, set(range(block.columns)))
    return asm.finish()


@cache
def _row(block: _Block, edges: tuple[int, int], slots: tuple[str, ...]) -> Routine:
    summary = f"A row of a depthwise convolution, in blocks of {block.pixels} pixels."
    asm = Function(ARMV6M, "aotc_depthwise_row", RowList.PARAMETERS, summary)
    constants, rows, out, pixels = asm.arguments
    asm.release(pixels)
    asm.spill(rows, out)
    copy_to_slots(asm, constants, slots)
    asm.store(constants, asm.slot("padding"))
    add_slot(asm, constants, "padding_bytes")
    asm.spill(constants)
    clear(asm, "x")
    listed = {taps.start for _, taps in block.strips} | set([1] * edges[0]) | set([block.columns - 1] * edges[1])
    with asm.loop("blocks") as top:
        with asm.scope():
            _list_block(asm, block, edges, sorted(listed))
        _each_channel(asm, block, listed)
        x, last = asm.fetch("x"), asm.fetch("last_x")
        asm("cmp", x, last)
        with asm.skipped_if("beq", taken=0):
            asm("adds", x, block.pixels)
            asm("cmp", x, last)
            with asm.skipped_if("bls", taken=1):
                asm.move(x, last)
            asm.save(x)
            asm("b", top)
    return asm.finish()


def _list_block(asm: Function, block: _Block, edges: tuple[int, int], columns: list[int]) -> None:
    x, step, offset, pointer = asm.fetch("x"), asm.fetch("step"), asm.take("offset"), asm.fetch("out", "pointer")
    asm.move(offset, x)
    asm("muls", offset, step)
    for pixel in range(block.pixels):
        asm("adds", pointer, pointer, step if pixel else offset)
        asm.store(pointer, asm.slot(f"out{pixel}"))
    spare = asm.take("spare")
    if block.stride > 1:
        asm.set(spare, block.stride)
        asm("muls", offset, spare)
    if edges[0]:
        asm("subs", offset, offset, step)
    rows = asm.fetch("rows")
    for row in range(block.kernel[0]):
        load_next(asm, rows, pointer)
        for before, column in zip([0, *columns], columns, strict=False):
            if column - before > 1:
                asm.set(spare, column - before)
                asm("muls", spare, step)
            asm("adds", pointer, pointer, (offset, step, spare)[min(column - before, 2)])
            asm.store(pointer, asm.slot(f"in{row}_{column}"))
    for edge, column in zip(edges, (0, block.columns - 1), strict=True):
        if edge:
            asm("cmp", x, asm.fetch("last_x") if column else 0)
            with asm.skipped_if("bne", taken=0.5):
                asm("ldr", pointer, asm.slot("padding"))
                for row in range(block.kernel[0]):
                    asm.store(pointer, asm.slot(f"in{row}_{column}"))


def _each_channel(asm: Function, block: _Block, listed: set[int]) -> None:
    """The slot `constants` has the stream's start. `listed` are the columns that have pointers."""
    with asm.scope():
        asm.spill(asm.fetch("constants", "stream"))
        asm("subs", channel := asm.fetch("step", "channel"), 1)
        with asm.loop("channels") as top:
            sums = asm.take_many("sum", block.pixels, HIGH)
            with asm.scope():
                step = asm.fetch("step") if len(listed) < block.columns else None
                for index in range(len(block.strips)):
                    _multiply_strip(asm, block, index, sums, listed, channel, step)
            _finish(asm, block, sums, channel)
            asm("subs", channel, 1)
            far_branch(asm, "pl", top)


def _multiply_strip(
    asm: Function,
    block: _Block,
    index: int,
    sums: list[Register],
    listed: set[int],
    channel: Register,
    step: Register | None,
) -> None:
    """A product takes the register of a factor that is done with, if there is one."""
    row, taps = block.strips[index]
    products = sorted((pixel * block.stride + tap, pixel, tap) for pixel in range(block.pixels) for tap in taps)
    with asm.scope():
        weights = _load_weights(asm, block.weights, index, len(taps))
        pointer, value, spare = map(asm.take, ("pointer", "value", "product"))
        reached = -1
        for position, (column, pixel, tap) in enumerate(products):
            if column != reached:
                if column in listed:
                    asm("ldr", pointer, asm.slot(f"in{row}_{column}"))
                else:
                    assert step
                    asm.emit([("adds", pointer, pointer, step)] * (column - reached))
                asm("ldrsb", value, at(pointer, channel))
                reached = column
            weight, later = weights[tap - taps.start], products[position + 1 :]
            if all(each[0] != column for each in later):
                asm("muls", product := value, weight)
            elif all(each[2] != tap for each in later):
                asm("muls", product := weight, value)
            else:
                asm("movs", product := spare, weight)
                asm("muls", product, value)
            asm("add" if index or tap else "mov", sums[pixel], product)


def _load_weights(asm: Function, weight_format: WeightFormat, strip: int, count: int) -> list[Register]:
    bits, places = _FIELDS[weight_format]
    word = asm.fetch("stream", "weight")
    asm("ldr", word, at(word, WORD * strip))
    weights = [*asm.take_many("weight", count - 1), word]
    for weight, place in zip(weights, places, strict=False):
        if (bits, place) == (8, 0):
            asm("sxtb", weight, word)
        elif place + bits == 32:
            asm("asrs", weight, word, place)
        else:
            asm("lsls", weight, word, 32 - bits - place)
            asm("asrs", weight, weight, 32 - bits)
    return weights


def _finish(asm: Function, block: _Block, sums: list[Register], channel: Register) -> None:
    """The last pixel goes first."""
    with asm.scope():
        stream, bias = asm.fetch("stream"), asm.take("bias")
        asm.advance(stream, WORD * len(block.strips))
        load_next(asm, stream, bias)
        for total in sums:
            asm("add", total, bias)
        asm.release(bias)
        record = hold_record(asm, block.form, stream)
        asm.spill(stream)
        x = asm.take("sum")
        for pixel, total in reversed(list(enumerate(sums))):
            asm.move(x, total)
            finish(asm, block.form, x, partial(_output, asm, pixel, channel), record)


def _output(asm: Function, pixel: int, channel: Register) -> Address:
    return at(asm.fetch(f"out{pixel}"), channel)


TILES = [
    DepthwiseTile(
        isa=ARMV6M,
        generator=partial(generator, epilogue=epilogue),
        pixels=_MOST_PIXELS,
        weights=tuple(_FIELDS),
        windows=(windows,),
    )
    for generator, windows in ((BlockDepthwise, partial(RowList, mover=MOVER)), (ColumnDepthwise, RowBlocks))
    for epilogue in EPILOGUES
]
