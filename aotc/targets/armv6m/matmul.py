"""Products of two activations: one vector against four columns, a `muls` for each product, at any strides.

A signed byte can only be loaded at a register's offset, so each column has one. The sums are in high registers.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache

from aotc.asm import Function, Register, Routine, at
from aotc.asm.armv6m import ARMV6M, HIGH, far_branch, load_next, store_next, to_high
from aotc.ir import Array
from aotc.kernels.contract import Job
from aotc.kernels.matmul.tiles import PARAMETERS, ProductMicroKernel, ProductTile, Walk
from aotc.kernels.tiles import Tile
from aotc.targets.armv6m.frames import copy_to_slots, header_words
from aotc.targets.armv6m.requantize import Form, product_epilogue, scale, store

_UNROLLED = 4


class ColumnProducts(ProductMicroKernel):
    def __init__(self, job: Job, tile: Tile) -> None:
        super().__init__(job, tile)
        self.epilogue, self.scratch_bytes = product_epilogue(self.stairs), 4 * self.walk.depth

    def generate(self) -> Routine:
        return _routine(self.walk, self.tile.channels, self.epilogue.form, tuple(self.epilogue.header))

    def epilogue_constants(self) -> Array:
        return header_words(self.epilogue.header)


@cache
def _routine(walk: Walk, most: int, form: Form, slots: tuple[str, ...]) -> Routine:
    asm = Function(ARMV6M, "aotc_multiply_vectors", PARAMETERS, walk.summary)
    constants, *pointers = asm.arguments
    asm.spill(*pointers)
    copy_to_slots(asm, constants, ("a_offset", "b_offset", *slots))
    asm.release(constants)
    with _repeated(asm, "vectors", walk.vectors):
        _center(asm, walk)
        for columns, count in walk.runs(most):
            with _repeated(asm, "tiles", count):
                _finish(asm, form, _multiply(asm, walk, columns))
                _move_slot(asm, "b", columns * walk.column_step)
        if walk.vectors > 1:
            _move_slot(asm, "a", walk.a_step)
            _move_slot(asm, "b", walk.b_step - walk.columns * walk.column_step)
    return asm.finish()


@contextmanager
def _repeated(asm: Function, slot: str, trips: int) -> Iterator[None]:
    """For a body that a conditional branch cannot reach across."""
    if trips == 1:
        with asm.scope():
            yield
        return
    asm.spill(asm.constant(slot, trips))
    with asm.loop(trips) as top:
        with asm.scope():
            yield
        asm("subs", left := asm.fetch(slot), 1)
        asm.spill(left)
        far_branch(asm, "ne", top)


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


def _multiply(asm: Function, walk: Walk, columns: int) -> list[Register]:
    sums, (rounds, rest) = asm.take_many("sum", columns, HIGH), divmod(walk.depth, _UNROLLED)
    with asm.scope():
        step = to_high(asm, asm.constant("step", walk.depth_step))
        value, byte = asm.fetch("start", "value"), asm.take("byte")
        for total in sums:
            asm.move(total, value)
        b, centered = asm.fetch("b"), asm.load("centered", asm.stack_arguments[0])
        if rounds > 1:
            asm.add_constant(byte, centered, 4 * _UNROLLED * rounds)
            asm.move(end := asm.take("end", HIGH), byte)
        offsets = [asm.constant(f"column{index}", index * walk.column_step) for index in range(columns)]

        def multiply(count: int) -> None:
            for _ in range(count):
                load_next(asm, centered, value)
                for total, offset in zip(sums, offsets, strict=True):
                    asm("ldrsb", byte, at(b, offset))
                    asm("muls", byte, value)
                    asm("add", total, byte)
                asm("add", b, step)

        if rounds > 1:
            with asm.until(centered, end, rounds):
                multiply(_UNROLLED)
        multiply(rest if rounds > 1 else walk.depth)
    return sums


def _finish(asm: Function, form: Form, sums: Sequence[Register]) -> None:
    out = asm.fetch("out")
    for column, total in enumerate(sums):
        with asm.scope():
            asm.move(x := asm.take("sum"), total)
            scale(asm, form, x)
            store(asm, form.output, x, at(out, column))
    asm.advance(out, len(sums))
    asm.spill(out)


TILES = [ProductTile(isa=ARMV6M, generator=ColumnProducts, channels=4)]
