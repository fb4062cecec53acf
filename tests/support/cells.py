"""Graphs of one recurrent cell."""

from aotc.ir import DType, GraphBuilder, Quant, TensorType
from aotc.ops.cells import LstmCell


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
