"""What the portable float matrix and depthwise kernels share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from aotc.ir import Array
from aotc.kernels.code import Call, Floats, Struct, define
from aotc.kernels.geometry import Geometry
from aotc.kernels.linear import LinearKernel
from aotc.kernels.portable_linear import FILTERS

_FRAME_BYTES = 592  # what clang takes at -O3 on Armv6-M, where it spills the most


@dataclass(frozen=True, kw_only=True, eq=False)
class FloatLinearParams(Struct):
    geometry: Geometry
    depth: int
    filters_per_group: int
    weights: Floats
    bias: Floats
    low: float
    high: float


class FloatLinear(LinearKernel):
    """Reads each window where it lies, leaving out the taps in the padding, and so needs no scratch."""

    is_float = True
    lead = 0

    def call(self, template: Path, name: str, weights: Array, **context: Any) -> Call:
        layer = self.layer
        parameters = FloatLinearParams(
            geometry=self.geometry,
            depth=layer.depth,
            filters_per_group=layer.filters // layer.groups,
            weights=weights.ravel(),
            bias=layer.bias,
            low=layer.float_bounds[0],
            high=layer.float_bounds[1],
        )
        context |= {"Params": FloatLinearParams, "Geometry": Geometry, "FILTERS": FILTERS}
        return Call(define(template, name, frame_bytes=_FRAME_BYTES, **context), parameters)
