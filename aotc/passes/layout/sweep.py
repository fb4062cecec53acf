"""One walk over a graph that puts off every reshape and transpose until an operator cannot do without it."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from aotc.ir import Graph, GraphBuilder, Node, Op, Permutation, Relayout, Shape, Tensor
from aotc.ops.movement import Reshape, Transpose
from aotc.ops.reference import apply
from aotc.ops.window import Layout
from aotc.passes.layout.view import Runs, View, identity, inverse

_LEAST_REUSE = 16  # of each element of a constant that grows to spare a transpose


def layout_of(op: Op) -> Layout | None:
    layout = getattr(op, "layout", None)
    return layout if isinstance(layout, Layout) and op.has_layout() else None


def image_rank(node: Node) -> int:
    return max(tensor.type.rank for tensor in (*node.inputs, *node.outputs))


def form(node: Node, permutation: Permutation) -> Relayout | None:
    """The node's operator for a first operand that is so transposed."""
    if permutation == identity(len(permutation)):
        return Relayout(node.op, (None,) * len(node.inputs), (None,) * len(node.outputs))
    return node.op.relayout(permutation, *node.input_types)


def reads_whole_pixels(op: Op, x: Shape, weights: Shape) -> bool:
    """Whether every filter covers the input's last axis, and gives one index of the output's."""
    return op.filters_last_axis() and x[-1] == weights[-1]


