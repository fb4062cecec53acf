"""Runs a graph on many cases at once, with the same result whatever order a machine adds in."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from aotc.data import Cases
from aotc.ir import Array, Graph, Node, Op, Tensor, Value
from aotc.ops.cells import Cell
from aotc.ops.linear import Dense
from aotc.ops.loop import Loop
from aotc.ops.movement import Concat, Reshape, Slice, Transpose
from aotc.ops.reference import apply
from aotc.progress import Progress
from aotc.quantize.calibration.exact_sums import exact_parts

Values = dict[Tensor, Array]  # each with a leading axis of cases, or in a loop of each case's steps in turn

_BATCH_ELEMENTS = 1 << 21  # of all the tensors together
_SAMPLE_ELEMENTS = 1 << 24
_LEAST_SAMPLE, _MOST_SAMPLE = 8, 256
_STRETCH = 64  # cases in a row, in the sample of a model with state


@dataclass(frozen=True)
class Sweep:
    """One way through the cases."""

    cases: Cases
    chosen: Array  # their numbers, in order
    progress: Progress | None = None

    def size_for(self, graph: Graph) -> int:
        """Each batch takes a loop through all its steps, so there it pays to have few."""
        has_loops = any(node.op.bodies for node in graph.nodes)
        return max(1, (_SAMPLE_ELEMENTS if has_loops else _BATCH_ELEMENTS) // _elements(graph))

    def batches(self, graph: Graph, size: int | None = None) -> Iterator[Values]:
        """Every tensor of a few cases at a time. For a model with state, the cases are one sequence."""
        size, state = size or self.size_for(graph), {each.current: each.initial[None] for each in graph.states}
        for start in range(0, len(self.chosen), size):
            numbers = self.chosen[start : start + size]
            inputs = {x: array[numbers] for x, array in zip(graph.inputs, self.cases.arrays, strict=True)}
            values = run(graph, inputs | state, sequences=1)
            state = {each.current: values[each.next][-1:] for each in graph.states}
            yield values
            if self.progress:
                self.progress((start + len(numbers)) / len(self.chosen))

    def sample(self, graph: Graph) -> "Sample":
        """As many cases as can be held, from all over the data."""
        count = min(len(self.chosen), int(np.clip(_SAMPLE_ELEMENTS // _elements(graph), _LEAST_SAMPLE, _MOST_SAMPLE)))
        length = min(count, _STRETCH) if graph.states else 1
        starts = np.arange(count // length) * len(self.chosen) // (count // length)
        places = (starts[:, None] + np.arange(length)).ravel()
        if graph.states:
            parts = [step for place, step in enumerate(self.batches(graph, 1)) if place in places]
        else:
            parts = list(Sweep(self.cases, self.chosen[places]).batches(graph))
        return Sample({x: np.concatenate([part[x] for part in parts]) for x in parts[0]}, len(starts), length)


@dataclass(frozen=True)
class Sample:
    """Every tensor of the float model, on stretches of cases that follow each other."""

    values: Values
    stretches: int
    length: int

    def __getitem__(self, x: Tensor) -> Array:
        return self.values[x]

    @property
    def elements_in_a_case(self) -> int:
        return sum(each.size for each in self.values.values()) // (self.stretches * self.length)

    def of_about(self, cases: int) -> "Sample":
        count = int(np.clip(cases // self.length, 1, self.stretches))
        places = np.arange(count) * self.stretches // count
        values = {x: _apart(each, self.stretches)[places].reshape(-1, *x.shape) for x, each in self.values.items()}
        return Sample(values, count, self.length)


def run(graph: Graph, sources: Values, sequences: int) -> Values:
    """A model with state takes the cases as so many sequences, and only the first state of each from `sources`."""
    if not graph.states:
        return _run_once(graph, sources)
    return _run_in_steps(graph, sources, {each.current: each.next for each in graph.states}, sequences)


def _run_once(graph: Graph, sources: Values) -> Values:
    values = {x: sources[x] for x in graph.sources}
    for node in graph.nodes:
        values |= computed(node, values)
    count = len(values[graph.sources[0]])
    return values | {x: np.broadcast_to(x.data, (count, *x.shape)) for x in graph.results if x.data is not None}


def _run_in_steps(
    graph: Graph, sources: Values, carried: Mapping[Tensor, Tensor], sequences: int, reverse: bool = False
) -> Values:
    given, order = {x: _apart(sources[x], sequences) for x in graph.sources}, -1 if reverse else 1
    state, steps = {x: given.pop(x)[:, 0] for x in carried}, list[Values]()
    for time in range(len(sources[graph.sources[0]]) // sequences)[::order]:
        steps.append(_run_once(graph, {x: each[:, time] for x, each in given.items()} | state))
        state = {x: steps[-1][result] for x, result in carried.items()}
    return {
        x: np.stack([_apart(step.pop(x), sequences) for step in steps[::order]], 1).reshape(-1, *x.shape)
        for x in list(steps[0])
    }


def computed(node: Node, values: Values) -> Values:
    """Its results, and for a loop every tensor of the body too."""
    if type(loop := node.op) is not Loop:
        return dict(zip(node.outputs, _evaluate(node, values), strict=True))
    count, (stacked, carried) = _count(node, values), loop.body_outputs
    nexts = dict(zip(loop.body_inputs.carried, carried, strict=True))
    inner = _run_in_steps(loop.body, body_inputs(node, values), nexts, count, loop.reverse)
    sequences = (_apart(inner[x], count).swapaxes(1, 2) for x in stacked)
    lasts = (_apart(inner[x], count)[:, 0 if loop.reverse else -1] for x in carried)
    return inner | dict(zip(node.outputs, (*sequences, *lasts), strict=True))


def body_inputs(node: Node, values: Values) -> Values:
    """At every step of a loop, as if what it carries never changed."""
    loop = node.op
    assert isinstance(loop, Loop)
    operands = loop.split_operands(_for_each_case(node, values))
    steps = [each.swapaxes(1, 2) for each in operands.sliced]
    steps += [each.repeat(loop.steps, 0) for each in (*operands.carried, *operands.invariant)]
    return {x: each.reshape(-1, *x.shape) for x, each in zip(loop.body.inputs, steps, strict=True)}


def _apart(values: Array, sequences: int) -> Array:
    return values.reshape(sequences, -1, *values.shape[1:])


def _count(node: Node, values: Values) -> int:
    return len(values[next((x for x in node.inputs if x.data is None), None) or next(iter(values))])


def _for_each_case(node: Node, values: Values) -> list[Array]:
    count = _count(node, values)
    return [values[x] if x.data is None else np.broadcast_to(x.data, (count, *x.shape)) for x in node.inputs]


def _with_an_axis_of_cases(op: Op, node: Node, operands: Sequence[Array]) -> Sequence[Array]:
    x, count = operands[0], len(operands[0])
    if type(op) is Reshape:
        return [x.reshape(count, *op.shape)]
    if type(op) is Transpose:
        return [x.transpose(0, *(axis + 1 for axis in op.permutation))]
    if type(op) is Slice:
        return [x[np.ix_(range(count), *op.indices)]]
    if type(op) is Concat:
        return [np.concatenate(operands, op.axis % (x.ndim - 1) + 1)]
    rows = (each.reshape(-1, each.shape[-1]) for each in operands)
    return [_apart(each.data, count) for each in apply(op, *map(_value, node.inputs, rows))]


def _evaluate(node: Node, values: Values) -> Sequence[Array]:
    if type(node.op) in (Reshape, Transpose, Slice, Concat) or isinstance(node.op, Cell):
        return _with_an_axis_of_cases(node.op, node, _for_each_case(node, values))
    count, operands = _count(node, values), [values[x] if x.data is None else x.data for x in node.inputs]
    if not (parts := exact_parts(node, operands)):
        return _applied(node, operands, count)
    first, *others = (_applied(node, each, count)[0] for each in itertools.product(*parts))
    return [sum(others, first)]


def _applied(node: Node, operands: Sequence[Array], count: int) -> Sequence[Array]:
    given = list(zip(node.inputs, operands, strict=True))
    if _takes_any_batch(node.op, node):
        stacked = [data if x.is_constant else data.reshape(-1, *x.shape[1:]) for x, data in given]
        (result,) = apply(node.op, *map(_value, node.inputs, stacked))
        return [result.data.reshape(count, *node.output.shape)]
    by_case = [
        apply(node.op, *(_value(x, data if x.is_constant else data[index, ...]) for x, data in given))
        for index in range(count)
    ]
    return [np.stack([value.data for value in output]) for output in zip(*by_case, strict=True)]


def _value(x: Tensor, data: Array) -> Value:
    return Value(x.type if x.shape == data.shape else x.type.with_shape(data.shape), data)


def _takes_any_batch(op: Op, node: Node) -> bool:
    """Whether cases can be joined along the first axis."""
    x, output = node.inputs[0], node.outputs[0]
    if x.is_constant or len(node.outputs) > 1 or output.type.rank < 2:
        return False
    if op.elementwise:
        firsts = {each: each.shape[0] if each.type.rank == output.type.rank else None for each in node.inputs}
        return all(n in (None, 1) if each.is_constant else n == output.shape[0] for each, n in firsts.items())
    keeps_first_axis = op.slides_window or type(op) is Dense or bool(op.bias_axis(x.type))
    return keeps_first_axis and all(each.is_constant for each in node.inputs[1:])


def _elements(graph: Graph) -> int:
    in_loops = (node.op.steps * _elements(node.op.body) for node in graph.nodes if type(node.op) is Loop)
    return sum(x.type.elements for x in (*graph.sources, *graph.producers)) + sum(in_loops)
