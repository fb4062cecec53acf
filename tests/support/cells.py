"""Graphs of one recurrent cell."""

from aotc.ir import DType, GraphBuilder, Quant, TensorType
from aotc.ops.cells import GruCell, LstmCell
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
