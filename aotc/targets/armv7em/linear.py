"""What the tiles of convolutions, dense layers and depthwise convolutions share."""

import numpy as np

from aotc.ir import Array, DType
from aotc.kernels.contract import Job, require
from aotc.kernels.linear import LinearLayer
from aotc.kernels.linear_tiles import LinearMicroKernel, LinearTile, WeightFormat
from aotc.kernels.windows import Windows
from aotc.targets.armv7em.clamp import clamp_to
from aotc.targets.armv7em.requantize import Epilogue, is_rectified

ACTIVATIONS = DType.INT8, DType.INT16
ALL_BUT_NIBBLES = WeightFormat.BYTES, WeightFormat.OFFSET_BYTES


class DspLinear(LinearMicroKernel):
    def __init__(self, job: Job, tile: LinearTile, windows: Windows) -> None:
        super().__init__(job, tile, windows)
        stairs, self.dtype = self.stairs, windows.slide.dtype
        require(not stairs.may_wrap, "Requantization does not overflow.")
        self.clamp = None if is_rectified(stairs) else clamp_to((stairs.low, stairs.high), self.layer.output)


def starting_sums(layer: LinearLayer, epilogue: Epilogue) -> Array:
    return np.asarray(epilogue.signs * ((layer.folded_bias.astype(np.int64) << epilogue.scale_bits) + epilogue.offsets))


def as_words(*columns: Array) -> Array:
    """Arrays `[tile, i]` side by side, wrapped to int32."""
    return np.concatenate([each.astype(np.int32) for each in columns], axis=1)
