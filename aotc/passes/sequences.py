"""Makes a sequence's time axis its rows.

TFLite has no 1-D operators, so its converter wraps each in reshapes to `[batch, 1, time, channels]`. That is an image
of a single row: none of it could be freed early, and the reshapes would keep neighbouring layers from fusing.
"""

from aotc.ir import Graph, Node, Shape, Tensor, TensorType
from aotc.passes.reshapes import reshaped, simplify_reshapes, unreshaped
from aotc.passes.rewrite import Rewriter, rewrite


def unwrap_sequences(graph: Graph) -> Graph:
    """Runs before fusion."""
    # Accumulators cannot be reshaped. Their wrapped nodes stay, with an unwrapped twin here, until nothing reads them.
    twins: dict[Tensor, Tensor] = {}

    def unwrap(rewriter: Rewriter, node: Node) -> Tensor | None:
        op = (
            node.op.along_time(*node.input_types) if len(node.outputs) == 1 and _is_wrapped(node.output.shape) else None
        )
        follows_one = any(
            x in twins or (x.type.rank == 4 and unreshaped(rewriter, x).type.rank == 3) for x in node.inputs
        )
        if op is None or not (follows_one or op.slides_window):
            return None
        if any(x.type.scales.size > 1 and x not in twins and not x.is_constant for x in node.inputs):
            return None
        operands = [twins.get(x) or _unwrapped(rewriter, x) for x in node.inputs]
        result = rewriter.add(op, *operands, name=node.output.name)
        if result.type.scales.size == 1:
            return reshaped(rewriter, result, node.output.shape)
        twins[node.output] = result
        return None

    return simplify_reshapes(rewrite(graph, unwrap))


def _is_wrapped(shape: Shape) -> bool:
    return len(shape) == 4 and shape[1] == 1


def _unwrapped(rewriter: Rewriter, x: Tensor) -> Tensor:
    if x.type.rank < 4:
        return x
    shape, quant = (x.shape[0], *x.shape[2:]), x.type.quant
    if x.data is None or quant is None or not quant.axis:
        return reshaped(rewriter, x, shape)
    return Tensor(x.name, TensorType(shape, x.type.dtype, quant.moved(quant.axis - 1)), x.data.reshape(shape))
