"""A depthwise convolution with a lane for each channel. A block of channels goes along the row with its constants."""

import itertools
import math
from collections.abc import Sequence
from functools import cached_property, partial

from aotc.ir import Array
from aotc.kernels.code import Definition
from aotc.kernels.contract import Job, require
from aotc.kernels.streamed.base import POINTER_BYTES, TileParams, longest_short_run
from aotc.kernels.streamed.depthwise import MICRO_PARAMETERS, StreamedDepthwise
from aotc.targets.assembly import Register
from aotc.targets.riscv import ZERO, at
from aotc.targets.zve32x.moving import VectorMover
from aotc.targets.zve32x.requantize import EpilogueWriter, epilogue_of, load_words
from aotc.targets.zve32x.vectors import VectorRoutine, group_size, lanes_at

_MOST_HELD_TAPS = 9  # whose weights stay in registers
_RUNS_AT_ONCE = 3  # between changes of the element width
_MOST_TAPS = 128


class VectorDepthwise(StreamedDepthwise):
    mover = VectorMover()

    def __init__(self, job: Job, lanes: int) -> None:
        super().__init__(job)
        require(self.geometry.taps <= _MOST_TAPS, f"The window has at most {_MOST_TAPS} taps.")
        self.lanes, self.epilogue = lanes, job.shared(epilogue_of)
        self.run = longest_short_run(self.layer.matrix, 4)
        self.holds_weights = self.geometry.taps <= _MOST_HELD_TAPS and self.geometry.out_width > 1

    @cached_property
    def spans(self) -> list[tuple[tuple[bool, ...], int]]:
        """Which taps in a row of the window are inside, and for how many pixels, from the left."""
        patterns = map(self.taps_inside, range(self.geometry.out_width))
        return [(inside, len(list(pixels))) for inside, pixels in itertools.groupby(patterns)]

    def row_cycles(self) -> float:
        geometry, runs = self.geometry, math.ceil(self.geometry.taps / self.run)
        halves, words = group_size(self.lanes, 16), group_size(self.lanes, 32)
        per_pixel = 2 * geometry.kernel_height + geometry.taps * (2 + halves) + runs * (words + 0.7) + 8
        per_pixel += self.epilogue.cycles(self.lanes) + self.lanes * (self.multiplier > 1)
        weights = 2 * geometry.taps * (1 if self.holds_weights else geometry.out_width)
        per_block = 24 + 2 * words + weights + geometry.out_width * per_pixel
        return 25 + math.ceil(geometry.channels / self.lanes) * per_block

    def tile_parameters(self) -> TileParams:
        return self.epilogue.tile_parameters(sum(n for inside, n in self.spans if all(inside)), self.geometry.channels)

    def pack(self, filters: Array) -> tuple[Array, Array]:
        return self.epilogue.pack(filters, self.lanes, self.layer.matrix, self.layer.folded_bias)

    def micro_kernel(self) -> Definition:
        return _Writer(self).write()


