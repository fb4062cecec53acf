"""Products of two activations, at any strides: a `mul` for each product of one vector, or two for those of three."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import cache

from aotc.asm import Function, Register, Routine, at
from aotc.asm.rv32im import IMMEDIATES, RV32IM
from aotc.ir import Array
from aotc.kernels.contract import Job, require
from aotc.kernels.gemm.triples import GAP, TRIPLE
from aotc.kernels.matmul.tiles import (
    LISTED_PARAMETERS,
    PARAMETERS,
    TRIPLE_DEPTH,
    ProductMicroKernel,
    ProductTile,
    TripleProducts,
    Walk,
)
from aotc.kernels.tiles import Tile
from aotc.targets.rv32im.requantize import Epilogue, EpilogueWriter, Form

_UNROLLED = 4


class ScalarProducts(ProductMicroKernel):
    def __init__(self, job: Job, tile: Tile) -> None:
        super().__init__(job, tile)
        reach = (tile.channels - 1) * self.walk.column_step + _UNROLLED
        require(reach in IMMEDIATES, "A load reaches every column of a tile.")
        self.epilogue, self.scratch_bytes = Epilogue(self.stairs), 2 * self.walk.depth

    def generate(self) -> Routine:
        return _routine(self.walk, self.tile.channels, self.epilogue.form)

    def epilogue_constants(self) -> Array:
        return self.epilogue.header()


class ScalarTripleProducts(TripleProducts, ScalarProducts):
    def generate(self) -> Routine:
        return _triple_routine(self.walk, self.tile.channels, self.epilogue.form)


@cache
def _routine(walk: Walk, most: int, form: Form) -> Routine:
    asm = Function(RV32IM, "aotc_multiply_vectors", PARAMETERS, walk.summary)
    constants, a, b, out, centered = asm.arguments
    offsets = load_offsets(asm, constants)
    epilogue = EpilogueWriter(asm, form, constants)
    asm.release(constants)
    with asm.repeated(walk.vectors), asm.stepping(b, walk.b_step):
        start = _center(asm, walk, a, centered, *offsets)
        for columns, count in walk.runs(most):
            with asm.repeated(count), asm.stepping(b, columns * walk.column_step):
                sums = asm.take_many("sum", columns)
                for total in sums:
                    asm.move(total, start)
                with asm.stepping(centered, 0):
                    _multiply(asm, walk, walk.depth, [[total] for total in sums], centered, b)
                for column, total in enumerate(sums):
                    epilogue.store(total, at(out, column))
                asm.advance(out, columns)
    return asm.finish()


def load_offsets(asm: Function, constants: Register, roles: Sequence[str] = ("a_offset", "b_offset")) -> list[Register]:
    """The negated zero points. The pointer is left at the epilogue's header."""
    offsets = [asm.load(role, at(constants, 4 * index)) for index, role in enumerate(roles)]
    asm.advance(constants, 4 * len(offsets))
    return offsets


def along_depth(asm: Function, depth: int, most: int, emit: Callable[[int], None]) -> None:
    """Has `emit` write the code for so many elements: in a loop, and then for the rest."""
    rounds, rest = divmod(depth, most)
    if rounds:
        with asm.repeated(rounds):
            emit(most)
    if rest:
        with asm.scope():
            emit(rest)


def _center(
    asm: Function, walk: Walk, a: Register, centered: Register, a_offset: Register, b_offset: Register
) -> Register:
    """Stores the next vector as halfwords, and gives what each of its sums starts from."""
    start = asm.constant("start", 0)

    def emit(count: int) -> None:
        for value in (values := asm.take_many("value", count)):
            asm.stream("lb", value, a)
        for value in values:
            asm("add", value, value, a_offset)
            asm("add", start, start, value)
            asm.stream("sh", value, centered)

    with asm.stepping(a, walk.a_step), asm.stepping(centered, 0):
        along_depth(asm, walk.depth, _UNROLLED, emit)
    asm("mul", start, start, b_offset)
    return start


def _multiply(
    asm: Function, walk: Walk, depth: int, sums: Sequence[Sequence[Register]], centered: Register, b: Register
) -> None:
    """A column has a sum for each word of a centred element, or one for its halfword. Loads run a column ahead."""
    words, columns = len(sums[0]), len(sums)
    load = "lh" if words == 1 else "lw"

    def emit(count: int) -> None:
        values, bytes_, product = asm.take_many("value", words), asm.take_many("byte", 2), asm.take("product")
        for index in range(count):
            addresses = [at(b, index * walk.depth_step + column * walk.column_step) for column in range(columns)]
            asm("lb", bytes_[0], addresses[0])
            for value in values:
                asm.stream(load, value, centered)
            for column, totals in enumerate(sums):
                if column + 1 < columns:
                    asm("lb", bytes_[(column + 1) % 2], addresses[column + 1])
                for total, value in zip(totals, values, strict=True):
                    asm("mul", product, bytes_[column % 2], value)
                    asm("add", total, total, product)
        asm.skip(b, count * walk.depth_step)

    is_near = (_UNROLLED - 1) * walk.depth_step + (columns - 1) * walk.column_step in IMMEDIATES
    along_depth(asm, depth, _UNROLLED if is_near else 1, emit)


@cache
def _triple_routine(walk: Walk, most: int, form: Form) -> Routine:
    return _TripleWriter(walk).write(most, form)


