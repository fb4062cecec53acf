"""The sums that go into a cell's gates: read from a graph however it spells them, and written as the cell's shares."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from aotc.ir import Array, Graph, GraphBuilder, Node, Tensor
from aotc.ops.linear import Dense
from aotc.ops.movement import Concat, Reshape, Slice, Transpose
from aotc.ops.plain import Arithmetic, Operation
from aotc.ops.tail import BiasAdd
from aotc.quantize.calibration.floats import float_constant, has_float_weights

_DEEPEST = 6  # additions within each other


class Columns(NamedTuple):
    """Some of a tensor's last axis."""

    tensor: Tensor
    indices: range


@dataclass(frozen=True, eq=False)
class Term:
    """Columns as they are, or their product with weights."""

    source: Columns
    weights: Array | None = None
    origins: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Sum:
    terms: tuple[Term, ...]
    bias: Array

    def __add__(self, other: "Sum") -> "Sum":
        return Sum(self.terms + other.terms, self.bias + other.bias)

    @classmethod
    def of(cls, source: Columns) -> "Sum":
        return cls((Term(source),), np.zeros(len(source.indices)))

    def negated(self) -> "Sum | None":
        terms = tuple(replace(each, weights=-each.weights) for each in self.terms if each.weights is not None)
        return Sum(terms, -self.bias) if len(terms) == len(self.terms) else None

    def split(self, first: Columns | None = None) -> tuple["Sum", "Sum"]:
        """Into two shares of at most a term, with that of `first` first. A product takes the bias in its stride."""
        terms, zeros = sorted(self.terms, key=lambda each: each.source != first), np.zeros_like(self.bias)
        biases = (zeros, self.bias) if terms and terms[0].weights is None else (self.bias, zeros)
        return Sum(tuple(terms[:1]), biases[0]), Sum(tuple(terms[1:]), biases[1])


def rows_of(x: Tensor) -> int:
    return x.type.elements // x.shape[-1]


class Reader:
    """Of a graph in normal form."""

    def __init__(self, graph: Graph) -> None:
        self._producers = graph.producers

    def origin(self, x: Tensor, indices: range | None = None) -> Columns:
        """Where its columns were computed, before any slices and reshapes."""
        indices = indices or range(x.shape[-1])
        while (node := self._producers.get(x)) and (source := node.inputs[0]).type.rank:
            op = node.op
            if rows_of(source) != rows_of(x):
                break
            if type(op) is Slice and all(each.step > 0 for each in op.indices):
                indices = op.indices[-1][indices.start : indices.stop : indices.step]
            elif not (type(op) is Reshape or (type(op) is Transpose and _keeps_order(op, source))):
                break
            x = source
        return Columns(x, indices)

    def producer(self, x: Tensor) -> Node | None:
        """Of all its columns and no others."""
        source, indices = self.origin(x)
        return self._producers.get(source) if len(indices) == source.shape[-1] else None

    def sum(self, columns: Columns, most_terms: int) -> Sum:
        found = self._sum(*columns, _DEEPEST)
        if len(found.terms) == 1 < most_terms:
            found = replace(found, terms=self._unjoined(found.terms[0]))
        return found if len(found.terms) <= most_terms else Sum.of(self.origin(*columns))

    def _sum(self, x: Tensor, indices: range, depth: int) -> Sum:
        x, indices = columns = self.origin(x, indices)
        if not (node := self._producers.get(x)) or not depth:
            return Sum.of(columns)
        if type(node.op) is Dense and has_float_weights(node):
            term = Term(self.origin(node.inputs[0]), node.inputs[1].value.data[indices], node.origins)
            return Sum((term,), np.zeros(len(indices)))
        if node.adds_channel_bias or node.op == Arithmetic(operation=Operation.ADD):
            a, b = (self._addend(each, columns, depth - 1) for each in node.inputs)
            return a + b if a and b else Sum.of(columns)
        return Sum.of(columns)

    def _addend(self, x: Tensor, total: Columns, depth: int) -> Sum | None:
        shape = total.tensor.shape
        if x.data is None:
            is_alike = x.shape[-1:] == shape[-1:] and rows_of(x) == rows_of(total.tensor)
            return self._sum(x, total.indices, depth) if is_alike else None
        rows = np.broadcast_to(x.data, shape).reshape(-1, shape[-1])
        return Sum((), rows[0, total.indices].astype(np.float64)) if (rows == rows[0]).all() else None

    def _unjoined(self, term: Term) -> tuple[Term, ...]:
        """One product with the input and the state side by side is two, so that each can have a scale of its own."""
        (x, indices), node = term.source, self._producers.get(term.source.tensor)
        is_pair = node and type(node.op) is Concat and len(node.inputs) == 2 and len(indices) == x.shape[-1]
        if term.weights is None or not (node and is_pair and rows_of(node.inputs[0]) == rows_of(x)):
            return (term,)
        halves = np.split(term.weights, [node.inputs[0].shape[-1]], axis=1)
        return tuple(Term(self.origin(a), b, term.origins) for a, b in zip(node.inputs, halves, strict=True))


