"""Pools and reductions over all the pixels of a tensor, with a lane for each channel."""

from functools import cache

from aotc.asm import Function, Routine, at
from aotc.asm.rv32im import ZERO
from aotc.asm.zve32x import ZVE32X, Vectors
from aotc.ir import Array
from aotc.kernels.contract import Job
from aotc.kernels.pool.totals import FINISH_PARAMETERS, FOLD_PARAMETERS, TotalsMicroKernel, TotalsTile
from aotc.kernels.tiles import Tile
from aotc.targets.zve32x.requantize import Epilogue, EpilogueWriter, Form


class VectorTotals(TotalsMicroKernel):
    def __init__(self, job: Job, tile: Tile) -> None:
        super().__init__(job, tile)
        self.epilogue = Epilogue(self.totals.stairs)

    def generate(self) -> Routine:
        return _fold(self.tile.channels, self.totals.is_maximum)

    def finish(self) -> Routine:
        return _finish(self.tile.channels, self.epilogue.form)

    def constants(self) -> Array:
        return self.epilogue.header()


@cache
def _fold(lanes: int, is_maximum: bool) -> Routine:
    asm = Function(ZVE32X, "aotc_fold_pixels", FOLD_PARAMETERS, "Folds a row's pixels into each channel's total.")
    (row, totals, width, channels), vectors = asm.arguments, Vectors(asm, lanes)
    asm.move(left := asm.take("left"), channels)
    bits = 32 if is_maximum else 16
    with asm.until(left, ZERO, "tiles"):
        vectors.set_length(count := asm.take("count"), left, bits)
        asm("vle32.v", folded := vectors.group("totals", 32), at(totals))
        asm.move(pixel := asm.take("pixel"), row)
        asm.move(pixels := asm.take("pixels"), width)
        with asm.counted(pixels, "width"):
            vectors.load_as(bits, values := vectors.group("values", bits), pixel, 8)
            asm("add", pixel, pixel, channels)
            asm("vmax.vv" if is_maximum else "vwadd.wv", folded, folded, values)
        asm("vse32.v", folded, at(totals))
        vectors.skip(count, 4, totals)
        vectors.skip(count, 1, row)
        asm("sub", left, left, count)
    return asm.finish()


@cache
def _finish(lanes: int, form: Form) -> Routine:
    asm = Function(ZVE32X, "aotc_finish_totals", FINISH_PARAMETERS, "Requantizes each channel's total.")
    (header, totals, out, left), vectors = asm.arguments, Vectors(asm, lanes)
    writer = EpilogueWriter(vectors, form, header)
    with asm.until(left, ZERO, "tiles"):
        vectors.set_length(count := asm.take("count"), left, 32)
        asm("vle32.v", sums := vectors.group("sums", 32), at(totals))
        writer.multiply([sums], writer.fields["multiplier"])
        writer.narrow([sums], writer.fields["shift"])
        asm("vse8.v", sums, at(out))
        vectors.skip(count, 4, totals)
        vectors.skip(count, 1, out)
        asm("sub", left, left, count)
    return asm.finish()


TILES = [TotalsTile(isa=ZVE32X, generator=VectorTotals, channels=lanes) for lanes in (16, 32)]
