"""Divides the channels of spans by factors, so that the float model means the same."""

from dataclasses import replace

import numpy as np

from aotc.ir import Array, Graph, Node, Tensor
from aotc.ops.loop import Loop
from aotc.ops.plain import Arithmetic, Operation
from aotc.ops.tail import BiasAdd
from aotc.quantize.calibration.channels import Span, weighed_channels
from aotc.quantize.calibration.floats import float_constant


class Rescaler:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._constants: dict[Node, Array] = {}  # in place of each node's one constant
        self._steps: dict[tuple[Tensor, Node | None], list[Node]] = {}  # between a tensor and one reader, or all
        self._biases = {node.inputs[0]: node for node in graph.walk() if type(node.op) is BiasAdd}

    def constant(self, node: Node) -> Array:
        if node in self._constants:
            return self._constants[node]
        return next(x.data for x in node.inputs if x.data is not None).astype(np.float64)

    def rescale(self, span: Span, factors: Array, centers: Array) -> None:
        """`centers` are first taken from the stepped tensors."""

        def along(x: Tensor, values: Array) -> Array:
            return values.reshape(-1, *[1] * (x.type.rank - 1 - (span.tensors[x].axis(x.shape) or 0)))

        for node in (*span.sources, *span.shifts):
            constant, op = self.constant(node), node.op
            if type(op) is Arithmetic:
                gains = along(node.output, factors)
                self._constants[node] = constant * gains if op.operation is Operation.DIV else constant / gains
            else:
                self._constants[node] = (constant.T / factors).T
        for node in span.sinks:
            weights, channels = self.constant(node), weighed_channels(node, span.tensors[node.inputs[0]])
            bias, taken = self._biases[node.output], (weights * centers[channels]).reshape(len(weights), -1).sum(1)
            self._constants |= {node: weights * factors[channels], bias: self.constant(bias) + taken}
        for x in span.stepped:
            steps, name = list[Node](), f"{span.sinks[0].source_names[0]}/equalize" if span.is_local else x.name
            for operation, constant in ((Operation.SUB, centers), (Operation.MUL, 1 / factors)):
                if constant.any():
                    operands = steps[-1].output if steps else x, float_constant(operation, along(x, constant))
                    steps.append(Node(Arithmetic(operation=operation), operands, (replace(x),), (name,)))
            self._steps |= {(x, reader): steps for reader in (span.sinks if span.is_local else [None])}

    def graph(self) -> Graph:
        return self._rescaled(self._graph)

    def _rescaled(self, graph: Graph) -> Graph:
        nodes: dict[Node, None] = {}

        def operand(node: Node, x: Tensor) -> Tensor:
            if x.is_constant:
                return float_constant(x.name, self._constants[node]) if node in self._constants else x
            steps = self._steps.get((x, node)) or self._steps.get((x, None), [])
            nodes.update(dict.fromkeys(steps))
            return steps[-1].output if steps else x

        for node in graph.nodes:
            op = replace(node.op, body=self._rescaled(node.op.body)) if type(node.op) is Loop else node.op
            nodes[replace(node, op=op, inputs=tuple(operand(node, x) for x in node.inputs))] = None
        return replace(graph, nodes=tuple(nodes))
