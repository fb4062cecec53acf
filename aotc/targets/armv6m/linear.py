"""The base of the matrix and depthwise kernels."""

from aotc.ir import Array
from aotc.kernels.code import Call, Definition
from aotc.kernels.contract import Job
from aotc.kernels.linear import LinearKernel
from aotc.targets.armv6m.add import RowAdder
from aotc.targets.armv6m.requantize import EpilogueFactory
from aotc.targets.armv6m.slide import Slide

_TOLERABLE_WASTE = 0.25  # idle lanes in a band of one row, as a share of its pixels. Taller bands cost RAM.


class StreamKernel(LinearKernel):
    """Goes through one stream of constants in each turn of the sliding driver."""

    lanes = 1  # the pixels in a turn

    def __init__(self, job: Job, epilogue: EpilogueFactory, groups: int = 1, work_bytes: int = 0) -> None:
        super().__init__(job)
        layer = self.layer
        self.epilogue = job.shared(epilogue)
        adder = RowAdder(layer.residual) if layer.residual else None
        self.slide = Slide(self.geometry, layer.input.type.zero_point, self.lanes, groups, work_bytes, adder)
        self.lead = self.geometry.lead(self.lanes)
        width = self.geometry.out_width
        self.row_multiple = self.lanes if -width % self.lanes > _TOLERABLE_WASTE * width else 1
        self.scratch_bytes = self.slide.scratch_bytes
        self.extra_flash_bytes = self.epilogue.extra_bytes * layer.filters

    def cycles(self, rows: int) -> float:
        return self.slide.cycles(rows, self.turn_cycles)

    def emit(self) -> Call:
        fields = self.epilogue.scalars._asdict() | self.sizes
        return self.slide.call(self.micro_kernel(), self.stream().astype("<i4"), **fields)

    @property
    def sizes(self) -> dict[str, int]:
        """Further fields of `PixelRun`."""
        return {}

    @property
    def turn_cycles(self) -> float:
        raise NotImplementedError

    def micro_kernel(self) -> Definition:
        raise NotImplementedError

    def stream(self) -> Array:
        raise NotImplementedError
