"""A model's inputs and outputs, as its callers see them."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from aotc.emit_c.text import identifier
from aotc.ir import DType, Graph, Labels, Node, Shape, Tensor
from aotc.ops.fused import stages_of
from aotc.ops.window import Layout


@dataclass(frozen=True)
class Port:
    """A tensor without a single scale has neither `scale` nor `zero_point`."""

    name: str
    dtype: DType
    shape: Shape
    layout: Layout | None  # of an image or a sequence that a sliding window reads or writes
    nbytes: int
    scale: float | None
    zero_point: int | None
    labels: Labels | None = None

    @property
    def elements(self) -> int:
        return self.nbytes // self.dtype.size

    @property
    def is_narrow_quantized(self) -> bool:
        """Whether float32 holds all its values, so that converting from and to real numbers is simple."""
        return self.scale is not None and self.dtype.size < 4


class Ports(NamedTuple):
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]

    @classmethod
    def of(cls, graph: Graph) -> Self:
        return cls(input_ports(graph), output_ports(graph))


def input_ports(graph: Graph) -> tuple[Port, ...]:
    readers = {tensor: node for node in reversed(graph.nodes) for tensor in node.inputs}
    return tuple(_port(each.name, each, _layout(each, readers.get, forwards=True)) for each in graph.inputs)


def output_ports(graph: Graph) -> tuple[Port, ...]:
    return tuple(
        _port(name, each, _layout(each, graph.producers.get, forwards=False), graph.labels.get(name))
        for name, each in graph.outputs.items()
    )


def aliases(ports: Sequence[Port]) -> list[str]:
    """An identifier for each port whose own name gives one unambiguously, and otherwise nothing."""
    names = [identifier(port.name) for port in ports]
    counts = Counter(names)
    return [name if counts[name] == 1 else "" for name in names]


def _port(name: str, tensor: Tensor, layout: Layout | None, labels: Labels | None = None) -> Port:
    type = tensor.type
    scale, zero_point = (type.scale, type.zero_point) if type.is_per_tensor else (None, None)
    return Port(name, type.dtype, type.shape, layout, type.nbytes, scale, zero_point, labels)


def _layout(tensor: Tensor, neighbour: Callable[[Tensor], Node | None], forwards: bool) -> Layout | None:
    """Follows the axes into the graph until an operator says which one is the channels."""
    rank = tensor.type.rank
    axes = list(range(rank))  # which of the port's axes each one is
    while (node := neighbour(tensor)) and tensor.type.rank == rank:
        op = stages_of(node.op)[0]
        if isinstance(layout := getattr(op, "layout", None), Layout):
            channel_axis = axes[layout.channel_axis(rank)]
            return next((each for each in Layout if each.channel_axis(rank) == channel_axis), None)
        if (sources := op.source_axes(rank)) is None:
            break
        axes = [axes[sources[i] if forwards else sources.index(i)] for i in range(rank)]
        tensor = (node.outputs if forwards else node.inputs)[0]
    return None
