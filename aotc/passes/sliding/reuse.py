"""Moves a sliding window from before the layers that work row by row to wherever their rows are read again."""

from dataclasses import replace

import numpy as np

from aotc.ir import Array, Crop, Graph, GraphBuilder, Node, Op, State, Tensor, Value
from aotc.ops.indexing import MirrorPad
from aotc.ops.movement import Pad, Reshape, Slice
from aotc.ops.reference import apply
from aotc.ops.sliding import SlideWindow
from aotc.passes.sliding.demand import Demand, Reuse
from aotc.passes.sliding.histories import stretch
from aotc.passes.sliding.motion import Motions, overlap


def reuse_rows(graph: Graph, reuse: Reuse = Reuse.ALL) -> Graph:
    """Runs after fusion. Each layer then computes the rows that are new, and those that padding changes."""
    motions = Motions(graph)
    return _Rebuilder(Demand(motions, reuse)).rebuilt() if motions.windows else graph


class _Rebuilder(GraphBuilder):
    def __init__(self, demand: Demand) -> None:
        super().__init__()
        self._demand, self._motions, self._graph = demand, demand.motions, demand.motions.graph
        self._pieces: dict[Tensor, dict[range, Tensor]] = {}  # of each moving tensor, by the rows that they hold
        self._before = _values_before_first_run(demand)
        self._states: list[State] = []
        self.inputs = list(self._graph.inputs)

    def rebuilt(self) -> Graph:
        graph = self._graph
        for node in graph.nodes:
            self.origins = node.source_names
            if node in self._motions.windows:
                motion = self._motions.of[node.output]
                self._supply(node.output, {motion.steady[-motion.hop :]: self._whole(node.inputs[1])})
            elif node in self._motions.reaches:
                computed = {rows: self._compute(node, rows) for rows in self._demand.stretches(node).values()}
                self._supply(node.output, computed)
            else:
                self.append(replace(node, inputs=tuple(map(self._whole, node.inputs))))
        windows = {node.inputs[0] for node in self._motions.windows}
        states = [replace(each, next=self._whole(each.next)) for each in graph.states if each.current not in windows]
        outputs = {name: self._whole(each) for name, each in graph.outputs.items()}
        return self.finish(outputs, [*states, *self._states] or [_token_state()], graph.labels).without_dead_nodes()

    def _compute(self, node: Node, rows: range) -> Tensor:
        operands, padding = list(node.inputs), (0, 0)
        for index, reach in reversed(list(enumerate(self._motions.reaches[node]))):
            if reach:
                x, read = operands[index], reach.read_by(rows)
                inside = overlap(read, range(x.shape[reach.axis]))
                operands[index], padding = self._rows(x, inside), (inside.start - read.start, read.stop - inside.stop)
        op = node.op.cropped(Crop(self._motions.of[node.output].axis, len(rows), padding), *node.input_types)
        result = Tensor(node.output.name, op.output_type(*(x.type for x in operands)))
        if result.type == operands[0].type and _keeps_order(op, operands[0]):
            return operands[0]
        return self.append(replace(node, op=op, inputs=tuple(operands), outputs=(result,))).output

    def _supply(self, x: Tensor, computed: dict[range, Tensor]) -> None:
        self._pieces[x], supply, motion = computed, self._demand.supplies[x], self._motions.of[x]
        if not supply.window:
            return
        # Only steady rows outlast a run. Repeating them in the others' place makes the whole easier to store.
        steady = overlap(supply.window, motion.steady)
        initial = self._before[x].take(np.clip(supply.window, steady[0], steady[-1]), motion.axis)
        current = Tensor(x.name, x.type.with_shape(initial.shape))
        refills = (self._rows(x, rows) for rows in supply.refills)
        window = self.add(SlideWindow(hop=motion.hop, axis=motion.axis), current, *refills, name=x.name)
        self._states.append(State(current, window, initial))
        self._pieces[x] = computed | {supply.window: window}

    def _whole(self, x: Tensor) -> Tensor:
        return self._rows(x, range(x.shape[self._motions.of[x].axis])) if x in self._pieces else x

    def _rows(self, x: Tensor, rows: range) -> Tensor:
        held, piece = next(pair for pair in self._pieces[x].items() if overlap(pair[0], rows) == rows)
        return stretch(self, piece, self._motions.of[x].axis, range(rows.start - held.start, rows.stop - held.start))


def _keeps_order(op: Op, x: Tensor) -> bool:
    return type(op) in (Pad, MirrorPad, Reshape) or (type(op) is Slice and op.contiguous_offset(x.type) == 0)


def _values_before_first_run(demand: Demand) -> dict[Tensor, Array]:
    """Of the tensors that are kept: as if there had been a run on the windows that a reset leaves."""
    motions, kept = demand.motions, [x for x, supply in demand.supplies.items() if supply.window]
    initial = {state.current: state.initial for state in motions.graph.states}
    values = {node.output: initial[node.inputs[0]] for node in motions.windows}
    feeding = Graph((), tuple(motions.reaches), {str(index): x for index, x in enumerate(kept)})
    for node in feeding.without_dead_nodes().nodes:
        operands = (x.value if x.is_constant else Value(x.type, values[x]) for x in node.inputs)
        values[node.output] = apply(node.op, *operands)[0].data
    return {x: values[x] for x in kept}


def _token_state() -> State:
    """A model that had state keeps the interface of one, even if no row turns out to be read again."""
    zero = Tensor.constant("unused", np.zeros(1, np.int8))
    return State(Tensor(zero.name, zero.type), zero, zero.value.data)
