"""Pools and reductions over a whole image or sequence, with a channel's total in each lane."""

from functools import cache

from aotc.asm import VECTOR, Function, Routine
from aotc.asm.helium import HELIUM, LOAD_WORDS, LOADS, STORE_WORDS, STORES, hardware_loop, vector
from aotc.ir import Array
from aotc.kernels.contract import Job
from aotc.kernels.pool.totals import FINISH_PARAMETERS, FOLD_PARAMETERS, TotalsMicroKernel, TotalsTile
from aotc.kernels.tiles import Tile
from aotc.targets.helium.requantize import SUM_LANES, Epilogue, EpilogueWriter, Form

_MAX_UNROLLED_PIXELS = 16


class HeliumTotals(TotalsMicroKernel):
    def __init__(self, job: Job, tile: Tile) -> None:
        super().__init__(job, tile)
        self.epilogue = Epilogue(self.totals.stairs)
        self.form = self.epilogue.form(may_be_scalar=True)

    def generate(self) -> Routine:
        totals = self.totals
        pixels = max(count for count in range(1, _MAX_UNROLLED_PIXELS + 1) if totals.width % count == 0)
        return _fold(totals.channels, pixels, "vmax.s32" if totals.is_maximum else "vadd.i32")

    def finish(self) -> Routine:
        return _finish(self.form)

    def constants(self) -> Array:
        return self.epilogue.uniform_constants(self.form)


@cache
def _fold(channels: int, pixels: int, mnemonic: str) -> Routine:
    summary = f"Folds a row, {pixels} pixels at a time, into the totals of its {channels} channels."
    asm = Function(HELIUM, "aotc_fold_row", FOLD_PARAMETERS, summary)
    row, totals, width, count = asm.arguments
    asm.release(count)
    with (
        asm.running(1 / pixels),
        asm.counted(width, "width", pixels),
        asm.stepping(row, pixels * channels),
        asm.stepping(totals, 0),
        hardware_loop(asm, channels, masked_lanes=SUM_LANES),
        asm.stepping(row, SUM_LANES),
    ):
        with asm.stepping(totals, 0):
            asm.stream(LOAD_WORDS, total := vector(asm, "total"), totals)
        for _ in range(pixels):
            with asm.scope(), asm.stepping(row, channels):
                asm.stream(LOADS[1][SUM_LANES], values := asm.take("values", VECTOR), row)
                asm(mnemonic, total, total, values)
        asm.stream(STORE_WORDS, total, totals)
    return asm.finish()


@cache
def _finish(form: Form) -> Routine:
    asm = Function(HELIUM, "aotc_finish_totals", FINISH_PARAMETERS, "Requantizes each channel's total.")
    constants, totals, out, channels = asm.arguments
    writer = EpilogueWriter(asm, form, constants)
    with hardware_loop(asm, channels, masked_lanes=SUM_LANES, trips="tiles"), asm.stepping(constants, 0):
        asm.stream(LOAD_WORDS, sums := vector(asm, "sums"), totals)
        writer.scale(sums)
        writer.to_elements(sums)
        asm.stream(STORES[1][SUM_LANES], sums, out)
    return asm.finish()


TILES = [TotalsTile(isa=HELIUM, generator=HeliumTotals, channels=SUM_LANES)]
