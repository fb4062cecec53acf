"""Has the conversion of an input or an output carry out the transpose next to it."""

from aotc.ir import DType, Graph, Node, Tensor, row_count
from aotc.ops.fused import Fused, stages_of
from aotc.ops.movement import Transpose
from aotc.passes.rewrite import Rewriter, rewrite


def fuse_edge_transposes(graph: Graph) -> Graph:
    """Either way round, the result is `transpose | conversion`, since only a first stage may move rows."""

    def fuse(rewriter: Rewriter, node: Node) -> Tensor | None:
        producer = rewriter.private_producer(node.inputs[0]) if len(node.inputs) == 1 else None
        if producer is None or len(producer.inputs) != 1 or (x := producer.inputs[0]).type.scales.size > 1:
            return None
        if type(node.op) is Transpose and _converts(producer, x, node) and _reads_all_rows(node):
            stages = (node.op, *stages_of(producer.op))
        elif type(producer.op) is Transpose and _converts(node, node.outputs[0], producer):
            stages = (producer.op, *stages_of(node.op))
        else:
            return None
        return rewriter.add(Fused(stages=stages), x, name=node.output.name, origins=(*producer.origins, *node.origins))

    return rewrite(graph, fuse)


def _converts(node: Node, floats: Tensor, transpose: Node) -> bool:
    is_conversion = floats.type.dtype is DType.FLOAT32 and transpose.output.type.dtype.size <= 2
    return is_conversion and floats.type.rank <= 4 and all(stage.elementwise for stage in stages_of(node.op))


def _reads_all_rows(node: Node) -> bool:
    """Then its input is contiguous."""
    (spans,) = node.op.rows_needed(*node.input_types) or ()
    return not spans.first.any() and bool((spans.end == row_count(node.inputs[0].shape)).all())
