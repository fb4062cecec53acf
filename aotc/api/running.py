"""Runs a model on the user's data: in the numpy reference, in an emulator, or on a board."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from aotc.api.devices import case_bytes, open_device, output_arrays, report_progress
from aotc.compiler.importing import read_model
from aotc.compiler.pipeline import Model, build
from aotc.data import Cases, Data, read_cases
from aotc.ir import Array, Graph
from aotc.ops.reference import Reference
from aotc.ops.sliding import stream_axis
from aotc.options import Options
from aotc.progress import Progress


@dataclass(frozen=True)
class Results:
    outputs: dict[str, Array]  # by name, in the model's order; with a leading axis of cases if the data had one
    place: str
    notes: tuple[str, ...]


def run(
    model: Model,
    data: Data,
    options: Options | None = None,
    *,
    dequantize: bool = False,
    independent: bool = False,
    progress: Progress | None = None,
    **overrides: Any,
) -> Results:
    """Uses the reference unless a target, board or port is given.

    For a model with state, the cases are one sequence, unless they are `independent`.
    """
    options = (options or Options()).updated(overrides)
    if options.target or options.board or options.port or options.elf:
        built = build(model, options, progress)
        graph, results = built.graph, []
        cases = read_cases(data, graph.inputs, time_axis=stream_axis(graph))
        with open_device(built) as (agent, setup):
            report_progress(agent, cases, progress)
            for index in range(len(cases)):
                if independent:
                    agent.rewind([])
                results.append(output_arrays(built, agent.infer(case_bytes(cases, index)).outputs))
        place, notes = setup.place, built.import_notes + setup.notes
    else:
        graph, import_notes = read_model(model, options)
        cases = read_cases(data, graph.inputs, time_axis=stream_axis(graph))
        results, place, notes = (
            list(reference_outputs(graph, cases, independent)),
            "the numpy reference",
            (*import_notes,),
        )
    outputs = {}
    for (name, tensor), arrays in zip(graph.outputs.items(), zip(*results, strict=True), strict=True):
        array, type = np.stack(arrays) if cases.had_case_axis else arrays[0], tensor.type
        is_real = dequantize and type.quant
        outputs[name] = ((array - type.zero_points) * type.scales).astype(np.float32) if is_real else array.copy()
    return Results(outputs, place, cases.warnings + notes)


def reference_outputs(graph: Graph, cases: Cases, independent: bool) -> Iterator[list[Array]]:
    reference = Reference(graph)
    for index in range(len(cases)):
        if independent:
            reference.reset()
        yield reference.run(cases.case(index))
