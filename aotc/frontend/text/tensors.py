"""Tensor types and contents as text, in both directions."""

import hashlib
from dataclasses import dataclass

import numpy as np

from aotc.errors import InputError
from aotc.frontend.budget import BudgetedBuilder
from aotc.frontend.text.attributes import (
    format_value,
    read_bytes,
    read_float,
    read_int,
    read_record,
    read_value,
)
from aotc.frontend.text.tokens import Cursor
from aotc.ir import Array, DType, Quant, TensorType

_LONGEST_LIST = 64  # longer constants are written in base64


@dataclass(frozen=True)
class _Quantization:
    """`Quant` as it is written: one number stands for the same one at every index."""

    scale: float | tuple[float, ...]
    zero_point: int | tuple[int, ...] = 0
    axis: int | None = None

    @classmethod
    def of(cls, quant: Quant) -> "_Quantization":
        return cls(
            quant.scales if len(set(quant.scales)) > 1 else quant.scales[0],
            quant.zero_points if len(set(quant.zero_points)) > 1 else quant.zero_points[0],
            quant.axis,
        )

    def applied_to(self, plain: TensorType, budget: BudgetedBuilder) -> TensorType:
        if self.axis is not None and not 0 <= self.axis < plain.rank:
            raise InputError(f"{plain} has no axis {self.axis}.")
        count = 1 if self.axis is None else plain.shape[self.axis]
        budget.allow_constant(count, 16)
        scales = self.scale if isinstance(self.scale, tuple) else (self.scale,) * count
        points = self.zero_point if isinstance(self.zero_point, tuple) else (self.zero_point,) * count
        return TensorType(plain.shape, plain.dtype, Quant(scales, points, self.axis))


@dataclass(frozen=True)
class _Random:
    """Arbitrary contents, the same in every release: they come from a hash, not from a library's generator."""

    seed: int = 0
    low: float | None = None
    high: float | None = None

    def values(self, type: TensorType) -> Array:
        digest = hashlib.shake_128(str(self.seed).encode()).digest(4 * type.elements)
        fractions = np.frombuffer(digest, "<u4") / 2.0**32
        is_float = type.dtype is DType.FLOAT32
        least, greatest = (-1, 1) if is_float else type.dtype.limits
        low, high = least if self.low is None else self.low, greatest if self.high is None else self.high
        with np.errstate(all="ignore"):
            spread: Array = low + fractions * (high - low + (not is_float))
        return spread if is_float else np.floor(spread)


def format_type(type: TensorType) -> str:
    return f"{type} {format_value(_Quantization.of(type.quant))}" if type.quant else str(type)


def read_type(cursor: Cursor, budget: BudgetedBuilder) -> TensorType:
    with cursor.blaming(cursor.next):
        dtype = read_value(cursor, DType)
        plain = TensorType(tuple(cursor.enclosed("[]", lambda: read_int(cursor))), dtype)
        if cursor.next.text != "{":
            return plain
        quantization: _Quantization = read_record(cursor, _Quantization, "{}", "Quantization")
        return quantization.applied_to(plain, budget)


def format_contents(data: Array) -> str:
    flat = data.ravel()
    raw = flat.astype(flat.dtype.newbyteorder("<")).tobytes()
    is_uniform = raw == raw[: flat.itemsize] * flat.size
    if (flat.size > _LONGEST_LIST and not is_uniform) or np.isnan(flat).any():  # a NaN has bits that "nan" would lose
        return f"base64 {format_value(raw)}"
    numbers = [str(each if flat.dtype.kind == "f" else int(each)) for each in (flat[:1] if is_uniform else flat)]
    return numbers[0] if is_uniform else f"[{', '.join(numbers)}]"


def read_contents(cursor: Cursor, type: TensorType, budget: BudgetedBuilder) -> Array:
    start, dtype = cursor.next, type.dtype
    read_number = read_float if dtype is DType.FLOAT32 else read_int

    def read_nested(depth: int) -> list[float]:
        if cursor.next.text != "[" or depth > type.rank:
            return [read_number(cursor)]
        return [number for item in cursor.enclosed("[]", lambda: read_nested(depth + 1)) for number in item]

    if start.text not in ("base64", "["):
        with cursor.blaming(start):
            budget.allow_constant(type.elements, 8 if start.text == "random" else dtype.size)
    if cursor.accept("base64"):
        raw = read_bytes(cursor)
        if len(raw) != type.nbytes:
            raise cursor.error(f"{type} takes {type.nbytes} bytes, not {len(raw)}.", start)
        values = np.frombuffer(raw, np.uint8 if dtype is DType.BOOL else dtype.numpy.newbyteorder("<"))
    elif cursor.accept("random"):
        values = read_record(cursor, _Random, "()", "random").values(type)
    else:
        values = np.array(read_nested(0), object)
        if start.text == "[" and values.size != type.elements:
            raise cursor.error(f"{type} takes {type.elements} values, not {values.size}.", start)
    if dtype is not DType.FLOAT32 and not dtype.limits[0] <= values.min() <= values.max() <= dtype.limits[1]:
        raise cursor.error(f"A value is outside the range of {dtype}.", start)
    with np.errstate(over="ignore"):
        return np.broadcast_to(values.astype(dtype.numpy), type.elements).reshape(type.shape).copy()
