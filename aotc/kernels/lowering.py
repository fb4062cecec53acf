"""Turns a graph into tasks for kernels, and those into a problem for the planner."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from aotc.errors import InputError
from aotc.ir import Graph, Node, RowSpans, State, Tensor, row_count
from aotc.ir.rows import row_axes
from aotc.kernels.contract import Job, KernelFactory, Traversal
from aotc.kernels.fetching import share_of
from aotc.kernels.loop import LoopKernel, ports_of, step_graph
from aotc.kernels.matmul.scores import score_layers
from aotc.kernels.rows import TensorSpans, reads_and_writes, row_bytes, traversed_rows, whole
from aotc.kernels.selection import Choice, Preferences, Selector
from aotc.kernels.views import Views
from aotc.ops.loop import Loop
from aotc.ops.ranges import analyse_ranges
from aotc.ops.sliding import SlideWindow, slides_in_place
from aotc.plan import ARENA_ALIGNMENT, SHORT_ROWS, Access, Buffer, FastRam, Footprint, Layer, Problem, Waits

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


Task = Choice | Receive | Commit | Advance


@dataclass(frozen=True, eq=False)
class Lowered:
    """Task i is layer i of the problem."""

    graph: Graph
    views: Views
    tasks: Sequence[Task]
    keeps_inputs: bool
    ports: Mapping[Tensor, int] = field(default_factory=dict)  # in a loop's body, the roots that lie outside its arena
    waits: Waits | None = None
    fast_ram: FastRam | None = None
    fetches: bool = False  # whether layers read their weights from the arena
    holds_shares: bool = False  # in a loop's body: whether the loop fetches those once for all its steps

    @property
    def choices(self) -> list[Choice]:
        return [task for task in self.tasks if isinstance(task, Choice)]

    def walk(self) -> Iterator[Choice]:
        """Its choices, each followed by those for any body that it has."""
        for choice in self.choices:
            yield choice
            if isinstance(choice.best, LoopKernel):
                yield from choice.best.body.walk()

    @cached_property
    def streamed_input(self) -> Tensor | None:
        return next((task.input for task in self.tasks if isinstance(task, Receive)), None)

    @cached_property
    def cursor(self) -> Buffer | None:
        """Where a run that is fed row by row remembers its next step and its next row."""
        return Buffer("cursor", 1, 8, is_given=True, is_kept=True) if self.streamed_input else None

    @cached_property
    def spans(self) -> list[tuple[TensorSpans, TensorSpans]]:
        """For each task, the rows of each tensor that each of its own rows reads, and those that it writes."""
        return [_spans_of(task) for task in self.tasks]

    @cached_property
    def buffers(self) -> dict[Tensor, Buffer]:
        """By the root of each view that lives in the arena."""
        graph = self.graph
        given = set(graph.inputs) - {self.streamed_input}
        kept = {*graph.outputs.values(), *(given if self.keeps_inputs else ())}
        contiguous, viewed = given | kept | self._needed_end_to_end, defaultdict(list)
        for tensor in (*graph.inputs, *graph.outputs.values()):
            viewed[self.views[tensor].root].append(tensor)
        for reads, writes in self.spans:
            for tensor, _ in (*reads, *writes):
                viewed[self.views[tensor].root].append(tensor)
        states = {state.current for state in graph.states}
        return {
            root: Buffer(
                root.name,
                row_count(root.shape),
                row_bytes(root),
                alignment=max(4, root.type.dtype.size),
                is_contiguous=any(each in contiguous or not self._has_whole_rows(each) for each in tensors),
                is_given=root in given,
                is_kept=not kept.isdisjoint(tensors),
            )
            for root, tensors in viewed.items()
            if not root.is_constant and root not in states and root not in self.ports
        }

    @cached_property
    def shares(self) -> dict[Task, Buffer]:
        """Room for the weights of each layer that fetches them. They stay from its first band to its last."""
        held, found = self.holds_shares, dict[Task, Buffer]()
        for choice in self.choices if self.fetches else ():
            if nbytes := max(share_of(kernel).nbytes for kernel in (choice.best, choice.portable)):
                name = f"weights of {choice.node.label}"
                found[choice] = Buffer(
                    name, 1, nbytes, ARENA_ALIGNMENT, is_contiguous=True, is_given=held, is_kept=held
                )
        return found

    @cached_property
    def problem(self) -> Problem:
        layers = [self._layer(task, *spans) for task, spans in zip(self.tasks, self.spans, strict=True)]
        buffers = [*self.buffers.values(), *([self.cursor] if self.cursor else []), *self.shares.values()]
        return Problem(buffers, layers, self.waits, self.fast_ram)

    @cached_property
    def state_rings(self) -> set[Tensor]:
        """The windows whose rows stay where they are as it slides, since every reader can find them there."""
        rings = {task.node.inputs[0] for task in self.tasks if isinstance(task, Advance) and _is_worth_a_ring(task)}
        for tensor in (tensor for reads, _ in self.spans for tensor, _ in reads):
            root, offset = self.views[tensor]
            is_in_one_row = offset % row_bytes(root) + tensor.type.nbytes <= row_bytes(root)
            if not is_in_one_row and (tensor in self._needed_end_to_end or not self._has_whole_rows(tensor)):
                rings.discard(root)
        return rings

    @cached_property
    def _needed_end_to_end(self) -> set[Tensor]:
        found = set()
        for task, (reads, writes) in zip(self.tasks, self.spans, strict=True):
            finds_rows = isinstance(task, Choice) and task.best.finds_each_row and task.portable.finds_each_row
            for tensor, spans in (*reads[finds_rows:], *writes):
                if not spans.first.any() and (spans.end == row_count(tensor.shape)).all():
                    found.add(tensor)
        return found

    def _has_whole_rows(self, tensor: Tensor) -> bool:
        root, offset = self.views[tensor]
        return row_bytes(tensor) == row_bytes(root) and offset % row_bytes(root) == 0

    def _accesses(self, spans: TensorSpans) -> tuple[Access, ...]:
        """In rows of the buffers, rounding outwards."""
        accesses = []
        for tensor, rows in spans:
            root, offset = self.views[tensor]
            if buffer := self.buffers.get(root):
                first, end = (offset + edge * row_bytes(tensor) for edge in (rows.first, rows.end))
                accesses.append(Access(buffer, first // buffer.row_bytes, -(-end // buffer.row_bytes)))
        return tuple(accesses)

    def _layer(self, task: Task, read: TensorSpans, written: TensorSpans) -> Layer:
        reads, writes = self._accesses(read), self._accesses(written)
        rows = len((*read, *written)[0][1].first)
        if isinstance(task, Receive):
            return Layer(task.input.name, rows, reads, writes, cycles=lambda _: 0)
        if isinstance(task, Commit | Advance):
            name = task.state.current.name if isinstance(task, Commit) else task.node.label
            return Layer(name, rows, reads, writes, cycles=lambda _: 0, is_barrier=True)
        best, twins = task.best, (task.best, task.portable)
        kernel_rows_per_row = traversed_rows(best) // rows
        leads = [kernel.lead for kernel in twins if kernel.lead is not None]
        if share := self.shares.get(task):
            every = RowSpans.every(rows, 1)
            writes += (Access(share, every.first, every.end),)
        return Layer(
            task.node.label,
            rows,
            reads,
            writes,
            cycles=lambda count: best.cycles(count * kernel_rows_per_row),
            scratch_bytes=max(kernel.scratch_bytes for kernel in twins),
            carries_scratch=best.traversal is Traversal.INPUT_ROWS
            or (isinstance(best, LoopKernel) and best.body.holds_shares),
            lead=max(leads) if len(leads) == len(twins) else None,
            in_place=tuple(self._overwritable_inputs(task, rows)) if leads == [0, 0] and not share else (),
            row_multiple=best.row_multiple,
            footprint=task.footprint if self.waits else Footprint(),
        )

    def _overwritable_inputs(self, choice: Choice, rows: int) -> Iterator[Buffer]:
        """Those that both kernels allow, where input and output are each a whole buffer with the layer's rows."""
        output = choice.node.outputs[0]

        def own_buffer(tensor: Tensor) -> Buffer | None:
            buffer = self.buffers.get(self.views[tensor].root)
            is_whole = buffer and buffer.rows == rows and buffer.nbytes == tensor.type.nbytes == output.type.nbytes
            return buffer if is_whole else None

        roots = [self.views[tensor].root for tensor in choice.node.inputs]
        for tensor, root in zip(choice.node.inputs, roots, strict=True):
            is_allowed = tensor in choice.best.in_place and tensor in choice.portable.in_place
            if is_allowed and roots.count(root) == 1 and own_buffer(output) and (buffer := own_buffer(tensor)):
                yield buffer


