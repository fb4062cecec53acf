"""Products of two activations: one vector against eight columns, a `mul` for each product, at any strides."""

from collections.abc import Callable, Sequence
from functools import cache

from aotc.asm import Function, Register, Routine, at
from aotc.asm.rv32im import IMMEDIATES, RV32IM
from aotc.ir import Array
from aotc.kernels.contract import Job, require
from aotc.kernels.matmul.tiles import PARAMETERS, ProductMicroKernel, ProductTile, Walk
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


@cache
def _routine(walk: Walk, most: int, form: Form) -> Routine:
    asm = Function(RV32IM, "aotc_multiply_vectors", PARAMETERS, walk.summary)
    constants, a, b, out, centered = asm.arguments
    offsets = load_offsets(asm, constants)
    epilogue = EpilogueWriter(asm, form, constants)
    asm.release(constants)
    with asm.repeated(walk.vectors), asm.stepping(b, walk.b_step):
        start = center(asm, walk, a, centered, *offsets)
        for columns, count in walk.runs(most):
            with asm.repeated(count), asm.stepping(b, columns * walk.column_step):
                sums = asm.take_many("sum", columns)
                _multiply(asm, walk, sums, start, centered, b)
                for column, total in enumerate(sums):
                    epilogue.store(total, at(out, column))
                asm.advance(out, columns)
    return asm.finish()


def load_offsets(asm: Function, constants: Register) -> list[Register]:
    """The negated zero points. The pointer is left at the epilogue's header."""
    offsets = [asm.load(role, at(constants, 4 * index)) for index, role in enumerate(("a_offset", "b_offset"))]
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


def center(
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
    asm: Function, walk: Walk, sums: Sequence[Register], start: Register, centered: Register, b: Register
) -> None:
    """Each byte is loaded a product ahead of its use."""

    def emit(count: int) -> None:
        value, bytes_ = asm.take("value"), asm.take_many("byte", 2)
        for index in range(count):
            addresses = [at(b, index * walk.depth_step + column * walk.column_step) for column in range(len(sums))]
            asm("lb", bytes_[0], addresses[0])
            asm("lh", value, at(centered, 2 * index))
            for column, total in enumerate(sums):
                if column + 1 < len(sums):
                    asm("lb", bytes_[(column + 1) % 2], addresses[column + 1])
                asm("mul", byte := bytes_[column % 2], byte, value)
                asm("add", total, total, byte)
        asm.skip(centered, 2 * count)
        asm.skip(b, count * walk.depth_step)

    for total in sums:
        asm.move(total, start)
    is_near = (_UNROLLED - 1) * walk.depth_step + (len(sums) - 1) * walk.column_step in IMMEDIATES
    with asm.stepping(centered, 0):
        along_depth(asm, walk.depth, _UNROLLED if is_near else 1, emit)


TILES = [ProductTile(isa=RV32IM, generator=ScalarProducts, channels=channels) for channels in (8, 4)]
