"""Runs a graph on many cases at once, with the same result whatever order a machine adds in."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from aotc.data import Cases
from aotc.ir import Array, Graph, Node, Op, Shape, Tensor, Value
from aotc.ops.linear import Dense, Linear
from aotc.ops.matmul import MatMul
from aotc.ops.movement import Reshape
from aotc.ops.reference import apply
from aotc.progress import Progress
from aotc.quantize.calibration.floats import has_float_weights, is_float

Values = dict[Tensor, Array]  # each with a leading axis of cases

_BATCH_ELEMENTS = 1 << 21  # of all the tensors together
_SAMPLE_ELEMENTS = 1 << 24
_LEAST_SAMPLE, _MOST_SAMPLE = 8, 256
_EXACT_BITS = 53  # of float64


@dataclass(frozen=True)
class Sweep:
    """One way through the cases."""

    cases: Cases
    chosen: Array  # their numbers, in order
    progress: Progress | None = None

    def size_for(self, graph: Graph) -> int:
        return max(1, _BATCH_ELEMENTS // _elements(graph))

    def batches(self, graph: Graph, size: int | None = None) -> Iterator[Values]:
        """Every tensor of a few cases at a time. For a model with state, the cases are one sequence."""
        size, state = size or self.size_for(graph), {each.current: each.initial[None] for each in graph.states}
        for start in range(0, len(self.chosen), size):
            numbers = self.chosen[start : start + size]
            inputs = {x: array[numbers] for x, array in zip(graph.inputs, self.cases.arrays, strict=True)}
            if graph.states:
                steps = []
                for index in range(len(numbers)):
                    steps.append(run(graph, {x: array[index, None] for x, array in inputs.items()} | state))
                    state = {each.current: steps[-1][each.next] for each in graph.states}
                yield _joined(steps)
            else:
                yield run(graph, inputs)
            if self.progress:
                self.progress((start + len(numbers)) / len(self.chosen))

    def sample(self, graph: Graph) -> Values:
        """Every tensor of as many cases as can be held, from all over the data."""
        count = min(len(self.chosen), int(np.clip(_SAMPLE_ELEMENTS // _elements(graph), _LEAST_SAMPLE, _MOST_SAMPLE)))
        places = np.arange(count) * len(self.chosen) // count
        if not graph.states:
            return _joined(list(Sweep(self.cases, self.chosen[places]).batches(graph)))
        return _joined([step for place, step in enumerate(self.batches(graph, 1)) if place in places])


def run(graph: Graph, sources: Values) -> Values:
    values = {x: sources[x] for x in graph.sources}
    for node in graph.nodes:
        values.update(zip(node.outputs, evaluate(node, values), strict=True))
    count = len(values[graph.sources[0]])
    return values | {x: np.broadcast_to(x.data, (count, *x.shape)) for x in graph.results if x.data is not None}


def evaluate(node: Node, values: Values) -> Sequence[Array]:
    count = len(next(iter(values.values())))
    operands = [values[x] if x.data is None else x.data for x in node.inputs]
    if has_float_weights(node):
        operands = _on_grids(node, *operands)
    elif type(op := node.op) is MatMul and is_float(node.output):
        bits, depths = _exact_bits(op.depth_of(*node.input_types)), (-1 - op.transpose_a, op.transpose_b - 2)
        operands = [_rounded(data, (axis,), bits) for data, axis in zip(operands, depths, strict=True)]
    given = list(zip(node.inputs, operands, strict=True))
    if type(node.op) is Reshape and not node.inputs[0].is_constant:
        return [operands[0].reshape(count, *node.op.shape)]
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
    return Value(x.type.with_shape(data.shape), data)


def _takes_any_batch(op: Op, node: Node) -> bool:
    """Whether cases can be joined along the first axis."""
    x, output = node.inputs[0], node.outputs[0]
    if x.is_constant or len(node.outputs) > 1 or output.type.rank < 2:
        return False
    if op.elementwise:
        return output.shape[0] == 1 and all(
            each.is_constant or each.type.rank == output.type.rank for each in node.inputs
        )
    keeps_first_axis = op.slides_window or type(op) is Dense or bool(op.bias_axis(x.type))
    return keeps_first_axis and all(each.is_constant for each in node.inputs[1:])


def _on_grids(node: Node, cases: Array, weights: Array) -> list[Array]:
    """The operands of the same sums, rounded to so few bits that float64 adds their products up exactly.

    Powers of two first move from the weights to the input, so that the bits are those of the greatest products.
    """
    assert isinstance(node.op, Linear)
    bits = _exact_bits(weights[0].size)
    x_axis, weights_axis = node.op.filter_axis(cases.ndim - 1) + 1, node.op.filter_axis(weights.ndim)
    x, weights = np.moveaxis(cases, x_axis, -1), np.moveaxis(weights, weights_axis, -1)
    depth = weights.shape[-1]
    columns = np.abs(weights).reshape(-1, depth).max(0)
    powers = np.ldexp(np.sign(columns), np.frexp(columns)[1])
    groups, filters = x.reshape(len(x), -1, x.shape[-1] // depth, depth) * powers, weights / (powers + (powers == 0))
    rounded = _rounded(groups, (1, 3), bits).reshape(x.shape), _rounded(filters, tuple(range(1, filters.ndim)), bits)
    return [np.moveaxis(rounded[0], -1, x_axis), np.moveaxis(rounded[1], -1, weights_axis)]


def _exact_bits(depth: int) -> int:
    """Of each factor, for a sum of so many products."""
    return (_EXACT_BITS - depth.bit_length()) // 2


def _rounded(data: Array, axes: Shape, bits: int) -> Array:
    step = np.ldexp(np.float32(1), np.maximum(np.frexp(np.abs(data).max(axes, keepdims=True))[1] - bits, -126))
    return np.asarray(np.rint(data / step) * step)


def _joined(parts: Sequence[Values]) -> Values:
    return {x: np.concatenate([part[x] for part in parts]) for x in parts[0]}


def _elements(graph: Graph) -> int:
    return sum(x.type.elements for x in (*graph.sources, *graph.producers))