class Lowering:
    def __init__(
        self,
        graph: Graph,
        tuned: Sequence[KernelFactory],
        *,
        streams_input: bool = False,
        keeps_inputs: bool = False,
        waits: Waits | None = None,
        fast_ram: FastRam | None = None,
        share_bytes: int | None = None,
    ) -> None:
        if streams_input and (len(graph.inputs) != 1 or keeps_inputs):
            raise InputError("--stream-input needs a model with one input, and cannot be combined with --keep-input.")
        self._graph, self._views, self._keeps_inputs = graph, Views(graph), keeps_inputs
        self._receives = [Receive(graph.inputs[0])] if streams_input else []
        self._ranges, self._steps = analyse_ranges(graph), dict[Node, tuple[Graph, Views]]()
        runs = Counter[Node]()
        self._count_runs(self._views, 1, runs)
        by_rows = {*_ring_readers(graph, self._views), *score_layers(runs)}
        self._selector = Selector(list(runs), self._ranges, tuned, runs, by_rows, waits, fast_ram)
        self._waits, self._fast_ram, self._share_bytes = waits, fast_ram, share_bytes

    def lower(self, preferences: Preferences) -> Lowered:
        preferences = preferences._replace(share_bytes=self._share_bytes or math.inf, keeps_rows=bool(self._receives))
        choices = self._choices(self._views, self._selector.choose_by_node(preferences))
        tasks = _with_commits(choices, self._graph, self._views)
        return Lowered(
            self._graph,
            self._views,
            [*self._receives, *tasks],
            self._keeps_inputs,
            waits=self._waits,
            fast_ram=self._fast_ram,
            fetches=bool(self._share_bytes),
        )

    def _count_runs(self, views: Views, times: int, runs: Counter[Node]) -> None:
        """Of the nodes that need kernels. Those in the bodies of loops compete for flash with all the others."""
        for node in views.computed_nodes:
            if type(node.op) is Loop:
                step = step_graph(node.op)
                self._steps[node] = step, Views(step, is_body=True)
                self._count_runs(self._steps[node][1], times * node.op.steps, runs)
            else:
                runs[node] += times

    def _choices(self, views: Views, chosen: Mapping[Node, list[Choice]]) -> list[Choice]:
        return [each for node in views.computed_nodes for each in chosen.get(node) or [self._loop(node, chosen)]]

    def _loop(self, node: Node, chosen: Mapping[Node, list[Choice]]) -> Choice:
        step, views = self._steps[node]
        ports = ports_of(step, views, choices := self._choices(views, chosen))
        copied = tuple(each for each in step.states if ports.get(views[each.next].root) != ports[each.current])
        tasks = list(_with_commits(choices, replace(step, states=copied), views))
        body = Lowered(step, views, tasks, keeps_inputs=False, ports=ports, fetches=bool(self._share_bytes))
        if 0 < sum(share.nbytes for share in body.shares.values()) <= (self._share_bytes or 0):
            body = replace(body, holds_shares=True)
        kernel = LoopKernel(Job(node, self._ranges), body)
        return Choice(kernel, kernel, max((each.extra_ram_bytes for each in choices), default=0))


