"""Turns every stretch of a graph that is a function of one 8-bit element into one table."""

from dataclasses import dataclass

import numpy as np

from aotc.ir import DType, ElementCost, Graph, Node, Tensor, Value
from aotc.ops.elementwise import every_byte
from aotc.ops.movement import Reshape
from aotc.ops.table import Table, can_index, tabulated
from aotc.ops.tail import Clamp
from aotc.passes.rewrite import Rewriter, rewrite


@dataclass(frozen=True)
class _Function:
    """A tensor's elements for each value of an earlier tensor's, and the nodes between the two."""

    results: Value
    nodes: tuple[Node, ...]

    @property
    def is_worth_a_table(self) -> bool:
        costs = [node.op.element_cost for node in self.nodes]
        if costs == [ElementCost.LOOKUP]:
            return False
        is_small, is_used_often = self.results.type.dtype.size <= 2, self.nodes[-1].output.type.elements >= 256
        return is_small or is_used_often or ElementCost.LIBRARY_CALL in costs


def tabulate(graph: Graph) -> Graph:
    tables = _choose_tables(graph)
    replacements: dict[Tensor, Tensor] = {}

    def rule(builder: Rewriter, node: Node) -> Tensor | None:
        output = node.outputs[0]
        if output not in tables:
            return None
        source, function = tables[output]
        builder.origins = tuple(name for each in function.nodes for name in each.origins)
        replacements[output] = _look_up(builder, replacements.get(source, source), function.results, output)
        return replacements[output]

    return rewrite(graph, rule)


def _choose_tables(graph: Graph) -> dict[Tensor, tuple[Tensor, _Function]]:
    """The tensors to look up, each with its source."""
    functions, tables = _functions(graph), {}
    needed = {*graph.results, *(x for node in graph.nodes if node.outputs[0] not in functions for x in node.inputs)}
    for node in reversed(graph.nodes):
        if (output := node.outputs[0]) in needed and output in functions:
            # The latest source that exists anyway, so that no tensor lives longer for the table's sake.
            source = [x for x in functions[output] if x in needed or x not in functions][-1]
            if functions[output][source].is_worth_a_table and type(node.op) is not Reshape:
                tables[output] = source, functions[output][source]
            else:
                needed.update(node.inputs)
    return tables


def _functions(graph: Graph) -> dict[Tensor, dict[Tensor, _Function]]:
    """For each tensor, the 8-bit tensors that alone decide it element by element, earliest first."""
    functions: dict[Tensor, dict[Tensor, _Function]] = {}

    def sources(x: Tensor) -> dict[Tensor, _Function]:
        return functions.get(x, {}) | ({x: _Function(every_byte(x.type), ())} if can_index(x) else {})

    for node in graph.nodes:
        if type(node.op) is Reshape and node.output.type.dtype is DType.FLOAT32 and node.inputs[0] in functions:
            functions[node.output] = functions[node.inputs[0]]  # layout conversion may leave one within a chain
        if not node.op.elementwise or (node.op.element_cost is ElementCost.FREE and node.inputs[0] not in functions):
            continue
        operands = {x: sources(x) for x in node.inputs if not x.is_constant}
        for source in next(iter(operands.values()), {}):
            known = {x: of[source] for x, of in operands.items() if source in of}
            if results := tabulated(node, {x: function.results for x, function in known.items()}):
                nodes = dict.fromkeys(each for function in known.values() for each in function.nodes)
                functions.setdefault(node.output, {})[source] = _Function(results, (*nodes, node))
    return functions


def _look_up(builder: Rewriter, x: Tensor, results: Value, output: Tensor) -> Tensor:
    """A table, unless it would only clamp, or do nothing."""
    if x.shape != output.shape:
        x = builder.add(Reshape(shape=output.shape), x, name=x.name)
    if x.type == output.type:
        low, high = int(results.data.min()), int(results.data.max())
        if np.array_equal(results.data, every_byte(x.type).data.clip(low, high)):
            return (
                x if (low, high) == x.type.dtype.limits else builder.add(Clamp(low=low, high=high), x, name=output.name)
            )
    return builder.add(Table.of(results), x, name=output.name)
