"""What a model's file holds, in its own terms, whether or not it can be compiled."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass

from aotc.ir import Graph, Tensor, TensorType


@dataclass(frozen=True)
class TensorSummary:
    name: str
    dtype: str  # which may be one that aotc does not have
    shape: tuple[int | None, ...] | None  # None for a length, or a rank, that is not known
    scale: float | None = None  # with the zero point, only if the tensor has a single one
    zero_point: int | None = None

    @classmethod
    def of(cls, name: str, type: TensorType) -> "TensorSummary":
        quantization = (type.scale, type.zero_point) if type.is_per_tensor else ()
        return cls(name, str(type.dtype), type.shape, *quantization)

    def __str__(self) -> str:
        lengths = ("?" if length is None else str(length) for length in self.shape or ())
        return f"{self.dtype}[{'...' if self.shape is None else ','.join(lengths)}]"

    def product(self, axes: slice = slice(None)) -> int:
        """Of the lengths of those axes. It is 0 if any is not known."""
        return 0 if self.shape is None else math.prod(max(length or 0, 0) for length in self.shape[axes])


@dataclass(frozen=True)
class LayerSummary:
    name: str
    operator: str
    inputs: tuple[TensorSummary, ...]  # without the constants
    outputs: tuple[TensorSummary, ...]
    macs: int
    weight_bytes: int
    problem: str | None = None  # why it cannot be compiled, if the reason lies with this layer


@dataclass(frozen=True)
class Outline:
    inputs: tuple[TensorSummary, ...] = ()
    outputs: tuple[TensorSummary, ...] = ()
    layers: tuple[LayerSummary, ...] = ()


class WeightCounter:
    """A constant that layers share is counted at the first."""

    def __init__(self) -> None:
        self._seen: set[Hashable] = set()

    def new_bytes(self, sizes: Mapping[Hashable, int]) -> int:
        total = sum(nbytes for constant, nbytes in sizes.items() if constant not in self._seen)
        self._seen.update(sizes)
        return total


def outline_graph(graph: Graph) -> Outline:
    def summaries(tensors: tuple[Tensor, ...]) -> tuple[TensorSummary, ...]:
        return tuple(TensorSummary.of(each.name, each.type) for each in tensors if not each.is_constant)

    weights = WeightCounter()
    layers = tuple(
        LayerSummary(
            node.label,
            node.op.name,
            summaries(node.inputs),
            summaries(node.outputs),
            node.multiplications,
            weights.new_bytes({each: each.type.nbytes for each in node.inputs if each.is_constant}),
        )
        for node in graph.nodes
    )
    outputs = tuple(TensorSummary.of(name, each.type) for name, each in graph.outputs.items())
    return Outline(summaries(graph.inputs), outputs, layers)
