"""Why each transpose that remains after layout conversion is there."""

from collections.abc import Callable
from dataclasses import replace

from aotc.ir import Graph, Node, Tensor
from aotc.ops.fused import unfuse
from aotc.ops.movement import Reshape, Transpose
from aotc.passes.layout.sweep import form, layout_of
from aotc.passes.layout.view import inverse


def explain_layout(graph: Graph) -> list[str]:
    """One line for each transpose: what it moves, the layer that forced it, and why."""
    chains = [unfuse(node) for node in graph.nodes]
    graph = replace(graph, nodes=tuple(part for chain in chains for part in chain))
    lines = []
    for node, *rest in chains:
        if type(node.op) is Transpose:
            absorbed = f", as part of a {rest[0].op.name}," if rest else ""
            shapes = f"{list(node.inputs[0].shape)} becomes {list(node.output.shape)}"
            lines.append(f"{shapes}{absorbed} {_reason(graph, node, node.op)}")
    return lines


def _reason(graph: Graph, node: Node, transpose: Transpose) -> str:
    def readers(tensor: Tensor) -> list[tuple[Node, Tensor]]:
        return [(other, other.outputs[0]) for other in graph.nodes if tensor in other.inputs]

    def writers(tensor: Tensor) -> list[tuple[Node, Tensor]]:
        return [(other, other.inputs[0]) for other in filter(None, [graph.producers.get(tensor)])]

    reader, last = _nearest(node.output, readers)
    writer, first = _nearest(node.inputs[0], writers)
    source = f"layer {writer.label!r}" if writer else f"input {first.name!r}"
    if reader is None:
        name = next((name for name, tensor in graph.outputs.items() if tensor is last), None)
        if name is None:
            return f"for a state, which is kept in another order than {source} gives."
        return f"for output {name!r}, which is in another order than {source} gives. See --output-layout."
    if layout := layout_of(reader.op):
        cure = " See --input-layout." if first in graph.inputs and first.shape == node.inputs[0].shape else ""
        why = f"computes in {layout.upper()}, and {source} is in another order.{cure}"
    elif len(transpose.permutation) == reader.inputs[0].type.rank and form(reader, inverse(transpose.permutation)):
        why = f"needs one order for all its operands and readers, and {source} is in another."
    else:
        why = f"has no form for the order in which {source} has the elements."
    return f"for layer {reader.label!r}: {reader.op.name} {why}"


def _nearest(tensor: Tensor, neighbours: Callable[[Tensor], list[tuple[Node, Tensor]]]) -> tuple[Node | None, Tensor]:
    """The first node in one direction that cares about order; failing that, the tensor at the end of the way."""
    while found := neighbours(tensor):
        node, beyond = found[0]
        is_by_element = node.op.elementwise and sum(not each.is_constant for each in node.inputs) == 1
        if not (is_by_element or type(node.op) is Reshape):
            return node, tensor
        tensor = beyond
    return None, tensor
