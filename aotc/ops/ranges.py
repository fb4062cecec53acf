"""Range analysis: bounds on every channel of every tensor, whatever the inputs."""

from aotc.ir import Graph, Op, Range, Tensor


def output_range(op: Op, *operands: Range) -> Range:
    return op.value_range(*operands) or Range.full(op.output_type(*(operand.type for operand in operands)))


class Ranges(dict[Tensor, Range]):
    """A constant is bounded by its contents, and a tensor that no rule covers by its type."""

    def __missing__(self, tensor: Tensor) -> Range:
        return Range.of(tensor.value) if tensor.is_constant else Range.full(tensor.type)


def analyse_ranges(graph: Graph) -> Ranges:
    ranges = Ranges()
    for node in graph.nodes:
        if len(node.outputs) == 1:
            ranges[node.output] = output_range(node.op, *(ranges[tensor] for tensor in node.inputs))
    return ranges
