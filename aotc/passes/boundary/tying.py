"""Ties outputs to inputs as state, for a model that was exported one step at a time."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from aotc.errors import InputError, unknown
from aotc.ir import Graph, GraphBuilder, State, Tensor, TensorType, squeezed
from aotc.ops.conversion import Dequantize
from aotc.ops.movement import Reshape
from aotc.passes.boundary.conversions import converted, holds_reals, stored_forms


def tie_states(graph: Graph, ties: Sequence[str]) -> Graph:
    """Each tie is `OUTPUT=INPUT`. Both leave the interface, and the state starts as real zeros."""
    if not ties:
        return graph
    sources = _sources(graph, ties)
    inputs = tuple(each for each in graph.inputs if each not in sources)
    outputs = {name: each for name, each in graph.outputs.items() if name not in sources.values()}
    if not (inputs and outputs):
        kind, cure = ("output", "return its result a second time") if inputs else ("input", "take one more")
        raise InputError(f"--state leaves the model with no {kind}. Tie one fewer, or have the model {cure}.")
    # A float input that is only quantized is kept in its quantized form.
    forms = {tied: stored_forms(graph, tied) for tied in sources}
    currents = {tied: Tensor(tied.name, each[0].type) for tied, each in forms.items()}
    kept = {form: currents[tied] for tied, each in forms.items() for form in each}
    builder, states = GraphBuilder(), [replace(each, next=kept.get(each.next, each.next)) for each in graph.states]
    for node in graph.nodes:
        if node.outputs[0] not in kept:
            builder.append(node.reading(kept))
    for tied, name in sources.items():
        current, result = currents[tied], graph.outputs[name]
        builder.origins = (tied.name,)
        zeros = np.broadcast_to(current.type.zero_points, current.shape).astype(current.type.dtype.numpy)
        states.append(State(current, _as_type(builder, kept.get(result, result), current.type), zeros))
    results = {name: kept.get(each, each) for name, each in outputs.items()}
    labels = {name: each for name, each in graph.labels.items() if name in outputs}
    tied_graph = replace(graph, inputs=inputs, nodes=tuple(builder.nodes), outputs=results, labels=labels)
    return replace(tied_graph, states=tuple(states)).without_dead_nodes()


def _sources(graph: Graph, ties: Sequence[str]) -> dict[Tensor, str]:
    """For each input that is tied, the name of its output."""
    inputs, sources = {each.name: each for each in graph.inputs}, dict[Tensor, str]()
    for tie in ties:
        output, is_pair, name = (part.strip() for part in tie.rpartition("="))
        if not is_pair:
            raise InputError(f"--state takes OUTPUT=INPUT, not {tie!r}. `aotc inspect` lists the model's names.")
        if output not in graph.outputs and name not in inputs and output in inputs and name in graph.outputs:
            raise InputError(f"--state takes the output first. Write --state {name}={output}.")
        if output not in graph.outputs:
            raise unknown("output", output, graph.outputs)
        if name not in inputs:
            raise unknown("input", name, inputs)
        if sources.setdefault(inputs[name], output) != output:
            raise InputError(f"The input {name!r} is tied to both {sources[inputs[name]]!r} and {output!r}. Keep one.")
        result, type = graph.outputs[output].type, inputs[name].type
        if not _can_feed(result, type):
            raise InputError(
                f"The output {output!r} is {result}, and cannot feed the input {name!r}, which is {type}. "
                "Tie tensors of one shape that both hold real numbers, or that have one type."
            )
    return sources


def _can_feed(result: TensorType, wanted: TensorType) -> bool:
    is_same = result.dtype is wanted.dtype and result.quant == wanted.quant
    is_convertible = holds_reals(result) and holds_reals(wanted)
    return squeezed(result.shape) == squeezed(wanted.shape) and (is_same or is_convertible)


def _as_type(builder: GraphBuilder, x: Tensor, type: TensorType) -> Tensor:
    node = builder.producers.get(x)
    if node and node.op == Dequantize() and node.inputs[0].type == type.with_shape(x.shape):
        x = node.inputs[0]
    if x.shape != type.shape:
        x = builder.add(Reshape(shape=type.shape), x, name=x.name)
    return converted(builder, x, type)
