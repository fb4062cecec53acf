"""A matrix product that spreads three pixels over two words. See `aotc.kernels.gemm.triples`.

The workspace has two planes of telescoped words, for A and for B. Each chunk of a plane starts with its correction.
Values are first packed at its end, and move down to make room for those.
"""

from functools import cache, partial
from typing import NamedTuple

from aotc.asm import SP, Address, Function, Register, Routine, at
from aotc.asm.armv6m import ARMV6M, HIGH, far_branch, load_next, store_next, to_high
from aotc.asm.instruction_set import WORD
from aotc.ir import Array, DType
from aotc.kernels.contract import Job, require
from aotc.kernels.gemm.tiles import GemmTile
from aotc.kernels.gemm.triples import GAP, TRIPLE, chunk_length
from aotc.kernels.linear import linear_layer
from aotc.kernels.linear_tiles import LinearTile
from aotc.kernels.requantize.rungs import Rung
from aotc.kernels.windows import Indirection, Windows
from aotc.targets.armv6m import products
from aotc.targets.armv6m.binary import ADDER
from aotc.targets.armv6m.frames import Header, Slots, add_slot, clear, each_turn, fetch_high, sum_slots
from aotc.targets.armv6m.products import FORMATS, QUAD, TILE, UNROLLED_DEPTH, Block, Patch, TelescopedProduct
from aotc.targets.armv6m.requantize import EPILOGUES, EpilogueFactory, Form, finish, finish_sums, hold_record

_PLANES = 2
_TOTALS = [[f"total{pixel}{index}" for index in range(TILE)] for pixel in range(TRIPLE)]  # slots


class _Shape(NamedTuple):
    block: Block
    unrolled: int  # values of a tap
    is_chunked: bool
    is_odd: bool
    fills: bool  # whether a tile's outputs start as a word of the least, which a negative sum then leaves alone
    form: Form
    slots: Slots


def _chunk_length(job: Job) -> int:
    return chunk_length(job.shared(linear_layer).matrix, QUAD)


