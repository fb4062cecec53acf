"""Has a model take only the newest rows of its first input, and keep the window that they slide into as state."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from aotc.errors import InputError
from aotc.ir import Graph, Node, State, Tensor
from aotc.ops.fused import stages_of
from aotc.ops.movement import Reshape, Slice
from aotc.ops.rearrangement import find_axis, strides, with_item
from aotc.ops.sliding import SlideWindow


class _Time(NamedTuple):
    """Where a tensor's rows run."""

    axis: int
    row_length: int = 1  # in indices: more than one if the tensor is yet to be cut into rows


def slide_input(
    graph: Graph, hop: int, axis: int | None = None, *, frame_length: int | None = None, frames: Tensor | None = None
) -> Graph:
    """This is the meaning of --hop: the whole model, on a window that starts as real zeros.

    With a front end, rows are frames: of `frame_length` elements of the input, or those of the later tensor `frames`.
    """
    if graph.states:
        raise InputError(
            f"--hop is for a model that takes a whole window and keeps nothing. This one already has state "
            f"({graph.states[0].current.name!r}), so each run is a hop. Leave --hop out, or export it without state."
        )
    if not graph.inputs or graph.inputs[0].type.scales.size > 1 or graph.inputs[0].type.elements == 1:
        raise InputError("--hop needs a first input that is a sequence, with at most one scale. Leave --hop out.")
    whole = graph.inputs[0]
    if frames or frame_length:
        axis, row_length = _time_behind(graph, frames) if frames else _frame_time(graph, frame_length or 1, axis)
    else:
        axis, row_length = _default_time(graph) if axis is None else _named_time(whole, axis)
    if hop > (rows := whole.shape[axis] // row_length):
        raise InputError(
            f"A hop of {hop:,} is more than the window: the input {whole.name!r}, {list(whole.shape)}, has {rows:,} "
            f"rows along axis {axis}. Give a smaller hop, or name another axis with --hop-axis."
        )
    current = Tensor(whole.name, whole.type)
    newest = Tensor(whole.name, whole.type.with_shape(with_item(whole.shape, axis, hop * row_length)))
    slide = Node(SlideWindow(hop=hop * row_length, axis=axis), (current, newest), (whole,), (whole.name,))
    zeros = np.full(whole.shape, whole.type.zero_point, whole.type.dtype.numpy)
    inputs, nodes = (newest, *graph.inputs[1:]), (slide, *graph.nodes)
    return replace(graph, inputs=inputs, nodes=nodes, states=(State(current, whole, zeros),))


def _named_time(x: Tensor, axis: int) -> _Time:
    if not -x.type.rank <= axis < x.type.rank:
        raise InputError(f"The input {x.name!r} is {list(x.shape)}, and has no axis {axis}. Axes count from 0.")
    return _Time(axis % x.type.rank)


def _frame_time(graph: Graph, length: int, named: int | None) -> _Time:
    """The axis whose indices are frames, or else the outermost, if a frame is several of its indices."""
    x = graph.inputs[0]
    across = {axis: x.type.elements // size for axis, size in enumerate(x.shape) if size > 1}
    exact = [axis for axis, elements in across.items() if elements == length]
    if named is None and len(exact) > 1:
        return _default_time(graph)
    axis = (exact or [*across])[0] if named is None else _named_time(x, named).axis
    if axis not in across or length % across[axis]:
        raise InputError(f"Axis {axis} of the input {x.name!r}, {list(x.shape)}, holds no frames of {length} values.")
    return _Time(axis, length // across[axis])


def _time_behind(graph: Graph, frames: Tensor) -> _Time:
    """Of the input, where the frames of a later tensor come from evenly spaced stretches of it."""
    fed = {graph.inputs[0]}
    for node in graph.nodes:
        fed.update(() if fed.isdisjoint(node.inputs) else node.outputs)
    for axis, length in enumerate(frames.shape):
        if length > 1 and frames in fed and (time := _traced(graph, fed, frames, axis)):
            return time
    raise InputError(
        "The front end's frames do not slide along its input. Export it for one frame, or leave --hop out."
    )


def _default_time(graph: Graph) -> _Time:
    """That of the first layer that slides a window. Failing any, that of the first to take rows one by one."""
    x, fed, readers = graph.inputs[0], {graph.inputs[0]}, list[Node]()
    for node in graph.nodes:
        if not fed.isdisjoint(node.inputs):
            fed.update(node.outputs)
            readers.append(node)
    for find in (_window_axis, _row_axis, _step_axis):
        for node in readers:
            if node.inputs[0] in fed and (axis := find(node)) is not None:
                if time := _traced(graph, fed, node.inputs[0], axis):
                    return time
                break
    long_axes = [axis for axis, length in enumerate(x.shape) if length > 1]
    if len(long_axes) == 1:
        return _Time(long_axes[0])
    raise InputError(
        f"No layer shows which axis of the input {x.name!r}, {list(x.shape)}, is time. "
        f"Name it with --hop-axis, such as --hop-axis {long_axes[0]}."
    )


def _window_axis(node: Node) -> int | None:
    """The outer axis along which the window has several positions, or else that it covers."""
    op, x = stages_of(node.op)[0], node.inputs[0]
    if not op.slides_window:
        return None
    axes = [axis for axis in range(1, x.type.rank) if node.op.reach_along(axis, *node.input_types)]
    return next((axis for each in (node.outputs[0], x) for axis in axes if each.shape[axis] > 1), None)


def _row_axis(node: Node) -> int | None:
    """The outer axis along which a layer with weights goes from vector to vector."""
    axes = (axis for axis, length in enumerate(node.inputs[0].shape[:-1]) if length > 1)
    return next(axes, None) if node.multiplications else None


def _step_axis(node: Node) -> int | None:
    """The axis from which an unrolled recurrent layer takes one step."""
    x, y = node.inputs[0], node.outputs[0]
    axes = (axis for axis, length in enumerate(x.shape) if length > 1 and y.shape == with_item(x.shape, axis, 1))
    return next(axes, None) if type(node.op) is Slice else None


def _traced(graph: Graph, fed: set[Tensor], x: Tensor, axis: int) -> _Time | None:
    """Back to the input."""
    time: _Time | None = _Time(axis)
    while time and (node := graph.producers.get(x)):
        outer, stride = math.prod(x.shape[: time.axis]), time.row_length * strides(x.shape)[time.axis]
        if type(node.op) is Reshape:
            while (node := graph.producers.get(x)) and type(node.op) is Reshape:  # one may undo another
                x = node.inputs[0]
            found = find_axis(x.shape, outer, stride)
            time = found and _Time(*found)
        else:
            x, time = _before(node, x, time, fed)
    return time


def _before(node: Node, result: Tensor, time: _Time, fed: set[Tensor]) -> tuple[Tensor, _Time | None]:
    reaches = node.op.reach_along(time.axis, *node.input_types) or [None] * len(node.inputs)
    for x, reach in zip(node.inputs, reaches, strict=True):
        if x in fed and reach:
            return x, _Time(reach.axis, time.row_length * reach.stride)
    x = next(each for each in node.inputs if each in fed)
    keeps_axes = with_item(x.shape, time.axis, 1) == with_item(result.shape, time.axis, 1)
    return x, time if keeps_axes and x.type.rank == result.type.rank else None
