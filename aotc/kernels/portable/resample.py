"""Resizing and grid sampling."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from aotc.ir import Array, DType, Tensor, TensorType
from aotc.kernels.code import C_FRAME_BYTES, Call, Definition, Int32s, Struct, c_type, define
from aotc.kernels.contract import Job, Kernel, Stages, require
from aotc.kernels.copies import plan_rearrangement
from aotc.kernels.portable.copy import CopyKernel, StridedCopy
from aotc.kernels.requantize.rescaler import INT32, Rescale, Rescaler, initialiser
from aotc.ops.fixed_point import Multiplier, Rounding
from aotc.ops.rearrangement import Separable
from aotc.ops.resample import GridSample, Interpolation, Resize, Snap, Taps, blend_bits, weight_bits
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


@dataclass(frozen=True, kw_only=True, eq=False)
class BlendParams(Struct):
    rows: Int32s  # for each output row, the input rows and then their weights
    columns: Int32s  # for each output pixel of a row, the offsets of the input pixels and then their weights
    width: int
    channels: int


class Blend(Kernel):
    computes = (Resize,)
    lead = 0

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        stages = Stages(job)
        self.op, node = stages.expect(Resize)
        require(self.op.interpolation is not Interpolation.NEAREST, "The resize blends.")
        require(self.op.layout is Layout.NHWC and not node.inputs[0].is_constant, "The input is a run-time NHWC image.")
        self.input, self.output = x, _ = node.inputs[0].type, node.output.type
        self.clamp = stages.take_clamps(node.output)
        stages.expect_end()
        one_column = Taps(np.zeros((1, 1), np.int64), np.full((1, 1), 1 << weight_bits(x)))
        (self.rows, row_bits), (self.columns, column_bits) = (
            _shortened(taps, weight_bits(x)) for taps in [*self.op.taps(x), one_column][:2]
        )
        self.bits = row_bits + column_bits
        overshoot = math.prod(int(np.abs(taps.weights).sum(1).max()) for taps in (self.rows, self.columns))
        self.reach = overshoot << 8 * x.dtype.size  # bounds any total, with or without its zero point
        self.height, self.width = len(self.rows.indices.T), len(self.columns.indices.T)
        self.is_wide = self.reach >= 2**30 and self.width > 1  # along one axis, any total fits a word
        self.stays_inside = self.op.interpolation is Interpolation.LINEAR and self.clamp == x.dtype.limits

    def cycles(self, rows: int) -> float:
        taps = self.height * self.width
        return 50 + rows * (40 + len(self.columns.indices) * (30 + self.input.shape[-1] * (4 * taps + 10)))

    def emit(self) -> Call:
        return self._call("blend", pixel_step=self.input.shape[-1])

    def _call(self, stem: str, pixel_step: int, **context: Any) -> Call:
        x, rescaler, addends = self.input, None, (0, 0)
        if self.op.snap is Snap.EVEN:
            dropped = max(self.bits - blend_bits(x), 0)
            multiplier = self.op.multiplier(x)
            multiplier = Multiplier(multiplier.mantissa, multiplier.exponent + max(blend_bits(x) - self.bits, 0))
            least, greatest = -self.reach >> dropped, self.reach >> dropped
            rescaler = Rescaler(multiplier, Rounding.EVEN, (least, greatest), self.output, self.clamp)
        else:
            dropped, addends = self.bits, self.op.snap.offsets(self.bits) if self.bits else (0, 0)
        function = define(
            HERE / f"{stem}.c.j2",
            f"aotc_{stem}",
            frame_bytes=C_FRAME_BYTES + 24 * (self.height + self.width),
            is_specialised=True,
            Params=BlendParams,
            Rescale=Rescale,
            element_t=c_type(x.dtype),
            is_wide=self.is_wide,
            lanes=math.gcd(x.shape[-1], 2) if self.op.interpolation is Interpolation.LINEAR else 1,
            height=self.height,
            width=self.width,
            dropped=dropped,
            addends=addends,
            clamp=None if self.stays_inside else self.clamp,
            offset=x.zero_point << (self.bits - dropped),
            rescale=rescaler.function if rescaler else None,
            rescale_initialiser=initialiser(rescaler.parameters) if rescaler else None,
            **context,
        )
        images = np.arange(x.shape[0])[:, None, None] * x.shape[1]
        parameters = BlendParams(
            rows=_interleaved(images + self.rows.indices, self.rows.weights),
            columns=_interleaved(self.columns.indices * pixel_step, self.columns.weights),
            width=len(self.columns.indices),
            channels=x.shape[-1],
        )
        return Call(function, parameters)


class Halves(NamedTuple):
    """How totals of unsigned bytes lose their fraction `bits`: each gains `addend`, and `gain` if its `bit` is set."""

    bits: int
    addend: int
    bit: int
    gain: int


class BlendInPasses(Blend):
    """Each input column is blended down its rows once, for all the pixels that lie beside it."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        require(self.width > 1, "There are two axes.")
        self.halves, (*_, columns, channels) = self._halves(), self.input.shape
        self.pixel_words = channels // 2 if self.halves else channels
        self.words = columns * self.pixel_words
        self.scratch_bytes = 4 * self.words

    def _halves(self) -> Halves | None:
        """Two totals share a word if the weights are bytes, as when the size is doubled, and the scale stays."""
        x, bits = self.input, self.bits
        is_of_words = x.dtype is DType.INT8 and x.shape[-1] % 4 == 0
        if not (is_of_words and self.stays_inside and 0 < bits <= 8 and x.quant == self.output.quant):
            return None
        if self.op.snap is Snap.EVEN:
            is_odd = x.zero_point % 2
            return Halves(bits, (1 << bits - 1) - 1 + is_odd, bit=bits, gain=1 - 2 * is_odd)
        negative, other = self.op.snap.offsets(bits)
        return Halves(bits, negative, bit=7 + bits, gain=other - negative)

    def cycles(self, rows: int) -> float:
        pixel = 18 + self.pixel_words * ((3 + self.is_wide) * self.width + 10)
        return 50 + rows * (60 + self.words * (3 * self.height + 4) + len(self.columns.indices) * pixel)

    def emit(self) -> Call:
        return self._call("blend_in_passes", self.pixel_words, halves=self.halves, totals=self.words)


