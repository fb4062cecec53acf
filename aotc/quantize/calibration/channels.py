"""Finds the sets of tensors whose channels can be scaled at will, since the layers around them can undo it."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

import numpy as np

from aotc.ir import Array, Graph, Node, Shape, Tensor
from aotc.ops.linear import Dense, Linear
from aotc.ops.movement import Pad, Reshape, Slice, Transpose
from aotc.ops.plain import Arithmetic, Extremum, Function, Operation, Unary
from aotc.ops.pool import Pool
from aotc.ops.reduction import ExtremeValue, Summing
from aotc.ops.resample import Resize
from aotc.ops.tail import BiasAdd, Clamping
from aotc.quantize.calibration.floats import affine_terms, has_float_weights, input_channels, is_float


@dataclass(frozen=True)
class Channels:
    """Element i of a tensor is of the channel `i // stride % count`, which no reshape changes."""

    count: int
    stride: int

    @classmethod
    def along(cls, shape: Shape, axis: int) -> "Channels":
        return cls(shape[axis], math.prod(shape[axis % len(shape) + 1 :]))

    def axis(self, shape: Shape) -> int | None:
        return next((axis for axis in range(len(shape)) if Channels.along(shape, axis) == self), None)

    def of(self, elements: int) -> Array:
        return np.arange(elements) // self.stride % self.count

    def split(self, data: Array) -> Array:
        """With the channels along the second of three axes."""
        return data.reshape(-1, self.count, self.stride)


@dataclass(eq=False)
class Span:
    """Dividing what the `sources` give by a factor for each channel divides all the `tensors` by it, and no others."""

    tensors: dict[Tensor, Channels] = field(default_factory=dict)
    sources: list[Node] = field(default_factory=list)  # with weights, or with constant gains
    stepped: list[Tensor] = field(default_factory=list)  # which need a step of their own, as the model's inputs do
    shifts: list[Node] = field(default_factory=list)  # which add a constant on the way
    sinks: list[Node] = field(default_factory=list)  # whose weights multiply by it again
    ceiling: float = math.inf  # the least magnitude at which something on the way clamps
    is_only_moved: bool = True  # whether all on the way are reshapes and transposes
    is_local: bool = False  # whether it is just a step before the sinks, which other readers pass by


def spans(graph: Graph, fixed_inputs: Collection[str]) -> Iterator[Span]:
    """Each layer with weights of its own is the sink of one, which is local if there is no other way."""
    readers, taken, done = _readers(graph), set[Tensor](), set[Node]()
    layers = list(filter(has_float_weights, graph.nodes))
    for x, node in [*((node.output, node) for node in layers), *((node.inputs[0], node) for node in layers)]:
        if x not in taken and (channels := _filter_channels(node, x)).count > 1:
            span = Span()
            is_free = _spread(graph, readers, span, x, channels)
            taken.update(span.tensors)
            if is_free and span.sinks and not any(each.name in fixed_inputs for each in span.stepped):
                done.update(span.sinks)
                yield span
    yield from _local_spans(graph, done)


def _local_spans(graph: Graph, done: set[Node]) -> Iterator[Span]:
    readers = _readers(graph)
    for node in graph.nodes:
        x = node.inputs[0]
        for body in node.op.bodies:
            yield from _local_spans(body, done)
        if node not in done and _is_sink(graph, node) and (channels := _filter_channels(node, x)).count > 1:
            sinks = [each for each in readers[x] if _is_sink(graph, each) and _filter_channels(each, x) == channels]
            done.update(readers[x])
            yield Span({x: channels}, stepped=[x], sinks=sinks, is_local=True)


def _readers(graph: Graph) -> dict[Tensor, list[Node]]:
    readers = defaultdict(list)
    for node in graph.nodes:
        for x in dict.fromkeys(node.inputs):
            readers[x].append(node)
    return readers


def _is_sink(graph: Graph, node: Node) -> bool:
    return has_float_weights(node) and graph.uses[node.inputs[1]] == 1


def weighed_channels(node: Node, channels: Channels) -> Array | None:
    """The channel that each of a layer's weights multiplies."""
    op, (x, weights) = node.op, node.inputs
    if type(op) is Dense:
        is_whole = x.shape[-1] % (channels.count * channels.stride) == 0
        return np.broadcast_to(channels.of(x.shape[-1]), weights.shape) if is_whole else None
    return input_channels(node) if channels == _filter_channels(node, x) else None


def _filter_channels(node: Node, x: Tensor) -> Channels:
    assert isinstance(node.op, Linear)
    return Channels.along(x.shape, node.op.filter_axis(x.type.rank))


