"""Puts quantize and dequantize pairs into a float graph, running it on a sample as it goes to correct each bias."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from aotc.ir import Array, DType, Graph, Node, Op, Tensor
from aotc.ops.conversion import Dequantize
from aotc.ops.matmul import MatMul
from aotc.ops.plain import Arithmetic, Operation
from aotc.ops.reference import apply
from aotc.ops.tail import BiasAdd
from aotc.quantize.calibration.batches import Values, evaluate
from aotc.quantize.calibration.floats import float_constant, is_float
from aotc.quantize.calibration.layers import Group, Layer, Network, Precision, Precisions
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
    sample: Values
    _weights: dict[tuple[Tensor, DType], Tensor] = field(default_factory=dict)

    def paired(self, precisions: Precisions) -> Paired:
        """A layer with no precision stays as it is, so that the error of the others can be seen alone."""
        return _Builder(self, precisions).finish()

    def on_fewer_cases(self, count: int) -> "Pairing":
        total = len(next(iter(self.sample.values())))
        places = np.arange(min(count, total)) * total // min(count, total)
        return replace(self, sample={x: values[places] for x, values in self.sample.items()})

    def weights(self, floats: Tensor, dtype: DType, least_scales: Array) -> Tensor:
        if (floats, dtype) not in self._weights:
            self._weights[floats, dtype] = rounded_weights(floats, dtype, np.zeros(()))
        usual = self._weights[floats, dtype]
        return (
            usual if (usual.type.scales.ravel() >= least_scales).all() else rounded_weights(floats, dtype, least_scales)
        )


class _Builder:
    def __init__(self, pairing: Pairing, precisions: Precisions) -> None:
        self.pairing, self.network, self.precisions = pairing, pairing.network, precisions
        self.nodes: list[Node] = []
        self.values = dict(pairing.sample)
        self._changed: set[Tensor] = set()
        self._pairs: dict[tuple[Tensor, Target], Tensor] = {}
        self._constants: dict[Tensor, Tensor] = {}  # the results of dequantizing them, with their values
        self._past_edges: dict[Tensor, Tensor] = {}
        self._sums: dict[Tensor, tuple[float, Tensor]] = {}  # with the scale of their input, and their weights

    def finish(self) -> Paired:
        graph = self.network.graph
        for node in graph.nodes:
            layer = self.network.owners.get(node)
            paired = self._with_pairs(node, layer) if layer and layer in self.precisions else node
            if paired.inputs != node.inputs or not self._changed.isdisjoint(node.inputs):
                self._run(paired)
            operands = tuple(self._past_edges.get(x, x) for x in paired.inputs)
            if self.network.is_edge(node):
                self._past_edges[node.output] = operands[0]
            else:
                self.nodes.append(replace(paired, inputs=operands))
        outputs = {name: self._past_edges.get(x, x) for name, x in graph.outputs.items()}
        states = tuple(replace(each, next=self._past_edges.get(each.next, each.next)) for each in graph.states)
        edges = (layer for layer in self.precisions if layer.edge == "output")
        unrounded = [each for each in edges if self._past_edges[each.nodes[0].output] not in self._pairs.values()]
        return Paired(replace(graph, nodes=tuple(self.nodes), outputs=outputs, states=states), self.values, unrounded)

    def _run(self, node: Node) -> None:
        known = replace(node, inputs=tuple(self._constants.get(x, x) for x in node.inputs))
        self.values.update(zip(node.outputs, evaluate(known, self.values), strict=True))
        self._changed.update(node.outputs)

    def _with_pairs(self, node: Node, layer: Layer) -> Node:
        precision = self.precisions[layer]
        inputs = [self._read(x, layer) if x in layer.reads else x for x in node.inputs]
        if precision is Precision.FLOAT32:
            pass
        elif layer.has_weights and type(node.op) is BiasAdd:
            bias = node.inputs[1].value.data + self._drift(node.inputs[0], node.op.axis)
            inputs[1] = self._dequantized(rounded_bias(bias, *self._sums[node.inputs[0]]), node)
        elif layer.has_weights:
            scale = self._target(node.inputs[0], precision.activations).scale
            least = scales_that_hold(layer.nodes[1].inputs[1].value.data, scale)
            weights = self.pairing.weights(node.inputs[1], precision.weights, least)
            self._sums[node.output], inputs[1] = (scale, weights), self._dequantized(weights, node)
        elif node is layer.nodes[0]:
            for index, x in enumerate(inputs):
                if _is_like_an_activation(x, node.op):
                    inputs[index] = self._dequantized(rounded_operand(x, precision.activations), node)
        return replace(node, inputs=tuple(inputs))

    def _target(self, x: Tensor, dtype: DType) -> Target:
        return self.pairing.targets[self.network.group(x)][dtype]

    def _read(self, x: Tensor, layer: Layer) -> Tensor:
        """An integer layer stores its result once, in 16 bits if any reader takes more than 8."""
        group, dtype, name = self.network.group(x), self.precisions[layer].activations, layer.nodes[0].origins
        writers = [
            each for each in group.writers if not each.edge and self.precisions.get(each) is not Precision.FLOAT32
        ]
        is_stored = any(not each.gives_floats for each in writers)
        is_wide = any(self.precisions.get(each, Precision.INT8).activations.size > 1 for each in group.readers)
        narrow, wide = (self._target(x, each) for each in (DType.INT8, DType.INT16))
        is_probed_apart = any(each.edge == "input" and each not in self.precisions for each in group.writers)
        if not writers and (is_probed_apart or (layer.edge == "output" and not layer.fixed)):
            return x
        if dtype is DType.INT16 or (is_stored and is_wide):
            x = self._pair(x, wide, name)
        return self._pair(x, narrow, name) if dtype is DType.INT8 else x

    def _pair(self, x: Tensor, target: Target, reader: tuple[str, ...]) -> Tensor:
        if (x, target) not in self._pairs:
            writer = self.network.graph.producers.get(x)
            origins = writer.origins if writer else (x.name,) if x in self.network.graph.sources else reader
            stored, floats = Tensor(x.name, target.type(x.shape)), replace(x)
            for op, operand, result in ((target.quantize, x, stored), (Dequantize(), stored, floats)):
                self._run(Node(op, (operand,), (result,)))
                self.nodes.append(Node(op, (self._past_edges.get(operand, operand),), (result,), origins))
            self._pairs[x, target] = floats
        return self._pairs[x, target]

    def _dequantized(self, stored: Tensor, reader: Node) -> Tensor:
        known = float_constant(stored.name, apply(Dequantize(), stored.value)[0].data)
        floats = replace(known, data=None)
        self.nodes.append(Node(Dequantize(), (stored,), (floats,), reader.origins))
        self._constants[floats] = known
        return floats

    def _drift(self, sums: Tensor, axis: int) -> Array:
        """How far each filter's sums fall short on average, as far as the sample can tell that from chance."""
        errors = np.moveaxis(self.pairing.sample[sums].astype(np.float64) - self.values[sums], axis + 1, 1)
        by_case = errors.reshape(*errors.shape[:2], -1).mean(2)
        mean = by_case.mean(0)
        chance = by_case.var(0).sum() / (len(by_case) - 1) if len(by_case) > 1 else np.inf
        return np.asarray(mean * max(0, 1 - chance / (np.square(mean).sum() or 1)))


def _is_like_an_activation(x: Tensor, op: Op) -> bool:
    """Whether a constant is to be rounded. Gains and offsets for each channel are few, and stay exact."""
    if x.data is None or not is_float(x) or np.abs(x.data).max() >= 1e4:
        return False
    if type(op) is not Arithmetic:
        return type(op) is MatMul
    is_large = x.type.elements > max(x.shape, default=1) and op.operation is not Operation.DIV
    return bool(np.ptp(x.data)) and (is_large or op.operation is Operation.PRELU)
