"""Divides a float graph into layers, and finds the tensors that share a scale."""

import fnmatch
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace

import numpy as np

from aotc.errors import unknown
from aotc.ir import Array, Graph, Node, Tensor
from aotc.ops.cells import Cell
from aotc.ops.linear import Linear
from aotc.ops.loop import Loop
from aotc.ops.movement import Movement, Reshape, Transpose
from aotc.ops.plain import Arithmetic, Operation
from aotc.ops.reduction import ExtremePosition
from aotc.ops.reference import apply
from aotc.ops.softmax import Softmax
from aotc.ops.standardization import Standardize
from aotc.ops.tail import BiasAdd, Clamping
from aotc.quantize.calibration.floats import affine_terms, float_constant, has_float_weights, is_float
from aotc.quantize.calibration.layers import Group, Layer, Precision
from aotc.quantize.rule import as_it_is, rule_for
from aotc.quantize.rules.movement import only_picks

_MASK = -1e4  # the mildest that is in common use


class Network:
    """`graph` is in normal form. The inputs and outputs that are named must have an 8-bit form."""

    def __init__(self, graph: Graph, byte_inputs: Collection[str] = (), byte_outputs: Collection[str] = ()) -> None:
        self.layers: list[Layer] = []
        self.owners: dict[Node, Layer] = {}
        self.groups: dict[Tensor, Group] = {}
        self._edges: dict[Node, tuple[str, Precision | None]] = {}
        self.graph = self._with_edges(graph, byte_inputs, byte_outputs)
        self.producers = {x: node for node in self.graph.walk() for x in node.outputs}
        self._uses = Counter[Tensor]()
        self._masked = set[Tensor]()
        self._raw = set(self.graph.inputs)  # the inputs, as they are moved and normalised
        self._roots: dict[Tensor, Tensor] = {}  # of the results of tables
        self._tables: dict[Tensor, Layer] = {}  # by their root
        self._take_all(self.graph, [(each.current, each.next) for each in self.graph.states])
        for layer in self.layers:
            for x in layer.reads:
                self.group(x).readers.append(layer)
            for node in layer.nodes:
                for x in node.outputs:
                    self.group(x).writers.append(layer)
        self._drop_idle_outputs()
        self._suit_cells()

    def group(self, x: Tensor) -> Group:
        return self.groups.setdefault(x, Group([x]))

    def response(self, group: Group) -> Callable[[Array], Array] | None:
        """What a group's only reader makes of each value, if that is a table with one result."""
        if len(set(group.readers)) != 1:
            return None
        layer = group.readers[0]
        inner = Counter(x for node in layer.nodes for x in node.inputs)
        results = [
            node.output for node in layer.nodes if layer.is_table and self._uses[node.output] > inner[node.output]
        ]
        if len(results) != 1:
            return None

        def respond(data: Array) -> Array:
            values = {layer.reads[0]: float_constant("", data).value}
            for node in layer.nodes:
                operands = (
                    values[x] if x.data is None else float_constant("", x.data.flat[0]).value for x in node.inputs
                )
                (values[node.output],) = apply(node.op, *operands)
            return values[results[0]].data.astype(np.float64)

        return respond

    def is_edge(self, node: Node) -> bool:
        return node in self._edges

    def named(self, pattern: str) -> list[Layer]:
        """By any of the model's names for them, or else by a pattern with `*`."""
        by_name = defaultdict(list)
        for layer in self.layers:
            for name in dict.fromkeys(name for node in layer.nodes for name in node.source_names):
                by_name[name].append(layer)
        names = [pattern] if pattern in by_name else [name for name in by_name if fnmatch.fnmatchcase(name, pattern)]
        if not names:
            raise unknown("layer", pattern, dict.fromkeys(layer.name for layer in self.layers))
        return [layer for name in names for layer in by_name[name]]

    def _with_edges(self, graph: Graph, byte_inputs: Collection[str], byte_outputs: Collection[str]) -> Graph:
        def edge(kind: str, name: str, x: Tensor, precision: Precision | None) -> Node:
            node = Node(Reshape(shape=x.shape), (x,), (replace(x),), (name,))
            self._edges[node] = kind, precision
            return node

        first = {
            x: edge("input", x.name, x, Precision.INT8) for x in graph.inputs if x.name in byte_inputs and is_float(x)
        }

        def current(x: Tensor) -> Tensor:
            return first[x].output if x in first else x

        last = {
            name: edge("output", name, current(x), Precision.INT8 if name in byte_outputs else None)
            for name, x in graph.outputs.items()
            if is_float(x) and not x.is_constant
        }
        nodes = (replace(node, inputs=tuple(map(current, node.inputs))) for node in graph.nodes)
        return replace(
            graph,
            nodes=(*first.values(), *nodes, *last.values()),
            outputs={**graph.outputs, **{name: node.output for name, node in last.items()}},
            states=tuple(replace(each, next=current(each.next)) for each in graph.states),
        )

    def _take_all(self, graph: Graph, carried: Iterable[tuple[Tensor, Tensor]]) -> None:
        self._uses += graph.uses
        self._masked |= _masked(graph)
        for node in graph.nodes:
            if type(node.op) is Loop:
                self._take_loop(node, node.op)
            else:
                self._take(node)
        for current, result in carried:
            self._join(current, result)
            for node in _accumulating(graph, current, result):
                if layer := self.owners.get(node):
                    layer.usual = Precision.INT16

    def _take_loop(self, node: Node, loop: Loop) -> None:
        before, carried = len(self.layers), loop.body_inputs.carried
        for outer, inner in zip(node.inputs, loop.body.inputs, strict=True):
            self._join(outer, inner)
            if outer in self._raw and inner not in carried:
                self._raw.add(inner)
        self._take_all(loop.body, zip(carried, loop.body_outputs.carried, strict=True))
        for outer, inner in zip(node.outputs, loop.body.results, strict=True):
            self._join(outer, inner)
        for layer in self.layers[before:]:
            layer.repeats *= loop.steps

    def _take(self, node: Node) -> None:
        op, reads = node.op, [x for x in node.inputs if is_float(x) and not x.is_constant]
        picks = only_picks(op) or isinstance(op, Movement | Clamping)
        if not reads:
            return
        if node in self._edges:
            kind, precision = self._edges[node]
            self._add(Layer([], reads, precision, kind), node)
            self._join(node.output, reads[0])
        elif node.outputs[0] in self._masked or not self._masked.isdisjoint(reads):
            if bounded := [x for x in reads if x not in self._masked]:  # the scores, for the layer that gives them
                self._add(Layer([], bounded), node)
        elif self._raw.issuperset(reads) and (picks or affine_terms(node)):
            self._raw.add(node.output)
            for x in reads if picks else ():
                self._join(node.output, x)
        elif isinstance(op, Cell):
            self._add(Layer([], reads, usual=Precision.INT16), node)
            self._join(*node.inputs[:2])
            self._join(node.inputs[2], node.outputs[-1])
        elif layer := self._finished_by(node):
            self._add(layer, node)
        elif (root := self._root(node, reads)) and (not picks or reads[0] in self._roots):
            if root not in self._tables:
                self._tables[root] = Layer([], [root], is_table=True)
            self._roots[node.output] = root
            self._add(self._tables[root], node)
        elif picks:
            for x in reads:
                self._join(node.output, x)
        else:
            self._add(Layer([], reads, None if self._has_integer_form(node) else Precision.FLOAT32), node)

    def _add(self, layer: Layer, node: Node) -> None:
        if not layer.nodes:
            self.layers.append(layer)
        layer.nodes.append(node)
        self.owners[node] = layer

    def _join(self, a: Tensor, b: Tensor) -> None:
        if a.is_constant or b.is_constant:
            return
        small, large = sorted((self.group(a), self.group(b)), key=lambda group: len(group.tensors))
        if small is not large:
            large.tensors += small.tensors
            self.groups.update(dict.fromkeys(small.tensors, large))

    def _finished_by(self, node: Node) -> Layer | None:
        """The layer that can take this scaling or shifting in its stride, with no rounding before it."""
        terms = affine_terms(node)
        before = self.producers.get(terms[0]) if terms and self._uses[terms[0]] == 1 else None
        if not before or not (layer := self.owners.get(before)) or layer.is_table or layer.edge:
            return None
        is_bias = type(node.op) is BiasAdd and isinstance(before.op, Linear)
        return layer if is_bias or type(layer.nodes[0].op) is Standardize or affine_terms(layer.nodes[0]) else None

    def _root(self, node: Node, reads: list[Tensor]) -> Tensor | None:
        """The tensor of which each element of the result is the same function."""
        roots = {self._roots.get(x, x) for x in reads}
        is_uniform = all(
            x in reads or (is_float(x) and x.data is not None and (x.data == x.data.flat[0]).all()) for x in node.inputs
        )
        if not (node.op.elementwise and len(node.outputs) == 1 and len(roots) == 1 and is_uniform):
            return None
        return roots.pop() if is_float(node.output) and node.output.shape == reads[0].shape else None

    def _has_integer_form(self, node: Node) -> bool:
        op, before = node.op, self.producers.get(node.inputs[0])
        if type(op) is Arithmetic and not affine_terms(node):
            return op.operation in (Operation.ADD, Operation.SUB, Operation.MUL, Operation.PRELU)
        if isinstance(op, ExtremePosition) and before and type(before.op) is Softmax:
            return False
        return rule_for(op) is not as_it_is and (not isinstance(op, Linear) or has_float_weights(node))

    def _drop_idle_outputs(self) -> None:
        """A result that comes as floats is not rounded on its way out."""
        for layer in [each for each in self.layers if each.edge == "output" and not each.fixed]:
            group = self.group(layer.reads[0])
            if all(each.gives_floats or each.edge for each in group.writers):
                self.layers.remove(layer)
                group.readers.remove(layer)
                del self.owners[layer.nodes[0]]

    def _suit_cells(self) -> None:
        for node in self.graph.walk():
            if isinstance(op := node.op, Cell):
                shares, _, state = map(self.group, cell_representatives(node))
                shares.powers, state.powers = op.share_powers, op.state_powers
                for layer in state.readers:
                    if layer.edge:  # fewer bits would only take one more step
                        layer.usual = Precision.INT16