def _keeps_order(op: Transpose, x: Tensor) -> bool:
    axes = [axis for axis in op.permutation if x.shape[axis] > 1]
    return axes == sorted(axes)


class Writer(GraphBuilder):
    def __init__(self) -> None:
        super().__init__()
        self._weights: dict[tuple[object, ...], Tensor] = {}  # so that unrolled steps go on sharing them

    def matrix(self, columns: Columns) -> Tensor:
        (x, indices), shape = columns, (rows_of(columns.tensor), len(columns.indices))
        if x.data is not None:
            return float_constant(x.name, x.data.reshape(shape[0], -1)[:, indices])
        if x.type.rank != 2:
            x = self.add(Reshape(shape=(shape[0], x.shape[-1])), x, name=x.name)
        pick = Slice(starts=(0, indices.start), shape=shape, steps=(1, indices.step) * (indices.step > 1))
        return x if x.shape == shape else self.add(pick, x, name=x.name)

    def share(self, gates: Sequence[Sum], rows: int, name: str) -> Tensor:
        """Each has at most one term. Neighbours with one source are computed together."""
        runs = [list(gates[:1])]
        for before, gate in itertools.pairwise(gates):
            runs += [] if _continues(before, gate) else [[]]
            runs[-1].append(gate)
        parts = [self._run(each, rows, name) for each in runs]
        return parts[0] if len(parts) == 1 else self.add(Concat(axis=1), *parts, name=name)

    def _run(self, gates: Sequence[Sum], rows: int, name: str) -> Tensor:
        bias = float_constant("bias", np.concatenate([each.bias for each in gates]))
        if not (terms := [term for each in gates for term in each.terms]):
            return float_constant("bias", np.tile(bias.value.data, (rows, 1)))
        x, indices = terms[0].source
        if not (matrices := [each.weights for each in terms if each.weights is not None]):
            x = self.matrix(Columns(x, range(indices.start, terms[-1].source.indices.stop, indices.step)))
            return self.add(Arithmetic(operation=Operation.ADD), x, bias, name=name) if bias.value.data.any() else x
        data, origins = np.concatenate(matrices), [origin for each in terms for origin in each.origins]
        weights = self._weights.setdefault((data.shape, data.tobytes()), float_constant(name, data))
        sums = self.add(Dense(), self.matrix(terms[0].source), weights, name=name, origins=origins)
        return self.add(BiasAdd(axis=1), sums, bias, name=name, origins=origins)


def _continues(before: Sum, gate: Sum) -> bool:
    if not (before.terms and gate.terms):
        return before.terms == gate.terms
    (a,), (b,) = before.terms, gate.terms
    if a.weights is not None or b.weights is not None:
        return a.weights is not None and b.weights is not None and a.source == b.source
    (x, first), (other, second) = a.source, b.source
    return x is other and first.step == second.step == 1 and first.stop == second.start
