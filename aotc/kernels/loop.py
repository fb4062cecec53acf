"""A loop as a kernel. Its body is a small model with kernels and a plan of its own, whose arena is the scratch."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from aotc.ir import Graph, GraphBuilder, State, Tensor
from aotc.kernels.contract import Job, Kernel, Traversal
from aotc.kernels.selection import Choice
from aotc.kernels.views import Views
from aotc.ops.loop import Loop
from aotc.ops.movement import Reshape
from aotc.plan import Planner

if TYPE_CHECKING:
    from aotc.kernels.lowered import Lowered

_CALL_CYCLES, _CYCLES_PER_PORT = 60, 8


class LoopKernel(Kernel):
    """The emitter writes its C, from `body` and `plan`. The loop runs forwards, over one sequence."""

    computes = (Loop,)
    traversal = Traversal.STEPS
    lead = 0

    def __init__(self, job: Job, body: "Lowered") -> None:
        super().__init__(job)
        self.loop, self.body, self.plan = job.sole_op(Loop), body, Planner(body.problem).fastest()
        self.scratch_bytes = self.plan.arena_bytes
        self.parts = [choice.best for choice in body.choices]

    @property
    def operands(self) -> tuple[Tensor, ...]:
        """What each of the body's ports points into. What is carried lives in the loop's outputs."""
        sliced, _, invariant = self.loop.split_operands(self.job.node.inputs)
        return (*sliced, *invariant, *self.job.node.outputs)

    @property
    def sweeps(self) -> float:
        return self.loop.steps

    def cycles(self, rows: int) -> float:
        return _CALL_CYCLES + rows * (self.plan.cycles + _CYCLES_PER_PORT * len(self.operands))


def step_graph(loop: Loop) -> Graph:
    """The body, with a state for each result. Its sources are its *ports*, which lie outside its arena."""
    (sliced, carried, invariant), results = loop.body_inputs, list(loop.body.outputs.values())
    places = [*(Tensor(each.name, each.type) for each in loop.body_outputs.stacked), *carried]
    copies = GraphBuilder()  # of the old values that must outlast their places being overwritten
    results = [copies.add(Reshape(shape=x.shape), x, name=x.name) if x in carried else x for x in results]
    states = (State(place, x, np.zeros(())) for place, x in zip(places, results, strict=True))
    return Graph((*sliced, *invariant), (*copies.nodes, *loop.body.nodes), {}, tuple(states))


def ports_of(step: Graph, views: Views, choices: Sequence[Choice]) -> dict[Tensor, int]:
    """The port of each source, and of each result that can be computed in its place, so that it need not be copied."""
    ports = {tensor: index for index, tensor in enumerate(step.sources)}
    last_read = {views[each].root: i for i, choice in enumerate(choices) for each in choice.node.inputs}
    first_written = {views[x].root: i for i, choice in reversed(list(enumerate(choices))) for x in choice.node.outputs}
    for state in step.states:
        root, nbytes = views[state.next].root, state.current.type.nbytes
        parts = (x for each in choices for x in (*each.node.inputs, *each.node.outputs) if views[x].root is root)
        is_aligned = nbytes % 4 == 0 or all(x.type == state.current.type for x in parts)
        written, read = first_written.get(root, -1), last_read.get(state.current, -1)
        is_updated = written == read >= 0 and _updates(choices[written], state.current, root, views)
        if root.type.nbytes == nbytes and is_aligned and (written > read or is_updated):
            ports.setdefault(root, ports[state.current])
    return ports


def _updates(choice: Choice, old: Tensor, new: Tensor, views: Views) -> bool:
    is_read_once = [views[x].root for x in choice.node.inputs].count(old) == 1
    return is_read_once and all((old, new) in kernel.updates for kernel in (choice.best, choice.portable))
