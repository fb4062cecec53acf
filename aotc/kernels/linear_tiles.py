"""What the tiles of convolutions, dense layers and depthwise convolutions have in common."""

from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property

import numpy as np

from aotc.ir import Array, DType, Tensor
from aotc.kernels.contract import Job, is_one_of, require, required
from aotc.kernels.elementwise.tiles import BinaryTile, TiledBinary
from aotc.kernels.linear import LinearLayer, linear_layer
from aotc.kernels.packing import pad_to_multiple
from aotc.kernels.requantize.staircase import Staircase
from aotc.kernels.windows import Slide, WindowKernel, WindowMicroKernel, Windows, WindowTile
from aotc.ops.binary import Add
from aotc.ops.fused import fuse


class WeightFormat(StrEnum):
    """The narrowest way to store a layer's weights, less their zero points."""

    NIBBLES = "4 bits"
    BYTES = "8 bits"
    OFFSET_BYTES = "8 bits with a zero point"  # each filter's span 256 values, but not those of int8
    HALFWORDS = "16 bits"
    FLOATS = "32-bit floats"


def weight_format(job: Job) -> WeightFormat:
    """For `Job.shared`."""
    layer = job.shared(linear_layer)
    if layer.is_float:
        return WeightFormat.FLOATS
    if layer.weight_dtype is DType.INT4 and layer.fits_nibbles:
        return WeightFormat.NIBBLES
    return WeightFormat.BYTES if layer.has_int8_weights else WeightFormat.OFFSET_BYTES


def weight_offsets(job: Job) -> Array:
    """For `Job.shared`: what to take off each filter's weights to make them bytes, above -128 if they can be.

    Its sum then lacks that times the window's sum. An offset is from -127 to 128, so that its negation is a byte.
    """
    matrix = job.shared(linear_layer).matrix
    return np.asarray(np.maximum(matrix.max(axis=1) - 127, np.clip(matrix.min(axis=1) + 127, -127, 0)).astype(np.int16))


def staircase_in_int32(job: Job) -> Staircase:
    """For `Job.shared`. Sums that do not fit a word must be saturated to one, which is proved to change no output."""
    stairs = required(job.shared(linear_layer).staircase, "The sums are requantized.")
    if stairs.fits_int32:
        return stairs
    least, greatest = (np.clip(each, 1 - 2**31, 2**31 - 1) for each in (stairs.least_sum, stairs.greatest_sum))
    saturated = replace(stairs, least_sum=least, greatest_sum=greatest)
    require(not stairs.may_wrap and np.array_equal(saturated.ends, stairs.ends), "The outputs saturate before int32.")
    return saturated


@dataclass(frozen=True, kw_only=True)
class LinearTile(WindowTile):
    """Its generator is a `LinearMicroKernel`."""

    weights: tuple[WeightFormat, ...] = (WeightFormat.BYTES,)
    adder: BinaryTile | None = None  # for a fused addition, which frees the residual's rows sooner than a layer would


def _residual_job(job: Job) -> Job:
    first = next(index for index, stage in enumerate(job.stages) if is_one_of(stage.op, Add))
    return Job(fuse(job.stages[first:]), job.ranges, runs=job.runs)


class LinearMicroKernel(WindowMicroKernel):
    def __init__(self, job: Job, tile: LinearTile, windows: Windows) -> None:
        super().__init__(job, tile, windows)
        self.layer: LinearLayer = job.shared(linear_layer)
        self.stairs = required(self.layer.staircase, "The sums are requantized.")
        self.weight_format = job.shared(weight_format)
        self.filters = int(windows.passes.shape[1])  # of a pass
        if self.layer.residual and tile.adder:
            self.residual = TiledBinary(job.shared(_residual_job), tile.adder).micro
            require(not self.residual.binary.partial, "The residual is computed.")

    @cached_property
    def matrix(self) -> Array:
        """The weights `[filter, i]`, in the order in which the tile finds a window's values."""
        return self.windows.in_tap_order(self.layer.weights).reshape(self.layer.filters, -1)

    @cached_property
    def offsets(self) -> Array:
        return self.job.shared(weight_offsets)

    def short_run(self, most: int, period: int = 0) -> int:
        """The greatest power of two, up to `most`, such that every run of so many taps of bytes has a 16-bit sum.

        With a `period`, the runs start afresh after so many taps.
        """
        stretches = pad_to_multiple(self.matrix, period, axis=1).reshape(-1, period) if period else self.matrix
        magnitudes, run = np.abs(pad_to_multiple(stretches, most, axis=1)).ravel(), 1
        while run < most and (magnitudes := magnitudes[0::2] + magnitudes[1::2]).max() < 2**15 // 128:
            run *= 2
        return run


class LinearTiledKernel(WindowKernel):
    is_depthwise: bool

    @property
    def operands(self) -> tuple[Tensor, ...]:
        layer = self.job.shared(linear_layer)
        return layer.input, layer.output, *([layer.residual.b] if layer.residual else [])

    def accept(self, tile: LinearTile) -> Slide:
        layer = self.job.shared(linear_layer)
        x, y = layer.input.type, layer.output.type
        require(layer.is_depthwise == self.is_depthwise, f"The layer is{' not' * (not self.is_depthwise)} depthwise.")
        require(tile.adder or not layer.residual, "No addition is fused into the layer.")
        tile.require_activations(x, y)
        require(self.job.shared(weight_format) in tile.weights, f"The weights have {' or '.join(tile.weights)}.")
        self.least_cycles = y.elements * layer.patch_length / tile.isa.products_per_cycle
        groups = 1 if self.is_depthwise else layer.groups
        return Slide(layer.geometry, x.dtype, y.dtype, x.zero_point, groups, is_by_channel=self.is_depthwise)
