"""Maximum and average pools over a sliding window, with a lane for each channel."""

import math
from functools import partial
from pathlib import Path

from aotc.ir import DType
from aotc.kernels.code import Call, Definition, define
from aotc.kernels.contract import Job, require
from aotc.kernels.geometry import Geometry
from aotc.kernels.pool.portable import PoolKernel, PoolParams
from aotc.kernels.streamed.base import POINTER_BYTES
from aotc.targets.assembly import Register
from aotc.targets.riscv import ZERO, at
from aotc.targets.zve32x.vectors import RoundingMode, VectorRoutine, group_size, lanes_at

HERE = Path(__file__).parent
_MOST_TAPS = 256  # whose sum fits 16 bits
_PARAMETERS = (
    f"const {PoolParams.definition()} *p",
    "const int8_t **rows",
    "const int8_t **rows_end",
    "int offset",  # of the first window in each row
    "int window_bytes",  # in each row
    "int8_t *out",
    "int pixels",
    "uint32_t reciprocal",  # just over 2**31 / taps, so that ties round away from zero
)


class VectorPool(PoolKernel):
    lead = 0

    def __init__(self, job: Job, lanes: int) -> None:
        super().__init__(job)
        require(self.dtype is DType.INT8, "The input is int8.")
        require(not self.geometry.is_global, "The window is not the whole input.")
        require(not self.is_average or self.geometry.taps <= _MOST_TAPS, f"The window has at most {_MOST_TAPS} taps.")
        self.lanes, self.scratch_bytes = lanes, POINTER_BYTES * self.geometry.kernel_height

    def cycles(self, rows: int) -> float:
        geometry, narrow = self.geometry, group_size(self.lanes, 8)
        per_tap, finishing = (4 + 3 * narrow, 17 * narrow + 4) if self.is_average else (4 + 2 * narrow, 3 * narrow)
        per_block = 14 + geometry.kernel_height * 6 + geometry.taps * per_tap + finishing
        spans = 1 + geometry.pad_left + geometry.pad_right
        per_row = 40 + 14 * geometry.kernel_height + 70 * spans
        return 60 + rows * (per_row + geometry.out_width * (7 + math.ceil(geometry.channels / self.lanes) * per_block))

    def emit(self) -> Call:
        context = {"Params": PoolParams, "Geometry": Geometry, "pool": self._pool(), "is_average": self.is_average}
        driver = define(HERE / "pool.c.j2", "aotc_vector_pool", frame_bytes=96, is_specialised=True, **context)
        return Call(driver, self.parameters)

    def _pool(self) -> Definition:
        asm = VectorRoutine("aotc_pool_span", _PARAMETERS, "Pools pixels whose windows are of one size.", self.lanes)
        parameters, _, _, offset, _, out, pixels, reciprocal = asm.arguments
        fields = asm.fields(parameters, PoolParams, ["geometry.channels", "geometry.stride_x", "low", "high"])
        channels, gap = fields["geometry.channels"], asm.reuse(fields["geometry.stride_x"], "gap")
        asm("addi", gap, gap, -1)
        asm("mul", gap, gap, channels)
        asm.rounding(RoundingMode.NEAREST_UP)
        with asm.counted(pixels):
            left = asm.take("left")
            asm("mv", left, channels)
            with asm.until(left, ZERO):
                asm.set_length(count := asm.take("count"), left, 16 if self.is_average else 8)
                totals = asm.group("totals", 16)
                asm("vmv.v.x", totals, ZERO if self.is_average else fields["low"])
                self._combine_window(asm, totals, channels)
                if self.is_average:
                    _divide(asm, totals, reciprocal)
                    asm("vmax.vx", totals, totals, fields["low"])
                asm("vmin.vx", totals, totals, fields["high"])
                asm("vse8.v", totals, lanes_at(out))
                asm("add", out, out, count)
                asm("add", offset, offset, count)
                asm("sub", left, left, count)
            asm("add", offset, offset, gap)
        return asm.definition([PoolParams.definition()])

    def _combine_window(self, asm: VectorRoutine, totals: Register, channels: Register) -> None:
        _, rows, rows_end, offset, window_bytes, *_ = asm.arguments
        asm.elements(8)
        row = asm.take("row")
        asm("mv", row, rows)
        with asm.until(row, rows_end):
            tap, end = asm.load("tap", at(row)), asm.take("end")
            asm.advance(row, POINTER_BYTES)
            asm("add", tap, tap, offset)
            asm("add", end, tap, window_bytes)
            with asm.until(tap, end):
                asm("vle8.v", values := asm.group("values", 8), lanes_at(tap))
                asm("add", tap, tap, channels)
                asm("vwadd.wv" if self.is_average else "vmax.vv", totals, totals, values)


def _divide(asm: VectorRoutine, totals: Register, reciprocal: Register) -> None:
    """From 16-bit sums to bytes, in place. The reciprocal errs by far less than the gap between two quotients."""
    quotients = asm.group("quotients", 32)
    asm.elements(32)
    asm("vsext.vf2", quotients, totals)
    asm("vsmul.vx", quotients, quotients, reciprocal)
    asm.elements(16)
    asm("vnclip.wi", totals, quotients, 0)
    asm.elements(8)
    asm("vnclip.wi", totals, totals, 0)


KERNELS = [partial(VectorPool, lanes=lanes) for lanes in (16, 32)]