def _shortened(taps: Taps, bits: int) -> tuple[Taps, int]:
    """Without the low bits that no weight uses, and how many fraction bits remain."""
    unused = int(np.gcd.reduce(taps.weights, axis=None, initial=1 << bits))
    return Taps(taps.indices, taps.weights // unused), bits + 1 - unused.bit_length()


def _interleaved(indices: Array, weights: Array) -> Array:
    return np.concatenate(np.broadcast_arrays(indices, weights), -1).astype(np.int32)


@dataclass(frozen=True, kw_only=True, eq=False)
class GridSampleParams(Struct):
    height: int
    width: int
    channels: int
    out_height: int
    out_width: int
    zero_point: int
    rescale: Rescale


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
        self.rescaler = Rescaler(self.op.multiplier(self.input), Rounding.EVEN, INT32, self.output, clamp)
        stages.expect_end()

    @property
    def operands(self) -> tuple[Tensor, ...]:
        return *self.node.inputs, self.job.node.output

    def cycles(self, rows: int) -> float:
        return 50 + rows * self.output.shape[2] * (200 + self.output.shape[3] * (25 + self.rescaler.cycles))

    def emit(self) -> Call:
        op, x = self.op, self.input
        function = define(
            HERE / "grid_sample.c.j2",
            "aotc_grid_sample",
            frame_bytes=C_FRAME_BYTES + 432,  # clang spills vectors here
            is_specialised=True,
            Params=GridSampleParams,
            element_t=c_type(x.dtype),
            locate=grid_locator(op, x),
            dropped=2 * weight_bits(x) - blend_bits(x),
            rescale=self.rescaler.function,
        )
        parameters = GridSampleParams(
            height=x.shape[1],
            width=x.shape[2],
            channels=x.shape[3],
            out_height=self.output.shape[1],
            out_width=self.output.shape[2],
            zero_point=x.zero_point,
            rescale=self.rescaler.parameters,
        )
        return Call(function, parameters)


KERNELS = [CopyNeighbours, Blend, BlendInPasses, SampleGrid]
