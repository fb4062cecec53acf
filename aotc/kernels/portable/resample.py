"""Resizing to the nearest neighbour, and grid sampling."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from aotc.ir import Array, Tensor, TensorType
from aotc.kernels.code import C_FRAME_BYTES, Call, Definition, c_type, define
from aotc.kernels.contract import Job, Kernel, Stages, require
from aotc.kernels.copies import plan_rearrangement
from aotc.kernels.portable.copy import CopyKernel, StridedCopy
from aotc.kernels.requantize.rescaler import Rescale, Rescaler, initialiser
from aotc.ops.fixed_point import Rounding
from aotc.ops.rearrangement import Separable
from aotc.ops.resample import GridSample, Interpolation, Resize, blend_bits, weight_bits
from aotc.ops.window import Layout

HERE = Path(__file__).parent


@dataclass(frozen=True, kw_only=True)
class _Neighbours(Separable):
    resize: Resize

    def infer(self, x: TensorType) -> TensorType:
        return self.resize.infer(x)

    def source_indices(self, x: TensorType) -> tuple[Array, ...]:
        indices = [np.arange(length) for length in x.shape]
        for axis, taps in zip(self.resize.layout.spatial(tuple(range(x.rank))), self.resize.taps(x), strict=True):
            indices[axis] = taps.indices.ravel()
        return tuple(indices)


class CopyNeighbours(StridedCopy):
    computes = (Resize,)

    def __init__(self, job: Job) -> None:
        op = job.sole_op(Resize)
        require(op.interpolation is Interpolation.NEAREST and op.layout is Layout.NHWC, "It picks from an NHWC image.")
        CopyKernel.__init__(self, job)
        self.plan = plan_rearrangement(_Neighbours(resize=op), job.node.inputs[0].type)


def grid_locator(op: GridSample, x: TensorType) -> Definition:
    name = f"aotc_grid_{op.interpolation}_{op.outside}{'_aligned' * op.align_corners}_{weight_bits(x)}"
    return define(HERE / "grid_taps.c.j2", name, frame_bytes=96, op=op, bits=weight_bits(x))


class SampleGrid(Kernel):
    computes = (GridSample,)
    lead = 0

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        stages = Stages(job)
        self.op, self.node = stages.expect(GridSample)
        require(self.op.layout is Layout.NHWC, "The image is NHWC.")
        self.input: TensorType = self.node.inputs[0].type
        self.output, clamp = self.node.output.type, stages.take_clamps(self.node.output)
        reach = 1 << 8 * self.input.dtype.size + blend_bits(self.input)
        self.rescaler = Rescaler(self.op.multiplier(self.input), Rounding.EVEN, (-reach, reach), self.output, clamp)
        stages.expect_end()

    @property
    def operands(self) -> tuple[Tensor, ...]:
        return *self.node.inputs, self.job.node.output

    def cycles(self, rows: int) -> float:
        return 50 + rows * self.output.shape[2] * (150 + self.output.shape[3] * (20 + self.rescaler.cycles))

    def emit(self) -> Call:
        op, x = self.op, self.input
        function = define(
            HERE / "grid_sample.c.j2",
            "aotc_grid_sample",
            frame_bytes=C_FRAME_BYTES + 432,  # clang spills vectors here
            is_specialised=True,
            Rescale=Rescale,
            image=x,
            output=self.output,
            element_t=c_type(x.dtype),
            locate=grid_locator(op, x),
            to_upper_word=32 + blend_bits(x) - 2 * weight_bits(x),
            rescale=self.rescaler.function,
            rescale_initialiser=initialiser(self.rescaler.parameters),
        )
        return Call(function)


KERNELS = [CopyNeighbours, SampleGrid]
