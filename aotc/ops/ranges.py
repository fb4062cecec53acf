"""Range analysis: bounds on every channel of every tensor, whatever the inputs."""

from aotc.ir import DType, Graph, Op, Range, Tensor


def output_range(op: Op, *operands: Range) -> Range:
    types = [operand.type for operand in operands]
    output = op.output_type(*types)
    can_be_bounded = all(each.dtype is not DType.UINT64 for each in (*types, output))
    return (op.value_range(*operands) if can_be_bounded else None) or Range.full(output)


class Ranges(dict[Tensor, Range]):
    """A constant is bounded by its contents, and a tensor that no rule covers by its type."""

    def __missing__(self, tensor: Tensor) -> Range:
        return Range.of(tensor.value) if tensor.is_constant else Range.full(tensor.type)


def analyse_ranges(graph: Graph) -> Ranges:
    ranges = Ranges()
    for node in graph.walk():
        if len(node.outputs) == 1:
            ranges[node.output] = output_range(node.op, *(ranges[tensor] for tensor in node.inputs))
    return ranges
