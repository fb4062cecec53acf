"""Maximum and average pools over sliding windows, with a channel in each lane."""

from functools import cache, partial

from aotc.ir import DType
from aotc.kernels.code import Call
from aotc.kernels.contract import Job, Kernel, Stages, require
from aotc.kernels.geometry import Geometry
from aotc.kernels.requantize.averages import pool_average
from aotc.ops.pool import AveragePool, MaxPool, Pool
from aotc.targets.assembly import Register
from aotc.targets.helium.builder import Routine
from aotc.targets.helium.requantize import Epilogue, EpilogueShape, EpilogueWriter, clamp_bytes
from aotc.targets.helium.sweep import Sweep, Walk
from aotc.targets.helium.windows import STRIP_BUDGETS, Windows, channel_windows

_AVERAGE_LANES = 8
_MAX_AVERAGED_TAPS = 128  # whose centred sum fits 16 bits


def _fold_taps(sweep: Sweep, mnemonic: str) -> Register:
    asm, total = sweep.asm, sweep.asm.vector("total")
    for tap in sweep.taps():
        with asm.scope():
            sweep.load_tap(tap, values := asm.vector("values") if tap else total)
            if tap:
                asm(mnemonic, total, total, values)
    return total


@cache
def max_routine(walk: Walk, lanes: int, low: int, high: int) -> Routine:
    summary = f"The greatest of {walk.taps} taps for each of a pixel's {walk.channels} channels."
    sweep = Sweep("aotc_max_pool", summary, walk, lanes, walk.has_many_taps)
    with sweep.pixels(), sweep.tiles(window_step=lanes):
        greatest = _fold_taps(sweep, f"vmax.s{128 // lanes}")
        clamp_bytes(sweep.asm, greatest, low, high)
        sweep.store(greatest)
    return sweep.asm.finish()


@cache
def average_routine(walk: Walk, epilogue_shape: EpilogueShape, origin: int) -> Routine:
    summary = f"The average of {walk.taps} taps for each of a pixel's {walk.channels} channels."
    sweep = Sweep("aotc_average_pool", summary, walk, _AVERAGE_LANES, walk.has_many_taps)
    asm, writer = sweep.asm, EpilogueWriter(sweep.asm, epilogue_shape, sweep.constants)
    origins = asm.constant("origins", origin * walk.taps & 0xFFFF) if origin else None
    with sweep.pixels(), sweep.tiles(window_step=_AVERAGE_LANES):
        total, sums = _fold_taps(sweep, "vadd.i16"), [asm.vector("even_sums"), asm.vector("odd_sums")]
        if origins:
            asm("vsub.i16", total, total, origins)
        for side, each in zip("bt", sums, strict=True):
            asm(f"vmovl{side}.s16", each, total)
        with asm.stepping(sweep.constants, 0):
            writer.scale(*sums)
        writer.to_elements(*sums)
        sweep.store(sums[0])
    return asm.finish()


class _HeliumPool(Kernel):
    lead = 0
    windows: Windows
    routine: Routine

    def _read(self, kind: type[Pool]) -> Pool:
        stages = Stages(self.job)
        op, node = stages.expect(kind)
        self.input, self.output, self.clamp = node.inputs[0].type, node.output.type, stages.take_clamps(node.output)
        stages.expect_end()
        require(self.input.dtype is DType.INT8, "The input is int8.")
        self.geometry = Geometry.of_window(op.window, op.layout, self.input.shape, self.output.shape)
        return op

    def cycles(self, rows: int) -> float:
        return self.windows.cycles(rows, self.routine)


class HeliumMaxPool(_HeliumPool):
    computes = (MaxPool,)

    def __init__(self, job: Job, lanes: int, strip_budget: int | None) -> None:
        super().__init__(job)
        self._read(MaxPool)
        self.windows = channel_windows(self.geometry, lanes, 1, -128, strip_budget)
        self.scratch_bytes = self.windows.scratch_bytes
        self.routine = max_routine(self.windows.walk, lanes, *self.clamp)

    def emit(self) -> Call:
        return self.windows.call(self.routine, None)


class HeliumAveragePool(_HeliumPool):
    computes = (AveragePool,)

    def __init__(self, job: Job, strip_budget: int | None) -> None:
        super().__init__(job)
        op, taps = self._read(AveragePool), self.geometry.taps
        assert isinstance(op, AveragePool)
        counts = zip(op.counts(self.input), op.size, strict=True)
        require(all((count == size).all() for count, size in counts), "Every window divides by its full size.")
        require(taps <= _MAX_AVERAGED_TAPS, "A window's sum fits 16 bits.")
        origin, stairs = pool_average(op, self.input, self.output, taps, self.clamp)
        self.epilogue = Epilogue(stairs)
        self.windows = channel_windows(self.geometry, _AVERAGE_LANES, 1, origin, strip_budget)
        self.scratch_bytes = self.windows.scratch_bytes
        self.epilogue_shape = self.epilogue.shape(may_be_scalar=True)
        self.routine = average_routine(self.windows.walk, self.epilogue_shape, origin)

    def emit(self) -> Call:
        return self.windows.call(self.routine, self.epilogue.uniform_constants(self.epilogue_shape))


KERNELS = [
    *(partial(HeliumMaxPool, lanes=lanes, strip_budget=None) for lanes in (16, 8, 4)),
    *(partial(HeliumMaxPool, lanes=16, strip_budget=budget) for budget in STRIP_BUDGETS),
    *(partial(HeliumAveragePool, strip_budget=budget) for budget in (None, *STRIP_BUDGETS)),
]
