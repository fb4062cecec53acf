"""A streaming model spells a sliding window as a history that it joins to the new rows, and then cuts from them."""

from collections import Counter
from dataclasses import replace

import numpy as np

from aotc.ir import Graph, GraphBuilder, Node, State, Tensor
from aotc.ops.movement import Concat, Slice
from aotc.ops.rearrangement import with_item
from aotc.ops.sliding import SlideWindow, slides_in_place

# Where the rows that come in outnumber those that stay by more than this, only the latter are worth their RAM.
_MOST_NEW_ROWS_PER_KEPT = 2


def find_slides(graph: Graph) -> Graph:
    """Makes each such history a window that slides in place."""
    slides: dict[Node, Node] = {}
    states = []
    for state in graph.states:
        if found := _as_window(graph, state):
            slides[found[0]] = found[1]
        states.append(found[2] if found else state)
    nodes = tuple(slides.get(node, node) for node in graph.nodes)
    return replace(graph, nodes=nodes, states=tuple(states)).without_dead_nodes() if slides else graph


def expand_slides(graph: Graph) -> Graph:
    """Spells out each slide that cannot be done in place, or that keeps too little for that to pay."""
    in_place, states = slides_in_place(graph), {state.current: state for state in graph.states}
    builder, results = GraphBuilder(), Counter(graph.results)
    for node in graph.nodes:
        if type(op := node.op) is not SlideWindow:
            builder.append(node)
            continue
        (old, newest, *oldest), kept, window = node.inputs, op.kept(*node.input_types), node.output
        builder.origins = node.origins
        if node in in_place and results[window] == 1 and op.hop <= _MOST_NEW_ROWS_PER_KEPT * len(kept):
            builder.append(node)
        elif node in in_place and kept:
            initial = states[old].initial.take(np.array(kept), op.axis)
            history = Tensor(old.name, old.type.with_shape(initial.shape))
            builder.append(replace(node, op=Concat(axis=op.axis), inputs=(*oldest, history, newest)))
            states[old] = State(history, stretch(builder, window, op.axis, kept), initial)
        else:
            middle = [stretch(builder, old, op.axis, kept)] if kept else []
            builder.append(replace(node, op=Concat(axis=op.axis), inputs=(*oldest, *middle, newest)))
    return replace(graph, nodes=tuple(builder.nodes), states=tuple(states.values()))


def stretch(builder: GraphBuilder, x: Tensor, axis: int, rows: range) -> Tensor:
    if len(rows) == x.shape[axis]:
        return x
    return builder.add(_cut(x, axis, rows), x, name=x.name)


def _cut(x: Tensor, axis: int, rows: range) -> Slice:
    return Slice(starts=with_item((0,) * x.type.rank, axis, rows.start), shape=with_item(x.shape, axis, len(rows)))


def _as_window(graph: Graph, state: State) -> tuple[Node, Node, State] | None:
    """The concatenation, the slide that replaces it, and the state of that. The cut comes before it or after."""
    last = graph.producers.get(state.next)
    first = graph.producers.get(last.inputs[0]) if last and last.inputs else None
    if not (first and last and first.inputs[:1] == (state.current,) and graph.uses[state.current] == 1):
        return None
    concat, cut = (first, last) if type(first.op) is Concat else (last, first)
    if not (type(concat.op) is Concat and len(concat.inputs) == 2 and type(cut.op) is Slice):
        return None
    window, newest, axis = concat.output, concat.inputs[1], concat.op.axis % concat.output.type.rank
    hop, length = newest.shape[axis], window.shape[axis]
    is_private = cut is last or graph.uses[cut.output] == 1
    if (
        not is_private
        or window.type.scales.size > 1
        or cut.op.indices != _cut(window, axis, range(hop, length)).indices
    ):
        return None
    # Rows that the history lacks drop out of the window before anything reads it.
    initial = state.initial.take(np.maximum(np.arange(-length, 0) + state.current.shape[axis], 0), axis)
    current = Tensor(state.current.name, window.type)
    slide = replace(concat, op=SlideWindow(hop=hop, axis=axis), inputs=(current, newest))
    return concat, slide, State(current, window, initial)