def _with_commits(choices: Sequence[Choice], graph: Graph, views: Views) -> Iterator[Task]:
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


def _ring_readers(graph: Graph, views: Views) -> set[Node]:
    """Those that read so little of a window that having it end to end cannot pay for moving it."""
    rings = {node.inputs[0] for node, op in slides_in_place(graph).items() if _is_worth_a_ring(Advance(node, op))}
    parts = ((node, x, views[x].root) for node in views.computed_nodes for x in node.inputs)
    return {node for node, x, root in parts if root in rings and 2 * x.type.nbytes < root.type.nbytes}


def _is_worth_a_ring(advance: Advance) -> bool:
    window, axis = advance.node.inputs[0], advance.op.axis
    moves_rows = axis < row_axes(window.shape) and math.prod(window.shape[:axis]) == 1
    is_table_small = row_count(window.shape) <= SHORT_ROWS or row_bytes(window) >= _LEAST_RING_ROW_BYTES
    return (
        moves_rows and is_table_small and window.type.nbytes - advance.node.inputs[1].type.nbytes >= _LEAST_RING_BYTES
    )


def _spans_of(task: Task) -> tuple[TensorSpans, TensorSpans]:
    if isinstance(task, Receive):
        return [], [(task.input, RowSpans.same(row_count(task.input.shape)))]
    if isinstance(task, Commit):
        return whole([task.state.next], 1), []
    if isinstance(task, Advance):
        return whole(task.node.inputs[1:], 1), []
    return reads_and_writes(task.best)