class _Writer:
    """The channels and the number of pixels clear of the edges are parameters, so layers of many sizes share code."""

    def __init__(self, kernel: VectorDepthwise) -> None:
        self.kernel, self.geometry = kernel, kernel.geometry
        summary = f"A row of a depthwise convolution, {kernel.lanes} channels at a time."
        self.asm = VectorRoutine("aotc_vector_depthwise_row", MICRO_PARAMETERS, summary, kernel.lanes)
        self.parameters, self.bytes, self.words, self.rows, self.row_out = self.asm.arguments

    def write(self) -> Definition:
        asm, kernel, geometry = self.asm, self.kernel, self.geometry
        self.epilogue = EpilogueWriter(asm, kernel.epilogue, self.parameters)
        channels = asm.load("channels", at(self.parameters, TileParams.offset_of("filters")))
        if geometry.pad_left or geometry.pad_right:
            self.padding = asm.constant("padding", kernel.layer.input.type.zero_point)
        if kernel.multiplier > 1:
            self.multiplier = asm.constant("multiplier", kernel.multiplier)
        self.tap_step, self.pixel_step, self.out_step = (
            self._scaled(role, channels, factor)
            for role, factor in (
                ("tap_step", geometry.dilation_x),
                ("pixel_step", geometry.stride_x),
                ("out_step", kernel.multiplier),
            )
        )
        left, first_offset = asm.take("left"), asm.constant("first_offset", -geometry.pad_left)
        asm("mv", left, channels)
        asm("mul", first_offset, first_offset, channels)
        with asm.until(left, ZERO):
            self.count = asm.take_block(left)
            with asm.scope():
                self._block(first_offset)
            asm("add", first_offset, first_offset, self.count)
            asm("add", self.row_out, self.row_out, self._scaled("block_bytes", self.count, kernel.multiplier))
        return asm.definition([TileParams.definition()])

    def _scaled(self, role: str, value: Register, factor: int) -> Register:
        """Only to be read: it may be the same register."""
        if factor == 1:
            return value
        product = self.asm.constant(role, factor)
        self.asm("mul", product, product, value)
        return product

    def _block(self, first_offset: Register) -> None:
        asm = self.asm
        self.sums = asm.group("sums", 32)
        self.bias = load_words(asm, "bias", self.words, self.count)
        self.multipliers = self.epilogue.load_multipliers(self.words, self.count)
        self._load_weights()
        self.shifts = self.epilogue.load_shifts(self.bytes, self.count)
        self.offset, self.out = asm.take("offset"), asm.take("out")
        asm("mv", self.offset, first_offset)
        asm("mv", self.out, self.row_out)
        for inside, pixels in self.kernel.spans:
            if all(inside) and pixels > 1:
                with asm.scope(), asm.counted(asm.load("pixels", at(self.parameters, TileParams.offset_of("length")))):
                    self._pixel(inside)
            else:
                with asm.repeated(pixels):
                    self._pixel(inside)

    def _load_weights(self) -> None:
        """Or notes where they are, if they are too many to hold."""
        asm, taps = self.asm, self.geometry.taps
        if self.kernel.holds_weights:
            self.weights = asm.groups("weights", taps, 8)
            for weights in self.weights:
                asm("vle8.v", weights, lanes_at(self.bytes))
                asm("add", self.bytes, self.bytes, self.count)
        else:
            self.first_weights, self.next_weights = asm.take("first_weights"), asm.take("next_weights")
            asm("mv", self.first_weights, self.bytes)
            with asm.scope():
                asm("add", self.bytes, self.bytes, self._scaled("weight_bytes", self.count, taps))

    def _pixel(self, inside: Sequence[bool]) -> None:
        asm = self.asm
        with asm.scope():
            self._accumulate(inside)
        self.epilogue.multiply([self.sums], self.multipliers)
        self.epilogue.narrow([self.sums], self.shifts)
        if self.kernel.multiplier > 1:
            asm("vsse8.v", self.sums, lanes_at(self.out), self.multiplier)
        else:
            asm("vse8.v", self.sums, lanes_at(self.out))
        asm("add", self.offset, self.offset, self.pixel_step)
        asm("add", self.out, self.out, self.out_step)

    def _accumulate(self, inside: Sequence[bool]) -> None:
        asm, run, taps = self.asm, self.kernel.run, range(self.geometry.taps)
        shorts, pointer, total = asm.groups("run", _RUNS_AT_ONCE, 16), asm.take("pointer"), self.bias
        for start in taps[:: run * _RUNS_AT_ONCE]:
            batch = taps[start : start + run * _RUNS_AT_ONCE]
            for tap in batch:
                with asm.scope():
                    self._multiply_tap(tap, inside, pointer, shorts[(tap - start) // run])
            asm.elements(16)
            for short in shorts[: math.ceil(len(batch) / run)]:
                asm("vwadd.wv", self.sums, total, short)
                total = self.sums

    def _multiply_tap(self, tap: int, inside: Sequence[bool], pointer: Register, short: Register) -> None:
        asm, (row, column) = self.asm, divmod(tap, len(inside))
        if tap == 0:
            asm("lw", pointer, at(self.rows))
        asm.elements(8)
        weights = self._weights_of(tap)
        asm("add", pointer, pointer, self.tap_step if column else self.offset)
        if inside[column]:
            asm("vle8.v", values := asm.group("values", 8), lanes_at(pointer))
        if column + 1 == len(inside) and row + 1 < self.geometry.kernel_height:
            asm("lw", pointer, at(self.rows, (row + 1) * POINTER_BYTES))
        kind, operand = ("vv", values) if inside[column] else ("vx", self.padding)
        if tap % self.kernel.run:
            asm(f"vwmacc.{kind}", short, operand, weights)
        else:
            asm(f"vwmul.{kind}", short, weights, operand)

    def _weights_of(self, tap: int) -> Register:
        if self.kernel.holds_weights:
            return self.weights[tap]
        asm, source = self.asm, self.next_weights if tap else self.first_weights
        asm("vle8.v", weights := asm.group("weights", 8), lanes_at(source))
        asm("add", self.next_weights, source, self.count)
        return weights


KERNELS = [partial(VectorDepthwise, lanes=lanes) for lanes in (16, 8)]
