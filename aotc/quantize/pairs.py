"""Folding a graph's own quantize and dequantize pairs into the layers between them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from aotc.errors import InputError
from aotc.ir import DType, Graph, GraphBuilder, Node, State, Tensor
from aotc.ops.conversion import Dequantize, Quantize
from aotc.ops.loop import Loop, body_of
from aotc.problems import Problems
from aotc.quantize import rules as _registered  # noqa: F401
from aotc.quantize.reals import Emitter, Real, Target
from aotc.quantize.rule import Operand, as_it_is, operand_of, rule_for


def fold_pairs(graph: Graph, builder: GraphBuilder | None = None) -> Graph:
    """The same model, in integers wherever its pairs allow. An empty `builder` may be given, to limit its growth."""
    folder = _Folder(graph, builder or GraphBuilder(), _is_quantized(graph))
    try:
        with np.errstate(all="ignore"):  # what is not finite is refused where it matters
            return folder.folded()
    except RecursionError:
        raise InputError("Hundreds of layers in a row only move or limit values. Simplify the model.") from None


def _is_integer_layer(graph: Graph, node: Node) -> bool:
    """A quantize, or a product of two dequantized tensors. Without one, a model is float, whatever it is stored as."""
    producers = [graph.producers.get(x) for x in node.inputs]
    are_dequantized = all(each and type(each.op) is Dequantize for each in producers)
    return type(node.op) is Quantize or (are_dequantized and node.multiplications > 0)


def _is_quantized(graph: Graph) -> bool:
    return any(_is_integer_layer(graph, node) or any(map(_is_quantized, node.op.bodies)) for node in graph.nodes)


def _kept_form(graph: Graph, x: Tensor) -> Tensor:
    """A state, or an input of a body, is kept in integers if all that reads it is one quantize."""
    readers = [node for node in graph.nodes if x in node.inputs]
    if graph.uses[x] == len(readers) == 1 and type(op := readers[0].op) is Quantize:
        stored = readers[0].output
        return Tensor(x.name, stored.type) if op == Target.of(stored).quantize else x
    return x


class _Folder:
    def __init__(self, graph: Graph, builder: GraphBuilder, is_quantized: bool) -> None:
        self.graph, self.builder, self.is_quantized = graph, builder, is_quantized
        self.values: dict[Tensor, Operand] = {}

    def folded(self) -> Graph:
        graph, currents = self.graph, [_kept_form(self.graph, each.current) for each in self.graph.states]
        self.builder.inputs = list(graph.inputs)
        self._fold([*graph.inputs, *currents])
        outputs = {name: self._as(x, x) for name, x in graph.outputs.items()}
        states = [
            State(x, self._as(old.next, x), self._as(Tensor(x.name, old.current.type, old.initial), x).value.data)
            for old, x in zip(graph.states, currents, strict=True)
        ]
        return self.builder.finish(outputs, states, graph.labels).without_dead_nodes()

    def _fold(self, sources: Sequence[Tensor]) -> None:
        self.values.update(zip(self.graph.sources, map(self._standing_for, self.graph.sources, sources), strict=True))
        problems = Problems()
        for node in self.graph.nodes:
            if all(x.is_constant or x in self.values for x in node.inputs):
                try:
                    self.values.update(zip(node.outputs, self._results(node), strict=True))
                except InputError as error:
                    problems.add(node.op.name, node.label, str(error))
        problems.raise_any()

    def _loop(self, node: Node, loop: Loop) -> list[Operand]:
        inputs = [_kept_form(loop.body, x) for x in loop.body.inputs]
        inner, (stacked, carried) = _Folder(loop.body, GraphBuilder(), self.is_quantized), loop.body_outputs
        inner._fold(inputs)
        results = [*map(inner._as_stored, stacked), *map(inner._as, carried, loop.split_operands(inputs).carried)]
        folded = replace(loop, body=body_of(inputs, inner.builder.nodes, results))
        operands, names = list(map(self._as, node.inputs, inputs)), [x.name for x in node.outputs]
        outputs = self.builder.add_node(folded, operands, names, node.origins).outputs
        return [self._standing_for(old, new, node.origins) for old, new in zip(node.outputs, outputs, strict=True)]

    def _standing_for(self, old: Tensor, new: Tensor, origins: tuple[str, ...] = ()) -> Operand:
        emitter = self._emitter(old.name, origins or (old.name,))
        return operand_of(emitter, new) if new.type == old.type else Real.of_stored(emitter, new)

    def _emitter(self, name: str, origins: tuple[str, ...]) -> Emitter:
        return Emitter(self.builder, name, origins, may_round=self.is_quantized)

    def _results(self, node: Node) -> Sequence[Operand]:
        if type(node.op) is Loop:
            return self._loop(node, node.op)
        emitter = self._emitter(node.outputs[0].name, node.origins)
        operands = [operand_of(emitter, x) if x.is_constant else self.values[x] for x in node.inputs]
        has_floats = any(x.type.dtype is DType.FLOAT32 for x in (*node.inputs, *node.outputs))
        follows_rule = has_floats and (self.is_quantized or type(node.op) is not Dequantize)
        result = (rule_for(node.op) if follows_rule else as_it_is)(emitter, node.op, *operands)
        return result if isinstance(result, Sequence) else [result]

    def _as(self, x: Tensor, like: Tensor) -> Tensor:
        """Its value, in the element type and the quantization of `like`."""
        value = self._standing_for(x, x) if x.is_constant else self.values[x]
        if not isinstance(value, Real):
            return value
        return value.quantized(Target.of(like)) if like.type.quant else value.floats

    def _as_stored(self, x: Tensor) -> Tensor:
        value = self.values.get(x)
        return (value.narrow if isinstance(value, Real) else None) or self._as(x, x)
