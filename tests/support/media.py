"""Models that show what became of a sound or a picture."""

import numpy as np

from aotc.ir import DType, GraphBuilder, State, Tensor, TensorType
from aotc.ops.linear import Dense
from aotc.ops.movement import Reshape
from aotc.ops.plain import Arithmetic, Operation


def passing(shape, dtype=DType.FLOAT32, quant=None):
    """Its output is its input."""
    builder = GraphBuilder()
    return builder.finish({"y": builder.add(Reshape(shape=shape), builder.input("x", TensorType(shape, dtype, quant)))})


def running_sum():
    """Takes 160 samples in a run, and gives the sum of all since a reset."""
    builder, total = GraphBuilder(), Tensor("total", TensorType((1, 1), DType.FLOAT32))
    x = builder.input("x", TensorType((1, 160), DType.FLOAT32))
    added = builder.add(Dense(), x, Tensor.constant("ones", np.ones((1, 160), np.float32)))
    result = builder.add(Arithmetic(operation=Operation.ADD), added, total)
    return builder.finish({"y": result}, [State(total, result, np.zeros((1, 1), np.float32))])
