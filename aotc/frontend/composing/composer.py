"""The means to add one layer's meaning to a graph."""

from dataclasses import dataclass

import numpy as np

from aotc.errors import InputError
from aotc.frontend.budget import BudgetedBuilder
from aotc.ir import Array, DType, Op, Shape, Tensor
from aotc.ops.movement import Reshape
from aotc.ops.plain import Arithmetic, Operation


@dataclass(frozen=True)
class Composer:
    builder: BudgetedBuilder
    name: str

    def add(self, op: Op, *inputs: Tensor) -> Tensor:
        (only,) = self.builder.emit(op, *inputs, layer=self.name)
        return only

    def reshape(self, x: Tensor, shape: Shape) -> Tensor:
        """One length may be -1."""
        shape = np.broadcast_to(0, x.type.elements).reshape(shape).shape
        return x if x.shape == shape else self.add(Reshape(shape=shape), x)

    def arithmetic(self, operation: Operation, a: Tensor, b: Tensor | Array | float) -> Tensor:
        b = b if isinstance(b, Tensor) else Tensor.constant(self.name, np.asarray(b, np.float32))
        return self.add(Arithmetic(operation=operation), a, b)


def is_float(x: Tensor) -> bool:
    return x.type.dtype is DType.FLOAT32


def axis_within(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise InputError(f"A tensor of rank {rank} has no axis {axis}. Export the model again.")
    return axis % rank
