"""Puts quantize and dequantize pairs into a float graph, running it on a sample as it goes to correct each bias."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from aotc.ir import Array, DType, Graph, Node, Op, Tensor
from aotc.ops.conversion import Dequantize
from aotc.ops.loop import Loop, map_bodies
from aotc.ops.matmul import MatMul
from aotc.ops.plain import Arithmetic, Operation
from aotc.ops.reference import apply
from aotc.ops.tail import BiasAdd
from aotc.quantize.calibration.batches import Sample, Values, body_inputs, computed, run
from aotc.quantize.calibration.floats import float_constant, is_float
from aotc.quantize.calibration.layers import Group, Layer, Precision, Precisions
from aotc.quantize.calibration.network import Network, cell_representatives
from aotc.quantize.calibration.weights import rounded_bias, rounded_operand, rounded_weights, scales_that_hold
from aotc.quantize.reals import Target


@dataclass(frozen=True)
class Paired:
    graph: Graph
    values: Values  # on the sample, of the float graph's tensors as the pairs have changed them
    unrounded: list[Layer]  # the outputs that come as floats, and so got no pair


@dataclass(frozen=True)
class Pairing:
    network: Network
    targets: Mapping[Group, Mapping[DType, Target]]
    sample: Sample
    _weights: dict[tuple[Tensor, DType], Tensor] = field(default_factory=dict)

    def paired(self, precisions: Precisions) -> Paired:
        """A layer with no precision stays as it is, so that the error of the others can be seen alone."""
        return _Builder(self, precisions).finish()

    def weights(self, floats: Tensor, dtype: DType, least_scales: Array) -> Tensor:
        if (floats, dtype) not in self._weights:
            self._weights[floats, dtype] = rounded_weights(floats, dtype, np.zeros(()))
        usual = self._weights[floats, dtype]
        return (
            usual if (usual.type.scales.ravel() >= least_scales).all() else rounded_weights(floats, dtype, least_scales)
        )


class _Builder:
    """What runs in steps is paired on the float model's own states, and then run again on those that it gives."""

    def __init__(self, pairing: Pairing, precisions: Precisions) -> None:
        self.pairing, self.network, self.precisions = pairing, pairing.network, precisions
        self.nodes: list[Node] = []  # of the graph or the body in hand
        self.values = dict(pairing.sample.values)
        self._changed: set[Tensor] = set()
        self._pairs: dict[tuple[Tensor, Target], Tensor] = {}
        self._kept: dict[Tensor, Tensor] = {}  # the results of the pairs that all readers go through
        self._constants: dict[Tensor, Tensor] = {}  # the integers behind those that are rounded
        self._edges: set[Tensor] = set()
        self._past_edges: dict[Tensor, Tensor] = {}
        self._sums: dict[Tensor, tuple[float, Tensor]] = {}  # with the scale of their input, and their weights

    def finish(self) -> Paired:
        graph = self.network.graph
        graph = self._paired(graph, (each.current for each in graph.states), (each.next for each in graph.states))
        if graph.states:
            self.values |= run(graph, self.values, self.pairing.sample.stretches)
        graph, edges = self._for_folding(graph), (layer for layer in self.precisions if layer.edge == "output")
        unrounded = [each for each in edges if self._past_edges[each.nodes[0].output] not in self._pairs.values()]
        return Paired(graph, self.values, unrounded)

    def _paired(self, graph: Graph, entering: Iterable[Tensor], leaving: Iterable[Tensor]) -> Graph:
        outer, self.nodes = self.nodes, []
        self._keep(entering)
        for node in graph.nodes:
            layer = self.network.owners.get(node)
            if type(node.op) is Loop:
                paired = self._with_paired_body(node, node.op)
            else:
                paired = self._with_pairs(node, layer) if layer and layer in self.precisions else node
            self._add(paired.reading(self._kept), is_new=paired is not node)
            if layer and layer.is_cell:
                self._keep(node.outputs)
            if self.network.is_edge(node):
                self._edges.add(node.output)
        self._keep(leaving)
        nodes, self.nodes = self.nodes, outer
        return _with_results(replace(graph, nodes=tuple(nodes)), self._kept)

    def _with_paired_body(self, node: Node, loop: Loop) -> Node:
        if not self._changed.isdisjoint(node.reading(self._kept).inputs):
            steps = body_inputs(node.reading(self._kept), self.values)
            given = {x: each for x, each in steps.items() if x not in loop.body_inputs.carried}
            self.values |= given
            self._changed.update(given)
        body = self._paired(loop.body, loop.body.inputs, loop.body.results)
        return node if self._changed.isdisjoint(body.results) else replace(node, op=replace(loop, body=body))

    def _add(self, node: Node, is_new: bool = True) -> None:
        self.nodes.append(node)
        if is_new or not self._changed.isdisjoint(node.inputs):
            self.values |= computed(node, self.values)
            self._changed.update(node.outputs)

    def _for_folding(self, graph: Graph) -> Graph:
        """Without the edges, and with rounded constants as the integers that they are."""
        nodes = []
        for node in map_bodies(graph, self._for_folding).nodes:
            floats = {x: replace(x, data=None) for x in node.inputs if x in self._constants}
            nodes += [Node(Dequantize(), (self._constants[x],), (each,), node.origins) for x, each in floats.items()]
            plain = node.reading(floats).reading(self._past_edges)
            if node.outputs[0] in self._edges:
                self._past_edges[node.output] = plain.inputs[0]
            else:
                nodes.append(plain)
        return _with_results(replace(graph, nodes=tuple(nodes)), self._past_edges)

    def _with_pairs(self, node: Node, layer: Layer) -> Node:
        precision = self.precisions[layer]
        inputs = [self._read(x, layer) if x in layer.reads else x for x in node.inputs]
        if precision is Precision.FLOAT32:
            pass
        elif layer.is_cell:
            for index, (x, like) in enumerate(zip(node.inputs, cell_representatives(node), strict=True)):
                if x.is_constant:
                    (stored,) = apply(self._target(like, DType.INT16).quantize, x.value)
                    inputs[index] = self._dequantized(Tensor(x.name, stored.type, stored.data))
        elif layer.has_weights and type(node.op) is BiasAdd:
            bias = node.inputs[1].value.data + self._drift(node.inputs[0], node.op.axis)
            inputs[1] = self._dequantized(rounded_bias(bias, *self._sums[node.inputs[0]]))
        elif layer.has_weights:
            scale = self._target(node.inputs[0], precision.activations).scale
            least = scales_that_hold(layer.nodes[1].inputs[1].value.data, scale)
            weights = self.pairing.weights(node.inputs[1], precision.weights, least)
            self._sums[node.output], inputs[1] = (scale, weights), self._dequantized(weights)
        elif node is layer.nodes[0]:
            for index, x in enumerate(inputs):
                if _is_like_an_activation(x, node.op):
                    inputs[index] = self._dequantized(rounded_operand(x, precision.activations))
        return replace(node, inputs=tuple(inputs))

    def _target(self, x: Tensor, dtype: DType) -> Target:
        return self.pairing.targets[self.network.group(x)][dtype]

    def _integer_writers(self, group: Group) -> list[Layer]:
        return [each for each in group.writers if not each.edge and self.precisions.get(each) is not Precision.FLOAT32]

    def _keep(self, tensors: Iterable[Tensor]) -> None:
        """Gives each one form for all its readers, as it needs to pass from step to step in integers."""
        for x in tensors:
            group = self.network.group(x)
            if x in self._kept or not group.readers or not all(each in self.precisions for each in group.readers):
                continue
            widest = max((self.precisions[each].activations for each in group.readers), key=lambda each: each.size)
            if widest.is_integer or any(not each.gives_floats for each in self._integer_writers(group)):
                target = self._target(x, widest if widest.is_integer else DType.INT16)
                self._kept[x] = self._pair(x, target, group.readers[0].nodes[0].origins)

    def _read(self, x: Tensor, layer: Layer) -> Tensor:
        """An integer layer stores its result once, in 16 bits if any reader takes more than 8."""
        group, dtype, name = self.network.group(x), self.precisions[layer].activations, layer.nodes[0].origins
        writers = self._integer_writers(group)
        is_stored = any(not each.gives_floats for each in writers)
        is_wide = any(self.precisions.get(each, each.usual).activations.size > 1 for each in group.readers)
        narrow, wide = (self._target(x, each) for each in (DType.INT8, DType.INT16))
        is_probed_apart = any(each.edge == "input" and each not in self.precisions for each in group.writers)
        if not writers and (is_probed_apart or (layer.edge == "output" and not layer.fixed)):
            return x
        if dtype is DType.INT16 or (is_stored and is_wide):
            x = self._pair(x, wide, name)
        return self._pair(x, narrow, name) if dtype is DType.INT8 else x

    def _pair(self, x: Tensor, target: Target, reader: tuple[str, ...]) -> Tensor:
        if (x, target) not in self._pairs:
            writer = self.network.producers.get(x)
            origins = writer.origins if writer else (x.name,) if x in self.network.graph.sources else reader
            stored, floats = Tensor(x.name, target.type(x.shape)), replace(x)
            self._add(Node(target.quantize, (self._kept.get(x, x),), (stored,), origins))
            self._add(Node(Dequantize(), (stored,), (floats,), origins))
            self._pairs[x, target] = floats
        return self._pairs[x, target]

    def _dequantized(self, stored: Tensor) -> Tensor:
        floats = float_constant(stored.name, apply(Dequantize(), stored.value)[0].data)
        self._constants[floats] = stored
        return floats

    def _drift(self, sums: Tensor, axis: int) -> Array:
        """How far each filter's sums fall short on average, as far as the sample can tell that from chance."""
        errors = np.moveaxis(self.pairing.sample[sums].astype(np.float64) - self.values[sums], axis + 1, 1)
        by_case = errors.reshape(*errors.shape[:2], -1).mean(2)
        mean = by_case.mean(0)
        chance = by_case.var(0).sum() / (len(by_case) - 1) if len(by_case) > 1 else np.inf
        return np.asarray(mean * max(0, 1 - chance / (np.square(mean).sum() or 1)))


def _with_results(graph: Graph, others: Mapping[Tensor, Tensor]) -> Graph:
    states = tuple(replace(each, next=others.get(each.next, each.next)) for each in graph.states)
    return replace(graph, outputs={name: others.get(x, x) for name, x in graph.outputs.items()}, states=states)


def _is_like_an_activation(x: Tensor, op: Op) -> bool:
    """Whether a constant is to be rounded. Gains and offsets for each channel are few, and stay exact."""
    if x.data is None or not is_float(x) or np.abs(x.data).max() >= 1e4:
        return False
    if type(op) is not Arithmetic:
        return type(op) is MatMul
    is_large = x.type.elements > max(x.shape, default=1) and op.operation is not Operation.DIV
    return bool(np.ptp(x.data)) and (is_large or op.operation is Operation.PRELU)
