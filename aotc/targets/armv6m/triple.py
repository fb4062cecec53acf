"""Convolutions, three pixels in two products. See `aotc.kernels.gemm.triples`.

The work area has two planes of telescoped words, for A and for B. Each chunk of a plane starts with its correction.
"""

from functools import partial

from aotc.ir import Array
from aotc.kernels.code import Definition
from aotc.kernels.contract import Job, require
from aotc.kernels.gemm.triples import MIDDLE_SHIFT, SUM_BITS, into_chunks
from aotc.kernels.linear import linear_layer
from aotc.targets.armv6m import tiles
from aotc.targets.armv6m.linear import StreamKernel
from aotc.targets.armv6m.patches import UNROLLED_DEPTH
from aotc.targets.armv6m.requantize import EPILOGUES, EpilogueFactory
from aotc.targets.armv6m.run import Run
from aotc.targets.armv6m.thumb1 import HIGH, WORD, Thumb1
from aotc.targets.armv6m.tiles import TILE
from aotc.targets.assembly import Register
from aotc.targets.thumb import SP, at

LANES, PLANES = 3, 2
_TOTALS = [[f"total{lane}{index}" for index in range(TILE)] for lane in range(LANES)]  # slots


class TripleMatrix(StreamKernel):
    lanes = LANES

    def __init__(self, job: Job, epilogue: EpilogueFactory) -> None:
        layer = job.shared(linear_layer)
        require(layer.is_all_int8 and not layer.is_depthwise, "The layer is int8, and not depthwise.")
        self.filters = layer.filters // layer.groups
        require(self.filters >= TILE, "The filters fill a tile.")
        self.weights = job.shared(_chunked_weights)
        self.chunks, self.words = int(self.weights.shape[1]), int(self.weights.shape[2]) // WORD
        work_bytes = PLANES * self.sizes["patch_bytes"] + self.sizes["correction_bytes"]
        tiles.require_modest(work_bytes, layer)
        super().__init__(job, epilogue, layer.groups, work_bytes)
        self.unrolled = WORD if layer.depth % WORD == 0 else layer.depth if layer.depth <= UNROLLED_DEPTH else 1

    @property
    def sizes(self) -> dict[str, int]:
        chunk_bytes = WORD * WORD * self.words
        corrections = PLANES * WORD * self.chunks
        return {"patch_bytes": self.chunks * chunk_bytes, "chunk_bytes": chunk_bytes, "correction_bytes": corrections}

    @property
    def turn_cycles(self) -> float:
        packing = self.geometry.taps * (11 + self.layer.depth * (15 + 2 / self.unrolled))
        scanning = PLANES * self.chunks * (16 + 22 * self.words)
        chunk_cycles = PLANES * 58.5 * self.words + (175 if self.chunks > 1 else 120)
        tile_cycles = 20 + self.chunks * chunk_cycles + LANES * (16 + TILE * self.epilogue.cycles)
        return 70 + packing + scanning + -(-self.filters // TILE) * tile_cycles

    def stream(self) -> Array:
        layer = self.layer
        matrix = self.weights.reshape(layer.filters, -1)
        return tiles.pack_tiles(matrix, self.epilogue.records(layer.folded_bias), layer.groups, TILE)

    def micro_kernel(self) -> Definition:
        variant = [f"by{self.unrolled}", "chunked" * (self.chunks > 1), "odd" * (self.words % 2), self.epilogue.name]
        name = "_".join(filter(None, [f"aotc_matrix_{TILE}x{LANES}", *variant]))
        slots = [slot for lane, totals in enumerate(_TOTALS) for slot in (*totals, f"out{lane}")]
        asm = Run(name, f"Three pixels in two products against all filters, {TILE} at a time.", LANES, slots)
        _locate(asm)
        with asm.each_turn():
            _pack(asm, self.unrolled)
            _telescope_chunks(asm)
            stream = asm.fetch("stream")
            with tiles.each_tile(asm, TILE):
                self._multiply(asm, stream)
                self._finish_lanes(asm, stream)
        return asm.finish()

    def _multiply(self, asm: Thumb1, stream: Register) -> None:
        """Leaves the twelve sums in their slots."""
        with asm.scope():
            if self.chunks == 1:
                self._multiply_chunk(asm, stream, asm.fetch("taps_end", "patch"))
                return
            asm.clear(*(slot for totals in _TOTALS for slot in totals))
            patch = asm.fetch("taps_end", "patch")
            with asm.loop() as top:
                self._multiply_chunk(asm, stream, patch)
                asm("subs", patch, patch, asm.fetch("plane_bytes"))
                asm("cmp", patch, asm.fetch("plane_b"))
                asm.far_branch("ne", top)

    def _multiply_chunk(self, asm: Thumb1, stream: Register, patch: Register) -> None:
        """Leaves `patch` at the end of the chunk in plane B."""
        with asm.scope():
            sums = asm.take_many("sum", TILE, HIGH)
            self._multiply_plane(asm, stream, patch, sums)
            with asm.scope():
                moved, chunk_bytes = asm.take("sum"), asm.fetch("chunk_bytes")
                for index, each in enumerate(sums):
                    asm("mov", moved, each)
                    asm.store(moved, f"sum_a{index}")
                asm("subs", stream, stream, chunk_bytes, note="the same weights again")
                if self.chunks > 1:
                    asm.add_slot(patch, "other_chunks")
            self._multiply_plane(asm, stream, patch, sums)
            for index, each in enumerate(sums):
                self._separate(asm, index, each)

    def _multiply_plane(self, asm: Thumb1, stream: Register, patch: Register, sums: list[Register]) -> None:
        with asm.scope():
            end, correction = asm.fetch_high("chunk_bytes"), asm.take("correction")
            asm.load_next(patch, correction)
            asm("add", end, patch)
            for each in sums:
                asm("mov", each, correction)
            asm.release(correction)
            tiles.multiply(asm, tiles.load_words, patch, asm.reuse(end, "chunk_end"), stream, sums, self.words)

    def _separate(self, asm: Thumb1, index: int, sum_b: Register) -> None:
        with asm.scope():
            first, middle, last = asm.take("first"), asm.take("middle"), asm.fetch(f"sum_a{index}", "last")
            _sign_extend(asm, first, last)
            asm("subs", last, last, first)
            asm("lsrs", last, last, SUM_BITS - MIDDLE_SHIFT)
            asm("mov", middle, sum_b)
            asm("subs", last, middle, last)
            _sign_extend(asm, last, last)
            asm("subs", middle, middle, last)
            asm("asrs", middle, middle, MIDDLE_SHIFT)
            for totals, each in zip(_TOTALS, (first, middle, last), strict=True):
                if self.chunks > 1:
                    asm.add_slot(each, totals[index])
                asm.store(each, totals[index])

    def _finish_lanes(self, asm: Thumb1, stream: Register) -> None:
        """Each lane's slots are its totals and then its output, for one instruction to load."""
        lane, records_bytes = asm.take("lane", HIGH), WORD * TILE * self.epilogue.record_words
        sums, pointer = asm.take_many("sum", TILE, HIGH), asm.take("lane")
        asm("add", pointer, SP, asm.offset_of(_TOTALS[0][0]))
        asm("adds", stream, records_bytes)
        with asm.loop() as top:
            asm("subs", stream, records_bytes)
            totals, out = asm.take_many("total", TILE), asm.take("out")
            asm.load_next(pointer, *totals, out)
            for high, low in zip([lane, *sums], [pointer, *totals], strict=True):
                asm("mov", high, low)
            asm.release(pointer, *totals)
            asm.add_slot(out, "cursor")
            self.epilogue.emit_all(asm, sums, stream, out)
            pointer, end = asm.take("lane", among=[pointer.physical]), asm.take("lanes_end")
            asm("mov", pointer, lane)
            asm("add", end, SP, asm.offset_of(f"out{LANES - 1}") + WORD)
            asm("cmp", pointer, end)
            asm.far_branch("ne", top)


def _chunked_weights(job: Job) -> Array:
    return into_chunks(job.shared(linear_layer).matrix, WORD)


def _sign_extend(asm: Thumb1, result: Register, packed: Register) -> None:
    asm("lsls", result, packed, 32 - SUM_BITS)
    asm("asrs", result, result, 32 - SUM_BITS)


def _locate(asm: Thumb1) -> None:
    """Values are packed at the end of the work area, and move down to make room for the corrections."""
    asm.sum_slots("packed_a", "taps_end", "correction_bytes")
    asm.sum_slots("packed_b", "packed_a", "patch_bytes")
    asm.sum_slots("packed_end", "packed_b", "patch_bytes")
    size = asm.fetch("correction_bytes", "plane_bytes")
    asm("lsrs", size, size, 1)
    asm.add_slot(size, "patch_bytes")
    others = asm.fetch("chunk_bytes", "other_chunks")
    asm("subs", others, size, others)
    asm("subs", others, WORD)
    asm.spill(size, others)
    asm.sum_slots("plane_b", "taps_end", "plane_bytes")


def _pack(asm: Thumb1, unrolled: int) -> None:
    """Each tap's channels are counted from minus their number up to zero."""
    with asm.scope():
        asm.sum_slots("tap_end", "offset", "depth")
        tap_end, tap, taps_end = map(asm.fetch_high, ("tap_end", "taps", "taps_end"))
        start, index = asm.take("first_index", HIGH), asm.fetch("depth", "index")
        asm("negs", index, index)
        asm("mov", start, index)
        plane_a, plane_b = asm.fetch("packed_a"), asm.fetch("packed_b")
        with asm.loop() as next_tap:
            sources = asm.take_many("source", LANES)
            asm("mov", index, tap)
            asm.load_next(index, *sources)
            asm("mov", tap, index)
            for source in sources:
                asm("add", source, tap_end)
            asm("mov", index, start)
            with asm.loop() as top:
                for _ in range(unrolled):
                    _pack_value(asm, sources, index, plane_a, plane_b)
                asm("bne", top)
            asm("cmp", tap, taps_end)
            asm("bne", next_tap)


def _pack_value(asm: Thumb1, sources: list[Register], index: Register, plane_a: Register, plane_b: Register) -> None:
    with asm.scope():
        middle, packed = asm.take("middle"), asm.take("packed")
        asm("ldrsb", middle, at(sources[1], index))
        for source, shift, plane in (
            (sources[2], MIDDLE_SHIFT, plane_b),
            (sources[0], SUM_BITS - MIDDLE_SHIFT, plane_a),
        ):
            asm("lsls", middle, middle, shift)
            asm("ldrsb", packed, at(source, index))
            asm("adds", packed, packed, middle)
            asm.store_next(plane, packed)
        asm("adds", index, 1)


def _telescope_chunks(asm: Thumb1) -> None:
    with asm.scope():
        source, target = asm.fetch("packed_a", "source"), asm.fetch("taps_end", "target")
        with asm.loop() as top:
            end, total = asm.fetch_high("chunk_bytes"), asm.zero_high("total")
            asm("add", end, source)
            asm.store(target, "chunk")
            asm("adds", target, WORD)
            tiles.scan(asm, tiles.load_words, source, asm.reuse(end, "chunk_end"), total, target)
            asm("str", tiles.correction_from(asm, total), at(asm.fetch("chunk")))
            asm("cmp", source, asm.fetch("packed_end"))
            asm("bne", top)


KERNELS = [partial(TripleMatrix, epilogue=epilogue) for epilogue in EPILOGUES]
