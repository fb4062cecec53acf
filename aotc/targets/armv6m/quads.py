"""A dense layer with three multiplications for four products. See `aotc.kernels.gemm.quads`.

It reads its input where it lies, a word at a time, so the taps of each word come in `BYTE_ORDER`.
"""

from collections.abc import Sequence
from functools import cache, partial

import numpy as np

from aotc.asm import Function, Register, Routine
from aotc.asm.armv6m import ARMV6M, HIGH, load_next
from aotc.asm.instruction_set import WORD
from aotc.ir import Array
from aotc.kernels.contract import Job, require
from aotc.kernels.gemm.quads import FORMATS, MASK, PLAIN_LIFTS, PRODUCTS, QUAD, lifted_weights, require_quads
from aotc.kernels.gemm.tiles import GemmTile
from aotc.kernels.linear_tiles import LinearMicroKernel, LinearTile, WeightFormat
from aotc.kernels.packing import as_bytes, joined
from aotc.kernels.windows import Indirection, Windows
from aotc.targets.armv6m import patches
from aotc.targets.armv6m.binary import ADDER
from aotc.targets.armv6m.fields import BYTE_ORDER, extract
from aotc.targets.armv6m.frames import Header, Slots, each_turn, fetch_high
from aotc.targets.armv6m.products import Patch, each_tile, scan, tile_filters
from aotc.targets.armv6m.requantize import Form, by_product, finish_sums

_FILTERS = 2 * QUAD


class QuadProduct(LinearMicroKernel):
    def __init__(self, job: Job, tile: LinearTile, windows: Windows) -> None:
        super().__init__(job, tile, windows)
        require(self.geometry.taps == 1 and self.layer.depth % WORD == 0, "The patch is whole words of the input.")
        require(self.filters >= _FILTERS, "The filters fill a tile.")
        require_quads(self)
        self.epilogue = job.shared(by_product)
        last_tile = (self.filters - _FILTERS) * windows.slide.out_dtype.size
        values = {"last_tile_offset": last_tile, "depth": self.layer.depth, "mask": MASK, "lifts": PLAIN_LIFTS}
        self.header = Header(windows, self.epilogue.header | values)

    def generate(self) -> Routine:
        return _routine(self.weight_format is WeightFormat.OFFSET_BYTES, self.epilogue.form, self.header.slots)

    def counts(self, pixels: int) -> dict[str, float]:
        return {"pixels": pixels, "quads": self.layer.depth / WORD, "tiles": -(-self.filters // _FILTERS)}

    def constants(self, filters: Array) -> Array:
        tiles, (weights, lifts) = tile_filters(filters, _FILTERS), lifted_weights(self)
        weights = weights.reshape(len(weights), -1, WORD)[..., BYTE_ORDER].reshape(weights.shape)
        taps = as_bytes(np.column_stack([lifts, weights])[tiles].swapaxes(1, 2))
        records = as_bytes(self.epilogue.records(self.layer.folded_bias)[tiles], np.int32)
        return joined(self.header.words, np.column_stack([each.reshape(len(tiles), -1) for each in (taps, records)]))


@cache
def _routine(has_lifts: bool, form: Form, slots: Slots) -> Routine:
    summary = f"Each pixel against all filters, {_FILTERS} at a time."
    asm = Function(ARMV6M, "aotc_quad_product", Indirection.PARAMETERS, summary)
    with each_turn(asm, slots):
        patches.point_at_input(asm)
        with asm.scope():
            end, source, total = fetch_high(asm, "patch_end"), asm.fetch("patch"), asm.constant("minus_total", 0)
            scan(asm, Patch(partial(patches.load_narrow, size=1), source, end), total, None, 8, "quads")
            asm("negs", total, total)
            asm.spill(total)
        stream = asm.fetch("stream")
        with each_tile(asm, _FILTERS * form.output.size):
            with asm.scope():
                packed = [asm.take_many(f"sum{quad}", PRODUCTS, HIGH) for quad in range(_FILTERS // QUAD)]
                _multiply(asm, has_lifts, stream, packed)
                for each in (*packed[0], *packed[1]):
                    asm.move(low := asm.take(each.role), each)
                    asm.spill(low)
            for quad, roles in enumerate([each.role for each in sums] for sums in packed):
                with asm.scope():
                    sums = asm.take_many("sum", QUAD, HIGH)
                    _separate(asm, roles, sums)
                    asm.advance(out := asm.fetch("cursor", "out"), quad * QUAD * form.output.size)
                    finish_sums(asm, form, sums, stream, out, form.output.size)
    return asm.finish()


def _multiply(asm: Function, has_lifts: bool, stream: Register, packed: Sequence[Sequence[Register]]) -> None:
    def multiply_tap(fold: str) -> None:
        for word, (whole, upper, odd) in zip(words, packed, strict=True):
            asm("lsrs", product, word, 16)
            asm("muls", product, value)
            asm(fold, upper, product)
            asm("lsrs", product, word, 8)
            asm("ands", product, mask)
            asm("muls", product, value)
            asm(fold, odd, product)
            asm("muls", word, value)
            asm(fold, whole, word)

    with asm.scope():
        words, product, inputs = asm.take_many("weights", len(packed)), asm.take("product"), asm.take("inputs")
        value, mask, patch = asm.fetch("minus_total", "value"), asm.fetch("mask"), asm.fetch("patch")
        if has_lifts:
            load_next(asm, stream, *words)
        else:
            asm.emit(("ldr", word, asm.slot("lifts")) for word in words)
        multiply_tap("mov")
        with asm.loop("quads") as top:
            load_next(asm, patch, inputs)
            for step in range(WORD):
                extract(asm, value, inputs, step, 8)
                load_next(asm, stream, *words)
                multiply_tap("add")
            asm("ldr", product, asm.slot("patch_end"))
            asm("cmp", patch, product)
            asm("bne", top)


def _separate(asm: Function, slots: Sequence[str], sums: Sequence[Register]) -> None:
    def split(pair: Register, overlap: Register, lower: Register, higher: Register) -> None:
        asm("subs", overlap, pair, overlap)
        asm("lsls", overlap, overlap, 8)
        asm("asrs", overlap, overlap, 8)
        asm("subs", pair, pair, overlap)
        asm("asrs", pair, pair, 8)
        asm.move(lower, overlap)
        asm.move(higher, pair)

    with asm.scope():
        (whole, upper, odd), spare = map(asm.fetch, slots), asm.take("spare")
        asm("lsls", spare, upper, 16)
        asm("subs", whole, whole, spare)
        asm("lsls", spare, odd, 8)
        split(whole, spare, *sums[:2])
        asm("subs", odd, odd, whole)
        asm("lsrs", odd, odd, 8)
        split(upper, odd, *sums[2:])


TILES = [
    GemmTile(isa=ARMV6M, generator=QuadProduct, channels=_FILTERS, weights=FORMATS, windows=(Indirection,), adder=ADDER)
]
