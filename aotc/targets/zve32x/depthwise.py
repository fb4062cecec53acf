"""A depthwise convolution with a lane for each channel. A block of channels goes along the row with its constants."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from aotc.asm import Function, Register, Routine, at
from aotc.asm.rv32im import ZERO
from aotc.asm.zve32x import ZVE32X, Vectors
from aotc.ir import Array
from aotc.kernels.code import load_fields
from aotc.kernels.contract import Job, require
from aotc.kernels.depthwise.tiles import DepthwiseTile
from aotc.kernels.linear_tiles import LinearMicroKernel, LinearTile
from aotc.kernels.windows import ENTRY_BYTES, RowList
from aotc.kernels.windows.row_list import Span
from aotc.targets.rv32im.streams import Header, open_streams
from aotc.targets.zve32x.mover import MOVER
from aotc.targets.zve32x.requantize import EpilogueWriter, Form, epilogue_of, load_words
from aotc.targets.zve32x.weights import ACTIVATIONS, WEIGHTS, Factors, WeightReader, stored_weights

_MOST_HELD_TAPS = 9  # whose weights stay in registers
_MOST_HELD_ROWS = 3  # whose pointers do
_SPARE_RUNS = 4  # groups for the short sums between changes of the element width
_MOST_TAPS = 128
_ANY = 0  # for the pixels of the span that is clear of the edges


class _Abreast(NamedTuple):
    """Pixels of few channels fill the lanes together where they are clear of the edges."""

    channels: int
    first: int  # pixels, so that the others are whole groups


@dataclass(frozen=True)
class _Shape:
    """The channels and the pixels clear of the edges are in the header, so layers of many sizes share code."""

    lanes: int
    factors: Factors
    form: Form
    kernel_height: int
    spans: tuple[Span, ...]
    stride: int
    dilation: int
    pad_left: int
    padding: int
    multiplier: int
    abreast: _Abreast | None

    @property
    def taps(self) -> int:
        return self.kernel_height * len(self.spans[0].inside)

    @property
    def holds_weights(self) -> bool:
        """Sixteen lanes of halfwords leave no room for each channel's own multiplier and shift."""
        has_room = self.lanes * self.factors.bits <= 128 or not self.form.is_per_channel
        return self.taps <= _MOST_HELD_TAPS and has_room and not self.is_one_pixel

    @property
    def holds_rows(self) -> bool:
        return self.holds_weights and self.kernel_height <= _MOST_HELD_ROWS

    @property
    def next_column(self) -> int:
        """The column of a window at which the next one starts, or 0 if there is none."""
        column, rest = divmod(self.stride, self.dilation)
        return 0 if rest or self.abreast or column >= len(self.spans[0].inside) else column

    @property
    def holds_bias(self) -> bool:
        """Widened weights need its registers."""
        return bool(self.factors.run) and not self.form.fraction_bits

    @property
    def is_one_pixel(self) -> bool:
        return [span.pixels for span in self.spans] == [1]