class _TripleWriter:
    """The list of rows, what the sums start from, and their totals over earlier chunks are all in the frame."""

    def __init__(self, walk: Walk) -> None:
        self.walk, self.asm = walk, Function(RV32IM, "aotc_multiply_triples", LISTED_PARAMETERS, walk.summary)
        self.constants, self.rows, self.b, self.centered = self.asm.arguments

    def write(self, most: int, form: Form) -> Routine:
        asm, walk = self.asm, self.walk
        with asm.scope():
            asm.save(*load_offsets(asm, self.constants, ("first_offset", "second_offset", "b_offset")))
            asm.save(*(asm.load(f"a{row}", at(self.rows, 4 * row)) for row in range(TRIPLE)))
        self.outs = [asm.load(f"out{row}", at(self.rows, 4 * (TRIPLE + row))) for row in range(TRIPLE)]
        asm.release(self.rows)
        self.epilogue = EpilogueWriter(asm, form, self.constants)
        asm.release(self.constants)
        with asm.repeated_in_frame("vectors", walk.vectors), asm.stepping(self.b, walk.b_step):
            with asm.scope(), asm.stepping(self.centered, 0):
                self._center()
            for columns, count in walk.runs(most):
                with asm.repeated_in_frame("tiles", count), asm.stepping(self.b, columns * walk.column_step):
                    self._tile(columns)
        return asm.finish()

    def _center(self) -> None:
        asm, walk = self.asm, self.walk
        rows, offsets = (
            [asm.fetch(f"a{row}") for row in range(TRIPLE)],
            map(asm.fetch, ("first_offset", "second_offset")),
        )
        pairs = [(offset, asm.constant("total", 0)) for offset in offsets]

        def emit(count: int) -> None:
            first, middle, last, shifted = map(asm.take, ("first", "middle", "last", "shifted"))
            for _ in range(count):
                for index in (1, 0, 2):
                    asm.stream("lb", (first, middle, last)[index], rows[index])
                for word, shift, (offset, total) in zip((first, last), (2 * GAP, GAP), pairs, strict=True):
                    asm("slli", shifted, middle, shift)
                    asm("add", word, word, shifted)
                    asm("add", word, word, offset)
                    asm("add", total, total, word)
                    asm.stream("sw", word, self.centered)

        along_depth(asm, walk.depth, _UNROLLED, emit)
        for pointer in rows if walk.vectors > 1 else ():
            asm.skip(pointer, walk.a_step - walk.depth)
            asm.save(pointer)
        asm.forget(*rows)
        b_offset = asm.fetch("b_offset")
        for row, total in enumerate(self._apart(*(total for _, total in pairs))):
            asm("mul", total, total, b_offset)
            asm.store(total, asm.slot(f"start{row}"))

    def _apart(self, first: Register, second: Register) -> list[Register]:
        """The three rows' sums. One is in a new register."""
        asm, sum0 = self.asm, self.asm.take("sum0")
        asm("slli", sum0, first, GAP)
        asm("srai", sum0, sum0, GAP)
        asm("sub", first, first, sum0)
        asm("srli", first, first, GAP)
        asm("sub", first, second, first)
        asm("slli", first, first, GAP)
        asm("srai", first, first, GAP)
        asm("sub", second, second, first)
        asm("srai", second, second, GAP)
        return [sum0, second, first]

    def _tile(self, columns: int) -> None:
        asm, (chunks, last) = self.asm, divmod(self.walk.depth - 1, TRIPLE_DEPTH)
        sums = [asm.take_many(f"sum{column}_", 2) for column in range(columns)]
        totals = [
            [f"total{column}_{row}" if chunks else f"start{row}" for row in range(TRIPLE)] for column in range(columns)
        ]
        with asm.stepping(self.centered, 0):
            if chunks:
                for row in range(TRIPLE):
                    with asm.scope():
                        start = asm.fetch(f"start{row}")
                        for slots in totals:
                            asm.store(start, asm.slot(slots[row]))
                with asm.repeated_in_frame("chunks", chunks):
                    for column, row, total in self._chunk(TRIPLE_DEPTH, sums, totals):
                        asm.store(total, asm.slot(totals[column][row]))
            for column, row, total in self._chunk(last + 1, sums, totals):
                self.epilogue.store(total, at(self.outs[row], column))
        for out in self.outs:
            asm.advance(out, columns)

    def _chunk(
        self, depth: int, sums: Sequence[Sequence[Register]], totals: Sequence[Sequence[str]]
    ) -> Iterator[tuple[int, int, Register]]:
        """Gives each column and row with its sum so far."""
        asm = self.asm
        for total in itertools.chain(*sums):
            asm.set(total, 0)
        _multiply(asm, self.walk, depth, sums, self.centered, self.b)
        for column, (pair, slots) in enumerate(zip(sums, totals, strict=True)):
            with asm.scope():
                parts = self._apart(*pair)
                with asm.scope():
                    for part, earlier in zip(parts, [asm.fetch(slot) for slot in slots], strict=True):
                        asm("add", part, part, earlier)
                yield from ((column, row, part) for row, part in enumerate(parts))


TILES = [
    *(ProductTile(isa=RV32IM, generator=ScalarProducts, channels=channels) for channels in (8, 4)),
    ProductTile(isa=RV32IM, generator=ScalarTripleProducts, pixels=TRIPLE, channels=4),
]
