"""Products of two activations: a `muls` for each product of one vector, or two for those of three, at any strides.

A signed byte can only be loaded at a register's offset, so each column has one. The sums are in high registers.
"""

from collections.abc import Sequence
from functools import cache

from aotc.asm import Address, Function, Register, Routine, at
from aotc.asm.armv6m import ARMV6M, HIGH, load_next, store_next, to_high
from aotc.ir import Array
from aotc.kernels.contract import Job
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
from aotc.kernels.requantize.rungs import Rung
from aotc.kernels.tiles import Tile
from aotc.targets.armv6m.frames import add_slot, copy_to_slots, fetch_high, header_words, repeated_far
from aotc.targets.armv6m.requantize import Form, finish, uniform_epilogue

_UNROLLED = 4


class ColumnProducts(ProductMicroKernel):
    def __init__(self, job: Job, tile: Tile) -> None:
        super().__init__(job, tile)
        self.epilogue, self.scratch_bytes = uniform_epilogue(self.stairs), 4 * self.walk.depth

    def generate(self) -> Routine:
        return _routine(self.walk, self.tile.channels, self.epilogue.form, tuple(self.epilogue.header))

    def epilogue_constants(self) -> Array:
        return header_words(self.epilogue.header)


class ColumnTripleProducts(TripleProducts, ColumnProducts):
    def generate(self) -> Routine:
        return _triple_routine(self.walk, self.tile.channels, self.epilogue.form, tuple(self.epilogue.header))


@cache
def _routine(walk: Walk, most: int, form: Form, slots: tuple[str, ...]) -> Routine:
    asm = Function(ARMV6M, "aotc_multiply_vectors", PARAMETERS, walk.summary)
    constants, *pointers = asm.arguments
    asm.spill(*pointers)
    copy_to_slots(asm, constants, ("a_offset", "b_offset", *slots))
    asm.release(constants)
    with repeated_far(asm, "vectors", walk.vectors):
        _center(asm, walk)
        for columns, count in walk.runs(most):
            with repeated_far(asm, "tiles", count):
                sums = asm.take_many("sum", columns, HIGH)
                with asm.scope():
                    start = asm.fetch("start")
                    for total in sums:
                        asm.move(total, start)
                _multiply(asm, walk, walk.depth, [[total] for total in sums], asm.slot("b"), asm.stack_arguments[0])
                _finish(asm, form, sums, "out")
                _move_slot(asm, "b", columns * walk.column_step)
        if walk.vectors > 1:
            _move_slot(asm, "a", walk.a_step)
            _move_slot(asm, "b", walk.b_step - walk.columns * walk.column_step)
    return asm.finish()


def _move_slot(asm: Function, slot: str, nbytes: int) -> None:
    asm.advance(pointer := asm.fetch(slot), nbytes)
    asm.spill(pointer)


def _center(asm: Function, walk: Walk) -> None:
    """Stores the vector as words, and leaves what each of its sums starts from in a slot."""
    with asm.scope():
        a, centered, offset = asm.fetch("a"), asm.load("centered", asm.stack_arguments[0]), asm.fetch("a_offset")
        asm.advance(a, walk.depth)
        start, index = asm.constant("start", 0), asm.constant("index", -walk.depth)
        with asm.loop(walk.depth) as top:
            asm("ldrsb", value := asm.take("value"), at(a, index))
            asm("adds", value, value, offset)
            asm("adds", start, start, value)
            store_next(asm, centered, value)
            asm("adds", index, 1)
            asm("bne", top)
        asm("muls", start, asm.fetch("b_offset"))
        asm.save(start)


def _multiply(
    asm: Function, walk: Walk, depth: int, sums: Sequence[Sequence[Register]], b_slot: Address, centered_slot: Address
) -> None:
    """A column has a sum for each word of a centred element."""
    words, (rounds, rest) = len(sums[0]), divmod(depth, _UNROLLED)
    with asm.scope():
        step = to_high(asm, asm.constant("step", walk.depth_step))
        values, (*copies, byte) = asm.take_many("value", words), asm.take_many("byte", words)
        b, centered = asm.load("b", b_slot), asm.load("centered", centered_slot)
        if rounds > 1:
            asm.add_constant(byte, centered, 4 * words * _UNROLLED * rounds)
            asm.move(end := asm.take("end", HIGH), byte)
        offsets = [asm.constant(f"column{index}", index * walk.column_step) for index in range(len(sums))]

        def multiply(count: int) -> None:
            for _ in range(count):
                load_next(asm, centered, *values)
                for totals, offset in zip(sums, offsets, strict=True):
                    asm("ldrsb", byte, at(b, offset))
                    for copy in copies:
                        asm.move(copy, byte)
                    for total, product, value in zip(totals, (*copies, byte), values, strict=True):
                        asm("muls", product, value)
                        asm("add", total, product)
                asm("add", b, step)

        if rounds > 1:
            with asm.until(centered, end, rounds):
                multiply(_UNROLLED)
        multiply(rest if rounds > 1 else depth)


def _finish(asm: Function, form: Form, sums: Sequence[Register | Address], out_slot: str) -> None:
    out = asm.fetch(out_slot)
    for column, total in enumerate(sums):
        with asm.scope():
            asm("mov" if isinstance(total, Register) else "ldr", x := asm.take("sum"), total)
            finish(asm, form, x, at(out, column))
    asm.advance(out, len(sums))
    asm.spill(out)
    if form.rung is Rung.DIVISION:
        with asm.skipped_if("b", taken=1):
            asm.place_detours()


