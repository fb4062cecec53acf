"""The code of the tiles in `dense`.

Where the sums may outgrow a word, each chunk of taps carries their upper halves to the frame. The totals saturate.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache, partial

from aotc.asm import Function, Label, Register, Routine, at
from aotc.asm.rv32im import RV32IM, ZERO
from aotc.ir import DType
from aotc.kernels.code import load_fields
from aotc.kernels.gemm import quads
from aotc.kernels.gemm.pixel_list import ENTRY_BYTES, OUT, PATCH, PixelList
from aotc.kernels.linear_tiles import WeightFormat
from aotc.targets.rv32im.products import multiply_accumulate
from aotc.targets.rv32im.requantize import EpilogueWriter, Form
from aotc.targets.rv32im.streams import Header, open_streams

UNROLLED = 8
CHUNK, CHUNK_REACH = 256, 1 << 30  # taps, and the most that their sum can be
_HALF_BITS = 16


@dataclass(frozen=True)
class PixelShape:
    pixels: int
    block: int
    value_bytes: int
    weights: WeightFormat
    chunks: int  # 0 if the sums fit a word
    has_loop: bool
    last_taps: int
    form: Form


@cache
def pixel_routine(shape: PixelShape) -> Routine:
    return _Writer(shape).write()


@cache
def quad_routine(shape: PixelShape) -> Routine:
    return _QuadWriter(shape).write()


class _Writer:
    """One pixel leaves registers for the epilogue's constants and the output. Several load them for each tile."""

    def __init__(self, shape: PixelShape) -> None:
        self.shape, self.form, self.is_single = shape, shape.form, shape.pixels == 1
        summary = f"Tiles of {shape.block} filters by {'one pixel' if self.is_single else f'{shape.pixels} pixels'}."
        self.asm = Function(RV32IM, "aotc_pixel_product", PixelList.PARAMETERS, summary)
        self.header, self.pixel, self.pixels_end, workspace = self.asm.arguments
        self.asm.release(workspace)

    def write(self) -> Routine:
        asm, shape = self.asm, self.shape
        epilogue = EpilogueWriter(asm, self.form, self.header) if self.is_single else None
        if not self.is_single:
            asm.spill(self.pixels_end)
        with asm.until(self.pixel, self.pixels_end if self.is_single else asm.slot("pixels_end"), "pixels"):
            self.bytes, self.words = open_streams(asm, self.header)
            outs, done = self._listed("out", OUT) if self.is_single else [], asm.label()
            (self.left,) = load_fields(asm, self.header, Header, "filters")
            self._start_pixels()
            with asm.loop("tiles") as top:
                sums = self._sums()
                with asm.running("used"):
                    self._finish(epilogue or EpilogueWriter(asm, self.form, self.header), sums, outs, done)
                asm("j", top)
            asm.place(done)
            asm.advance(self.pixel, shape.pixels * ENTRY_BYTES)
        return asm.finish()

    def _start_pixels(self) -> None:
        """Does what all their tiles share."""

    def _sums(self) -> list[list[Register]]:
        """`[filter][pixel]`, bias included."""
        asm, shape = self.asm, self.shape
        sums = [
            [asm.load(f"sum{i}{j}", at(self.words, i * self.form.word_bytes)) for j in range(shape.pixels)]
            for i in range(shape.block)
        ]
        with asm.scope():
            self._multiply(sums)
        return sums

    def _listed(self, role: str, field: int) -> list[Register]:
        return [self.asm.load(f"{role}{i}", at(self.pixel, i * ENTRY_BYTES + field)) for i in range(self.shape.pixels)]

    def _multiply(self, sums: Sequence[Sequence[Register]]) -> None:
        asm, shape = self.asm, self.shape
        patches, has_offsets = self._listed("patch", PATCH), shape.weights is WeightFormat.OFFSET_BYTES
        value_sums = [asm.constant(f"value_sum{j}", 0) for j in range(shape.pixels * has_offsets)]
        multiply = partial(multiply_accumulate, asm, sums, [self.bytes], patches, shape.value_bytes)
        are_nibbles = shape.weights is WeightFormat.NIBBLES
        with self._carrying(sums) if shape.chunks else nullcontext():
            if shape.has_loop:
                end = asm.load("patch_end", at(self.header, Header.offset_of("length")))
                asm("add", end, end, patches[0])
                with asm.repeated(shape.chunks):
                    with asm.until(patches[0], end, "rounds"):
                        multiply(UNROLLED, are_nibbles, value_sums)
                    if shape.chunks:
                        self._carry(sums)
                        asm.advance(end, CHUNK * shape.value_bytes)
            multiply(shape.last_taps, are_nibbles, value_sums)
        if has_offsets:
            self._subtract_offsets(sums, value_sums)

    def _subtract_offsets(self, sums: Sequence[Sequence[Register]], value_sums: Sequence[Register]) -> None:
        asm = self.asm
        offset, product = asm.take("offset"), asm.take("product")
        for of_filter in sums:
            asm.stream("lb", offset, self.bytes)
            for total, value_sum in zip(of_filter, value_sums, strict=True):
                asm("mul", product, offset, value_sum)
                asm("sub", total, total, product)

    @contextmanager
    def _carrying(self, sums: Sequence[Sequence[Register]]) -> Iterator[None]:
        """`_carry` works inside. Afterwards the sums are whole again, or saturated."""
        asm = self.asm
        for total in itertools.chain(*sums):
            asm.store(ZERO, asm.slot(total.role))
        yield
        self._carry(sums)
        bounds = [asm.constant("bound", each) for each in DType.INT16.limits]
        for total in itertools.chain(*sums):
            with asm.scope():
                upper = asm.fetch(total.role, "upper")
                for passes, bound, lower in zip(("blt", "bgt"), bounds, (1, (1 << _HALF_BITS) - 1), strict=True):
                    with asm.detour_if(passes, upper, bound):
                        asm.move(upper, bound)
                        asm.set(total, lower)
                asm("slli", upper, upper, _HALF_BITS)
                asm("add", total, total, upper)

    def _carry(self, sums: Sequence[Sequence[Register]]) -> None:
        asm = self.asm
        for total in itertools.chain(*sums):
            with asm.scope():
                upper, carry = asm.fetch(total.role, "upper"), asm.take("carry")
                asm("srai", carry, total, _HALF_BITS)
                asm("add", upper, upper, carry)
                asm.store(upper, asm.slot(total.role))
                asm("slli", total, total, _HALF_BITS)
                asm("srli", total, total, _HALF_BITS)

    def _finish(
        self, epilogue: EpilogueWriter, sums: Sequence[Sequence[Register]], outs: Sequence[Register], done: Label
    ) -> None:
        asm, block, form = self.asm, self.shape.block, self.form
        if not self.is_single:
            outs = self._listed("out", OUT)
            with asm.scope():
                (offset,) = load_fields(asm, self.header, Header, "filters")
                asm("sub", offset, offset, self.left)
                if form.out_bytes == 2:
                    asm("slli", offset, offset, 1)
                for out in outs:
                    asm("add", out, out, offset)
        for index, of_filter in enumerate(sums):
            with epilogue.channel(at(self.words, index * form.word_bytes + 4), at(self.bytes, index)):
                for total, out in zip(of_filter, outs, strict=True):
                    epilogue.store(total, at(out, index * form.out_bytes))
                    asm.release(total)
            asm.advance(self.left, -1)
            asm("beqz", self.left, done)
        if self.is_single:
            asm.advance(outs[0], block * form.out_bytes)
        asm.advance(self.words, block * form.word_bytes)
        asm.advance(self.bytes, block * form.is_per_channel)


