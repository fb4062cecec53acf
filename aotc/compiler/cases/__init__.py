"""The user's data as a model's cases: arrays as they are, and sounds and pictures as the model and its options say."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from aotc.compiler.cases.files import named_media, read_media
from aotc.compiler.cases.pictures import Normalization
from aotc.compiler.features import add_features
from aotc.data import Cases, Data, read_cases
from aotc.ir import Array, Graph
from aotc.ops.reference import Reference
from aotc.ops.sliding import stream_axis
from aotc.options import Options, by_name
from aotc.passes.boundary import Wishes


def read_input(graph: Graph, data: Data, options: Options, labels: Path | str | Array | None = None) -> Cases:
    """For a graph as it was imported with these options."""
    if not (paths := named_media(data)):
        return read_cases(data, graph.inputs, labels, time_axis=stream_axis(graph))
    normalized = {*by_name(options.input_mean), *by_name(options.input_std)}
    takes_pixels = not normalized.isdisjoint({"", *(x.name for x in graph.inputs)})
    return read_media(paths, graph, graph, options, Normalization() if takes_pixels else None, labels)


def calibration_cases(model: Graph, data: Data, options: Options, wishes: Wishes) -> Cases:
    """The float model's own inputs, from data for its front end if it has one."""
    front = model
    if options.features is not None:
        probe = replace(model, outputs={x.name: x for x in model.inputs})
        front = add_features(probe, replace(options, hop=None, hop_axis=None)).without_dead_nodes()
    if paths := named_media(data):
        cases = read_media(paths, front, model, options, _normalization(model, wishes))
    else:
        cases = read_cases(data, front.inputs)
    if front is model:
        return cases
    reference, results = Reference(front), []
    for index in range(len(cases)):
        if not model.states or cases.sequence_start(index) == index:
            reference.reset()
        results.append(reference.run(cases.case(index))[: len(model.inputs)])
    return replace(cases, arrays=tuple(map(np.stack, zip(*results, strict=True))))


def _normalization(model: Graph, wishes: Wishes) -> Normalization | None:
    name = model.inputs[0].name if model.inputs else ""
    mean, deviation = (each.get(name, each.get("")) for each in (wishes.means, wishes.deviations))
    return Normalization(mean or (0,), deviation or (1,)) if mean or deviation else None
