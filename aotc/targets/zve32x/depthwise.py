"""A depthwise convolution with a lane for each channel. A block of channels goes along the row with its constants."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial

from aotc.asm import Function, Register, Routine, at
from aotc.asm.rv32im import ZERO
from aotc.asm.zve32x import ZVE32X, Vectors
from aotc.ir import Array
from aotc.kernels.code import load_fields
from aotc.kernels.contract import Job, require
from aotc.kernels.depthwise.tiles import DepthwiseTile
from aotc.kernels.linear_tiles import LinearMicroKernel, LinearTile
from aotc.kernels.windows import RowList
from aotc.kernels.windows.row_list import ENTRY_BYTES, Span
from aotc.targets.rv32im.streams import Header, open_streams
from aotc.targets.zve32x.mover import MOVER
from aotc.targets.zve32x.requantize import EpilogueWriter, Form, epilogue_of, load_words
from aotc.targets.zve32x.weights import ACTIVATIONS, WEIGHTS, Factors, WeightReader, stored_weights

_MOST_HELD_TAPS = 9  # whose weights stay in registers
_RUNS_AT_ONCE = 3  # between changes of the element width
_MOST_TAPS = 128
_ANY = 0  # for the pixels of the span that is clear of the edges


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

    @property
    def taps(self) -> int:
        return self.kernel_height * len(self.spans[0].inside)

    @property
    def holds_weights(self) -> bool:
        """Sixteen lanes of halfwords leave no room for each channel's own multiplier and shift."""
        has_room = self.lanes * self.factors.bits <= 128 or not self.form.is_per_channel
        return self.taps <= _MOST_HELD_TAPS and has_room and not self.is_one_pixel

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
        self.shape = _Shape(tile.channels, Factors.of(self, 4), self.epilogue.form, *window, slide.multiplier)

    def generate(self) -> Routine:
        return _routine(self.shape)

    def counts(self, pixels: int) -> dict[str, float]:
        return {"blocks": -(-self.filters // self.tile.channels), "clear": self.clear}

    def constants(self, filters: Array) -> Array:
        return self.epilogue.pack(filters, self.tile.channels, stored_weights(self), self.layer.folded_bias, self.clear)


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
        (channels,) = load_fields(asm, self.header, Header, "filters")
        self.bytes, self.words = open_streams(asm, self.header)
        self.epilogue = EpilogueWriter(self.vectors, shape.form, self.header)
        self.padding = asm.constant("padding", shape.padding) if shape.padding else ZERO
        if shape.multiplier > 1:
            self.channel_step = asm.constant("channel_step", shape.multiplier * size)
        steps = ("tap_step", shape.dilation), ("pixel_step", shape.stride), ("out_step", shape.multiplier)
        self.tap_step, self.pixel_step, self.out_step = (self._scaled(role, channels, n * size) for role, n in steps)
        left, first_offset = asm.take("left"), asm.constant("first_offset", -shape.pad_left * size)
        asm.move(left, channels)
        asm("mul", first_offset, first_offset, channels)
        with asm.until(left, ZERO, "blocks"):
            self.count = self.vectors.take_block(left)
            with asm.scope():
                self._block(first_offset)
            self.vectors.skip(self.count, size, first_offset)
            asm("add", self.row_out, self.row_out, self._scaled("block_bytes", self.count, shape.multiplier * size))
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
        self.offset, self.out = asm.take("offset"), asm.take("out")
        asm.move(self.offset, first_offset)
        asm.move(self.out, self.row_out)
        for inside, pixels in shape.spans:
            with asm.scope():
                clear = None if pixels else asm.load("pixels", at(self.header, Header.offset_of("length")))
                with asm.counted(clear, "clear") if clear else asm.repeated(pixels):
                    self._pixel(inside)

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

    def _pixel(self, inside: Sequence[bool]) -> None:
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
        asm("add", self.offset, self.offset, self.pixel_step)
        asm("add", self.out, self.out, self.out_step)

    def _sum_in_words(self, inside: Sequence[bool], pointer: Register) -> None:
        for tap in range(self.shape.taps):
            self._multiply_tap(tap, inside, pointer, self.sums, starts=False)

    def _sum_in_runs(self, inside: Sequence[bool], pointer: Register) -> None:
        run, taps = self.shape.factors.run, range(self.shape.taps)
        shorts = self.vectors.groups("run", _RUNS_AT_ONCE, 16)
        total = self.bias if self.shape.holds_bias else self.sums
        for start in taps[:: run * _RUNS_AT_ONCE]:
            batch = taps[start : start + run * _RUNS_AT_ONCE]
            for tap in batch:
                self._multiply_tap(tap, inside, pointer, shorts[(tap - start) // run], starts=tap % run == 0)
            self.vectors.elements(16)
            for short in shorts[: -(-len(batch) // run)]:
                self.asm("vwadd.wv", self.sums, total, short)
                total = self.sums

    def _multiply_tap(self, tap: int, inside: Sequence[bool], pointer: Register, total: Register, starts: bool) -> None:
        asm, shape, bits = self.asm, self.shape, self.shape.factors.bits
        row, column = divmod(tap, len(inside))
        with asm.scope():
            if tap == 0:
                asm("lw", pointer, at(self.rows))
            self.vectors.elements(bits)
            weights = self.weights[tap] if shape.holds_weights else self.vectors.group("weights", bits)
            if not shape.holds_weights:
                self.reader.load(weights, self.next_weights, tap, shape.taps)
            asm("add", pointer, pointer, self.tap_step if column else self.offset)
            kind, operand = ("vv", self.vectors.group("values", bits)) if inside[column] else ("vx", self.padding)
            if inside[column]:
                self.vectors.load_as(bits, operand, pointer, 8 * self.size)
            if column + 1 == len(inside) and row + 1 < shape.kernel_height:
                asm("lw", pointer, at(self.rows, (row + 1) * ENTRY_BYTES))
            if starts:
                asm(f"vwmul.{kind}", total, weights, operand)
            else:
                asm(f"vwmacc.{kind}", total, operand, weights)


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
