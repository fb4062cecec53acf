"""A depthwise convolution of a narrow image. A channel's constants stay in registers while it goes down a band.

The loop's body is a whole row, column by column, so that few sums are open at a time. Taps in the padding to the left
and the right add the same to every row: that goes into an origin of their pixel's own.
"""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache

from aotc.asm import Function, OutOfRegistersError, Register, Routine, at
from aotc.asm.rv32im import LOADS, RV32IM
from aotc.kernels.geometry import Geometry
from aotc.kernels.linear_tiles import WeightFormat
from aotc.kernels.windows import ENTRY_BYTES
from aotc.kernels.windows.band_list import BandList
from aotc.targets.rv32im.depthwise_channels import Record, fill_row, filled_words
from aotc.targets.rv32im.requantize import EpilogueWriter, Form
from aotc.targets.rv32im.streams import open_streams
from aotc.targets.rv32im.weights import extract_nibble

_STREAMS = 2

_Weights = Sequence[Sequence[Register]]  # [row][tap]


@dataclass(frozen=True)
class NarrowShape:
    geometry: Geometry
    padding: int
    weights: WeightFormat
    form: Form


@cache
def narrow_routine(shape: NarrowShape) -> Routine | None:
    """None if it is short of registers, even with the pointers to its constants in the frame."""
    for in_frame in range(_STREAMS + 1):
        with suppress(OutOfRegistersError):
            return _Writer(shape, in_frame).write()
    return None


class _Writer:
    def __init__(self, shape: NarrowShape, in_frame: int) -> None:
        self.shape, self.geometry, self.size = shape, shape.geometry, shape.form.out_bytes
        self.in_frame, self.record = in_frame, Record(shape.geometry.taps, shape.weights, shape.form)
        self.pixel_bytes = self.geometry.channels * self.size
        self.inside = [self.geometry.taps_inside(x) for x in range(self.geometry.out_width)]
        summary = f"Rows of {self.geometry.out_width} pixels of a depthwise convolution, one channel at a time."
        self.asm = Function(RV32IM, "aotc_depthwise_narrow", BandList.PARAMETERS, summary)

    def write(self) -> Routine:
        asm, (header, rows) = self.asm, self.asm.arguments
        streams = open_streams(asm, header)[::-1]
        row_words = filled_words(self.geometry, self.shape.form)
        self.epilogue = EpilogueWriter(asm, self.shape.form, header, fills=row_words > 0)
        asm.release(header)
        asm.spill(rows, *streams[: self.in_frame])
        self.epilogue.spill_half_steps()
        if self.epilogue.is_filled:
            with asm.scope(), self._each_row(asm.fetch("rows")) as out:
                fill_row(asm, self.epilogue.low, out, row_words)
            asm.release(self.epilogue.low)
        offset = asm.constant("offset", -self.pixel_bytes)  # of the channel, from the end of a pixel
        with asm.loop(self.geometry.channels) as top:
            self._channel(streams, offset)
            asm.advance(offset, self.size)
            asm("bnez", offset, top)
        return asm.finish()

    @contextmanager
    def _each_row(self, listed: Register) -> Iterator[Register]:
        """Gives the output row that `listed` points to."""
        asm, step = self.asm, ENTRY_BYTES * (1 + self.geometry.kernel_height)
        out = asm.load("out", at(listed))
        with asm.loop("rows") as top:
            yield out
            asm("lw", out, at(listed, step))
            asm.advance(listed, step)
            asm("bnez", out, top)

    def _channel(self, streams: Sequence[Register], offset: Register) -> None:
        asm, record = self.asm, self.record
        with asm.scope():
            fetched = [asm.fetch(each.role) for each in streams[: self.in_frame]]
            words, bytes_ = *fetched, *streams[self.in_frame :]
            weights = self._load_weights(bytes_)
            origins = self._origins(asm.load("origin", at(words)), weights)
            with self.epilogue.channel(at(words, 4), at(bytes_, record.byte_step - 1)):
                listed = asm.fetch("rows")
                asm.advance(words, record.word_step)
                asm.advance(bytes_, record.byte_step)
                asm.spill(*fetched)
                with self._each_row(listed) as out:
                    self._row(listed, out, offset, weights, origins)

    def _load_weights(self, bytes_: Register) -> _Weights:
        asm, stored, width = self.asm, self.shape.weights, self.geometry.kernel_width
        weights, are_nibbles = asm.take_many("weight", self.geometry.taps), stored is WeightFormat.NIBBLES
        with asm.scope():
            if stored is WeightFormat.OFFSET_BYTES:
                asm("lb", zero_point := asm.take("zero_point"), at(bytes_, self.record.weight_bytes))
            for tap, weight in enumerate(weights):
                asm("lb", weight, at(bytes_, tap >> are_nibbles))
            for tap, weight in enumerate(weights):
                if are_nibbles:
                    extract_nibble(asm, weight, weight, tap % 2 == 1)
                elif stored is WeightFormat.OFFSET_BYTES:
                    asm("sub", weight, weight, zero_point)
                if scale_bits := self.shape.form.scale_bits:
                    asm("slli", weight, weight, scale_bits)
        return [weights[start : start + width] for start in range(0, len(weights), width)]

    def _origins(self, origin: Register, weights: _Weights) -> list[Register]:
        """For each pixel, less its products of the padding."""
        asm, taps = self.asm, range(self.geometry.kernel_width if self.shape.padding else 0)
        outside = [tuple(tap for tap in taps if tap not in each.values()) for each in self.inside]
        edges = {each: asm.take("edge_origin") for each in dict.fromkeys(outside) if each}
        with asm.scope():
            padding = asm.constant("padding", -self.shape.padding) if edges else origin
            for padded, edge in edges.items():
                total, *others = (row[tap] for row in weights for tap in padded)
                for weight in others:
                    asm("add", edge, total, weight)
                    total = edge
                asm("mul", edge, total, padding)
                asm("add", edge, edge, origin)
        if all(outside):
            asm.release(origin)
        return [edges.get(each, origin) for each in outside]

    def _row(
        self, listed: Register, out: Register, offset: Register, weights: _Weights, origins: list[Register]
    ) -> None:
        """An input is loaded between the last multiplication of the one before and its addition."""
        asm, value, sums = self.asm, self.asm.take("value"), dict[int, Register]()
        rows = [asm.load(f"row{y}", at(listed, (1 + y) * ENTRY_BYTES)) for y in range(len(weights))]
        inputs = list(itertools.product(sorted(set().union(*self.inside)), range(len(rows))))

        def load(column: int, y: int) -> None:
            asm(LOADS[self.size], value, at(rows[y], (column + 1) * self.pixel_bytes))

        for y, row in enumerate(rows):
            asm("add", row, row, offset)
            if y == 0:
                load(*inputs[0])
        for (column, y), following in itertools.zip_longest(inputs, inputs[1:]):
            pixels, product = [x for x, taps in enumerate(self.inside) if column in taps], asm.take("product")
            for x in reversed(pixels):
                if opens := x not in sums:
                    sums[x] = asm.take(f"sum{x}")
                asm("mul", sums[x] if opens else product, value, weights[y][self.inside[x][column]])
                if following and x == pixels[0]:
                    load(*following)
                if not opens:
                    asm("add", sums[x], sums[x], product)
            asm.release(product)
            if (column, y) == inputs[0]:  # which has no addition for the load to hide behind
                asm("add", out, out, offset)
            for x in (x for x in pixels if y == len(rows) - 1 and column == max(self.inside[x])):
                self.epilogue.store(sums[x], at(out, (x + 1) * self.pixel_bytes), origins[x])
                asm.release(sums.pop(x))
