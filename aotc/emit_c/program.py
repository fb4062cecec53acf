"""A lowered model with its plan: where every tensor is, and what every step does."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from aotc.emit_c.rings import Formula, Period, find_ring
from aotc.emit_c.windows import HEAD_BYTES, StateWindow
from aotc.ir import Array, Graph, Tensor, row_count
from aotc.kernels.loop import LoopKernel
from aotc.kernels.lowered import Lowered
from aotc.kernels.rows import row_bytes, traversed_rows
from aotc.kernels.selection import Choice
from aotc.kernels.tasks import Advance, Receive
from aotc.plan import ARENA_ALIGNMENT, SHORT_ROWS, Address, Plan, Step


class Write(NamedTuple):
    """Bytes of a tensor that are final in the arena once a step has run."""

    arena_offset: int  # a slow arena counts as following the fast one
    nbytes: int
    tensor: Tensor
    tensor_offset: int


@dataclass(frozen=True, eq=False)
class Program:
    lowered: Lowered
    plan: Plan
    residents: frozenset[str] = frozenset()  # what start-up copies to RAM, as footprints name it

    @property
    def graph(self) -> Graph:
        """After all passes."""
        return self.lowered.graph

    @cached_property
    def state_offsets(self) -> dict[Tensor, int]:
        sizes = [_aligned(state.current.type.nbytes) for state in self.graph.states]
        return {state.current: sum(sizes[:index]) for index, state in enumerate(self.graph.states)}

    @property
    def heads(self) -> range:
        """The bytes of the state that hold the heads of its rings. They follow its tensors."""
        start = sum(_aligned(state.current.type.nbytes) for state in self.graph.states)
        return range(start, start + HEAD_BYTES * len(self.lowered.state_rings))

    @property
    def state_bytes(self) -> int:
        return _aligned(self.heads.stop)

    @cached_property
    def windows(self) -> dict[Tensor, StateWindow]:
        """The states that slide."""
        found, heads = {}, iter(self.heads[::HEAD_BYTES])
        for node, op in (task for task in self.lowered.tasks if isinstance(task, Advance)):
            head = next(heads) if (window := node.inputs[0]) in self.lowered.state_rings else None
            found[window] = StateWindow(node, op, self.state_offsets[window], head)
        return found

    @property
    def greatest_row_offset(self) -> int:
        """A bound on what its tables of rows hold."""
        return max([self.plan.arena_bytes, *(ring.type.nbytes for ring in self.lowered.state_rings)])

    def row_offsets(self, tensor: Tensor, rows: range | None = None) -> Array:
        """Of a tensor in the arena: of all its rows, or of these."""
        root, offset = self.lowered.views[tensor]
        buffer = self.lowered.buffers[root]
        rows = range(row_count(tensor.shape)) if rows is None else rows
        starts = offset + np.arange(rows.start, rows.stop) * row_bytes(tensor)
        return np.asarray(self.plan.row_offsets[buffer][starts // buffer.row_bytes] + starts % buffer.row_bytes)

    def address(self, tensor: Tensor) -> Address:
        """Of the first row of a tensor in an arena."""
        buffer = self.lowered.buffers[self.lowered.views[tensor].root]
        return Address(self.plan.arena_of(buffer), int(self.row_offsets(tensor, range(1))[0]))

    @cached_property
    def rings(self) -> dict[Tensor, Period | Formula]:
        """The tensors that are too long for a table of offsets, and go round a ring."""
        tensors = {tensor: None for reads, writes in self.lowered.spans for tensor, _ in (*reads, *writes)}
        long = (each for each in tensors if row_count(each.shape) > SHORT_ROWS and not self.is_contiguous(each))
        return {each: ring for each in long if (ring := find_ring(self.row_offsets(each), row_bytes(each)))}

    @cached_property
    def bodies(self) -> dict[int, "Program"]:
        """By the index of each loop. Their offsets are from the start of the same arenas as this one's."""
        found = {}
        for index, task in enumerate(self.lowered.tasks):
            if isinstance(task, Choice) and isinstance(loop := task.best, LoopKernel):
                found[index] = Program(loop.body, loop.plan.moved(self.plan.address(index)))
        return found

    @property
    def all_rings(self) -> list[Period | Formula]:
        return [*self.rings.values(), *(ring for body in self.bodies.values() for ring in body.all_rings)]

    def could_stage(self, index: int) -> bool:
        waits = self.lowered.waits
        return bool(waits and waits.staging_gain(self.lowered.problem.layers[index].footprint))

    def is_contiguous(self, tensor: Tensor) -> bool:
        is_in_arena = self.lowered.views[tensor].root in self.lowered.buffers
        return not is_in_arena or bool((np.diff(self.row_offsets(tensor)) == row_bytes(tensor)).all())

    def kernel_rows(self, step: Step) -> range:
        """What a step's kernel is told to compute. For a kernel of whole tensors, the planner counts just one row."""
        scale = self._kernel_rows_per_row[step.layer]
        return range(step.first * scale, step.end * scale)

    @cached_property
    def _kernel_rows_per_row(self) -> list[int]:
        pairs = zip(self.lowered.tasks, self.lowered.problem.layers, strict=True)
        return [traversed_rows(task.best) // layer.rows if isinstance(task, Choice) else 1 for task, layer in pairs]

    def origins(self, step: Step) -> tuple[str, ...]:
        """The user's own names for the layers that a step works on."""
        task = self.lowered.tasks[step.layer]
        if isinstance(task, Choice | Advance):
            return task.node.source_names
        return (task.input.name if isinstance(task, Receive) else task.state.current.name,)

    def multiplications(self, step: Step) -> int:
        task = self.lowered.tasks[step.layer]
        if not isinstance(task, Choice):
            return 0
        total, rows = task.node.multiplications, traversed_rows(task.best)
        return total * len(self.kernel_rows(step)) // rows

    def writes(self, step: Step) -> list[Write]:
        """The rows that a step finishes. In a step that receives rows, the caller writes them."""
        found = []
        for tensor, spans in self.lowered.spans[step.layer][1]:
            end = spans.first[step.end] if step.end < len(spans.first) else row_count(tensor.shape)
            rows, nbytes = range(spans.first[step.first], end), row_bytes(tensor)
            offsets = (self.row_offsets(tensor, rows) + self.plan.extent(self.address(tensor).arena).start).tolist()
            found += [Write(offset, nbytes, tensor, y * nbytes) for y, offset in zip(rows, offsets, strict=True)]
        return found


def _aligned(nbytes: int) -> int:
    return nbytes + -nbytes % ARENA_ALIGNMENT
