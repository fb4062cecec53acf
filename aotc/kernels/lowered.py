"""A model as tasks, and those as a problem for the planner."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from aotc.ir import Graph, RowSpans, Tensor, row_count
from aotc.kernels.contract import Traversal
from aotc.kernels.fetching import share_of
from aotc.kernels.loop import LoopKernel
from aotc.kernels.rows import TensorSpans, row_bytes, traversed_rows
from aotc.kernels.selection import Choice
from aotc.kernels.tasks import Advance, Commit, Receive, Task, spans_of
from aotc.kernels.views import Views
from aotc.plan import ARENA_ALIGNMENT, Access, Buffer, FastRam, Footprint, Layer, Problem, Waits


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
        return [spans_of(task) for task in self.tasks]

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
        rings = {task.node.inputs[0] for task in self.tasks if isinstance(task, Advance) and task.is_worth_a_ring}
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
