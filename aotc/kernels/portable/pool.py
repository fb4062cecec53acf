"""Maximum and average pools."""

from dataclasses import dataclass
from pathlib import Path

from aotc.ir import DType
from aotc.kernels.code import Call, Struct, c_type, define
from aotc.kernels.contract import Job, Kernel, Stages, Traversal, require
from aotc.kernels.geometry import Geometry
from aotc.ops.pool import AveragePool, MaxPool, Pool

HERE = Path(__file__).parent


@dataclass(frozen=True, kw_only=True, eq=False)
class PoolParams(Struct):
    geometry: Geometry
    low: int
    high: int


class PoolKernel(Kernel):
    """The base of pool kernels, for any core: a pool that keeps its input's scale, and any clamps after it."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        stages = Stages(job)
        op, node = stages.expect(Pool)
        low, high = stages.take_clamps(node.output)
        stages.expect_end()
        plain_average = AveragePool(size=op.size, strides=op.strides, padding=op.padding, layout=op.layout)
        require(isinstance(op, MaxPool) or op == plain_average, "An average is of stored values, with ties away.")
        self.is_average, self.dtype = isinstance(op, AveragePool), node.output.type.dtype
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


class WindowPool(PoolKernel):
    lead = 0

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        require(not self.geometry.is_global, "The window is not the whole input.")
        self.scratch_bytes = 4 * self.geometry.channels * self.is_average

    def cycles(self, rows: int) -> float:
        geometry = self.geometry
        per_channel = 9 * geometry.taps + (20 if self.is_average else 8)
        return 40 + rows * geometry.out_width * (40 + 15 * geometry.taps + geometry.channels * per_channel)

    def emit(self) -> Call:
        return self.portable_call("pool")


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
