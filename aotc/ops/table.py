"""Functions of one element that are given by their values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from aotc.ir import Array, DType, ElementCost, Node, Quant, Range, Tensor, TensorType, Value, requires
from aotc.ops.elementwise import Elementwise, every_byte, tabulated_range
from aotc.ops.fixed_math import interpolate
from aotc.ops.reference import apply
from aotc.ops.rescaling import BYTES, Rescaling


@dataclass(frozen=True, kw_only=True)
class Table(Elementwise):
    """Looks up each 8-bit element in `entries`, which start at the least value of its type, and adds `zero_point`."""

    name = "table"
    avoids_arithmetic = True
    element_cost = ElementCost.LOOKUP
    means_real_numbers = True
    entries: tuple[float, ...]
    dtype: DType = DType.INT8
    scale: float | None = None
    zero_point: int = 0

    @requires("The input is int8 or uint8 with at most one scale, and there are 256 entries.")
    def _covers_input(self, x: TensorType) -> bool:
        return x.dtype in BYTES and x.scales.size == 1 and len(self.entries) == 256

    @requires("`dtype` holds each entry plus the zero point, and a zero point needs a scale.")
    def _entries_fit(self, x: TensorType) -> bool:
        if self.dtype is DType.FLOAT32:
            return self.zero_point == 0
        least, greatest = self.dtype.limits
        fit = all(least <= entry + self.zero_point <= greatest and entry % 1 == 0 for entry in self.entries)
        return fit and (self.scale is not None or self.zero_point == 0)

    @classmethod
    def of(cls, results: Value) -> Self:
        """The table that gives these 256 results."""
        type = results.type
        is_beyond_int64 = not type.quant and type.dtype in (DType.FLOAT32, DType.UINT64)
        entries = results.data if is_beyond_int64 else results.centered
        scale = type.scale if type.quant else None
        return cls(entries=tuple(entries.ravel().tolist()), dtype=type.dtype, scale=scale, zero_point=type.zero_point)

    def infer(self, x: TensorType) -> TensorType:
        quant = None if self.scale is None else Quant.per_tensor(self.scale, self.zero_point)
        return TensorType(x.shape, self.dtype, quant)

    def evaluate(self, x: Value) -> Array:
        entries = np.array(self.entries, np.uint64 if self.dtype is DType.UINT64 else None)
        stored = entries + self.zero_point if self.zero_point else entries  # adding 0 would lose the sign of -0.0
        return np.asarray(stored[x.data.astype(np.int64) - x.type.dtype.limits[0]])

    def value_range(self, x: Range) -> Range | None:
        return tabulated_range(self, x)


@dataclass(frozen=True, kw_only=True)
class InterpolatedTable(Rescaling, Elementwise):
    """Interpolates linearly between `samples` of the stored result, which are 128 steps apart and span int16."""

    name = "interpolated_table"
    samples: tuple[int, ...]

    @requires("The input is int16 with one scale, and there are 513 samples, each within int16.")
    def _covers_input(self, x: TensorType) -> bool:
        fit = len(self.samples) == 513 and -(2**15) <= min(self.samples) <= max(self.samples) < 2**15
        return x.dtype is DType.INT16 and x.is_per_tensor and fit

    def infer(self, x: TensorType) -> TensorType:
        return self.result_type(x)

    def evaluate(self, x: Value) -> Array:
        return interpolate(np.array(self.samples), x.data.astype(np.int64))


def can_index(x: Tensor) -> bool:
    return x.type.dtype in BYTES and x.type.scales.size == 1 and not x.is_constant


def tabulated(node: Node, known: Mapping[Tensor, Value]) -> Value | None:
    """A node's 256 results, if it is elementwise and each operand has 256 `known` values or is one constant."""
    if not node.op.elementwise or len(node.outputs) > 1 or node.output.type.scales.size > 1:
        return None
    operands = []
    for tensor in node.inputs:
        if tensor in known and tensor.type.elements == node.output.type.elements:
            operands.append(known[tensor])
        elif tensor.data is not None and tensor.type.scales.size == 1 and (tensor.data == tensor.data.flat[0]).all():
            operands.append(Value(tensor.type.with_shape((1,)), tensor.data.ravel()[:1]))
        else:
            return None
    return apply(node.op, *operands)[0] if any(tensor in known for tensor in node.inputs) else None


def tabulated_by_channel(stages: Sequence[Node], x: Tensor) -> Array | None:
    """The results `[256, ...]` of elementwise stages that read only `x`, each other and constants.

    They are for each value of `x`, least first, and the other axes are those over which the constants broadcast.
    """
    if not can_index(x):
        return None
    inputs = every_byte(x.type)
    shape = (*inputs.type.shape, *[1] * x.type.rank)
    known = {x: Value(x.type.with_shape(shape), inputs.data.reshape(shape))}
    for stage in stages:
        are_known = all((each in known or each.is_constant) and each.type.scales.size == 1 for each in stage.inputs)
        if not (stage.op.elementwise and are_known) or [y.shape for y in stage.outputs] != [x.shape]:
            return None
        (known[stage.output],) = apply(stage.op, *(known.get(each) or each.value for each in stage.inputs))
    return known[stages[-1].output].data
