"""What the matrix, depthwise and Winograd kernels share: the layers that they take, and how they are called."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from aotc.ir import Array, DType
from aotc.kernels.code import Call, Definition, Struct, define
from aotc.kernels.contract import Job, require, required
from aotc.kernels.geometry import Geometry
from aotc.kernels.linear import LinearKernel
from aotc.targets.armv7em import clamp
from aotc.targets.armv7em.tails import Tail

HERE = Path(__file__).parent
CALL_CYCLES = 90  # from the schedule's step to the driver's loop, and back
DRIVER_FRAME_BYTES = 112


class DspLinear(LinearKernel):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        layer = self.layer
        require(layer.input.type.dtype is layer.output.type.dtype is DType.INT8, "The input and output are int8.")
        require(layer.accumulator is DType.INT32, "The sums are int32.")
        require(layer.weight_dtype is not DType.INT4, "The weights are not packed in nibbles.")
        require(not layer.residual, "No addition is fused into the node.")
        self.stairs = required(layer.staircase, "The sums are requantized.")
        require(self.stairs.is_provable, "The sums cannot overflow.")

    def clamping_cycles(self, rows: int) -> float:
        row_cycles = 40 + clamp.CYCLES_PER_BYTE * self.geometry.out_width * self.layer.filters
        return 0 if self.stairs.clamps_to_type else rows * row_cycles

    def biases(self, tail: Tail, scale_bits: Array) -> Array:
        """What the accumulators start from."""
        return np.asarray((self.layer.folded_bias.astype(np.int64) << scale_bits) + tail.offsets)

    def call(self, driver: Definition, parts: Sequence[Definition], parameters: Struct) -> Call:
        """The driver is shared between layers, and takes their micro-kernels as its last arguments."""
        function = define(
            HERE / "entry.c.j2",
            driver.name.removesuffix("_rows"),
            frame_bytes=48 + driver.frame_bytes + max(need.frame_bytes for need in driver.needs),
            is_specialised=True,
            Params=type(parameters),
            driver=driver,
            parts=parts,
            clamp=None if self.stairs.clamps_to_type else clamp.clamp_row(DType.INT8),
            low=self.stairs.low,
            high=self.stairs.high,
        )
        return Call(function, parameters)


def function_type(name: str, parameters: Sequence[str]) -> Definition:
    return Definition(name, f"typedef void {name}({', '.join(parameters)});")


def inner_columns(geometry: Geometry) -> range:
    """The output pixels whose windows cross neither the left edge nor the right."""
    reach = (geometry.kernel_width - 1) * geometry.dilation_x + 1
    end = (geometry.width + geometry.pad_left - reach) // geometry.stride_x + 1
    return range(-(-geometry.pad_left // geometry.stride_x), min(end, geometry.out_width))


def as_words(*columns: Array) -> Array:
    """Arrays `[tile, i]` side by side, wrapped to int32."""
    return np.concatenate([each.astype(np.int32) for each in columns], axis=1)
