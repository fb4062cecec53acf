"""One spelling for each float layer, whichever frontend it came from.

A product with constant weights is a `Linear` and then one `BiasAdd`, which hold whatever else scaled or shifted its
filters, or its input past the model's own normalisation. Any other scaling or shifting is `Arithmetic` with a constant.
The time stage of an SVDF is a convolution.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from aotc.ir import Array, Graph, GraphBuilder, Node, Op, Tensor
from aotc.ops.linear import Conv, Conv1D, Dense, Linear
from aotc.ops.loop import Loop, body_of
from aotc.ops.matmul import MatMul
from aotc.ops.movement import Reshape, Transpose
from aotc.ops.plain import Arithmetic, Operation
from aotc.ops.recurrent import Svdf
from aotc.ops.reduction import Mean
from aotc.ops.reference import apply
from aotc.ops.tail import BiasAdd
from aotc.quantize.calibration.floats import affine_terms, float_constant, has_float_weights, input_channels, is_float


def normal_form(graph: Graph) -> Graph:
    form = _Form(graph)
    for node in graph.nodes:
        form.take(replace(node, inputs=tuple(map(form.current, node.inputs))))
    return replace(
        graph,
        nodes=tuple(dict.fromkeys(form.producers.values())),
        outputs={name: form.current(x) for name, x in graph.outputs.items()},
        states=tuple(replace(state, next=form.current(state.next)) for state in graph.states),
    ).without_dead_nodes()


class _Form:
    def __init__(self, graph: Graph) -> None:
        self.producers: dict[Tensor, Node] = {}  # in running order
        self._uses = graph.uses.copy()
        self._raw = set(graph.inputs)  # and what no layer with weights has touched
        self._replacements: dict[Tensor, Tensor] = {}
        self._transposed: dict[Tensor, Tensor] = {}  # so that layers go on sharing their weights

    def current(self, x: Tensor) -> Tensor:
        return self._replacements.get(x, x)

    def take(self, node: Node) -> None:
        if not has_float_weights(self._as_dense(node)) and not self._raw.isdisjoint(node.inputs):
            self._raw.update(node.outputs)
        if all(x.is_constant for x in node.inputs):
            for old, value in zip(node.outputs, apply(node.op, *(x.value for x in node.inputs)), strict=True):
                self._replace(old, Tensor(node.inputs[0].name, value.type, value.data))
        elif has_float_weights(linear := self._as_dense(node)):
            self._add_with_bias(linear)
            while self._take_over(linear.output):
                pass
        elif type(node.op) is Loop:
            self._set(replace(node, op=replace(node.op, body=normal_form(_copied(node.op.body, node.origins)))))
        elif type(node.op) is Svdf and is_float(node.output) and all(x.is_constant for x in node.inputs[1:]):
            self._add_as_convolution(node, node.op)
        elif not (terms := affine_terms(node)):
            self._set(node)
        elif self._absorb(node.origins, *terms):
            self._replace(node.output, terms[0])
        elif type(node.op) is Arithmetic:
            self._set(node)
        else:
            self._add_as_arithmetic(node, *terms)

    def _set(self, node: Node) -> None:
        self.producers.update(dict.fromkeys(node.outputs, node))

    def _replace(self, old: Tensor, new: Tensor) -> None:
        self._replacements[old], self._uses[new] = new, self._uses[old]

    def _as_dense(self, node: Node) -> Node:
        op = node.op
        if type(op) is not MatMul or op.transpose_a or (b := node.inputs[1]).data is None or b.type.rank != 2:
            return node
        if not op.transpose_b and b not in self._transposed:
            self._transposed[b] = Tensor.constant(b.name, b.data.T)
            self._uses[self._transposed[b]] = self._uses[b]
        return replace(node, op=Dense(), inputs=(node.inputs[0], b if op.transpose_b else self._transposed[b]))

    def _add_with_bias(self, node: Node) -> None:
        assert isinstance(node.op, Linear)
        sums, bias = replace(node.output), float_constant("bias", np.zeros(node.inputs[1].shape[0]))
        self._set(replace(node, outputs=(sums,)))
        self._set(replace(node, op=BiasAdd(axis=node.op.filter_axis(sums.type.rank)), inputs=(sums, bias)))

    def _add_as_convolution(self, node: Node, op: Svdf) -> None:
        (history, weights, bias), builder = node.inputs, GraphBuilder()
        filters = weights.value.data.reshape(-1, op.rank, history.shape[1]).swapaxes(1, 2)
        builder.origins, name = node.origins, node.output.name
        sums = builder.add(Conv1D(), history, float_constant(weights.name, filters), name=name)
        result = builder.add(BiasAdd(axis=2), sums, bias, name=name)
        self._uses.update((sums, result, builder.nodes[0].inputs[1]))
        for each in builder.nodes:
            self._set(each)
        self._set(replace(node, op=Reshape(shape=node.output.shape), inputs=(result,)))

    def _add_as_arithmetic(self, node: Node, x: Tensor, gains: Array, offsets: Array) -> None:
        def add(op: Op, operand: Tensor, constant: Array, result: Tensor) -> Tensor:
            self._set(Node(op, (operand, float_constant(result.name, constant)), (result,), node.origins))
            return result

        if (gains != 1).any():
            x = add(Arithmetic(operation=Operation.MUL), x, gains, replace(node.output))
            self._uses[x] = 1
        add(Arithmetic(operation=Operation.ADD), x, offsets, node.output)

    def _absorb(self, origins: tuple[str, ...], x: Tensor, gains: Array, offsets: Array) -> bool:
        """Has an earlier layer give `x * gains + offsets` in place of `x`, if one can."""
        if not (node := self._private_producer(x)) or not np.isfinite(gains * offsets).all():
            return False
        op, source = node.op, node.inputs[0]
        if type(op) is Reshape:
            return self._absorb(
                origins, source, *(np.broadcast_to(c, x.shape).reshape(source.shape) for c in (gains, offsets))
            )
        if type(op) is Transpose:
            back = np.argsort(op.permutation)
            return self._absorb(
                origins, source, *(np.broadcast_to(c, x.shape).transpose(back) for c in (gains, offsets))
            )
        if type(op) is MatMul and not offsets.any() and not np.ptp(gains):  # as attention scales its scores
            return self._absorb(origins, source, np.asarray(gains.flat[0]), np.zeros(()))
        if type(op) is not BiasAdd or not (linear := self.producers.get(source)) or not has_float_weights(linear):
            return False
        by_filter = [each for c in (gains, offsets) if (each := _by_filter(c, x, op.axis)) is not None]
        if len(by_filter) < 2 or ((by_filter[0] != 1).any() and self._uses[linear.inputs[1]] > 1):
            return False
        (gains, offsets), weights, bias = by_filter, linear.inputs[1], node.inputs[1]
        if (gains != 1).any():
            scaled = float_constant(weights.name, (weights.value.data.T * gains).T)
            self._uses[scaled] = 1
            self._set(replace(linear, inputs=(linear.inputs[0], scaled)))
        shifted = float_constant(bias.name, bias.value.data * gains + offsets)
        self._set(replace(node, inputs=(source, shifted), origins=tuple(dict.fromkeys(node.origins + origins))))
        return True

    def _take_over(self, result: Tensor) -> bool:
        """Has the layer that gives `result` do the last scaling or shifting before it, if it can."""
        bias = self.producers[result]
        path = [linear := self.producers[bias.inputs[0]]]
        while (node := self._private_producer(path[-1].inputs[0])) and type(node.op) in (Reshape, Transpose, Mean):
            path.append(node)
        op, (x, weights) = linear.op, linear.inputs
        fits = isinstance(op, Dense | Conv) and not op.reads_padding() and self._uses[weights] == 1
        is_own = node and type(node.op) is Arithmetic and node.output not in self._raw
        if not (fits and node and is_own and (terms := affine_terms(node))):
            return False
        assert isinstance(op, Linear)
        by_channel = [_carried(each, path[:0:-1], x, op.filter_axis(x.type.rank)) for each in terms[1:]]
        if by_channel[0] is None or by_channel[1] is None:
            return False
        gains, offsets = (each[input_channels(linear)] for each in (by_channel[0], by_channel[1]))
        added = (weights.value.data * offsets).reshape(weights.shape[0], -1).sum(1)
        scaled = float_constant(weights.name, weights.value.data * gains)
        self._uses[scaled] = 1
        self._set(replace(linear, inputs=(x, scaled)))
        self._set(replace(bias, inputs=(bias.inputs[0], float_constant("bias", bias.inputs[1].value.data + added))))
        reader = self.producers[path[-1].output]
        self._set(replace(reader, inputs=(terms[0], *reader.inputs[1:])))
        return True

    def _private_producer(self, x: Tensor) -> Node | None:
        return self.producers.get(x) if self._uses[x] == 1 else None


def _copied(body: Graph, origins: tuple[str, ...]) -> Graph:
    """With tensors of its own, even if another loop has the same body."""
    new = {x: replace(x) for x in (*body.inputs, *body.producers, *body.results)}
    nodes = [
        Node(n.op, tuple(new.get(x, x) for x in n.inputs), tuple(new[x] for x in n.outputs), n.origins or origins)
        for n in body.nodes
    ]
    return body_of([new[x] for x in body.inputs], nodes, [new[x] for x in body.results])


def _carried(constant: Array, path: Sequence[Node], x: Tensor, axis: int) -> Array | None:
    """What a gain or an offset is for each channel of `x`, which the path of moves and means leads to."""
    for node in path:
        constant, op = np.broadcast_to(constant, node.inputs[0].shape), node.op
        if isinstance(op, Mean):
            if np.ptp(constant, axis=op.axes).any():
                return None
            constant = constant.max(op.axes)
        constant = (
            constant.transpose(op.permutation) if isinstance(op, Transpose) else constant.reshape(node.output.shape)
        )
    return _by_filter(constant, x, axis) if np.isfinite(constant).all() else None


def _by_filter(constant: Array, x: Tensor, axis: int) -> Array | None:
    rows = np.moveaxis(np.broadcast_to(constant, x.shape), axis, 0).reshape(x.shape[axis], -1)
    return None if np.ptp(rows, axis=1).any() else rows[:, 0]