def _spread(graph: Graph, readers: dict[Tensor, list[Node]], span: Span, start: Tensor, channels: Channels) -> bool:
    """Fills the span in. False if something in it would not undo a scaling."""
    waiting, seen, results = [(start, channels)], set[Node](), set(graph.results)
    while waiting:
        x, channels = waiting.pop()
        if x in span.tensors:
            if span.tensors[x] != channels:
                return False
            continue
        span.tensors[x], producer, through = channels, graph.producers.get(x), []
        if x in results or (not producer and x not in graph.inputs):
            return False
        if not producer:
            span.stepped.append(x)
        elif _is_source(graph, producer, channels):
            span.sources.append(producer)
        else:
            through.append(producer)
        for node in readers[x]:
            if not _is_sink(graph, node):
                through.append(node)
            elif weighed_channels(node, channels) is None:
                return False
            else:
                span.sinks.append(node)
        for node in through:
            if node not in seen:
                seen.add(node)
                span.is_only_moved &= type(node.op) in (Reshape, Transpose)
                if not (linked := _linked(graph, node, x, channels, span)):
                    return False
                waiting += linked.items()
    return all(each.axis(x.shape) is not None for x, each in span.tensors.items() if x in span.stepped)


def _is_source(graph: Graph, node: Node, channels: Channels) -> bool:
    if has_float_weights(node):
        return graph.uses[node.inputs[1]] == 1 and _filter_channels(node, node.output) == channels
    terms = affine_terms(node) if type(node.op) is Arithmetic else None
    return bool(terms and not terms[2].any() and channels.axis(node.output.shape) is not None)


def _linked(graph: Graph, node: Node, x: Tensor, channels: Channels, span: Span) -> dict[Tensor, Channels] | None:
    """The node's tensors that are scaled along with `x`, if it commutes with that."""
    op, output, variables = node.op, node.outputs[0], [each for each in node.inputs if not each.is_constant]
    if type(op) is Reshape or (type(op) is Unary and op.function in (Function.LEAKY_RELU, Function.ABS)):
        return dict.fromkeys((*variables, output), channels)
    if bounds := _bounds(node):
        span.ceiling = min([span.ceiling, *(abs(bound) for bound in bounds if bound)])
        return dict.fromkeys((*variables, output), channels)
    if (axis := channels.axis(x.shape)) is None or not is_float(output) or op.bodies:
        return None
    if type(op) in (Arithmetic, BiasAdd):
        operation = op.operation if type(op) is Arithmetic else Operation.ADD
        if operation is Operation.MUL and len(variables) == 2:  # a gate, as in squeeze and excite, is left as it is
            gated = [each for each in variables if not _is_a_gate(graph, each)]
            variables = gated if len(gated) == 1 and x in (*gated, output) else []
        elif operation not in (Operation.ADD, Operation.SUB) and (operation is not Operation.PRELU or variables[1:]):
            return None
        elif len(variables) == 1 and operation is not Operation.PRELU:
            span.shifts.append(node)
        axes = dict.fromkeys((*variables, output), axis - x.type.rank) if variables else {}
    else:
        carried = _carried_axes(node)
        pairs = [(old, new) for new, old in carried.items() if axis == (new if x is output else old)]
        axes = dict(zip((node.inputs[0], output), pairs[0], strict=True)) if pairs else {}
    if any(
        not -each.type.rank <= axis < each.type.rank or each.shape[axis] != channels.count
        for each, axis in axes.items()
    ):
        return None
    return {each: Channels.along(each.shape, axis) for each, axis in axes.items()}


def _bounds(node: Node) -> tuple[float, ...]:
    """Those of a clamp."""
    if isinstance(node.op, Clamping):
        return node.op.bounds(node.inputs[0].type)
    bound = node.inputs[-1].data
    return (bound.item(),) if isinstance(node.op, Extremum) and bound is not None and bound.size == 1 else ()


def _is_a_gate(graph: Graph, x: Tensor) -> bool:
    while (node := graph.producers.get(x)) and type(node.op) in (Reshape, Transpose):
        x = node.inputs[0]
    return bool(node and type(node.op) is Unary and node.op.function in (Function.LOGISTIC, Function.HARD_SIGMOID))


def _carried_axes(node: Node) -> dict[int, int]:
    """For each axis of the output whose indices stay apart and in order, the input's that it is."""
    op, x = node.op, node.inputs[0]
    if type(op) is Transpose:
        return dict(enumerate(op.permutation))
    if isinstance(op, Summing | ExtremeValue):
        kept = [axis for axis in range(x.type.rank) if axis not in op.reduced(x.type)]
        return {axis: axis for axis in kept} if op.keep_dims else dict(enumerate(kept))
    if isinstance(op, Pool | Resize):
        return {(axis := op.layout.channel_axis(x.type.rank)): axis}
    if type(op) is Pad and not op.value:
        return {axis: axis for axis, padding in enumerate(op.padding) if not any(padding)}
    if type(op) is Slice:
        return {axis: axis for axis, indices in enumerate(op.indices) if indices == range(x.shape[axis])}
    return {}
