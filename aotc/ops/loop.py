"""A body that runs once for each step along time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from aotc.ir import Array, Graph, GraphBuilder, Node, Op, Shape, Tensor, TensorType, Value, requires
from aotc.ops.fused import unfuse
from aotc.ops.movement import Reshape, Transpose
from aotc.ops.reference import Reference, apply

_T = TypeVar("_T")
Compute = Callable[..., tuple[Value, ...]]


class Operands(NamedTuple, Generic[_T]):
    """Of a loop, or the inputs of its body."""

    sliced: tuple[_T, ...]
    carried: tuple[_T, ...]
    invariant: tuple[_T, ...]


class Results(NamedTuple, Generic[_T]):
    """Of a loop, or the outputs of its body."""

    stacked: tuple[_T, ...]
    carried: tuple[_T, ...]


def step_of(sequence: TensorType) -> TensorType:
    return sequence.with_shape((sequence.shape[0], *sequence.shape[2:]))


def sequence_of(step: TensorType, steps: int) -> TensorType:
    return step.with_shape((step.shape[0], steps, *step.shape[1:]))


def swapping_batch_and_time(shape: Shape) -> Reshape | Transpose:
    a, b, *others = shape
    return Reshape(shape=(b, a, *others)) if 1 in (a, b) else Transpose(permutation=(1, 0, *range(2, len(shape))))


def body_of(inputs: Sequence[Tensor], nodes: Sequence[Node], outputs: Sequence[Tensor]) -> Graph:
    """A body's outputs are known by their order alone."""
    named = {f"output{index}": tensor for index, tensor in enumerate(outputs)}
    return Graph(tuple(inputs), tuple(nodes), named).without_dead_nodes()


@dataclass(frozen=True, kw_only=True)
class Loop(Op):
    """Runs `body` once for each of `steps` steps along axis 1, from the last if it is in `reverse`.

    The operands are `sliced` sequences, then the first values of what is `carried`, then any that never change. The
    body has an input for each, which for a sequence is one step: `[batch, steps, ...]` becomes `[batch, ...]`.

    The body's last outputs are the next values of what is carried, and the loop gives them after its last step. Any
    outputs before those are stacked into sequences, each step at the place from which it read.
    """

    name = "loop"
    steps: int
    sliced: int = 1
    carried: int = 1
    reverse: bool = False
    body: Graph

    def split_operands(self, items: Sequence[_T]) -> Operands[_T]:
        end = self.sliced + self.carried
        return Operands(tuple(items[: self.sliced]), tuple(items[self.sliced : end]), tuple(items[end:]))

    def split_results(self, items: Sequence[_T]) -> Results[_T]:
        end = len(items) - self.carried
        return Results(tuple(items[:end]), tuple(items[end:]))

    @cached_property
    def body_inputs(self) -> Operands[Tensor]:
        return self.split_operands(self.body.inputs)

    @cached_property
    def body_outputs(self) -> Results[Tensor]:
        return self.split_results(list(self.body.outputs.values()))

    @property
    def bodies(self) -> tuple[Graph, ...]:
        return (self.body,)

    @requires("There is at least one step. The body has no state, and an input for each operand.")
    def _counts_agree(self, *operands: TensorType) -> bool:
        are_counts = self.steps > 0 and self.sliced >= 0 and 0 <= self.carried <= len(self.body.outputs)
        has_inputs = self.sliced + self.carried <= len(operands) == len(self.body.inputs)
        return are_counts and has_inputs and not self.body.states

    @requires("A sequence has `steps` along axis 1. What is sliced or stacked has a batch axis, and at most one scale.")
    def _are_sequences(self, *operands: TensorType) -> bool:
        sliced, stacked = self.split_operands(operands).sliced, [each.type for each in self.body_outputs.stacked]
        are_plain = all(each.rank and (each.is_per_tensor or not each.quant) for each in (*sliced, *stacked))
        return are_plain and all(each.shape[1:2] == (self.steps,) for each in sliced)

    @requires("Each input of the body has the type of its operand, less axis 1 if that is sliced.")
    def _inputs_agree(self, *operands: TensorType) -> bool:
        given = [*map(step_of, operands[: self.sliced]), *operands[self.sliced :]]
        return given == [each.type for each in self.body.inputs]

    @requires("What is carried keeps its type, scale and zero point from one step to the next.")
    def _carried_agree(self, *operands: TensorType) -> bool:
        return self.split_operands(operands).carried == tuple(each.type for each in self.body_outputs.carried)

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        stacked, carried = self.body_outputs
        return (*(sequence_of(each.type, self.steps) for each in stacked), *(each.type for each in carried))

    def evaluate(self, *operands: Value) -> tuple[Array, ...]:
        return self.run([operand.data for operand in operands])

    def run(self, operands: Sequence[Array], compute: Compute = apply) -> tuple[Array, ...]:
        """The results, if `compute` gives those of each node in the body."""
        steps = [self.split_results(self._outputs(values)) for values in self.trace(operands, compute)]
        sequences = zip(*(step.stacked for step in steps[:: -1 if self.reverse else 1]), strict=True)
        return (*(np.stack(each, 1) for each in sequences), *steps[-1].carried)

    def trace(self, operands: Sequence[Array], compute: Compute = apply) -> Iterator[dict[Tensor, Array]]:
        """For each step in turn, every tensor of the body but its constants."""
        (sliced, carried, invariant), body = self.split_operands(operands), Reference(self.body, compute)
        for step in range(self.steps)[:: -1 if self.reverse else 1]:
            values = dict(body.trace([*(each[:, step] for each in sliced), *carried, *invariant]))
            carried = self.split_results(self._outputs(values)).carried
            yield values

    def _outputs(self, values: dict[Tensor, Array]) -> list[Array]:
        return [values[each] if each.data is None else each.data for each in self.body.outputs.values()]

    def is_exact(self, *operands: TensorType) -> bool:
        return all(stage.op.is_exact(*stage.input_types) for node in self.body.nodes for stage in unfuse(node))

    def multiplications(self, *operands: TensorType) -> int:
        return self.steps * self.body.multiplications

    def swept_elements(self, *operands: TensorType) -> int:
        return self.steps * sum(node.op.swept_elements(*node.input_types) for node in self.body.nodes)


def map_bodies(graph: Graph, change: Callable[[Graph], Graph]) -> Graph:
    """Changes the body of each of the graph's own loops, which must keep the types of its inputs and outputs."""
    if not any(node.op.bodies for node in graph.nodes):
        return graph
    nodes = (
        replace(node, op=replace(node.op, body=change(node.op.body))) if type(node.op) is Loop else node
        for node in graph.nodes
    )
    return replace(graph, nodes=tuple(nodes))


def from_inside(change: Callable[[Graph], Graph], graph: Graph) -> Graph:
    """Changes one graph at a time: first the bodies of loops, at any depth, and then what holds them."""
    return change(map_bodies(graph, partial(from_inside, change)))


def step_inputs(body: GraphBuilder, operands: Operands[Tensor]) -> Operands[Tensor]:
    """Gives a new body an input for each of these."""

    def input_for(operand: Tensor, type: TensorType) -> Tensor:
        return body.input(operand.name, type)

    return Operands(
        tuple(input_for(each, step_of(each.type)) for each in operands.sliced),
        tuple(input_for(each, each.type) for each in operands.carried),
        tuple(input_for(each, each.type) for each in operands.invariant),
    )