class TripleProduct(TelescopedProduct):
    def __init__(self, job: Job, tile: LinearTile, windows: Windows, epilogue: EpilogueFactory) -> None:
        super().__init__(job, tile, windows, epilogue)
        layer, block = self.layer, self.block
        require(layer.input.type.dtype is DType.INT8 and self.stairs.fits_int32, "Inputs are int8, and sums int32.")
        require(self.filters >= TILE, "The filters fill a tile.")
        self.chunk = job.shared(_chunk_length)
        self.chunks, self.quads = -(-layer.patch_length // self.chunk), self.chunk // QUAD
        self.unrolled = QUAD if layer.depth % QUAD == 0 else layer.depth if layer.depth <= UNROLLED_DEPTH else 1
        chunk_bytes = WORD * self.chunk
        packed, plane = self.chunks * chunk_bytes, self.chunks * (WORD + chunk_bytes)
        self.workspace_bytes = end = _PLANES * plane
        self.require_modest_workspace()
        self.values |= {
            "chunk_bytes": chunk_bytes,
            "weight_bytes": WORD * block.has_lifts + self.quads * block.quad_bytes,
        }
        places = {"packed_a": end - 2 * packed, "packed_b": end - packed, "packed_end": end}
        if self.chunks > 1:
            self.values |= {"plane_bytes": plane, "other_chunks": plane - WORD - chunk_bytes}
            places["plane_b"] = plane
        is_relu = self.epilogue.form.rung is Rung.DIVISION and self.stairs.low == self.stairs.zero_point
        self.fills = is_relu and self.chunks == 1 and self.filters % TILE == 0
        if self.fills:
            self.values["low_word"] = (self.stairs.low & 255) * 0x01010101
        self.header = Header(windows, self.values, **places)

    def generate(self) -> Routine:
        layout = self.unrolled, self.chunks > 1, self.quads % 2 == 1, self.fills
        return _routine(_Shape(self.block, *layout, self.epilogue.form, self.header.slots))

    def counts(self, pixels: int) -> dict[str, float]:
        return super().counts(pixels) | {
            "taps": self.geometry.taps,
            "units": self.layer.depth / self.unrolled,
            "chunks": self.chunks,
            "quads": self.quads,
            "tiles": self.tiles,
            "quad_pairs": self.quads / 2,
        }

    def constants(self, filters: Array) -> Array:
        return self.stream(filters, self.chunk, self.layer.folded_bias)


@cache
def _routine(shape: _Shape) -> Routine:
    summary = f"Three pixels in two products against all filters, {TILE} at a time."
    asm = Function(ARMV6M, "aotc_triple_product", Indirection.PARAMETERS, summary)
    for pixel, totals in enumerate(_TOTALS):  # side by side, for one instruction to load
        for slot in (*totals, f"out{pixel}"):
            asm.slot(slot)
    with each_turn(asm, shape.slots, TRIPLE):
        _pack(asm, shape.unrolled)
        _telescope_chunks(asm, shape.block)
        stream = asm.fetch("stream")
        with products.each_tile(asm, TILE * shape.form.output.size):
            if shape.form.rung is Rung.DIVISION and not shape.is_chunked:
                _multiply_and_finish(asm, shape, stream)
            else:
                _multiply(asm, shape, stream)
                _finish_pixels(asm, shape.form, stream)
    return asm.finish()


def _pack(asm: Function, unrolled: int) -> None:
    """Each tap's channels are counted from minus their number up to zero."""
    with asm.scope():
        sum_slots(asm, "tap_end", "offset", "depth")
        tap_end, tap, taps_end = (fetch_high(asm, slot) for slot in ("tap_end", "taps", "taps_end"))
        start, index = asm.take("first_index", HIGH), asm.fetch("depth", "index")
        asm("negs", index, index)
        asm.move(start, index)
        plane_a, plane_b = asm.fetch("packed_a"), asm.fetch("packed_b")
        with asm.until(tap, taps_end, "taps"):
            sources = asm.take_many("source", TRIPLE)
            asm.move(index, tap)
            load_next(asm, index, *sources)
            asm.move(tap, index)
            for source in sources:
                asm("add", source, tap_end)
            asm.move(index, start)
            with asm.loop("units") as top:
                for _ in range(unrolled):
                    _pack_value(asm, sources, index, plane_a, plane_b)
                asm("bne", top)


def _pack_value(asm: Function, sources: list[Register], index: Register, plane_a: Register, plane_b: Register) -> None:
    with asm.scope():
        middle, packed = asm.take("middle"), asm.take("packed")
        asm("ldrsb", middle, at(sources[1], index))
        for source, shift, plane in (
            (sources[2], GAP, plane_b),
            (sources[0], GAP, plane_a),
        ):
            asm("lsls", middle, middle, shift)
            asm("ldrsb", packed, at(source, index))
            asm("adds", packed, packed, middle)
            store_next(asm, plane, packed)
        asm("adds", index, 1)


def _telescope_chunks(asm: Function, block: Block) -> None:
    with asm.scope():
        source, target = asm.fetch("packed_a", "source"), asm.fetch("taps_end", "target")
        with asm.running(_PLANES), asm.until(source, asm.slot("packed_end"), "chunks"):
            end, total = fetch_high(asm, "chunk_bytes", "chunk_end"), to_high(asm, asm.constant("total", 0))
            asm("add", end, source)
            asm.store(target, asm.slot("chunk"))
            asm("adds", target, WORD)
            products.scan(asm, Patch(products.load_words, source, end), total, target, block.bits, "quads")
            asm.store(products.correction_from(asm, block, total), at(asm.fetch("chunk")))


def _multiply_and_finish(asm: Function, shape: _Shape, stream: Register) -> None:
    """Each filter's record is loaded once for its three sums, which are never stored."""
    sums = asm.take_many("sum", TILE, HIGH)
    with asm.scope():
        _multiply_planes(asm, shape, stream, asm.fetch("taps_end", "patch"), sums)
    with asm.scope():
        cursor, low = asm.fetch("cursor"), asm.fetch("low_word") if shape.fills else None
        for pixel in range(TRIPLE):
            asm("adds", out := asm.fetch(f"out{pixel}", f"cursor{pixel}"), out, cursor)
            if low:
                asm.store(low, at(out))
            asm.spill(out)
    for index, sum_b in enumerate(sums):
        with asm.scope():
            x, *others = _separate(asm, index, sum_b)
            load_next(asm, stream, bias := asm.take("bias"))
            for each in (x, *others):
                asm("adds", each, each, bias)
            asm.release(bias)
            waiting = [to_high(asm, each) for each in others]
            record = hold_record(asm, shape.form, stream)
            for pixel, total in enumerate((x, *waiting)):
                if pixel:
                    asm.move(x, total)
                finish(asm, shape.form, x, partial(_output, asm, pixel, index), record, shape.fills)
        if index == TILE // 2 - 1:
            with asm.skipped_if("b", taken=1):
                asm.place_detours()


def _output(asm: Function, pixel: int, index: int) -> Address:
    return at(asm.fetch(f"cursor{pixel}"), index)


def _multiply(asm: Function, shape: _Shape, stream: Register) -> None:
    """Leaves the twelve sums in their slots."""
    with asm.scope():
        patch = asm.fetch("taps_end", "patch")
        if not shape.is_chunked:
            _multiply_chunk(asm, shape, stream, patch)
            return
        clear(asm, *(slot for totals in _TOTALS for slot in totals))
        with asm.loop("chunks") as top:
            _multiply_chunk(asm, shape, stream, patch)
            asm("subs", patch, patch, asm.fetch("plane_bytes"))
            asm("cmp", patch, asm.fetch("plane_b"))
            far_branch(asm, "ne", top)


def _multiply_chunk(asm: Function, shape: _Shape, stream: Register, patch: Register) -> None:
    with asm.scope():
        sums = asm.take_many("sum", TILE, HIGH)
        _multiply_planes(asm, shape, stream, patch, sums)
        for index, sum_b in enumerate(sums):
            with asm.scope():
                for totals, each in zip(_TOTALS, _separate(asm, index, sum_b), strict=True):
                    if shape.is_chunked:
                        add_slot(asm, each, totals[index])
                    asm.store(each, asm.slot(totals[index]))


def _multiply_planes(asm: Function, shape: _Shape, stream: Register, patch: Register, sums: list[Register]) -> None:
    """Leaves the sums of A in slots, those of B in their registers, and `patch` at the end of the chunk in B."""
    _multiply_plane(asm, shape, stream, patch, sums)
    for index, each in enumerate(sums):
        asm.move(moved := asm.take(f"sum_a{index}"), each)
        asm.spill(moved)
    with asm.scope():
        asm("subs", stream, stream, asm.fetch("weight_bytes"), note="the same weights again")
    if shape.is_chunked:
        add_slot(asm, patch, "other_chunks")
    _multiply_plane(asm, shape, stream, patch, sums)


def _multiply_plane(asm: Function, shape: _Shape, stream: Register, patch: Register, sums: list[Register]) -> None:
    with asm.scope():
        end, correction = fetch_high(asm, "chunk_bytes", "chunk_end"), asm.take("correction")
        load_next(asm, patch, correction)
        asm("add", end, patch)
        products.start_sums(asm, shape.block, sums, correction, stream)
        asm.release(correction)
        products.multiply(asm, shape.block, Patch(products.load_words, patch, end), stream, sums, shape.is_odd)


def _separate(asm: Function, index: int, sum_b: Register) -> list[Register]:
    """The pixels' sums for one filter, in new registers."""
    first, middle, last = asm.take("first"), asm.take("middle"), asm.fetch(f"sum_a{index}", "last")
    _sign_extend(asm, first, last)
    asm("subs", last, last, first)
    asm.move(middle, sum_b)
    asm("lsls", shifted := asm.take("shifted"), middle, GAP)
    asm("subs", last, shifted, last)
    asm.release(shifted)
    asm("asrs", last, last, GAP)
    asm("subs", middle, middle, last)
    asm("asrs", middle, middle, GAP)
    return [first, middle, last]


def _sign_extend(asm: Function, result: Register, packed: Register) -> None:
    asm("lsls", result, packed, GAP)
    asm("asrs", result, result, GAP)


def _finish_pixels(asm: Function, form: Form, stream: Register) -> None:
    """The frame starts with each pixel's totals and output."""
    pixel, records_bytes = asm.take("pixel", HIGH), WORD * TILE * form.record_words
    sums, pointer = asm.take_many("sum", TILE, HIGH), asm.take("pixel")
    asm.move(pointer, SP)
    asm("adds", stream, records_bytes)
    with asm.loop(TRIPLE) as top:
        asm("subs", stream, records_bytes)
        totals, out = asm.take_many("total", TILE), asm.take("out")
        load_next(asm, pointer, *totals, out)
        for high, low in zip([pixel, *sums], [pointer, *totals], strict=True):
            asm.move(high, low)
        asm.release(pointer, *totals)
        add_slot(asm, out, "cursor")
        finish_sums(asm, form, sums, stream, out, form.output.size)
        pointer, end = asm.take("pixel", among=[pointer.physical]), asm.take("pixels_end")
        asm.move(pointer, pixel)
        asm("add", end, SP, WORD * TRIPLE * (TILE + 1))
        asm("cmp", pointer, end)
        far_branch(asm, "ne", top)


TILES = [
    GemmTile(
        isa=ARMV6M,
        generator=partial(TripleProduct, epilogue=epilogue),
        pixels=TRIPLE,
        channels=TILE,
        activations=(DType.INT8, DType.INT16),
        weights=FORMATS,
        windows=(Indirection,),
        adder=ADDER,
    )
    for epilogue in EPILOGUES
]
