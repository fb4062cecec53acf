"""Recognises the steps of LSTMs and GRUs that are spelled out in small operators, and makes each one cell.

A cell rounds nothing between its gates and its state. What is not recognised is still quantized, step by small step.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from aotc.ir import Graph, Node, Tensor
from aotc.ops.cells import Cell, GruCell, LstmCell
from aotc.ops.loop import map_bodies
from aotc.ops.movement import Reshape
from aotc.ops.plain import Arithmetic, Function, Operation, Unary
from aotc.quantize.calibration.floats import affine_terms, is_float
from aotc.quantize.calibration.normal_form import normal_form
from aotc.quantize.calibration.shares import Columns, Reader, Sum, Writer, rows_of


@dataclass(frozen=True)
class _Step:
    cell: Cell
    shares: Sequence[tuple[Sum, Sum]]  # of each gate
    state: Columns
    last_nodes: tuple[Node, ...]  # which gave the cell's results


def with_cells(graph: Graph) -> Graph:
    """Both graphs are in normal form."""
    graph = map_bodies(graph, with_cells)
    finder = _Finder(graph)
    steps = {step.last_nodes[-1]: step for node in graph.nodes for step in itertools.islice(finder.steps(node), 1)}
    if not steps:
        return graph
    writer, replaced = Writer(), {node for step in steps.values() for node in step.last_nodes}
    for node in graph.nodes:
        if node in steps:
            _write(writer, steps[node])
        elif node not in replaced:
            writer.append(node)
    return normal_form(replace(graph, nodes=tuple(writer.nodes)).without_dead_nodes())


def _write(writer: Writer, step: _Step) -> None:
    results = [node.output for node in step.last_nodes]
    writer.origins = tuple(name for node in step.last_nodes for name in node.origins)
    shares = [writer.share(each, rows_of(results[0]), results[0].name) for each in zip(*step.shares, strict=True)]
    cell = writer.add_node(step.cell, (*shares, writer.matrix(step.state)), [x.name for x in results])
    for x, result in zip(cell.outputs, results, strict=True):
        writer.append(Node(Reshape(shape=result.shape), (x,), (result,), cell.origins))


class _Finder(Reader):
    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self._places = {x: place for place, node in enumerate(graph.nodes) for x in node.outputs}

    def steps(self, node: Node) -> Iterator[_Step]:
        """Those that end in this node, and whose operands are all known before their first result is."""
        if type(node.op) is Arithmetic and is_float(node.output) and node.output.type.rank:
            for step in itertools.chain(self._lstms(node), self._grus(node)):
                sources = [term.source.tensor for pair in step.shares for share in pair for term in share.terms]
                if all(self._places.get(x, -1) < self._places[step.last_nodes[-1].output] for x in sources):
                    yield step

    def _lstms(self, node: Node) -> Iterator[_Step]:
        """`show * tanh(keep * state + take * news)`"""
        for shown, squashed in self._operands(node.output, Operation.MUL):
            show, tanh = self._gate(shown), self.producer(squashed)
            if not (show and tanh and _is(tanh, Function.TANH) and (total := self.producer(tanh.inputs[0]))):
                continue
            for old, new in self._operands(total.outputs[0], Operation.ADD):
                factors = itertools.product(*(self._operands(each, Operation.MUL) for each in (old, new)))
                for (kept, state), (taken, added) in factors:
                    take, keep, news = self._gate(taken), self._gate(kept), self._before(added, Function.TANH)
                    if take and keep and news:
                        first = take.terms[0].source if take.terms else None
                        shares = [each.split(first) for each in (take, keep, self.sum(news, 2), show)]
                        yield _Step(LstmCell(), shares, self.origin(state), (node, total))

    def _grus(self, node: Node) -> Iterator[_Step]:
        for weight, a, b in self._blends(node.output):
            gate = self._gate(weight)
            for update, state, new in ((gate, a, b), (gate and gate.negated(), b, a)):
                if update and (news := self._before(new, Function.TANH)):
                    reset, own, remembered = self._resetting(self.sum(news, 2))
                    first = own.terms[0].source if own.terms else None
                    shares = [*(each.split(first) for each in (update, reset) if each), (own, remembered)]
                    yield _Step(GruCell(resets=bool(reset)), shares, self.origin(state), (node,))

    def _resetting(self, news: Sum) -> tuple[Sum | None, Sum, Sum]:
        """As `own + reset * remembered` if it can be: the reset gate, and those two."""
        for term in news.terms:
            x, indices = term.source
            is_whole = term.weights is None and len(indices) == x.shape[-1]
            for gate, gated in self._operands(x, Operation.MUL) if is_whole else ():
                if reset := self._gate(gate):
                    own = replace(news, terms=tuple(each for each in news.terms if each is not term))
                    if gated.data is not None and rows_of(gated) == 1:
                        return reset, own, Sum((), gated.data.ravel())
                    return reset, own, self.sum(self.origin(gated), 1)
        return None, *news.split()

    def _blends(self, x: Tensor) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Each `weight, a, b` of which it is `weight * a + (1 - weight) * b`."""
        for left, right in self._operands(x, Operation.ADD):
            for weight, factor in self._operands(left, Operation.MUL):
                for a, b in self._operands(factor, Operation.SUB):
                    if self.origin(b) == self.origin(right):
                        yield weight, a, b
                for rest, b in self._operands(right, Operation.MUL):
                    if (other := self._complement(rest)) and self.origin(other) == self.origin(weight):
                        yield weight, factor, b

    def _operands(self, x: Tensor, operation: Operation) -> list[tuple[Tensor, Tensor]]:
        """In each order that gives it, if neither is broadcast."""
        if not (node := self.producer(x)) or node.op != Arithmetic(operation=operation):
            return []
        a, b = node.inputs
        if any(each.shape[-1:] != x.shape[-1:] or rows_of(each) != rows_of(x) for each in (a, b)):
            return []
        return [(a, b)] if operation is Operation.SUB else [(a, b), (b, a)]

    def _gate(self, x: Tensor) -> Sum | None:
        """The sum of which it is the logistic function."""
        other = self._complement(x)
        if not (columns := self._before(other or x, Function.LOGISTIC)):
            return None
        return self.sum(columns, 2).negated() if other else self.sum(columns, 2)

    def _complement(self, x: Tensor) -> Tensor | None:
        """That of which it is one minus."""
        terms = (node := self.producer(x)) and affine_terms(node)
        return terms[0] if terms and (terms[1] == -1).all() and (terms[2] == 1).all() else None

    def _before(self, x: Tensor, function: Function) -> Columns | None:
        result, indices = self.origin(x)
        node = self.producer(result)
        return Columns(node.inputs[0], indices) if node and _is(node, function) else None


def _is(node: Node, function: Function) -> bool:
    return type(node.op) is Unary and node.op.function is function
