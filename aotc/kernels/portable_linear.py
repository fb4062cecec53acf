"""What the portable matrix and depthwise kernels share, for every type of input, weight and sum."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from aotc.ir import Array, DType
from aotc.kernels.code import Call, Int8s, Int32s, Struct, Untyped, c_type, define
from aotc.kernels.contract import Job
from aotc.kernels.elementwise.portable.add import PairAdder, Sum
from aotc.kernels.geometry import Geometry
from aotc.kernels.linear import LinearKernel, LinearLayer
from aotc.kernels.requantize.portable import epilogue_name, epilogue_parameters

FILTERS = 4  # in a tile


@dataclass(frozen=True, kw_only=True, eq=False)
class LinearParams(Struct):
    geometry: Geometry
    depth: int
    filters_per_group: int
    padding_value: int
    padded_channels: int  # 0 if no window reaches outside the input
    weights: Untyped
    bias: Untyped
    mantissas: Int32s = None
    exponents: Int8s = None
    channel_mask: int = 0  # 0 makes every channel use the first multiplier
    nudge: int = 0
    zero_point: int = 0
    low: int = 0
    high: int = 0


@dataclass(frozen=True, kw_only=True, eq=False)
class ResidualLinearParams(LinearParams):
    residual: Sum


class PortableLinear(LinearKernel):
    """The types and the epilogue, which both families share."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        layer = self.layer
        self.adder = PairAdder(layer.residual) if layer.residual else None
        fits_int32 = layer.sum_range.low.min() >= -(2**31) and layer.sum_range.high.max() < 2**31
        self.sum_dtype = DType.INT32 if fits_int32 else DType.INT64
        self.weight_dtype = _weight_dtype(layer)

    @property
    def sweeps(self) -> float:
        return self.geometry.out_height * self.geometry.out_width

    @property
    def finishing_cycles(self) -> int:
        return 28 + (self.adder.cycles + 2 if self.adder else 0)

    def call(self, template: Path, stem: str, weights: Array, **context: Any) -> Call:
        """`weights` end with an axis of one tile's filters."""
        layer, bias, stairs, bits = self.layer, self.layer.folded_bias, self.layer.staircase, 0
        if stairs and stairs.fraction_bits:
            bias, stairs, bits = (bias << stairs.fraction_bits) + stairs.fraction, stairs.finer, stairs.fraction_bits
        epilogue = epilogue_name(stairs) if stairs else ""
        types = layer.input.type.dtype, self.weight_dtype, self.sum_dtype, layer.output.type.dtype
        is_usual = types == (DType.INT8, DType.INT8, DType.INT32, DType.INT8)
        variant = [*(() if is_usual else types), epilogue, f"add_{self.adder.width}" if self.adder else ""]
        variant += [f"q{bits}"] * bool(bits)
        kind = ResidualLinearParams if self.adder else LinearParams
        function = define(
            template,
            "_".join(filter(None, [stem, *variant])),
            frame_bytes=240 if layer.input.type.dtype.size == 1 and layer.accumulator.size == 4 else 464,
            Params=kind,
            Geometry=Geometry,
            FILTERS=FILTERS,
            input_t=c_type(layer.input.type.dtype),
            weight_t=c_type(self.weight_dtype),
            are_nibbles=self.weight_dtype is DType.INT4,
            sum_t=c_type(self.sum_dtype),
            output_t=c_type(layer.output.type.dtype),
            epilogue=epilogue,
            fraction_bits=bits,
            add_pair=self.adder and self.adder.function,
            **context,
        )
        fields = epilogue_parameters(stairs) if stairs else {}
        if self.adder:
            fields["residual"] = self.adder.parameters
        parameters = kind(
            geometry=self.geometry,
            depth=layer.depth,
            filters_per_group=layer.filters // layer.groups,
            padding_value=layer.input.type.zero_point,
            padded_channels=self.geometry.is_padded * self.geometry.channels,
            weights=_stored(weights, self.weight_dtype),
            bias=bias.astype(self.sum_dtype.numpy),
            **fields,
        )
        return Call(function, parameters)


def _weight_dtype(layer: LinearLayer) -> DType:
    if layer.weight_dtype is DType.INT4 and layer.fits_nibbles:
        return DType.INT4
    return DType.INT8 if layer.has_int8_weights else DType.INT16


def _stored(weights: Array, dtype: DType) -> Array:
    flat = weights.ravel()
    return np.asarray(flat[0::2] & 15 | flat[1::2] << 4 if dtype is DType.INT4 else flat).astype(dtype.numpy)
