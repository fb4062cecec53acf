"""The base of the matrix and depthwise kernels."""

from aotc.ir import Array
from aotc.kernels.code import Call, Definition
from aotc.kernels.contract import Job
from aotc.kernels.linear import LinearKernel
from aotc.targets.armv6m.add import RowAdder
from aotc.targets.armv6m.tails import TailFactory
from aotc.targets.armv6m.window import Slide


class StreamKernel(LinearKernel):
    """Goes through one stream of constants for each pixel. A residual is added to each row once that is whole."""

    lead = 0

    def __init__(self, job: Job, tail: TailFactory, groups: int = 1, work_bytes: int = 0) -> None:
        super().__init__(job)
        layer = self.layer
        self.tail = job.shared(tail)
        adder = RowAdder(layer.residual) if layer.residual else None
        self.slide = Slide(self.geometry, layer.input.type.zero_point, groups, work_bytes, adder)
        self.scratch_bytes = self.slide.scratch_bytes
        self.extra_flash_bytes = self.tail.extra_bytes * layer.filters

    def cycles(self, rows: int) -> float:
        return self.slide.cycles(rows, self.pixel_cycles)

    def emit(self) -> Call:
        return self.slide.call(self.micro_kernel(), self.stream().astype("<i4"), self.tail.scalars)

    @property
    def pixel_cycles(self) -> float:
        raise NotImplementedError

    def micro_kernel(self) -> Definition:
        raise NotImplementedError

    def stream(self) -> Array:
        raise NotImplementedError
