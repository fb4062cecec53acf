"""A chain of operators that one kernel is to compute."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from aotc.ir import Array, Crop, Node, Op, Range, Reach, Reaches, RowSpans, Tensor, TensorType, Value, requires
from aotc.ops.ranges import output_range
from aotc.ops.reference import apply

_T = TypeVar("_T")


@dataclass(frozen=True, kw_only=True)
class Fused(Op):
    """The composition of `stages`, intermediate rounding and clamping included.

    Each stage after the first takes the result before it as its first operand, and keeps its rows. The node's
    operands are the first stage's, then the remaining ones of each later stage.
    """

    name = "fused"
    means_real_numbers = True
    stages: tuple[Op, ...]

    @property
    def later_operand_counts(self) -> list[int]:
        """How many of the node's operands belong to each stage after the first."""
        return [len(stage.signature().parameters) - 1 for stage in self.stages[1:]]

    @requires("There are at least two stages, and none is itself fused.")
    def _is_a_chain(self, *operands: TensorType) -> bool:
        return len(self.stages) >= 2 and not any(isinstance(stage, Fused) for stage in self.stages)

    def infer(self, *operands: TensorType) -> TensorType:
        return self._fold(operands, lambda stage, types: stage.output_type(*types))

    def evaluate(self, *operands: Value) -> Array:
        return self._fold(operands, lambda stage, values: apply(stage, *values)[0]).data

    def value_range(self, *operands: Range) -> Range:
        return self._fold(operands, lambda stage, ranges: output_range(stage, *ranges))

    def rows_needed(self, *operands: TensorType) -> tuple[RowSpans, ...] | None:
        spans: list[RowSpans] = []
        for index, (stage, types) in enumerate(self._typed_stages(operands)):
            needed = stage.rows_needed(*types)
            if needed is None:
                return None
            spans += needed[bool(index) :]
        return tuple(spans)

    def reach_along(self, axis: int, *operands: TensorType) -> Reaches | None:
        reaches: list[Reach | None] = []
        for index, (stage, types) in enumerate(self._typed_stages(operands)):
            own = stage.reach_along(axis, *types)
            if own is None or (index and own[0] != Reach(axis) and types[0].shape[axis] > 1):
                return None
            reaches += own[bool(index) :]
        return tuple(reaches)

    def cropped(self, crop: Crop, *operands: TensorType) -> Op:
        first, types = next(self._typed_stages(operands))
        return Fused(stages=(first.cropped(crop, *types), *self.stages[1:]))

    def multiplications(self, *operands: TensorType) -> int:
        return sum(stage.multiplications(*types) for stage, types in self._typed_stages(operands))

    def swept_elements(self, *operands: TensorType) -> int:
        return sum(stage.swept_elements(*types) for stage, types in self._typed_stages(operands))

    def split_operands(self, operands: Sequence[_T]) -> Iterator[tuple[Op, Sequence[_T]]]:
        """Each stage with its share of the node's operands."""
        counts, start = self.later_operand_counts, 0
        for stage, count in zip(self.stages, [max(0, len(operands) - sum(counts)), *counts], strict=True):
            yield stage, operands[start : start + count]
            start += count

    def _fold(self, operands: Sequence[_T], step: Callable[[Op, Sequence[_T]], _T]) -> _T:
        result: list[_T] = []
        for stage, share in self.split_operands(operands):
            result = [step(stage, [*result, *share])]
        return result[0]

    def _typed_stages(self, operands: Sequence[TensorType]) -> Iterator[tuple[Op, Sequence[TensorType]]]:
        result: list[TensorType] = []
        for stage, share in self.split_operands(operands):
            yield stage, [*result, *share]
            result = [stage.output_type(*result, *share)]


def stages_of(op: Op) -> tuple[Op, ...]:
    return op.stages if isinstance(op, Fused) else (op,)


def unfuse(node: Node) -> list[Node]:
    """One node for each stage. The last keeps the output tensor."""
    if not isinstance(node.op, Fused):
        return [node]
    nodes: list[Node] = []
    for stage, share in node.op.split_operands(node.inputs):
        inputs = (*(nodes[-1].outputs if nodes else ()), *share)
        is_last = len(nodes) == len(node.op.stages) - 1
        part = node.parts[len(nodes)] if node.parts else None
        name = part.output.name if part else stage.name
        output = node.output if is_last else Tensor(name, stage.output_type(*(each.type for each in inputs)))
        nodes.append(Node(stage, inputs, (output,), (part or node).origins))
    return nodes


def fuse(chain: Sequence[Node]) -> Node:
    """The inverse of `unfuse`, for nodes that each take the one before as their first operand."""
    if len(chain) == 1:
        return chain[0]
    op = Fused(stages=tuple(stage for node in chain for stage in stages_of(node.op)))
    inputs = (*chain[0].inputs, *(tensor for node in chain[1:] for tensor in node.inputs[1:]))
    origins = tuple(dict.fromkeys(name for node in chain for name in node.origins))
    return Node(op, inputs, chain[-1].outputs, origins, parts=tuple(part for node in chain for part in unfuse(node)))