def cell_representatives(node: Node) -> tuple[Tensor, Tensor, Tensor]:
    """For each operand of a cell, which may be a constant, a tensor whose scale it must have."""
    share = min(node.inputs[:2], key=lambda x: x.is_constant)
    return share, share, node.outputs[-1]


def _accumulating(graph: Graph, current: Tensor, result: Tensor) -> list[Node]:
    """The nodes that take a state to its next value with no weights between. What they round away adds up."""
    reached, ahead, path = {current}, {result}, []
    for node in graph.nodes:
        if not reached.isdisjoint(node.inputs) and not node.multiplications:
            reached.update(node.outputs)
    for node in reversed(graph.nodes):
        if node.outputs[0] in reached and not ahead.isdisjoint(node.outputs):
            ahead.update(node.inputs)
            path.append(node)
    return path


def _masked(graph: Graph) -> set[Tensor]:
    """The tensors from an attention mask to its softmax. No scale spans both the scores and the mask's infinities."""

    def passes_on(node: Node) -> bool:
        return node.op.elementwise or isinstance(node.op, Movement | Transpose)

    ahead: set[Tensor] = set()
    for node in reversed(graph.nodes):
        if type(node.op) is Softmax or (passes_on(node) and node.outputs[0] in ahead):
            ahead.update(filter(is_float, node.inputs))
    masked = {x for x in ahead if x.data is not None and np.min(x.data) <= _MASK}
    for node in graph.nodes:
        if node.outputs[0] in ahead and passes_on(node) and not masked.isdisjoint(node.inputs):
            masked.add(node.output)
    return masked
