"""Sets a detector's post-processing aside while its network is quantized.

Its results are ranked, so the least error may reorder them. The boxes and scores that it reads are measured instead.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace

from aotc.ir import Graph, Node, Tensor
from aotc.ops.conversion import Dequantize
from aotc.ops.detection import DetectBoxes
from aotc.ops.rescaling import is_narrow


@dataclass(frozen=True)
class PostProcessing:
    whole: Graph
    nodes: tuple[Node, ...] = ()

    @classmethod
    def of(cls, graph: Graph, byte_outputs: Collection[str]) -> "PostProcessing":
        """Suppression and all that follows it. None of it, if any of that needs quantizing."""
        nodes, ranked = list[Node](), set[Tensor]()
        for node in graph.nodes:
            if isinstance(node.op, DetectBoxes) or not ranked.isdisjoint(node.inputs):
                nodes.append(node)
                ranked.update(node.outputs)
        rounded = [*(state.next for state in graph.states), *(x for n, x in graph.outputs.items() if n in byte_outputs)]
        is_separate = ranked.isdisjoint(rounded) and not any(node.multiplications for node in nodes)
        return cls(graph, tuple(nodes) if is_separate else ())

    @property
    def _operands(self) -> dict[str, Tensor]:
        """By their names as outputs of the network."""
        own = {x for node in self.nodes for x in node.outputs}
        read = dict.fromkeys(x for node in self.nodes for x in node.inputs if not x.is_constant and x not in own)
        return {f"{x.name} (operand {index} of the post-processing)": x for index, x in enumerate(read)}

    def network(self) -> Graph:
        """The rest of the model, with what the post-processing reads as outputs."""
        outputs = {name: x for name, x in self.whole.outputs.items() if self.whole.producers.get(x) not in self.nodes}
        nodes = tuple(node for node in self.whole.nodes if node not in self.nodes)
        labels = {name: each for name, each in self.whole.labels.items() if name in outputs}
        return replace(self.whole, nodes=nodes, outputs=outputs | self._operands, labels=labels)

    def after(self, quantized: Graph) -> Graph:
        """The whole model, given the quantized network. Suppression reads its boxes and scores as they are stored."""
        floats = {x: quantized.outputs[name] for name, x in self._operands.items()}
        stored = {x: _before_dequantizing(quantized, each) for x, each in floats.items()}
        nodes = [node.reading(stored if isinstance(node.op, DetectBoxes) else floats) for node in self.nodes]
        outputs = {name: quantized.outputs.get(name, x) for name, x in self.whole.outputs.items()}
        whole = replace(quantized, nodes=(*quantized.nodes, *nodes), outputs=outputs, labels=self.whole.labels)
        return whole.without_dead_nodes()


def _before_dequantizing(graph: Graph, x: Tensor) -> Tensor:
    node = graph.producers.get(x)
    return node.inputs[0] if node and isinstance(node.op, Dequantize) and is_narrow(node.inputs[0].type) else x