@cache
def _triple_routine(walk: Walk, most: int, form: Form, slots: tuple[str, ...]) -> Routine:
    asm = Function(ARMV6M, "aotc_multiply_triples", LISTED_PARAMETERS, walk.summary)
    constants, rows, b, centered = asm.arguments
    asm.spill(b, centered)
    copy_to_slots(asm, constants, ("first_offset", "second_offset", "b_offset", *slots))
    copy_to_slots(asm, rows, [f"{name}{row}" for name in ("a", "out") for row in range(TRIPLE)])
    asm.release(constants, rows)
    with repeated_far(asm, "vectors", walk.vectors):
        _center_triple(asm, walk)
        for columns, count in walk.runs(most):
            with repeated_far(asm, "tiles", count):
                _triple_tile(asm, walk, columns, form)
                _move_slot(asm, "b", columns * walk.column_step)
        if walk.vectors > 1:
            for row in range(TRIPLE):
                _move_slot(asm, f"a{row}", walk.a_step)
            _move_slot(asm, "b", walk.b_step - walk.columns * walk.column_step)
    return asm.finish()


def _center_triple(asm: Function, walk: Walk) -> None:
    with asm.scope():
        offsets = [fetch_high(asm, slot) for slot in ("first_offset", "second_offset")]
        totals = [to_high(asm, asm.constant("total", 0)) for _ in offsets]
        with asm.scope():
            words, rows = asm.take_many("word", 2), [asm.fetch(f"a{row}") for row in range(TRIPLE)]
            for row in rows:
                asm.advance(row, walk.depth)
            centered, index, middle = asm.fetch("centered"), asm.constant("index", -walk.depth), asm.take("middle")
            with asm.loop(walk.depth) as top:
                asm("ldrsb", middle, at(rows[1], index))
                steps = zip(words[::-1], rows[::-2], (GAP, GAP), strict=True)
                for word, row, shift in steps:
                    asm("ldrsb", word, at(row, index))
                    asm("lsls", middle, middle, shift)
                    asm("adds", word, word, middle)
                for word, offset, total in zip(words, offsets, totals, strict=True):
                    asm("add", word, offset)
                    asm("add", total, word)
                store_next(asm, centered, *words)
                asm("adds", index, 1)
                asm("bne", top)
        b_offset = asm.fetch("b_offset")
        for place, total in enumerate(_apart(asm, *totals)):
            asm("muls", total, b_offset)
            asm.store(total, asm.slot(f"start{place}"))


def _apart(asm: Function, first: Register, second: Register) -> list[Register]:
    """The three rows' sums, in new low registers, from a pair of high ones."""
    sum0, sum1, sum2 = asm.take_many("sum", TRIPLE)
    asm.move(sum2, first)
    asm.move(sum1, second)
    asm("lsls", sum0, sum2, GAP)
    asm("asrs", sum0, sum0, GAP)
    asm("subs", sum2, sum2, sum0)
    asm("lsrs", sum2, sum2, GAP)
    asm("subs", sum2, sum1, sum2)
    asm("lsls", sum2, sum2, GAP)
    asm("asrs", sum2, sum2, GAP)
    asm("subs", sum1, sum1, sum2)
    asm("asrs", sum1, sum1, GAP)
    return [sum0, sum1, sum2]


def _triple_tile(asm: Function, walk: Walk, columns: int, form: Form) -> None:
    """Every chunk adds to totals in the frame."""
    chunks, last = divmod(walk.depth - 1, TRIPLE_DEPTH)
    totals = [[f"total{row}_{column}" for column in range(columns)] for row in range(TRIPLE)]
    starts = [[f"start{row}"] * columns for row in range(TRIPLE)]
    if chunks:
        for row, slots in enumerate(totals):
            with asm.scope():
                start = asm.fetch(f"start{row}")
                for slot in slots:
                    asm.store(start, asm.slot(slot))
        asm.spill(asm.fetch("b", "from_b"), asm.fetch("centered", "from_centered"))
        with repeated_far(asm, "chunks", chunks):
            _chunk(asm, walk, TRIPLE_DEPTH, ("from_b", "from_centered"), totals, totals)
            _move_slot(asm, "from_b", TRIPLE_DEPTH * walk.depth_step)
            _move_slot(asm, "from_centered", 8 * TRIPLE_DEPTH)
        _chunk(asm, walk, last + 1, ("from_b", "from_centered"), totals, totals)
    else:
        _chunk(asm, walk, walk.depth, ("b", "centered"), starts, totals)
    for row, slots in enumerate(totals):
        _finish(asm, form, [asm.slot(slot) for slot in slots], f"out{row}")


def _chunk(
    asm: Function,
    walk: Walk,
    depth: int,
    pointers: tuple[str, str],
    earlier: Sequence[Sequence[str]],
    totals: Sequence[Sequence[str]],
) -> None:
    """`totals` become `earlier` plus the products of so many elements. Both are slots, by row and column."""
    with asm.scope():
        sums = [[to_high(asm, asm.constant("sum", 0)) for _ in range(2)] for _ in totals[0]]
        _multiply(asm, walk, depth, sums, asm.slot(pointers[0]), asm.slot(pointers[1]))
        for column, pair in enumerate(sums):
            with asm.scope():
                for row, part in enumerate(_apart(asm, *pair)):
                    add_slot(asm, part, earlier[row][column])
                    asm.store(part, asm.slot(totals[row][column]))


TILES = [
    ProductTile(isa=ARMV6M, generator=ColumnProducts, channels=4),
    ProductTile(isa=ARMV6M, generator=ColumnTripleProducts, pixels=TRIPLE, channels=2),
]
