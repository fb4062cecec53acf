"""Element types, quantization and tensor types."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from aotc.errors import InputError

Array = NDArray[Any]
Shape = tuple[int, ...]

MAX_RANK = 8
MAX_ELEMENTS = 1 << 28


def squeezed(shape: Shape) -> Shape:
    """Without its axes of length 1."""
    return tuple(size for size in shape if size != 1)


class DType(StrEnum):
    BOOL = "bool"
    INT4 = "int4"  # for constant weights; held one to a byte until a kernel packs them
    INT8 = "int8"
    UINT8 = "uint8"
    INT16 = "int16"
    UINT16 = "uint16"
    INT32 = "int32"
    UINT32 = "uint32"
    INT64 = "int64"
    UINT64 = "uint64"
    FLOAT32 = "float32"

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        return np.dtype("int8" if self is DType.INT4 else self.value)

    @cached_property
    def size(self) -> int:
        return self.numpy.itemsize

    @cached_property
    def is_integer(self) -> bool:
        return self.numpy.kind in "iu"

    @cached_property
    def is_wide_unsigned(self) -> bool:
        """Such types hold plain numbers only, such as the energies of a spectrum."""
        return self.numpy.kind == "u" and self.size > 1

    @cached_property
    def limits(self) -> tuple[int, int]:
        """The least and the greatest value of any type but float32."""
        if self in (DType.BOOL, DType.INT4):
            return (0, 1) if self is DType.BOOL else (-8, 7)
        info = np.iinfo(self.numpy)
        return int(info.min), int(info.max)


_UNBOUNDED = (DType.FLOAT32, DType.UINT64)  # a `Range`, being of int64, cannot bound them


@dataclass(frozen=True)
class Quant:
    """real = scale * (stored - zero point), with one pair for the tensor or one for each index of `axis`."""

    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int | None = None

    def __post_init__(self) -> None:
        if len(self.scales) != len(self.zero_points) or (self.axis is None and len(self.scales) != 1):
            raise InputError("Quantization needs as many scales as zero points, and an axis for more than one.")
        if not all(0 <= scale < math.inf for scale in self.scales) or self.scales == (0,):
            raise InputError("A quantization scale is not a positive, finite number. Quantize the model again.")

    def __hash__(self) -> int:
        """Types are looked up all the time, and may have thousands of scales."""
        return hash((self.scales[:2], self.zero_points[:2], self.axis))

    @classmethod
    def per_tensor(cls, scale: float, zero_point: int = 0) -> Self:
        return cls((float(scale),), (int(zero_point),))

    @classmethod
    def per_axis(cls, scales: Sequence[float] | Array, zero_points: Sequence[int] | Array | int, axis: int) -> Self:
        """A single scale gives per-tensor quantization, so that equal meanings compare equal."""
        points = [zero_points] * len(scales) if isinstance(zero_points, int) else zero_points
        return cls(tuple(map(float, scales)), tuple(map(int, points)), axis if len(scales) > 1 else None)

    @property
    def scale(self) -> float:
        (scale,) = self.scales
        return scale

    @property
    def zero_point(self) -> int:
        (zero_point,) = self.zero_points
        return zero_point

    def moved(self, axis: int) -> "Quant":
        """The same quantization for a tensor whose quantized axis is now `axis`."""
        return self if self.axis is None else replace(self, axis=axis)

    def take(self, indices: Sequence[int] | Array) -> "Quant":
        """The quantization of the chosen indices along the quantized axis."""
        if self.axis is None:
            return self
        return Quant.per_axis([self.scales[i] for i in indices], [self.zero_points[i] for i in indices], self.axis)


@dataclass(frozen=True)
class TensorType:
    """A static shape, an element type and, if the integers stand for real numbers, their quantization."""

    shape: Shape
    dtype: DType
    quant: Quant | None = None

    def __post_init__(self) -> None:
        if self.rank > MAX_RANK or min(self.shape, default=1) < 1 or self.elements > MAX_ELEMENTS:
            raise InputError(
                f"The shape {list(self.shape)} cannot be used: a tensor has at most {MAX_RANK} axes, "
                f"none of them empty, and at most {MAX_ELEMENTS:,} elements."
            )
        if self.quant is None:
            return
        axis, points = self.quant.axis, self.quant.zero_points
        if not self.dtype.is_integer or self.dtype.is_wide_unsigned:
            raise InputError(f"A {self.dtype} tensor cannot have a scale and a zero point.")
        if axis is not None and not (0 <= axis < self.rank and self.shape[axis] == len(points)):
            raise InputError(f"{len(points)} scales do not fit axis {axis} of {self}.")
        if min(points) < self.dtype.limits[0] or max(points) > self.dtype.limits[1]:
            raise InputError(f"A zero point is outside the range of {self.dtype}. Quantize the model again.")

    def __str__(self) -> str:
        return f"{self.dtype}[{','.join(map(str, self.shape))}]"

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.elements * self.dtype.size

    @property
    def is_per_tensor(self) -> bool:
        """Whether it is quantized, with a single scale."""
        return self.quant is not None and self.quant.axis is None

    @property
    def scale(self) -> float:
        """The single scale; 1 for plain numbers."""
        return self.quant.scale if self.quant else 1.0

    @property
    def zero_point(self) -> int:
        """The single zero point; 0 for plain numbers."""
        return self.quant.zero_point if self.quant else 0

    @property
    def scales(self) -> Array:
        """The scales as float64, shaped to broadcast against the tensor."""
        return self._along_quantized_axis(np.array(self.quant.scales if self.quant else [1.0], np.float64))

    @property
    def zero_points(self) -> Array:
        """The zero points as int64, shaped to broadcast against the tensor."""
        return self._along_quantized_axis(np.array(self.quant.zero_points if self.quant else [0], np.int64))

    def with_shape(self, shape: Sequence[int]) -> "TensorType":
        return replace(self, shape=tuple(map(int, shape)))

    def _along_quantized_axis(self, values: Array) -> Array:
        axis = self.quant.axis if self.quant else None
        return values.reshape([-1 if each == axis else 1 for each in range(self.rank)])


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor's contents together with its type: what the reference computes on."""

    type: TensorType
    data: Array

    @property
    def centered(self) -> Array:
        """The stored integers less their zero point, as int64."""
        return np.asarray(self.data.astype(np.int64) - self.type.zero_points)

    @property
    def centered_bytes(self) -> Array:
        """The same for a type of one byte, as int16: a layer may have millions of weights."""
        return np.asarray(self.data - self.type.zero_points.astype(np.int16))