class _QuadWriter(_Writer):
    def _start_pixels(self) -> None:
        asm = self.asm
        self.mask, self.minus_total = asm.constant("mask", quads.MASK), asm.constant("minus_total", 0)
        self._each_run(self._subtract_values)

    def _each_run(self, write: Callable[[Register, int], None]) -> None:
        """`write` gets the patch and a number of taps."""
        asm = self.asm
        with asm.scope():
            (patch,) = self._listed("patch", PATCH)
            if self.shape.has_loop:
                end = asm.load("patch_end", at(self.header, Header.offset_of("length")))
                asm("add", end, end, patch)
                with asm.until(patch, end, "rounds"):
                    write(patch, UNROLLED)
            write(patch, self.shape.last_taps)

    def _subtract_values(self, patch: Register, taps: int) -> None:
        values = self.asm.take_many("value", taps)
        for value in values:
            self.asm.stream("lb", value, patch)
        for value in values:
            self.asm("sub", self.minus_total, self.minus_total, value)

    def _sums(self) -> list[list[Register]]:
        asm = self.asm
        self.packed = [asm.take_many(f"sum{i}", quads.PRODUCTS) for i in range(self.shape.block // quads.QUAD)]
        for sums in self.packed:
            if self.shape.weights is WeightFormat.OFFSET_BYTES:
                asm.stream("lw", sums[0], self.bytes)
            else:
                asm.set(sums[0], quads.PLAIN_LIFTS)
            self._scale_word(sums, self.minus_total)
        self._each_run(self._multiply_taps)
        lanes = [lane for sums in self.packed for lane in self._separate(*sums)]
        with asm.scope():
            biases = asm.take_many("bias", quads.QUAD)
            for first in range(0, len(lanes), quads.QUAD):
                for index, bias in enumerate(biases, first):
                    asm("lw", bias, at(self.words, index * self.form.word_bytes))
                for lane, bias in zip(lanes[first:], biases, strict=False):
                    asm("add", lane, lane, bias)
        return [[lane] for lane in lanes]

    def _multiply_taps(self, patch: Register, taps: int) -> None:
        asm = self.asm
        with asm.scope():
            value, *parts = map(asm.take, ("value", "upper", "odd"))
            words = asm.take_many("weights", len(self.packed))
            for _ in range(taps):
                for word in words:
                    asm.stream("lw", word, self.bytes)
                asm.stream("lb", value, patch)
                for word, sums in zip(words, self.packed, strict=True):
                    self._scale_word(products := [word, *parts], value)
                    for total, product in zip(sums, products, strict=True):
                        asm("add", total, total, product)

    def _scale_word(self, products: Sequence[Register], value: Register) -> None:
        """The first has the word."""
        asm, (word, upper, odd) = self.asm, products
        asm("srli", upper, word, 16)
        asm("srli", odd, word, 8)
        asm("and", odd, odd, self.mask)
        for product in products:
            asm("mul", product, product, value)

    def _separate(self, whole: Register, upper: Register, odd: Register) -> list[Register]:
        """Three of the four sums take the registers of the products'."""
        asm = self.asm
        asm("slli", first := asm.take("sum"), upper, 16)
        asm("sub", whole, whole, first)
        asm("slli", first, odd, 8)
        self._split(whole, first)
        asm("sub", odd, odd, whole)
        asm("srli", odd, odd, 8)
        self._split(upper, odd)
        return [first, whole, odd, upper]

    def _split(self, pair: Register, overlap: Register) -> None:
        """The lower sum replaces what the higher has in its 24 bits, and the higher replaces the pair."""
        asm = self.asm
        asm("sub", overlap, pair, overlap)
        asm("slli", overlap, overlap, 8)
        asm("srai", overlap, overlap, 8)
        asm("sub", pair, pair, overlap)
        asm("srai", pair, pair, 8)
