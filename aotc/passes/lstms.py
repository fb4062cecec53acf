"""A fused LSTM is a loop around a dense layer and a cell, each of which has tuned kernels."""

from collections.abc import Sequence

from aotc.ir import Graph, GraphBuilder, Node, Tensor
from aotc.ops.fused import stages_of
from aotc.ops.loop import Loop, Operands, body_of, step_inputs
from aotc.ops.recurrent import Lstm, recurrent_share
from aotc.passes.rewrite import Rewriter, rewrite


def expand_lstms(graph: Graph) -> Graph:
    return rewrite(graph, _as_loop)


def _as_loop(rewriter: Rewriter, node: Node) -> Sequence[Tensor] | None:
    if type(lstm := node.op) is not Lstm:
        return None
    (gates, weights, hidden, cell), body = node.inputs, GraphBuilder()
    body.origins = node.origins
    (share,), (previous, state), (matrix,) = step_inputs(body, Operands((gates,), (hidden, cell), (weights,)))
    product, *tail = stages_of(recurrent_share(hidden.type))
    recurrent = body.add(product, previous, matrix)
    for op in tail:
        recurrent = body.add(op, recurrent)
    shown, kept = body.add_node(lstm.step(hidden.type), [share, recurrent, state]).outputs
    loop = Loop(steps=gates.shape[1], carried=2, body=body_of(body.inputs, body.nodes, [shown, shown, kept]))
    names = [node.outputs[0].name, hidden.name, node.outputs[1].name]
    sequence, _, last_cell = rewriter.add_node(loop, [gates, hidden, cell, weights], names).outputs
    return sequence, last_cell
