"""Rebuilding a graph node by node under a rule."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from aotc.ir import Graph, GraphBuilder, Node, Tensor


class Rewriter(GraphBuilder):
    """The new graph so far. What a rule adds is attributed to the node that it replaces."""

    def __init__(self) -> None:
        super().__init__()
        self.uses: Counter[Tensor] = Counter()

    def private_producer(self, tensor: Tensor) -> Node | None:
        """The node that computes this and nothing else, if only one operand reads it."""
        producer = self.producers.get(tensor)
        return producer if producer and len(producer.outputs) == 1 and self.uses[tensor] <= 1 else None


# Given a node whose inputs are in the new graph: what replaces its outputs, or None to keep it.
Rule = Callable[[Rewriter, Node], Tensor | Sequence[Tensor] | None]


def rewrite(graph: Graph, rule: Rule) -> Graph:
    """Applies the rule to each node in order, then drops the nodes that nothing reads any more."""
    rewriter = Rewriter()
    rewriter.inputs = list(graph.inputs)
    rewriter.uses.update({tensor: graph.uses[tensor] for tensor in graph.sources})
    replacements: dict[Tensor, Tensor] = {}

    def current(tensor: Tensor) -> Tensor:
        return replacements.get(tensor, tensor)

    for original in graph.nodes:
        node = replace(original, inputs=tuple(map(current, original.inputs)))
        rewriter.origins = node.origins
        result = rule(rewriter, node)
        if result is None:
            is_stale = node.input_types != original.input_types
            names = [tensor.name for tensor in node.outputs]
            result = (rewriter.add_node(node.op, node.inputs, names) if is_stale else rewriter.append(node)).outputs
        for old, new in zip(node.outputs, [result] if isinstance(result, Tensor) else result, strict=True):
            replacements[old] = new
            rewriter.uses[new] += graph.uses[old]
    outputs = {name: current(tensor) for name, tensor in graph.outputs.items()}
    states = [replace(state, next=current(state.next)) for state in graph.states]
    return rewriter.finish(outputs, states, graph.labels).without_dead_nodes()
