"""What operators that give their result a scale of its own have in common."""

from dataclasses import dataclass

import numpy as np

from aotc.ir import Array, DType, Op, Quant, Shape, TensorType, Value, requires
from aotc.ops.fixed_point import saturate

BYTES = (DType.INT8, DType.UINT8)
NARROW = (*BYTES, DType.INT16)


def is_narrow(x: TensorType) -> bool:
    """Whether it is a quantized activation: 8 or 16 bits, with one scale."""
    return x.dtype in NARROW and x.is_per_tensor


def numbers(x: Value) -> Array:
    """What to compute with: floats as float64, and integers less their zero point as int64."""
    return x.data.astype(np.float64) if x.type.dtype is DType.FLOAT32 else x.centered


@dataclass(frozen=True, kw_only=True)
class Rescaling(Op):
    """The result has `scale` and `zero_point`, or without a scale the first operand's quantization."""

    means_real_numbers = True
    scale: float | None = None
    zero_point: int = 0

    @requires("The scale is positive. A zero point needs a scale, and a scale needs a quantized input.")
    def _scale_is_usable(self, *operands: TensorType) -> bool:
        if self.scale is None:
            return self.zero_point == 0
        return 0 < self.scale < np.inf and operands[0].quant is not None

    def result_type(self, x: TensorType, shape: Shape | None = None) -> TensorType:
        quant = x.quant if self.scale is None else Quant.per_tensor(self.scale, self.zero_point)
        return TensorType(x.shape if shape is None else tuple(shape), self.result_dtype(x), quant)

    def result_dtype(self, x: TensorType) -> DType:
        return x.dtype

    def result_scale(self, x: TensorType) -> float:
        return self.result_type(x).scale

    def stored(self, centered: Array, x: TensorType) -> Array:
        """Adds the result's zero point, and saturates."""
        result = self.result_type(x)
        return saturate(centered + result.zero_point, result.dtype)
