"""Products of two activations.

Where the columns of `b` are runs of bytes, each is a dot product in 16-bit lanes. Where its rows are, each adds to a
lane for each column, times one element of `a`.
"""

from collections.abc import Sequence
from functools import cache

from aotc.asm import Function, Lane, Register, Routine
from aotc.asm.helium import EVEN, HELIUM, LOADS, STORES, VECTOR_BYTES, hardware_loop, mask, stream, vector
from aotc.asm.thumb import LOW
from aotc.ir import Array
from aotc.kernels.contract import Job, require
from aotc.kernels.matmul.tiles import PARAMETERS, ProductMicroKernel, ProductTile, Walk
from aotc.kernels.tiles import Tile
from aotc.targets.helium.requantize import SUM_LANES, Epilogue, EpilogueWriter, Form

_LANES = 8  # of a centred vector
_MOST_RESIDENT = 4 * _LANES  # elements of it that stay in registers, beside the results and the epilogue's own


class _HeliumProduct(ProductMicroKernel):
    def __init__(self, job: Job, tile: Tile) -> None:
        super().__init__(job, tile)
        self.epilogue = Epilogue(self.stairs)
        self.form = self.epilogue.form(may_be_scalar=True)
        self.scratch_bytes = VECTOR_BYTES * -(-self.walk.depth // _LANES)

    def epilogue_constants(self) -> Array:
        return self.epilogue.uniform_constants(self.form)


class HeliumDots(_HeliumProduct):
    def __init__(self, job: Job, tile: Tile) -> None:
        super().__init__(job, tile)
        require(self.walk.depth_step == 1, "The columns of `b` are runs of bytes.")
        self.scratch_bytes *= self.walk.depth > _MOST_RESIDENT

    def generate(self) -> Routine:
        return _routine(_DotWriter, self.walk, self.tile.channels, self.form)


class HeliumOuter(_HeliumProduct):
    def __init__(self, job: Job, tile: Tile) -> None:
        super().__init__(job, tile)
        require(self.walk.column_step == 1, "The rows of `b` are runs of bytes.")

    def generate(self) -> Routine:
        return _routine(_OuterWriter, self.walk, self.tile.channels, self.form)


@cache
def _routine(writer: "type[_Writer]", walk: Walk, columns: int, form: Form) -> Routine:
    return writer(walk, form).write(columns)


class _Writer:
    """What the loop over a row's vectors needs is in the frame."""

    @property
    def is_resident(self) -> bool:
        """Whether the centred vector stays in registers, so that a tile has no loop."""
        return False

    def __init__(self, walk: Walk, form: Form) -> None:
        self.walk, self.form = walk, form
        self.asm = Function(HELIUM, "aotc_multiply_vectors", PARAMETERS, walk.summary)
        self.constants, a, self.b, self.out = self.asm.arguments
        self.whole, self.last = divmod(walk.depth, _LANES)
        self.asm.spill(a)

    def write(self, most: int) -> Routine:
        asm, walk = self.asm, self.walk
        for role in ("a_offset", "b_offset"):
            asm.stream("ldr", offset := asm.take(role), self.constants)
            asm.spill(offset)
        for_sums = asm.take_many("sum", SUM_LANES + 1, among=EVEN)
        self.epilogue = EpilogueWriter(asm, self.form, self.constants)
        asm.release(*for_sums)
        with asm.repeated_in_frame("vectors", walk.vectors), asm.stepping(self.b, walk.b_step):
            self._center()
            for columns, count in walk.runs(most):
                loop = hardware_loop(asm, count) if self.is_resident else asm.repeated_in_frame("tiles", count)
                with loop, asm.stepping(self.b, columns * walk.column_step):
                    self.tile(columns)
        return asm.finish()

    def tile(self, columns: int) -> None:
        raise NotImplementedError

    def mask(self, lanes: int, count: int) -> None:
        with self.asm.scope():
            mask(self.asm, lanes, self.asm.constant("count", count))

    def finish(self, results: Register, columns: int) -> None:
        """Stores up to four."""
        asm, is_short = self.asm, columns < SUM_LANES
        with asm.stepping(self.constants, 0):
            self.epilogue.scale(results)
        self.epilogue.to_elements(results)
        if is_short:
            self.mask(SUM_LANES, columns)
        with asm.stepping(self.out, min(columns, SUM_LANES)):
            stream(asm, STORES[1][SUM_LANES], results, self.out, is_masked=is_short)

    def _center(self) -> None:
        """Lanes past the depth are of no account, since they only ever meet zeros."""
        asm, self.resident = self.asm, []
        self.start = total = asm.take("start", among=EVEN)
        if self.is_resident:
            self.resident = [vector(asm, "centered") for _ in range(self.whole + bool(self.last))]
        with asm.scope():
            a, offset = asm.load("a", asm.slot("a"), among=LOW), asm.fetch("a_offset")
            centered = None if self.is_resident else asm.load("centered", asm.stack_arguments[0])
            asm.set(total, self.walk.depth)
            asm("mul", total, total, offset)

            def center(values: Register, is_short: bool) -> None:
                if is_short:
                    self.mask(_LANES, self.last)
                stream(asm, LOADS[1][_LANES], values, a, is_masked=is_short)
                asm("vaddva.s16", total, values)
                asm("vadd.i16", values, values, offset)
                if centered:
                    asm.stream(STORES[2][_LANES], values, centered)

            with asm.stepping(a, self.walk.a_step):
                for index, values in enumerate(self.resident):
                    center(values, index == self.whole)
                if centered and self.whole:
                    with hardware_loop(asm, self.whole):
                        center(vector(asm, "centered"), is_short=False)
                if centered and self.last:
                    center(vector(asm, "centered"), is_short=True)
            if self.walk.vectors > 1:
                asm.save(a)
            asm.forget(a, *filter(None, [centered]))
            asm.restore(offset := asm.reuse(offset, "b_offset"))
            asm("mul", total, total, offset)


class _DotWriter(_Writer):
    @property
    def is_resident(self) -> bool:
        return self.walk.depth <= _MOST_RESIDENT

    def tile(self, columns: int) -> None:
        asm = self.asm
        if self.last:
            self.mask(_LANES, self.last)
        for first in range(0, columns, SUM_LANES):
            count = min(SUM_LANES, columns - first)
            with asm.scope(), asm.stepping(self.b, count * self.walk.column_step):
                sums = asm.take_many("sum", count, among=EVEN)
                (self._sum_resident if self.is_resident else self._sum_streamed)(sums)
                results, lanes = vector(asm, "results"), [*sums, *[self.start] * SUM_LANES]
                for low in range(min(2, count)):
                    asm("vmov", Lane(results, low + 2), Lane(results, low), lanes[low], lanes[low + 2])
                asm("vadd.i32", results, results, self.start)
                self.finish(results, count)

    def _sum_resident(self, sums: Sequence[Register]) -> None:
        for total in sums:
            with self.asm.stepping(self.b, self.walk.column_step):
                for index, values in enumerate(self.resident):
                    self._dot(total, values, is_first=index == 0, is_short=index == self.whole)

    def _sum_streamed(self, sums: Sequence[Register]) -> None:
        asm = self.asm
        for total in sums:
            asm.set(total, 0)
        with asm.scope():
            centered = asm.load("centered", asm.stack_arguments[0])

            def advance(is_short: bool) -> None:
                asm.stream(LOADS[2][_LANES], values := vector(asm, "centered"), centered)
                with asm.stepping(self.b, _LANES):
                    for total in sums:
                        with asm.stepping(self.b, self.walk.column_step):
                            self._dot(total, values, is_first=False, is_short=is_short)

            with hardware_loop(asm, self.whole):
                advance(is_short=False)
            if self.last:
                advance(is_short=True)
            asm.forget(centered)

    def _dot(self, total: Register, values: Register, is_first: bool, is_short: bool) -> None:
        with self.asm.scope():
            stream(self.asm, LOADS[1][_LANES], column := vector(self.asm, "column"), self.b, is_masked=is_short)
            self.asm("vmladav.s16" if is_first else "vmladava.s16", total, values, column)


class _OuterWriter(_Writer):
    def tile(self, columns: int) -> None:
        asm, firsts = self.asm, range(0, columns, SUM_LANES)
        for total in (sums := [vector(asm, "sums") for _ in firsts]):
            asm("vdup.32", total, self.start)
        if columns % SUM_LANES:
            self.mask(SUM_LANES, columns % SUM_LANES)
        with asm.scope():
            centered = asm.load("centered", asm.stack_arguments[0])
            with hardware_loop(asm, self.walk.depth), asm.stepping(self.b, self.walk.depth_step):
                asm.stream("ldrsh", value := asm.take("value"), centered)
                for first, total in zip(firsts, sums, strict=True):
                    with asm.scope():
                        stream(asm, LOADS[1][SUM_LANES], row := vector(asm, "row"), self.b, columns - first < SUM_LANES)
                        asm("vmla.s32", total, row, value)
            asm.forget(centered)
        for first, total in zip(firsts, sums, strict=True):
            self.finish(total, columns - first)


TILES = [
    ProductTile(isa=HELIUM, generator=HeliumDots, channels=8),
    ProductTile(isa=HELIUM, generator=HeliumOuter, channels=16),
]
