"""Maximum and average pools over a sliding window, with a lane for each channel."""

from functools import partial

from aotc.asm import Function, Register, Routine, at
from aotc.asm.rv32im import ZERO
from aotc.asm.zve32x import ZVE32X, Vectors
from aotc.ir import Array
from aotc.kernels.contract import Job, require
from aotc.kernels.pool.tiles import PoolMicroKernel, PoolTile
from aotc.kernels.requantize.rungs import Rung
from aotc.kernels.windows import ENTRY_BYTES, RowList, WindowTile
from aotc.ops.pool import AveragePool, MaxPool
from aotc.targets.zve32x.mover import MOVER
from aotc.targets.zve32x.requantize import Epilogue, EpilogueWriter
from aotc.targets.zve32x.weights import ACTIVATIONS

_MOST_UNROLLED = 9  # taps


class _Pool(PoolMicroKernel):
    """The code is written for the layer's own row."""

    windows: RowList
    fold: str  # the instruction that takes in a tap

    def start(self, taps: int) -> int:
        """Of the totals, if so many taps will be taken in."""
        raise NotImplementedError

    def prepare_row(self, vectors: Vectors) -> None:
        raise NotImplementedError

    def prepare_span(self, asm: Function, columns: int) -> None:
        """For windows of which so many columns are inside."""

    def finish(self, vectors: Vectors, totals: Register) -> Register:
        raise NotImplementedError

    def generate(self) -> Routine:
        g, size = self.geometry, self.windows.slide.dtype.size
        asm = Function(ZVE32X, "aotc_pool_row", RowList.PARAMETERS, f"A row of a pool over {g.taps} taps.")
        vectors, offset = Vectors(asm, self.tile.channels), asm.constant("offset", -g.pad_left * g.channels * size)
        self.prepare_row(vectors)
        for inside, pixels in self.windows.spans:
            with asm.scope():
                self.prepare_span(asm, sum(inside))
                start = asm.constant("start", self.start(g.kernel_height * sum(inside)))
                with asm.repeated(pixels):
                    self._pixel(vectors, offset, start, inside)
                    asm.advance(offset, (g.stride_x - 1) * g.channels * size)
        return asm.finish()

    def _pixel(self, vectors: Vectors, offset: Register, start: Register, inside: tuple[bool, ...]) -> None:
        asm, g, size = vectors.asm, self.geometry, self.windows.slide.dtype.size
        _, rows, out, _ = asm.arguments
        total_bits, is_unrolled = 16 if self.fold.startswith("vw") else 8 * size, g.taps <= _MOST_UNROLLED
        with asm.until(left := asm.constant("left", g.channels), ZERO, -(-g.channels // vectors.lanes)):
            count = vectors.take_block(left)
            vectors.elements(total_bits)
            asm("vmv.v.x", totals := vectors.group("totals", total_bits), start)
            vectors.elements(8 * size)
            asm.move(row := asm.take("row"), rows)
            with asm.repeated(1 if is_unrolled else g.kernel_height), asm.scope():
                tap, values = asm.take("tap"), vectors.group("values", 8 * size)
                for _ in range(g.kernel_height if is_unrolled else 1):
                    asm.stream("lw", tap, row)
                    asm("add", tap, tap, offset)
                    asm.advance(tap, inside.index(True) * g.channels * size if any(inside) else 0)
                    with asm.repeated(1 if is_unrolled else sum(inside)):
                        for column in range(sum(inside) if is_unrolled else any(inside)):
                            asm(f"vle{8 * size}.v", values, at(tap))
                            asm.advance(tap, g.channels * size * (not is_unrolled or column + 1 < sum(inside)))
                            asm(self.fold, totals, totals, values)
            asm(f"vse{8 * size}.v", self.finish(vectors, totals), at(out))
            vectors.skip(count, size, out, offset)


class VectorMaxPool(_Pool):
    fold = "vmax.vv"

    def start(self, taps: int) -> int:
        return self.layer.clamp[0]

    def prepare_row(self, vectors: Vectors) -> None:
        high = self.layer.clamp[1]
        self.high = vectors.asm.constant("high", high) if high < self.layer.output.dtype.limits[1] else None

    def finish(self, vectors: Vectors, totals: Register) -> Register:
        if self.high:
            vectors.asm("vmin.vx", totals, totals, self.high)
        return totals


class VectorAveragePool(_Pool):
    """Where an edge cuts the window, the reciprocal of what is left takes the multiplier's place."""

    fold = "vwadd.wv"

    def __init__(self, job: Job, tile: WindowTile, windows: RowList) -> None:
        super().__init__(job, tile, windows)
        self.origin, stairs = self.layer.average if self.layer.has_one_divisor else self.layer.plain_average
        require(stairs.reach().max() <= 2**15 - bool(self.origin), "A window's sum fits 16 bits.")
        self.epilogue = Epilogue(stairs)
        is_a_product = self.epilogue.form.rung is Rung.TWICE_UP and not self.epilogue.shift.any()
        require(self.layer.has_one_divisor or is_a_product, "One product gives the average.")

    def constants(self, filters: Array) -> Array:
        return self.epilogue.header()

    def start(self, taps: int) -> int:
        return -self.origin * taps

    def prepare_row(self, vectors: Vectors) -> None:
        asm, height = vectors.asm, self.geometry.kernel_height
        header, rows, _, _ = asm.arguments
        self.writer = EpilogueWriter(vectors, self.epilogue.form, header)
        if not self.layer.has_one_divisor:
            self.rows_inside = asm.constant("rows_inside", 0)
            with asm.scope():
                row, padding = asm.take("row"), asm.take("padding")
                asm.move(row, rows)
                asm.add_constant(padding, rows, height * ENTRY_BYTES)
                with asm.until(row, padding, height):
                    asm.stream("lw", listed := asm.take("listed"), row)
                    with asm.skipped_if("beq", listed, padding, taken=0):
                        asm.advance(self.rows_inside, 1)

    def prepare_span(self, asm: Function, columns: int) -> None:
        if self.layer.has_one_divisor:
            return
        with asm.scope():
            reciprocal, taps = self.writer.fields["multiplier"], asm.constant("taps", columns)
            asm("mul", taps, taps, self.rows_inside)
            asm.set(reciprocal, -(2**31))
            asm("divu", reciprocal, reciprocal, taps)
            asm.advance(reciprocal, 1)
            with asm.skipped_if("bgez", reciprocal, taken=1):
                asm.advance(reciprocal, -2)

    def finish(self, vectors: Vectors, totals: Register) -> Register:
        vectors.elements(32)
        vectors.asm("vsext.vf2", sums := vectors.group("sums", 32), totals)
        self.writer.multiply([sums], self.writer.fields["multiplier"])
        self.writer.narrow([sums], self.writer.fields["shift"])
        return sums


_tile = partial(PoolTile, isa=ZVE32X, windows=(partial(RowList, mover=MOVER),))
TILES = [
    *(_tile(generator=VectorMaxPool, computes=(MaxPool,), channels=n, activations=ACTIVATIONS) for n in (16, 32)),
    *(_tile(generator=VectorAveragePool, computes=(AveragePool,), channels=n) for n in (16, 32)),
]
