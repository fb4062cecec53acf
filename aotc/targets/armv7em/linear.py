"""What the kernels share: the linear layers that they take, and how they are called."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from aotc.ir import Array, DType, Tensor, row_count
from aotc.kernels.code import Call, Definition, Struct, define
from aotc.kernels.contract import Job, require, required
from aotc.kernels.linear import LinearKernel, LinearLayer
from aotc.targets.armv7em import clamp
from aotc.targets.armv7em.requantize import Epilogue, is_rectified

HERE = Path(__file__).parent
CALL_CYCLES = 90  # from the schedule's step to the driver's loop, and back
DRIVER_FRAME_BYTES = 112


class Entry:
    """A layer's own function. It gives its micro-kernels to a driver that layers share, and then clamps if need be."""

    def __init__(self, output: Tensor, bounds: tuple[int, int] | None) -> None:
        self.dtype, self.row_bytes = output.type.dtype, output.type.nbytes // row_count(output.shape)
        self.bounds = None if bounds == self.dtype.limits else bounds

    def cycles(self, rows: int) -> float:
        return CALL_CYCLES + (rows * (40 + clamp.CYCLES_PER_BYTE * self.row_bytes) if self.bounds else 0)

    def call(self, driver: Definition, parts: Sequence[Definition], parameters: Struct) -> Call:
        function = define(
            HERE / "entry.c.j2",
            driver.name.removesuffix("_rows"),
            frame_bytes=48 + driver.frame_bytes + max(each.frame_bytes for each in driver.needs),
            is_specialised=True,
            Params=type(parameters),
            driver=driver,
            parts=parts,
            clamp=self.bounds and clamp.clamp_row(self.dtype),
            bounds=self.bounds,
            row_bytes=self.row_bytes,
        )
        return Call(function, parameters)


class DspLinear(LinearKernel):
    may_change_type = False  # as the gates of an LSTM do

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        layer, self.dtype = self.layer, self.layer.input.type.dtype
        dtypes = {self.dtype, layer.output.type.dtype}
        require(dtypes <= {DType.INT8, DType.INT16}, "The input and output are int8 or int16.")
        require(self.may_change_type or len(dtypes) == 1, "The input and output are of one type.")
        require(not layer.residual, "No addition is fused into the node.")
        self.stairs = stairs = required(layer.staircase, "The sums are requantized.")
        require(not stairs.may_wrap, "Requantization does not overflow.")
        self.entry = Entry(layer.output, None if is_rectified(stairs) else (stairs.low, stairs.high))

    def padding(self, values: int) -> Array:
        return np.full(values, self.layer.input.type.zero_point, self.dtype.numpy)


def starting_sums(layer: LinearLayer, epilogue: Epilogue) -> Array:
    return np.asarray(epilogue.signs * ((layer.folded_bias.astype(np.int64) << epilogue.scale_bits) + epilogue.offsets))


def function_type(name: str, parameters: Sequence[str]) -> Definition:
    return Definition(name, f"typedef void {name}({', '.join(parameters)});")


def as_words(*columns: Array) -> Array:
    """Arrays `[tile, i]` side by side, wrapped to int32."""
    return np.concatenate([each.astype(np.int32) for each in columns], axis=1)
