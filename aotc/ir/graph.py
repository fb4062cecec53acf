"""Immutable graphs in single-assignment form, and the builder that makes them."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from aotc.errors import InputError
from aotc.ir.op import Op
from aotc.ir.types import Array, DType, Quant, Shape, TensorType, Value

Labels = tuple[str, ...]  # the names of the classes that an output gives the index or the scores of


@dataclass(frozen=True, eq=False)
class Tensor:
    """A value in a graph. Tensors are told apart by identity; the name is for people, and may repeat."""

    name: str
    type: TensorType
    data: Array | None = None

    @classmethod
    def constant(cls, name: str, data: Array, quant: Quant | None = None, dtype: DType | None = None) -> "Tensor":
        data = np.asarray(data)
        if dtype is None and data.dtype.name not in list(DType):
            raise InputError(f"The constant {name!r} is {data.dtype}. Convert it to one of: {', '.join(DType)}.")
        if dtype and data.dtype != dtype.numpy:
            given, data = data, data.astype(dtype.numpy)
            if dtype is not DType.FLOAT32 and not np.array_equal(given, data):
                raise InputError(f"The constant {name!r} has values that {dtype} cannot hold. Give it a wider type.")
        return cls(name, TensorType(data.shape, dtype or DType(data.dtype.name), quant), data)

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def is_constant(self) -> bool:
        return self.data is not None

    @property
    def value(self) -> Value:
        """The contents of a constant."""
        assert self.data is not None, f"{self.name} is not a constant"
        return Value(self.type, self.data)


@dataclass(frozen=True, eq=False)
class Node:
    op: Op
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    origins: tuple[str, ...] = ()  # the user's own names for the layers that it came from
    parts: tuple["Node", ...] = ()  # what it was fused from, kept only for the names

    @property
    def output(self) -> Tensor:
        (only,) = self.outputs
        return only

    @property
    def adds_channel_bias(self) -> bool:
        """Whether it only adds its second operand along the last axis of its first."""
        return len(self.inputs) == 2 and self.op.bias_axis(self.inputs[0].type) == self.inputs[0].type.rank - 1

    @property
    def is_clamp(self) -> bool:
        return len(self.inputs) == 1 and self.op.clamps_to(self.inputs[0].type) is not None

    @property
    def input_types(self) -> tuple[TensorType, ...]:
        return tuple(tensor.type for tensor in self.inputs)

    @property
    def multiplications(self) -> int:
        return self.op.multiplications(*self.input_types)

    @property
    def source_names(self) -> tuple[str, ...]:
        """Its origins, or for lack of any its result's name."""
        return self.origins or (self.outputs[0].name,)

    @property
    def label(self) -> str:
        """What to call it in a message."""
        return ", ".join(self.source_names)

    def reading(self, substitutes: Mapping[Tensor, Tensor]) -> "Node":
        """The same node, with these in place of the operands that have one."""
        return replace(self, inputs=tuple(substitutes.get(each, each) for each in self.inputs))


@dataclass(frozen=True, eq=False)
class State:
    """A tensor that outlives a run: `current` holds `initial` after a reset, and later the last run's `next`."""

    current: Tensor
    next: Tensor
    initial: Array


@dataclass(frozen=True, eq=False)
class Graph:
    """Nodes in an order in which they can run. Constants belong to the nodes that read them."""

    inputs: tuple[Tensor, ...]
    nodes: tuple[Node, ...]
    outputs: Mapping[str, Tensor]  # by public name, which passes keep whatever becomes of the tensor
    states: tuple[State, ...] = ()
    labels: Mapping[str, Labels] = field(default_factory=dict)  # by the output's name

    @property
    def sources(self) -> tuple[Tensor, ...]:
        """The tensors that hold values when a run starts."""
        return (*self.inputs, *(state.current for state in self.states))

    @property
    def results(self) -> tuple[Tensor, ...]:
        """The tensors that a run exists to compute."""
        return (*self.outputs.values(), *(state.next for state in self.states))

    @property
    def multiplications(self) -> int:
        return sum(node.multiplications for node in self.nodes)

    @cached_property
    def producers(self) -> Mapping[Tensor, Node]:
        return {tensor: node for node in self.nodes for tensor in node.outputs}

    @cached_property
    def uses(self) -> Counter[Tensor]:
        """How often each tensor is an operand or a result."""
        return Counter((*self.results, *(tensor for node in self.nodes for tensor in node.inputs)))

    def walk(self) -> Iterator[Node]:
        """Its nodes, each followed by those of any bodies that it has."""
        for node in self.nodes:
            yield node
            for body in node.op.bodies:
                yield from body.walk()

    def without_dead_nodes(self) -> "Graph":
        needed, kept = set(self.results), []
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.outputs):
                needed.update(node.inputs)
                kept.append(node)
        return replace(self, nodes=tuple(reversed(kept)))


class GraphBuilder:
    """Appends nodes, inferring and checking their types. New nodes are attributed to `origins`."""

    def __init__(self) -> None:
        self.inputs: list[Tensor] = []
        self.nodes: list[Node] = []
        self.producers: dict[Tensor, Node] = {}
        self.origins: tuple[str, ...] = ()

    def input(self, name: str, type: TensorType) -> Tensor:
        self.inputs.append(Tensor(name, type))
        return self.inputs[-1]

    def add(self, op: Op, *inputs: Tensor, name: str = "", origins: Iterable[str] | None = None) -> Tensor:
        """Appends a node with one output, and returns that."""
        return self.add_node(op, inputs, [name], origins).output

    def add_node(
        self, op: Op, inputs: Sequence[Tensor], names: Sequence[str] = (), origins: Iterable[str] | None = None
    ) -> Node:
        types = op.output_types(*(tensor.type for tensor in inputs))
        padded_names = [*names, *[""] * len(types)]
        outputs = tuple(Tensor(name or op.name, type) for name, type in zip(padded_names, types, strict=False))
        unique_origins = tuple(dict.fromkeys(self.origins if origins is None else origins))
        return self.append(Node(op, tuple(inputs), outputs, unique_origins))

    def append(self, node: Node) -> Node:
        self.nodes.append(node)
        self.producers.update(dict.fromkeys(node.outputs, node))
        return node

    def finish(
        self, outputs: Mapping[str, Tensor], states: Iterable[State] = (), labels: Mapping[str, Labels] | None = None
    ) -> Graph:
        return Graph(tuple(self.inputs), tuple(self.nodes), dict(outputs), tuple(states), labels or {})