@dataclass(frozen=True, eq=False)
class Range:
    """Inclusive bounds on the stored values of an integer tensor, for each index of its last axis."""

    type: TensorType
    low: Array
    high: Array
    data: Array | None = None  # the values themselves, if the tensor is a constant

    @classmethod
    def between(cls, type: TensorType, low: Array | int, high: Array | int) -> Self:
        channels = type.shape[-1:] or (1,)
        return cls(type, *(np.broadcast_to(np.asarray(bound, np.int64), channels) for bound in (low, high)))

    @classmethod
    def full(cls, type: TensorType) -> Self:
        """All that the element type can hold. A float32 or uint64 tensor gets bounds that prove nothing."""
        return cls.between(type, *(DType.INT64 if type.dtype in _UNBOUNDED else type.dtype).limits)

    @classmethod
    def of(cls, constant: Value) -> Self:
        if constant.type.dtype in _UNBOUNDED:
            return replace(cls.full(constant.type), data=constant.data)
        columns = constant.data.reshape(-1, *constant.type.shape[-1:] or (1,))
        return cls(constant.type, columns.min(0).astype(np.int64), columns.max(0).astype(np.int64), constant.data)

    @classmethod
    def wrapping(cls, type: TensorType, low: Array, high: Array) -> Self:
        """Bounds on a result that wraps around: a channel that might overflow can hold anything."""
        least, greatest = type.dtype.limits
        overflows = (low < least) | (high > greatest)
        return cls.between(type, np.where(overflows, least, low), np.where(overflows, greatest, high))
