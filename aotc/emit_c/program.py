"""A lowered model with its plan: where every tensor is, and what every step does."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from aotc.ir import Array, Graph, Tensor
from aotc.kernels.lowering import Commit, Lowered, Receive
from aotc.kernels.rows import row_bytes, traversed_rows
from aotc.kernels.selection import Choice
from aotc.plan import ARENA_ALIGNMENT, Plan, Step


class Write(NamedTuple):
    """Bytes of a tensor that are final in the arena once a step has run."""

    arena_offset: int
    nbytes: int
    tensor: Tensor
    tensor_offset: int


@dataclass(frozen=True, eq=False)
class Program:
    lowered: Lowered
    plan: Plan

    @property
    def graph(self) -> Graph:
        """After all passes."""
        return self.lowered.graph

    @cached_property
    def state_offsets(self) -> dict[Tensor, int]:
        sizes = [_aligned(state.current.type.nbytes) for state in self.graph.states]
        return {state.current: sum(sizes[:index]) for index, state in enumerate(self.graph.states)}

    @property
    def state_bytes(self) -> int:
        return sum(_aligned(state.current.type.nbytes) for state in self.graph.states)

    def row_offsets(self, tensor: Tensor) -> Array:
        """Of a tensor in the arena."""
        root, offset = self.lowered.views[tensor]
        buffer = self.lowered.buffers[root]
        starts = offset + np.arange(0, tensor.type.nbytes, row_bytes(tensor))
        return np.asarray(self.plan.row_offsets[buffer][starts // buffer.row_bytes] + starts % buffer.row_bytes)

    def is_contiguous(self, tensor: Tensor) -> bool:
        is_in_arena = self.lowered.views[tensor].root in self.lowered.buffers
        return not is_in_arena or bool((np.diff(self.row_offsets(tensor)) == row_bytes(tensor)).all())

    def kernel_rows(self, step: Step) -> range:
        """What a step's kernel is told to compute. For a kernel of whole tensors, the planner counts just one row."""
        task = self.lowered.tasks[step.layer]
        rows = self.lowered.problem.layers[step.layer].rows
        scale = traversed_rows(task.best) // rows if isinstance(task, Choice) else 1
        return range(step.first * scale, step.end * scale)

    def origins(self, step: Step) -> tuple[str, ...]:
        """The user's own names for the layers that a step works on."""
        task = self.lowered.tasks[step.layer]
        if isinstance(task, Choice):
            return task.node.source_names
        return (task.input.name if isinstance(task, Receive) else task.state.current.name,)

    def multiplications(self, step: Step) -> int:
        task = self.lowered.tasks[step.layer]
        if isinstance(task, Receive | Commit):
            return 0
        total, rows = task.node.op.multiplications(*task.node.input_types), traversed_rows(task.best)
        return total * len(self.kernel_rows(step)) // rows

    def writes(self, step: Step) -> list[Write]:
        """The rows that a step finishes. In a step that receives rows, the caller writes them."""
        found = []
        for tensor, spans in self.lowered.spans[step.layer][1]:
            offsets, nbytes = self.row_offsets(tensor).tolist(), row_bytes(tensor)
            end = spans.first[step.end] if step.end < len(spans.first) else len(offsets)
            found += [Write(offsets[y], nbytes, tensor, y * nbytes) for y in range(spans.first[step.first], end)]
        return found


def _aligned(nbytes: int) -> int:
    return nbytes + -nbytes % ARENA_ALIGNMENT