class VectorDepthwise(LinearMicroKernel):
    def __init__(self, job: Job, tile: LinearTile, windows: RowList) -> None:
        super().__init__(job, tile, windows)
        g, slide = self.geometry, windows.slide
        require(g.taps <= _MOST_TAPS, f"The window has at most {_MOST_TAPS} taps.")
        self.epilogue = job.shared(epilogue_of)
        self.clear = sum(span.pixels for span in windows.spans if all(span.inside))
        spans = tuple(
            Span(each.inside, _ANY) if all(each.inside) and each.pixels > 1 else each for each in windows.spans
        )
        padding = slide.padding if g.pad_left or g.pad_right else 0
        window = g.kernel_height, spans, g.stride_x, g.dilation_x, g.pad_left, padding
        is_flat = g.stride_x == slide.multiplier == slide.dtype.size == 1
        self.abreast = max(1, min(tile.channels // self.filters, self.clear)) if is_flat else 1
        abreast = _Abreast(self.filters, (self.clear - 1) % self.abreast + 1) if self.abreast > 1 else None
        self.shape = _Shape(tile.channels, Factors.of(self, 4), self.epilogue.form, *window, slide.multiplier, abreast)

    def generate(self) -> Routine:
        return _routine(self.shape)

    def counts(self, pixels: int) -> dict[str, float]:
        return {"blocks": -(-self.filters // self.tile.channels), "clear": -(-self.clear // self.abreast)}

    def constants(self, filters: Array) -> Array:
        lanes, bias = np.tile(filters, self.abreast), self.layer.folded_bias
        return self.epilogue.pack(lanes, self.tile.channels, stored_weights(self), bias, self.clear)


@cache
def _routine(shape: _Shape) -> Routine:
    return _Writer(shape).write()


class _Writer:
    def __init__(self, shape: _Shape) -> None:
        summary = f"A row of a depthwise convolution, {shape.lanes} channels at a time."
        self.shape, self.asm = shape, Function(ZVE32X, "aotc_vector_depthwise_row", RowList.PARAMETERS, summary)
        self.vectors, self.size = Vectors(self.asm, shape.lanes), shape.factors.input_bytes
        self.header, self.rows, self.row_out, pixels = self.asm.arguments
        self.asm.release(pixels)

    def write(self) -> Routine:
        asm, shape, size = self.asm, self.shape, self.size
        out_bytes = shape.multiplier * size
        (left,) = load_fields(asm, self.header, Header, "filters")
        channels = asm.take("channels")
        if shape.abreast:
            asm.set(channels, shape.abreast.channels)
        else:
            asm.move(channels, left)
        self.bytes, self.words = open_streams(asm, self.header)
        self.epilogue = EpilogueWriter(self.vectors, shape.form, self.header)
        self.padding = asm.constant("padding", shape.padding) if shape.padding else ZERO
        if shape.multiplier > 1:
            self.channel_step = asm.constant("channel_step", out_bytes)
        steps = ("tap_step", shape.dilation * size), ("pixel_step", shape.stride * size), ("out_step", out_bytes)
        self.tap_step, self.pixel_step, self.out_step = (self._scaled(role, channels, n) for role, n in steps)
        first_offset = asm.constant("first_offset", -shape.pad_left * size)
        asm("mul", first_offset, first_offset, channels)
        with asm.until(left, ZERO, "blocks"):
            self.count = self.vectors.take_block(left)
            with asm.scope():
                self._block(first_offset)
            self.vectors.skip(self.count, size, first_offset)
            asm("add", self.row_out, self.row_out, self._scaled("block_bytes", self.count, out_bytes))
        return asm.finish()

    def _scaled(self, role: str, value: Register, factor: int) -> Register:
        """Only to be read: it may be the same register."""
        if factor == 1:
            return value
        product = self.asm.constant(role, factor)
        self.asm("mul", product, product, value)
        return product

    def _block(self, first_offset: Register) -> None:
        asm, shape = self.asm, self.shape
        self.sums = self.vectors.group("sums", 32)
        if shape.holds_bias:
            self.bias = load_words(self.vectors, "bias", self.words, self.count)
        else:
            asm.move(bias := asm.take("bias"), self.words)
            self.vectors.skip(self.count, 4, self.words)
            self.bias = bias
        self.multipliers = self.epilogue.load_multipliers(self.words, self.count)
        self._load_weights()
        self.shifts = self.epilogue.load_shifts(self.bytes, self.count)
        self.out = asm.take("out")
        asm.move(self.out, self.row_out)
        if shape.holds_rows:
            self.starts = [asm.load(f"row{i}", at(self.rows, i * ENTRY_BYTES)) for i in range(shape.kernel_height)]
            for start in self.starts:
                asm("add", start, start, first_offset)
        else:
            self.starts = [asm.take("offset")]
            asm.move(self.starts[0], first_offset)
        for inside, pixels in shape.spans:
            with asm.scope():
                if pixels == _ANY:
                    self._clear(inside)
                else:
                    self._edge(inside, pixels)

    def _edge(self, inside: Sequence[bool], pixels: int) -> None:
        if self.shape.abreast:
            self.vectors.set_length(ZERO, self.out_step, self.shape.factors.bits)
        with self.asm.repeated(pixels):
            self._pixel(inside, self.pixel_step, self.out_step)

    def _clear(self, inside: Sequence[bool]) -> None:
        asm, abreast = self.asm, self.shape.abreast
        end = asm.load("end", at(self.header, Header.offset_of("length")))
        asm("mul", end, end, self.out_step)
        asm("add", end, end, self.out)
        step = asm.constant("step", abreast.first * abreast.channels) if abreast else None
        with asm.until(self.out, end, "clear"):
            if step:
                self.vectors.set_length(ZERO, step, self.shape.factors.bits)
            self._pixel(inside, step or self.pixel_step, step or self.out_step)
            if step:
                asm.move(step, self.count)

    def _load_weights(self) -> None:
        """Or notes where they are, if they are too many to hold."""
        asm, shape = self.asm, self.shape
        if shape.holds_weights:
            self.weights = self.vectors.groups("weights", shape.taps, shape.factors.bits)
            with asm.scope():
                reader = WeightReader(self.vectors, shape.factors, self.bytes, self.count)
                for tap, weights in enumerate(self.weights):
                    reader.load(weights, self.bytes, tap, shape.taps)
            return
        self.reader = WeightReader(self.vectors, shape.factors, self.bytes, self.count)
        self.first_weights = asm.take("first_weights")
        asm.move(self.first_weights, self.bytes)
        with asm.scope():
            nbytes = self._scaled("weight_bytes", self.count, shape.factors.stored_rows(shape.taps))
            asm("add", self.bytes, self.bytes, nbytes)

    def _pixel(self, inside: Sequence[bool], step: Register, out_step: Register) -> None:
        asm, shape = self.asm, self.shape
        with asm.scope():
            if not shape.holds_weights:
                self.next_weights = self.first_weights
                if not shape.is_one_pixel:
                    self.next_weights = asm.take("next_weights")
                    asm.move(self.next_weights, self.first_weights)
            if not shape.holds_bias:
                self.epilogue.start([self.sums], self.bias)
            (self._sum_in_runs if shape.factors.run else self._sum_in_words)(inside, asm.take("pointer"))
        self.epilogue.complete([self.sums], self.bias)
        self.epilogue.multiply([self.sums], self.multipliers)
        self.epilogue.narrow([self.sums], self.shifts)
        if shape.multiplier > 1:
            asm(f"vsse{shape.form.bits}.v", self.sums, at(self.out), self.channel_step)
        else:
            asm(f"vse{shape.form.bits}.v", self.sums, at(self.out))
        for start in () if shape.holds_rows and shape.next_column else self.starts:
            asm("add", start, start, step)
        asm("add", self.out, self.out, out_step)

    def _sum_in_words(self, inside: Sequence[bool], pointer: Register) -> None:
        for tap in range(self.shape.taps):
            self._multiply_tap(tap, inside, pointer, self.sums, starts=False)

    def _sum_in_runs(self, inside: Sequence[bool], pointer: Register) -> None:
        run, taps = self.shape.factors.run, range(self.shape.taps)
        shorts = spares = self.vectors.groups("run", _SPARE_RUNS, 16)
        total = self.sums
        if self.shape.holds_bias:  # the sums are still free, and a widening source may be their upper half
            shorts, total = [self.vectors.upper_half(self.sums), *spares], self.bias
        while taps:
            batch, taps = taps[: run * len(shorts)], taps[run * len(shorts) :]
            for tap in batch:
                self._multiply_tap(tap, inside, pointer, shorts[(tap - batch[0]) // run], starts=tap % run == 0)
            self.vectors.elements(16)
            for short in shorts[: -(-len(batch) // run)]:
                self.asm("vwadd.wv", self.sums, total, short)
                total = self.sums
            shorts = spares

    def _multiply_tap(self, tap: int, inside: Sequence[bool], pointer: Register, total: Register, starts: bool) -> None:
        asm, shape, bits = self.asm, self.shape, self.shape.factors.bits
        row, column = divmod(tap, len(inside))
        with asm.scope():
            if tap == 0 and not shape.holds_rows:
                asm("lw", pointer, at(self.rows))
            self.vectors.elements(bits)
            weights = self.weights[tap] if shape.holds_weights else self.vectors.group("weights", bits)
            if not shape.holds_weights:
                self.reader.load(weights, self.next_weights, tap, shape.taps)
            address = self._address(row, column, pointer)
            kind, operand = ("vv", self.vectors.group("values", bits)) if inside[column] else ("vx", self.padding)
            if inside[column]:
                self.vectors.load_as(bits, operand, address, 8 * self.size)
            if column + 1 == len(inside) and row + 1 < shape.kernel_height and not shape.holds_rows:
                asm("lw", pointer, at(self.rows, (row + 1) * ENTRY_BYTES))
            if starts:
                asm(f"vwmul.{kind}", total, weights, operand)
            else:
                asm(f"vwmacc.{kind}", total, operand, weights)

    def _address(self, row: int, column: int, pointer: Register) -> Register:
        """Of each tap in turn. A row's own pointer goes along as far as the start of the next window."""
        if not self.shape.holds_rows:
            self.asm("add", pointer, pointer, self.tap_step if column else self.starts[0])
            return pointer
        before, now = (self.starts[row] if each <= self.shape.next_column else pointer for each in (column - 1, column))
        if column:
            self.asm("add", now, before, self.tap_step)
        return now


TILES = [
    DepthwiseTile(
        isa=ZVE32X,
        generator=VectorDepthwise,
        channels=lanes,
        activations=ACTIVATIONS,
        weights=WEIGHTS,
        windows=(partial(RowList, mover=MOVER),),
    )
    for lanes in (16, 8)
]
