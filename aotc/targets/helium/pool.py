"""Maximum and average pools over sliding windows, with a channel in each lane."""

from functools import cache, partial

from aotc.asm import Register, Routine
from aotc.asm.helium import HELIUM, vector
from aotc.ir import Array
from aotc.kernels.contract import Job, require
from aotc.kernels.pool.tiles import PoolMicroKernel, PoolTile
from aotc.kernels.windows import RowList, Windows, WindowTile
from aotc.ops.pool import AveragePool, MaxPool
from aotc.targets.helium.mover import COPIED
from aotc.targets.helium.requantize import Epilogue, EpilogueWriter, Form, clamp_bytes
from aotc.targets.helium.sweep import Sweep, Walk

_AVERAGE_LANES = 8
_MAX_AVERAGED_TAPS = 128  # whose centred sum fits 16 bits


def _fold_taps(sweep: Sweep, mnemonic: str) -> Register:
    asm, total = sweep.asm, vector(sweep.asm, "total")
    for tap in sweep.taps():
        with asm.scope():
            sweep.load_tap(tap, values := vector(asm, "values") if tap else total)
            if tap:
                asm(mnemonic, total, total, values)
    return total


@cache
def _maximum(walk: Walk, lanes: int, low: int, high: int) -> Routine:
    summary = f"The greatest of {walk.taps} taps for each of a pixel's {walk.channels} channels."
    sweep = Sweep("aotc_max_pool", summary, walk, lanes, walk.has_many_taps)
    with sweep.pixels(), sweep.tiles(window_step=lanes):
        greatest = _fold_taps(sweep, f"vmax.s{128 // lanes}")
        clamp_bytes(sweep.asm, greatest, low, high)
        sweep.store(greatest)
    return sweep.asm.finish()


@cache
def _average(walk: Walk, form: Form, origin: int) -> Routine:
    summary = f"The average of {walk.taps} taps for each of a pixel's {walk.channels} channels."
    sweep = Sweep("aotc_average_pool", summary, walk, _AVERAGE_LANES, walk.has_many_taps)
    asm, writer = sweep.asm, EpilogueWriter(sweep.asm, form, sweep.constants)
    origins = asm.constant("origins", origin * walk.taps & 0xFFFF) if origin else None
    with sweep.pixels(), sweep.tiles(window_step=_AVERAGE_LANES):
        total, sums = _fold_taps(sweep, "vadd.i16"), [vector(asm, "even_sums"), vector(asm, "odd_sums")]
        if origins:
            asm("vsub.i16", total, total, origins)
        for side, each in zip("bt", sums, strict=True):
            asm(f"vmovl{side}.s16", each, total)
        with asm.stepping(sweep.constants, 0):
            writer.scale(*sums)
        writer.to_elements(*sums)
        sweep.store(sums[0])
    return asm.finish()


class HeliumMaxPool(PoolMicroKernel):
    def __init__(self, job: Job, tile: WindowTile, windows: Windows) -> None:
        super().__init__(job, tile, windows)
        self.walk = Walk.of(windows)

    def generate(self) -> Routine:
        return _maximum(self.walk, self.tile.channels, *self.layer.clamp)


class HeliumAveragePool(PoolMicroKernel):
    def __init__(self, job: Job, tile: WindowTile, windows: Windows) -> None:
        super().__init__(job, tile, windows)
        require(self.geometry.taps <= _MAX_AVERAGED_TAPS, "A window's sum fits 16 bits.")
        self.walk, self.epilogue = Walk.of(windows), Epilogue(self.layer.average.stairs)
        self.form = self.epilogue.form(may_be_scalar=True)

    def generate(self) -> Routine:
        return _average(self.walk, self.form, self.layer.average.origin)

    def constants(self, filters: Array) -> Array:
        return self.epilogue.uniform_constants(self.form)


_tile = partial(PoolTile, isa=HELIUM, is_specialised=True)
TILES = [
    _tile(generator=HeliumMaxPool, computes=(MaxPool,), channels=16, windows=(RowList, *COPIED)),
    *(_tile(generator=HeliumMaxPool, computes=(MaxPool,), channels=lanes, windows=(RowList,)) for lanes in (8, 4)),
    _tile(generator=HeliumAveragePool, computes=(AveragePool,), channels=_AVERAGE_LANES, windows=(RowList, *COPIED)),
]
