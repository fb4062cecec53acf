"""Runs a model on the user's data: in the numpy reference, in an emulator, or on a board."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from aotc.api.devices import case_bytes, open_device, output_arrays, report_progress
from aotc.api.scores import FileResult, file_results
from aotc.compiler.cases import read_input
from aotc.compiler.importing import read_model
from aotc.compiler.pipeline import Model, build
from aotc.data import Cases, Data
from aotc.ir import Array, Graph, TensorType
from aotc.ops.reference import Reference
from aotc.options import Options
from aotc.progress import Progress


@dataclass(frozen=True)
class Results:
    outputs: dict[str, Array]  # by name, in the model's order; with a leading axis of cases if the data had one
    place: str
    notes: tuple[str, ...]
    files: tuple[FileResult, ...] = ()  # if the data was sounds or pictures
    class_names: tuple[str, ...] = ()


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

    For a model with state, the cases are one sequence, or one for each sound, unless they are `independent`.
    """
    options = (options or Options()).updated(overrides)
    if options.target or options.board or options.port or options.elf:
        built = build(model, options, progress)
        graph, results = built.graph, []
        cases = read_input(graph, data, options)
        with open_device(built) as (agent, setup):
            report_progress(agent, cases, progress)
            for index in range(len(cases)):
                if restarts(graph, cases, index, independent):
                    agent.rewind([])
                results.append(output_arrays(built, agent.infer(case_bytes(cases, index)).outputs))
        place, notes = setup.place, built.import_notes + setup.notes
    else:
        graph, import_notes = read_model(model, options)
        cases = read_input(graph, data, options)
        results, place, notes = (
            list(reference_outputs(graph, cases, independent)),
            "the numpy reference",
            (*import_notes,),
        )
    stored = [np.stack(arrays) for arrays in zip(*results, strict=True)]
    types = [tensor.type for tensor in graph.outputs.values()]
    given = list(map(_dequantized, stored, types)) if dequantize else stored
    return Results(
        {
            name: array if cases.had_case_axis else array[0, ...]
            for name, array in zip(graph.outputs, given, strict=True)
        },
        place,
        tuple(dict.fromkeys(cases.warnings + notes)),
        file_results(cases, stored[0], given[0], graph),
        cases.class_names or graph.labels.get(next(iter(graph.outputs)), ()),
    )


def _dequantized(array: Array, type: TensorType) -> Array:
    return ((array - type.zero_points) * type.scales).astype(np.float32) if type.quant else array


def restarts(graph: Graph, cases: Cases, index: int, independent: bool) -> bool:
    """Whether the state that earlier cases left is dropped before this one."""
    return independent or bool(graph.states and index and cases.sequence_start(index) == index)


def reference_outputs(graph: Graph, cases: Cases, independent: bool) -> Iterator[list[Array]]:
    reference = Reference(graph)
    for index in range(len(cases)):
        if restarts(graph, cases, index, independent):
            reference.reset()
        yield reference.run(cases.case(index))
