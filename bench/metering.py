"""Runs compiled models under the cycle meter, by the method of docs/performance.md."""

from collections.abc import Mapping

from aotc import Options, ToolError
from aotc.api.devices import case_bytes, interface_of
from aotc.compiler.pipeline import Build, resolve_target
from aotc.data import generate_cases
from aotc.device.batch import BatchResult, run_batch
from aotc.device.model import Interface
from aotc.device.process import scratch_directory
from aotc.device.templates import write_files
from aotc.ir import Graph
from aotc.ops.reference import evaluate

Figures = dict[str, int]


def meter(
    files: Mapping[str, str], interface: Interface, graph: Graph, options: Options, *, stepped: bool
) -> BatchResult:
    """On one generated case, whose outputs must be those of `graph` in the reference."""
    cases = generate_cases(graph.inputs, 1)
    with scratch_directory() as sources:
        write_files(sources, files)
        result = run_batch(
            sources,
            interface,
            resolve_target(options),
            [case_bytes(cases, 0)],
            cc=options.cc,
            cflags=options.cflags,
            link=options.link,
            metered=True,
            stepped=stepped,
            seconds=3600,
        )
    if list(result.outputs[0]) != [array.tobytes() for array in evaluate(graph, cases.case(0))]:
        raise ToolError("The outputs differ from the reference.")
    return result


def meter_build(built: Build) -> BatchResult:
    return meter(built.files, interface_of(built), built.graph, built.options, stepped=True)


def figures_of(result: BatchResult) -> Figures:
    """Flash is the whole test image, and RAM has the deepest stack in it."""
    assert result.profile
    return {"cycles": result.profile.cycles, "flash": result.profile.flash_bytes, "ram": result.ram_bytes}
