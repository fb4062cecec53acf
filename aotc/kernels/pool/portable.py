"""Maximum and average pools in plain C99."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from aotc.ir import DType
from aotc.kernels.code import POINTER_BYTES, Call, Int32s, Struct, c_type, define
from aotc.kernels.contract import Job, Kernel, Stages, Traversal, require
from aotc.kernels.geometry import Geometry
from aotc.kernels.requantize.rescaler import Rescale, Rescaler, centered_bounds
from aotc.ops.fixed_point import Rounding
from aotc.ops.pool import AveragePool, MaxPool, Pool
from aotc.ops.window import Padding

HERE = Path(__file__).parent


@dataclass(frozen=True, kw_only=True, eq=False)
class PoolParams(Struct):
    geometry: Geometry
    low: int
    high: int


class PoolKernel(Kernel):
    """The base of pool kernels, for any core: a pool that keeps its input's scale, and any clamps after it."""

    computes = (Pool,)

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        stages = Stages(job)
        op, node = stages.expect(MaxPool, AveragePool)
        low, high = stages.take_clamps(node.output)
        stages.expect_end()
        plain_average = AveragePool(size=op.size, strides=op.strides, padding=op.padding, layout=op.layout)
        require(not op.is_average or op == plain_average, "An average is of stored values, with ties away.")
        self.is_average, self.dtype = op.is_average, node.output.type.dtype
        self.geometry = Geometry.of_window(op.window, op.layout, node.inputs[0].shape, node.output.shape)
        self.parameters = PoolParams(geometry=self.geometry, low=low, high=high)

    def portable_call(self, stem: str) -> Call:
        name = f"aotc_{stem}_{'average' if self.is_average else 'max'}"
        function = define(
            HERE / f"{stem}.c.j2",
            name if self.dtype is DType.INT8 else f"{name}_{self.dtype}",
            Params=PoolParams,
            Geometry=Geometry,
            element_t=c_type(self.dtype),
            is_average=self.is_average,
        )
        return Call(function, self.parameters)


@dataclass(frozen=True, kw_only=True, eq=False)
class WindowPoolParams(Struct):
    geometry: Geometry
    rescale: Rescale
    zero_point: int  # of the input
    multipliers: Int32s  # a mantissa and an exponent for each divisor from 1, if the windows' divisors differ
    counted_top: int  # the edges of the input together with the padding that counts
    counted_left: int
    counted_bottom: int
    counted_right: int


def is_unrolled(geometry: Geometry) -> bool:
    return not geometry.is_padded and geometry.taps <= 9


class WindowPool(Kernel):
    """Small windows that are never cut by an edge are unrolled. Others take four channels at a time."""

    computes = (Pool,)
    lead = 0

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        stages = Stages(job)
        self.op, node = stages.expect(MaxPool, AveragePool)
        self.input, self.output = x, y = node.inputs[0].type, node.output.type
        self.clamp = stages.take_clamps(node.output)
        stages.expect_end()
        self.geometry = g = Geometry.of_window(self.op.window, self.op.layout, (1, *x.shape[1:]), y.shape)
        self.is_unrolled = is_unrolled(g)
        self.scratch_bytes = 0 if self.is_unrolled else POINTER_BYTES * g.kernel_height

    def cycles(self, rows: int) -> float:
        g = self.geometry
        per_channel = (3.5 if self.is_unrolled else 5) * g.taps + (20 if self.op.is_average else 5)
        return 40 + rows * (20 * g.kernel_height + g.out_width * (20 + g.channels * per_channel))

    def emit(self) -> Call:
        op, x, g = self.op, self.input, self.geometry
        average, rescaler, multipliers = None, None, None
        counted: Padding = ((0, 0), (0, 0))
        rescale = Rescale(low=self.clamp[0], high=self.clamp[1])
        if isinstance(op, AveragePool):
            average = "even" if op.rounding is Rounding.EVEN else "up" if op.ties_up else "away"
            counted = (*op.counted_padding, *counted)[:2]
            if average == "even" and all(
                (counts == size).all() for counts, size in zip(op.counts(x), op.size, strict=True)
            ):
                least, greatest = ((limit - x.zero_point) * g.taps for limit in x.dtype.limits)
                rescaler = Rescaler(op.multiplier(x, g.taps), op.rounding, (least, greatest), self.output, self.clamp)
            elif average == "even":
                each = op.multiplier(x, np.arange(g.taps) + 1)
                multipliers = np.stack([each.mantissa, each.exponent], -1).astype(np.int32)
                low, high = centered_bounds(self.clamp, self.output.zero_point)
                rescale = Rescale(zero_point=self.output.zero_point, low=low, high=high)
        function = define(
            HERE / "pool.c.j2",
            f"aotc_{op.name}",
            is_specialised=True,
            Params=WindowPoolParams,
            Geometry=Geometry,
            Rescale=Rescale,
            element_t=c_type(x.dtype),
            average=average,
            rescale=rescaler.function if rescaler else None,
            lift=-x.dtype.limits[0],
            clamps=self.clamp != x.dtype.limits,
            is_batched=x.shape[0] > 1,
            window=(g.kernel_height, g.kernel_width) if self.is_unrolled else None,
            lanes=1 if g.channels % 4 else 4,
        )
        parameters = WindowPoolParams(
            geometry=g,
            rescale=rescaler.parameters if rescaler else rescale,
            zero_point=x.zero_point,
            multipliers=multipliers,
            counted_top=-counted[0][0],
            counted_left=-counted[1][0],
            counted_bottom=g.height + counted[0][1],
            counted_right=g.width + counted[1][1],
        )
        return Call(function, parameters)


class GlobalPool(PoolKernel):
    """Takes its input a band at a time, so that the whole of it never has to exist."""

    traversal = Traversal.INPUT_ROWS

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        require(self.geometry.is_global, "The window is the whole input.")
        self.scratch_bytes = 4 * self.geometry.channels

    def cycles(self, rows: int) -> float:
        return 40 + rows * self.geometry.channels * (3 + 2.5 * self.geometry.width)

    def emit(self) -> Call:
        return self.portable_call("global_pool")


KERNELS = [WindowPool, GlobalPool]