def _in_stored_order(constant: Tensor, view: View) -> Tensor | None:
    """One that broadcasts against the stored tensor as this does against the view, if no other order of axes will do.

    It must stay far smaller than the tensor.
    """
    if constant.data is None or constant.type.scales.size > 1 or view.stored_order():
        return None
    shape, permutation = view.as_transpose()
    spread = np.broadcast_to(constant.data, view.shape).reshape([shape[axis] for axis in permutation])
    data = spread.transpose(inverse(permutation)).reshape(view.stored.shape)
    for axis in range(data.ndim):
        if np.broadcast_to(first := data.take([0], axis), data.shape).tobytes() == data.tobytes():
            data = first
    is_small = data.size <= max(constant.type.elements, view.stored.type.elements // _LEAST_REUSE)
    return Tensor(constant.name, constant.type.with_shape(data.shape), data.copy()) if is_small else None


class Sweep:
    """Operators with a layout take the desired one. Others take the order in `forced`, or else their operands'.

    A transpose in `forced` is carried out where it stands.
    """

    def __init__(self, graph: Graph, desired: Callable[[Op], Layout], forced: Mapping[Node, Permutation]) -> None:
        self.bytes_moved = 0
        self.misses: list[tuple[Tensor, Permutation]] = []  # each old tensor that had to be transposed, and how
        self._desired, self._forced = desired, forced
        self._builder = GraphBuilder()
        self._builder.inputs = list(graph.inputs)
        self._views: dict[Tensor, View] = {}
        self._copies: dict[tuple[Tensor, Runs], Tensor] = {}
        self._reshapes: dict[tuple[Tensor, Shape], Tensor] = {}
        for node in graph.nodes:
            self._builder.origins = node.origins
            self._views.update(zip(node.outputs, self._convert(node), strict=True))
        outputs = {name: self._result(graph, tensor) for name, tensor in graph.outputs.items()}
        states = [replace(state, next=self._result(graph, state.next)) for state in graph.states]
        self.graph = self._builder.finish(outputs, states, graph.labels).without_dead_nodes()

    def _convert(self, node: Node) -> list[View]:
        op = node.op
        if type(op) in (Reshape, Transpose):
            x = self._view(node.inputs[0])
            moved = self._transposed(x, op.permutation) if type(op) is Transpose else x.reshaped(node.output.shape)
            moved = replace(moved, origins=(*moved.origins, *node.origins))
            return [View.of(self._materialize(moved)) if node in self._forced else moved]
        if orders := op.operand_orders(*node.input_types):
            return self._emit(node, min(orders, key=lambda each: self._cost(node, each)))
        if layout := layout_of(op):
            permutations = [layout.permutation_to(self._desired(op), image_rank(node))]
        elif node in self._forced:
            permutations = [self._forced[node]]
        elif result := self._in_any_order(node):
            return [result]
        else:
            views = [self._view(tensor) for tensor in node.inputs if not tensor.is_constant]
            rank = max(tensor.type.rank for tensor in node.inputs) if op.elementwise else node.inputs[0].type.rank
            permutations = [order for view in views if (order := view.stored_order()) and len(order) == rank] + [()]
        forms = [each for permutation in permutations if (each := form(node, permutation))]
        return self._emit(node, min(forms or filter(None, [form(node, ())]), key=lambda each: self._cost(node, each)))

    def _emit(self, node: Node, chosen: Relayout) -> list[View]:
        inputs = self._with_shuffled_weights(node, chosen) or list(map(self._operand, node.inputs, chosen.inputs))
        outputs = self._builder.add_node(chosen.op, inputs, [tensor.name for tensor in node.outputs]).outputs
        views = zip(map(View.of, outputs), chosen.outputs, strict=True)
        return [self._transposed(view, inverse(permutation or ())) for view, permutation in views]

    def _in_any_order(self, node: Node) -> View | None:
        """A function of one element at a time applies to the stored tensor, however that is shuffled."""
        x, *others = node.inputs
        view = self._view(x)
        if not node.op.elementwise or view.is_in_order or view.axes is not None or x.shape != node.output.shape:
            return None
        if all(other.type.elements == 1 and other.type.rank <= view.stored.type.rank for other in others):
            operands = list(map(self._operand, others))
        else:
            operands = [moved for other in others if (moved := _in_stored_order(other, view))]
        if len(operands) < len(others):
            return None
        return replace(view, stored=self._builder.add(node.op, view.stored, *operands, name=node.output.name))

    def _with_shuffled_weights(self, node: Node, chosen: Relayout) -> list[Tensor] | None:
        """After a flatten or a channel shuffle, a layer reads its input as it is stored, with its weights to match."""
        if not chosen.op.filters_last_axis() or not self._view(node.inputs[1]).stored.is_constant:
            return None
        x = self._view(node.inputs[0]).transposed(chosen.inputs[0] or identity(node.inputs[0].type.rank))
        weights, found = self._operand(node.inputs[1], chosen.inputs[1]), x and x.shuffled_last_axis()
        if not (x and found) or self._copy(x) or not found[0].is_in_order:
            return None
        if not reads_whole_pixels(chosen.op, x.shape, weights.shape):
            return None
        return [self._materialize(found[0]), replace(weights, data=weights.value.data[..., found[1]])]

    def _cost(self, node: Node, chosen: Relayout) -> int:
        views = map(self._widened, node.inputs, chosen.inputs)
        return sum(
            view.stored.type.nbytes
            for view, permutation in zip(views, chosen.inputs, strict=True)
            if not view.stored.is_constant
            and not ((wanted := view.transposed(permutation) if permutation else view) and self._copy(wanted))
        )

    def _result(self, graph: Graph, tensor: Tensor) -> Tensor:
        self._builder.origins = graph.producers[tensor].origins if tensor in graph.producers else ()
        return self._operand(tensor)

    def _operand(self, tensor: Tensor, permutation: Permutation | None = None) -> Tensor:
        if tensor.type.elements == 1 and tensor.is_constant and tensor.type.rank < len(permutation or ()):
            return tensor
        before = self.bytes_moved
        operand = self._materialize(self._transposed(self._widened(tensor, permutation), permutation or ()))
        if self.bytes_moved > before:
            self.misses.append((tensor, permutation or ()))
        return operand

    def _view(self, tensor: Tensor) -> View:
        return self._views.get(tensor) or View.of(tensor)

    def _widened(self, tensor: Tensor, permutation: Permutation | None) -> View:
        return self._view(tensor).reshaped((1,) * (len(permutation or ()) - tensor.type.rank) + tensor.shape)

    def _transposed(self, view: View, permutation: Permutation) -> View:
        if not permutation:
            return view
        return view.transposed(permutation) or self._transposed(View.of(self._materialize(view)), permutation)

    def _copy(self, view: View) -> Tensor | None:
        """A tensor that already has the view's elements in the view's order."""
        return view.stored if view.is_in_order else self._copies.get((view.stored, view.runs))

    def _materialize(self, view: View) -> Tensor:
        if view.axes == identity(len(view.shape)):
            return view.stored
        copy = self._copy(view)
        if copy is None or copy.type.scales.size > 1:  # a reshape could not say where the quantized axis goes
            shape, permutation = view.as_transpose()
            copy = self._move(Transpose(permutation=permutation), self._reshape(view.stored, shape, view), view)
            self._copies[view.stored, view.runs] = copy
            self.bytes_moved += 0 if copy.is_constant else copy.type.nbytes
        return self._reshape(copy, view.shape, view)

    def _reshape(self, x: Tensor, shape: Shape, view: View) -> Tensor:
        if x.shape != shape and (x, shape) not in self._reshapes:
            self._reshapes[x, shape] = self._move(Reshape(shape=shape), x, view)
        return self._reshapes.get((x, shape), x)

    def _move(self, op: Op, x: Tensor, view: View) -> Tensor:
        if x.is_constant:
            (value,) = apply(op, x.value)
            return Tensor(x.name, value.type, value.data)
        return self._builder.add(op, x, name=x.name, origins=view.origins or None)
