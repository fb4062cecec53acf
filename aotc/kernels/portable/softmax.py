"""Softmax, its logarithm and L2 normalisation, along any axis."""

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from aotc.ir import Array, DType, Quant, TensorType, row_count
from aotc.kernels.code import C_FRAME_BYTES, LIBM_STACK_BYTES, Call, Int16s, Int32s, Struct, c_type, define
from aotc.kernels.contract import Job, Kernel, require
from aotc.kernels.norms.tiles import LEAST_ELEMENTS, LONGEST_VECTOR
from aotc.kernels.requantize.rescaler import Rescale, Rescaler
from aotc.ops.fixed_math import LOG_CONSTANTS
from aotc.ops.fixed_point import Multiplier, Rounding
from aotc.ops.softmax import LEAST_NORM, SUM_BITS, L2Normalize, LogSoftmax, Normalizing, Softmax

HERE = Path(__file__).parent


@dataclass(frozen=True, kw_only=True, eq=False)
class VectorParams(Struct):
    depth: int
    stride: int
    row_length: int  # or, along any axis but the last, that of the whole tensor


@dataclass(frozen=True, kw_only=True, eq=False)
class SoftmaxParams(VectorParams):
    exponentials: Int32s
    last_exponential: int


@dataclass(frozen=True, kw_only=True, eq=False)
class NormalizeParams(SoftmaxParams):
    exponentials: Int32s = None
    last_exponential: int = 0
    arguments: Int32s = None
    argument_count: int = 0
    mantissa: int = 0
    exponent: int = 0
    zero_point: int = 0


@dataclass(frozen=True, kw_only=True, eq=False)
class WideSoftmaxParams(VectorParams):
    samples: Int16s
    rescale: Rescale


@dataclass(frozen=True, kw_only=True, eq=False)
class FloatSoftmaxParams(VectorParams):
    beta: float


class Normalize(Kernel):
    computes = (Normalizing,)
    lead = 0

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.op, (x,) = job.sole_op(Softmax, LogSoftmax, L2Normalize), job.node.inputs
        require(not x.is_constant, "The input is computed at run time.")
        self.input, self.output = x.type, job.node.output.type
        self.is_strided = self.op.rows_needed(x.type) is None
        is_of_bytes = isinstance(self.op, Softmax) and self.input.dtype.size == self.output.dtype.size == 1
        self.is_hot = is_of_bytes and x.type.elements >= LEAST_ELEMENTS and x.shape[self.op.axis] <= LONGEST_VECTOR
        self.in_place = (x,) if self.input.nbytes == self.output.nbytes else ()

    def cycles(self, rows: int) -> float:
        elements = rows * self.input.elements / row_count(self.input.shape)
        return 40 + elements * (50 + 150 / self.input.shape[self.op.axis])

    def emit(self) -> Call:
        x, (stem, kind, fields) = self.input, self._variant()
        variant = "_strided" * self.is_strided + "_hot" * self.is_hot
        rescaler = self._to_samples if kind is WideSoftmaxParams else None
        function = define(
            HERE / f"{stem}.c.j2",
            f"aotc_{stem}{f'_{x.dtype}_{self.output.dtype}' * x.dtype.is_integer}{variant}",
            frame_bytes=C_FRAME_BYTES + LIBM_STACK_BYTES * (x.dtype is DType.FLOAT32),
            is_specialised=bool(rescaler),
            Params=kind,
            Rescale=Rescale,
            rescale=rescaler and rescaler.function,
            LEAST_NORM=LEAST_NORM,
            SUM_BITS=SUM_BITS,
            input_t=c_type(x.dtype),
            output_t=c_type(self.output.dtype),
            output=self.output.dtype,
            is_strided=self.is_strided,
            is_hot=self.is_hot,
            logarithm=define(HERE / "logarithm.c.j2", "aotc_logarithm", frame_bytes=0, c=LOG_CONSTANTS),
        )
        axis = self.op.axis % x.rank
        row_length = x.elements // (1 if self.is_strided else row_count(x.shape))
        parameters = kind(depth=x.shape[axis], stride=math.prod(x.shape[axis + 1 :]), row_length=row_length, **fields)
        return Call(function, parameters)

    def _variant(self) -> tuple[str, type[VectorParams], dict[str, Any]]:
        """The template, and the type and the fields of its parameters."""
        op, x = self.op, self.input
        if x.dtype is DType.FLOAT32 and isinstance(op, Softmax):
            return "float_softmax", FloatSoftmaxParams, {"beta": float(op.beta)}
        if x.dtype is DType.FLOAT32:
            return f"float_{op.name}", VectorParams, {}
        if isinstance(op, LogSoftmax):
            arguments = op.arguments(x).astype(np.int32)
            tables = {"arguments": arguments, "argument_count": len(arguments), **self._table(op.exponentials(x))}
            return op.name, NormalizeParams, tables | _multiplier(op.to_steps(x))
        if not isinstance(op, Softmax):
            return op.name, NormalizeParams, {"zero_point": x.zero_point}
        if x.dtype is DType.INT16:
            samples = np.concatenate(op.int16_samples()).astype(np.int16)
            return "softmax_wide", WideSoftmaxParams, {"samples": samples, "rescale": self._to_samples.parameters}
        if op.rounding is Rounding.EVEN:
            result = {"zero_point": self.output.zero_point, **_multiplier(Multiplier.of(1 / self.output.scale))}
            return "softmax_even", NormalizeParams, self._table(op.exponentials(x)) | result
        return op.name, SoftmaxParams, self._table(op.exponentials(x))

    @cached_property
    def _to_samples(self) -> Rescaler:
        """From an int16 input less the greatest to its place among the exponentials, which end with that of 0."""
        assert isinstance(self.op, Softmax)
        low, high = limits = DType.INT16.limits
        places = TensorType((), DType.INT16, Quant.per_tensor(1, high))
        return Rescaler(self.op.int16_multiplier(self.input), Rounding.DOUBLE, (low - high, 0), places, limits)

    def _table(self, exponentials: Array) -> dict[str, Any]:
        table = exponentials if self.is_hot else np.append(np.trim_zeros(exponentials, "b"), 0)[:256]
        return {"exponentials": table.astype(np.int32), "last_exponential": len(table) - 1}


def _multiplier(multiplier: Multiplier) -> dict[str, Any]:
    return {"mantissa": multiplier.mantissa.item(), "exponent": multiplier.exponent.item()}


KERNELS = [Normalize]
