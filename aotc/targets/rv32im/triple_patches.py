"""The workspace of `triples`: a tile's patches, packed tap by tap with three pixels in two words."""

from collections.abc import Sequence
from dataclasses import dataclass

from aotc.asm import Function, Register, at
from aotc.asm.rv32im import LAST_FIRST
from aotc.kernels.gemm.pixel_list import ENTRY_BYTES, PATCH
from aotc.kernels.gemm.triples import GAP, TRIPLE
from aotc.kernels.linear_tiles import WeightFormat
from aotc.targets.rv32im.lanes import spread
from aotc.targets.rv32im.requantize import Form, limit
from aotc.targets.rv32im.streams import Header

TRIPLE_BYTES = 8
ROUND = 4  # taps in a short loop's body
TURN = 2 * ROUND
_COMPRESSED_REACH = 128  # bytes. Within it all taps' loads are as long, which a computed jump relies on.


@dataclass(frozen=True)
class Shape:
    """All that the routine's code depends on."""

    block: int  # filters
    triples: int
    chunk: int  # in taps, or 0 if the whole patch is one
    chunks: int
    weights: WeightFormat
    form: Form
    is_long: bool = False  # whether its loops are twice as long, as far as they can be
    pairs_blocks: bool = False  # for a lone triple

    @property
    def tap_bytes(self) -> int:
        return self.triples * TRIPLE_BYTES

    def turn(self, triples: int) -> int:
        """The taps in the body of the products' loop. It is shorter for a staged tile, and for a lone triple."""
        is_hot = triples == self.triples and self.form.scale_bits
        return min((TURN if is_hot else ROUND) << self.is_long, _COMPRESSED_REACH // self.tap_bytes)

    @property
    def has_offsets(self) -> bool:
        return self.weights is WeightFormat.OFFSET_BYTES

    @property
    def are_nibbles(self) -> bool:
        return self.weights is WeightFormat.NIBBLES


def grain_of(weights: WeightFormat) -> int:
    """A chunk has a multiple of so many taps, with weights of zero. Nibbles fill words, and totals go by rounds."""
    return {WeightFormat.NIBBLES: 2, WeightFormat.OFFSET_BYTES: ROUND}.get(weights, 1)


def measure_patches(asm: Function, shape: Shape) -> None:
    """Fills the slots `length`, `chunk` (in taps) and `packed_end`."""
    with asm.scope():
        length, chunk, end = asm.fetch("constants", "length"), asm.take("chunk"), asm.take("packed_end")
        workspace = asm.fetch("workspace")
        asm("lw", length, at(length, Header.offset_of("length")))
        if shape.chunks > 1:
            asm.set(chunk, shape.chunk)
            asm.set(end, shape.chunks * shape.chunk * shape.tap_bytes)
        else:
            asm("addi", chunk, length, (grain := grain_of(shape.weights)) - 1)
            asm("andi", chunk, chunk, -grain)
            asm("slli", end, chunk, shape.tap_bytes.bit_length() - 1)
        asm("add", end, end, workspace)
        asm.save(length, chunk, end)


def pack_patches(asm: Function, shape: Shape, pixel: Register, end: Register) -> None:
    """Moves `pixel` past a tile's pixels, or to the list's `end`."""
    with asm.scope():
        first, length = asm.fetch("workspace", "first"), asm.load("length", asm.slot("length"), among=LAST_FIRST)
        if shape.triples == 1:
            _pack_triple(asm, shape, pixel, first, length)
            return
        asm.add_constant(last := asm.take("last", among=LAST_FIRST), pixel, shape.triples * TRIPLE * ENTRY_BYTES)
        limit(asm, last, "bgtu", end)
        with asm.until(pixel, last, "triples"):
            asm.move(to := asm.take("to"), first)
            _pack_triple(asm, shape, pixel, to, length)
            asm.advance(first, TRIPLE_BYTES)


def _pack_triple(asm: Function, shape: Shape, pixel: Register, to: Register, length: Register) -> None:
    """The taps that round the length up are left as they are."""
    patches = [asm.load(f"patch{i}", at(pixel, i * ENTRY_BYTES + PATCH), among=LAST_FIRST) for i in range(TRIPLE)]
    values, stop = asm.take_many("value", TRIPLE), asm.take("stop")
    asm.advance(pixel, TRIPLE * ENTRY_BYTES)

    def advance(taps: int) -> None:
        for patch in patches:
            asm.advance(patch, taps)
        asm.advance(to, taps * shape.tap_bytes)

    asm("andi", stop, length, -ROUND)
    with asm.skipped_if("beqz", stop, taken=0):
        asm("add", stop, stop, patches[0])
        asm("andi", values[0], length, ROUND)
        with asm.detour_if("bnez", values[0], back=(middle := asm.label())):
            advance(-ROUND)
        with asm.until(patches[0], stop, "packed_turns"):
            for tap in range(TURN):
                if tap == ROUND:
                    asm.place(middle)
                _pack_tap(asm, shape, patches, values, to, tap)
            advance(TURN)
    asm("andi", stop, length, ROUND - 1)
    with asm.skipped_if("beqz", stop, taken=0):
        asm("add", stop, stop, patches[0])
        with asm.until(patches[0], stop, "packed_taps"):
            _pack_tap(asm, shape, patches, values, to, 0)
            advance(1)


def _pack_tap(
    asm: Function, shape: Shape, patches: Sequence[Register], values: Sequence[Register], to: Register, tap: int
) -> None:
    for index in (2, 0, 1):
        asm("lb", values[index], at(patches[index], tap))
    spread(asm, values[:-1], values, GAP)
    for half, word in enumerate(values[:-1]):
        asm("sw", word, at(to, tap * shape.tap_bytes + 4 * half))
