"""Graphs of one recurrent cell, or of the time stage of an SVDF layer."""

import numpy as np

from aotc.ir import DType, GraphBuilder, Quant, Tensor, TensorType
from aotc.ops.cells import GruCell, LstmCell
from aotc.ops.recurrent import Svdf
from tests.support.graphs import pick


def cell_graph(op, shape=(2, 13), gate_power=None, state_power=-15):
    """Without a power of two for the gates' scale, it is float."""

    def type_of(width, power):
        if gate_power is None:
            return TensorType((shape[0], width), DType.FLOAT32)
        return TensorType((shape[0], width), DType.INT16, Quant.per_tensor(2.0**power))

    builder, width = GraphBuilder(), shape[1] * (4 if isinstance(op, LstmCell) else op.gate_count)
    shares = [builder.input(name, type_of(width, gate_power)) for name in ("gates", "recurrent")]
    node = builder.add_node(op, [*shares, builder.input("state", type_of(shape[1], state_power))])
    return builder.finish({f"y{index}": x for index, x in enumerate(node.outputs)})


def random_cell(rng, units=None):
    """An integer one."""
    shape = int(rng.integers(1, 4)), units or pick(rng, 1, 3, 13, 16, 37, 70)
    gate_power = pick(rng, -12, -12, -11, -8)
    if pick(rng, True, False, False):
        return cell_graph(GruCell(resets=pick(rng, True, False)), shape, gate_power, int(rng.integers(-15, -7)))
    dtype = pick(rng, DType.INT8, DType.INT16)
    scale = pick(rng, 1.0, rng.uniform(0.3, 2)) / (dtype.limits[1] + 1)
    zero_point = pick(rng, 0, int(rng.integers(*dtype.limits)))
    op = LstmCell(scale=scale, zero_point=zero_point, dtype=dtype, clip=pick(rng, None, 0, 700, 20000, 32767))
    return cell_graph(op, shape, gate_power, int(rng.integers(-20, -2)))


def random_float_cell(rng):
    op = pick(rng, LstmCell(), LstmCell(clip=0.7), GruCell(), GruCell(resets=False))
    return cell_graph(op, (int(rng.integers(1, 4)), pick(rng, 1, 3, 13, 16, 70)))


def time_filter(rng, dtype, steps, units, rank=1, offset=0):
    """The time stage of an SVDF layer. Sums of int16 may wrap around, as TFLite Micro's do."""
    builder, features, is_float = GraphBuilder(), units * rank, dtype is DType.FLOAT32
    quant = None if is_float else Quant.per_tensor(0.01)
    history = builder.input("history", TensorType((int(rng.integers(1, 3)), steps, features), dtype, quant))
    if is_float:
        op, weights, bias = Svdf(rank=rank), rng.normal(size=(features, steps)), np.float32(rng.normal(size=units))
    else:
        reach = min(2**31, dtype.limits[1] ** 2 * (steps * rank) ** 0.5)
        op = Svdf(
            rank=rank, scale=1e-4 * reach / rng.uniform(100, 200), zero_point=int(rng.integers(-9, 9)), offset=offset
        )
        weights, bias = rng.integers(*dtype.limits, (features, steps)), rng.integers(-3000, 3000, units, np.int32)
    constants = Tensor.constant("weights", weights.astype(dtype.numpy), quant), Tensor.constant("bias", bias)
    return builder.finish({"y": builder.add(op, history, *constants)})


def random_time_filter(rng, dtype=None):
    dtype = dtype or pick(rng, DType.INT8, DType.INT16)
    offset = 0 if dtype is DType.FLOAT32 else pick(rng, 0, int(rng.integers(-128, 128)))
    return time_filter(
        rng, dtype, pick(rng, 1, 3, 8, 16, 21), pick(rng, 1, 5, 16, 35, 150), pick(rng, 1, 1, 2, 3), offset
    )
