"""What a run does besides calling kernels, and when: it receives rows, commits states and slides windows."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from aotc.ir import Graph, Node, RowSpans, State, Tensor, row_count
from aotc.ir.rows import row_axes
from aotc.kernels.rows import TensorSpans, reads_and_writes, row_bytes, whole
from aotc.kernels.selection import Choice
from aotc.kernels.views import Views
from aotc.ops.sliding import SlideWindow, slides_in_place
from aotc.plan import SHORT_ROWS

_LEAST_RING_BYTES = 96  # fewer are as quick to move
_LEAST_RING_ROW_BYTES = 4  # of a long ring, which takes as many bytes of flash for each row


class Receive(NamedTuple):
    """Takes the rows of a streamed input from the caller."""

    input: Tensor


class Commit(NamedTuple):
    """Copies a state's next value from the arena over its current one."""

    state: State


class Advance(NamedTuple):
    """Slides a window in the state."""

    node: Node
    op: SlideWindow

    @property
    def is_worth_a_ring(self) -> bool:
        window, axis = self.node.inputs[0], self.op.axis
        moves_rows = axis < row_axes(window.shape) and math.prod(window.shape[:axis]) == 1
        is_table_small = row_count(window.shape) <= SHORT_ROWS or row_bytes(window) >= _LEAST_RING_ROW_BYTES
        kept_bytes = window.type.nbytes - self.node.inputs[1].type.nbytes
        return moves_rows and is_table_small and kept_bytes >= _LEAST_RING_BYTES


Task = Choice | Receive | Commit | Advance


def with_commits(choices: Sequence[Choice], graph: Graph, views: Views) -> Iterator[Task]:
    """Commits each state as soon as its old value has been read and its new one computed. Windows advance instead."""
    advances = [Advance(*each) for each in slides_in_place(graph).items()]
    tasks, windows = list(_with_advances(choices, advances, views)), {each.node.inputs[0] for each in advances}
    last_read = {views[tensor].root: i for i, task in enumerate(tasks) for tensor in task.node.inputs}
    last_written = {views[tensor].root: i for i, task in enumerate(tasks) for tensor in task.node.outputs}
    due = defaultdict(list)
    for state in (state for state in graph.states if state.current not in windows):
        due[max(last_read.get(state.current, -1), last_written.get(views[state.next].root, -1))].append(Commit(state))
    yield from due[-1]
    for position, task in enumerate(tasks):
        yield task
        yield from due[position]


def _with_advances(choices: Sequence[Choice], advances: list[Advance], views: Views) -> Iterator[Choice | Advance]:
    """Windows advance in their own order, each before it is first read."""
    counts, done = {each.node.inputs[0]: count for count, each in enumerate(advances, 1)}, 0
    for choice in choices:
        due = max([done, *(counts.get(views[tensor].root, 0) for tensor in choice.node.inputs)])
        yield from advances[done:due]
        yield choice
        done = due
    yield from advances[done:]


def ring_readers(graph: Graph, views: Views) -> set[Node]:
    """Those that read so little of a window that having it end to end cannot pay for moving it."""
    rings = {node.inputs[0] for node, op in slides_in_place(graph).items() if Advance(node, op).is_worth_a_ring}
    parts = ((node, x, views[x].root) for node in views.computed_nodes for x in node.inputs)
    return {node for node, x, root in parts if root in rings and 2 * x.type.nbytes < root.type.nbytes}


def spans_of(task: Task) -> tuple[TensorSpans, TensorSpans]:
    if isinstance(task, Receive):
        return [], [(task.input, RowSpans.same(row_count(task.input.shape)))]
    if isinstance(task, Commit):
        return whole([task.state.next], 1), []
    if isinstance(task, Advance):
        return whole(task.node.inputs[1:], 1), []
    return reads_and_writes(task.best)
