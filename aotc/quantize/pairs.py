"""Folding a graph's own quantize and dequantize pairs into the layers between them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from aotc.errors import InputError
from aotc.ir import DType, Graph, GraphBuilder, Node, Tensor
from aotc.ops.conversion import Dequantize, Quantize
from aotc.problems import Problems
from aotc.quantize import rules as _registered  # noqa: F401
from aotc.quantize.reals import Emitter, Real
from aotc.quantize.rule import Operand, as_it_is, operand_of, rule_for


def fold_pairs(graph: Graph, builder: GraphBuilder | None = None) -> Graph:
    """The same model, in integers wherever its pairs allow. An empty `builder` may be given, to limit its growth."""
    folder = _Folder(graph, builder or GraphBuilder())
    try:
        with np.errstate(all="ignore"):  # what is not finite is refused where it matters
            return folder.folded()
    except RecursionError:
        raise InputError("Hundreds of layers in a row only move or limit values. Simplify the model.") from None


def _is_integer_layer(graph: Graph, node: Node) -> bool:
    """A quantize, or a product of two dequantized tensors. Without one, a model is float, whatever it is stored as."""
    producers = [graph.producers.get(x) for x in node.inputs]
    are_dequantized = all(each and type(each.op) is Dequantize for each in producers)
    return type(node.op) is Quantize or (are_dequantized and node.op.multiplications(*node.input_types) > 0)


class _Folder:
    def __init__(self, graph: Graph, builder: GraphBuilder) -> None:
        self.graph, self.builder = graph, builder
        self.is_quantized = any(_is_integer_layer(graph, node) for node in graph.nodes)
        self.values = {x: operand_of(self._emitter(x.name, (x.name,)), x) for x in graph.sources}
        builder.inputs = list(graph.inputs)

    def folded(self) -> Graph:
        problems = Problems()
        for node in self.graph.nodes:
            if all(x.is_constant or x in self.values for x in node.inputs):
                try:
                    self.values.update(zip(node.outputs, self._results(node), strict=True))
                except InputError as error:
                    problems.add(node.op.name, node.label, str(error))
        problems.raise_any()
        outputs = {name: self._tensor(x) for name, x in self.graph.outputs.items()}
        states = [replace(state, next=self._tensor(state.next)) for state in self.graph.states]
        return self.builder.finish(outputs, states, self.graph.labels).without_dead_nodes()

    def _emitter(self, name: str, origins: tuple[str, ...]) -> Emitter:
        return Emitter(self.builder, name, origins, may_round=self.is_quantized)

    def _results(self, node: Node) -> Sequence[Operand]:
        emitter = self._emitter(node.outputs[0].name, node.origins)
        operands = [operand_of(emitter, x) if x.is_constant else self.values[x] for x in node.inputs]
        has_floats = any(x.type.dtype is DType.FLOAT32 for x in (*node.inputs, *node.outputs))
        follows_rule = has_floats and (self.is_quantized or type(node.op) is not Dequantize)
        result = (rule_for(node.op) if follows_rule else as_it_is)(emitter, node.op, *operands)
        return result if isinstance(result, Sequence) else [result]

    def _tensor(self, x: Tensor) -> Tensor:
        value = self.values.get(x, x)
        return value.floats if isinstance(value, Real) else value
