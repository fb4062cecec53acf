"""Runs compiled models under the cycle meter, by the method of docs/performance.md."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from aotc import Options, ToolError
from aotc.api.devices import board_of, case_bytes, interface_of
from aotc.compiler.pipeline import Build, resolve_target
from aotc.data import generate_cases
from aotc.device.batch import BatchResult, run_batch
from aotc.device.model import Interface
from aotc.device.process import scratch_directory
from aotc.device.templates import write_files
from aotc.device.toolchain import find_toolchain
from aotc.ir import Array, Graph
from aotc.ops.reference import evaluate
from aotc.ops.tolerance import Spread, is_exact
from bench.c_diff import bare_code, is_c, without_build_id
from bench.cache import digest, file_digest, folders_digest
from bench.workloads import ROOT

Figures = dict[str, int]

_HARNESS = folders_digest(ROOT, ("aotc/device/meter", "firmware_templates/batch", "firmware_templates/startup"))


def measurement_key(files: Mapping[str, str], model: Path, options: Options) -> str:
    """Builds with the same key give the same figures, so only one of them has to run."""
    code = {name: bare_code(without_build_id(text)) for name, text in files.items() if is_c(name)}
    toolchain = find_toolchain(resolve_target(options), options.cc, options.cflags)
    linked = [file_digest(Path(each)) for each in options.link]
    return digest(code, file_digest(model), linked, toolchain.command, toolchain.description, _HARNESS)


def _are_right(outputs: Sequence[bytes], graph: Graph, inputs: Sequence[Array]) -> bool:
    if is_exact(*graph.nodes):
        return list(outputs) == [array.tobytes() for array in evaluate(graph, inputs)]
    pairs = (
        (each, np.frombuffer(raw, each.expected.dtype))
        for each, raw in zip(Spread(graph).run(inputs), outputs, strict=True)
    )
    return not any(each.rules_out(got.reshape(each.expected.shape)).any() for each, got in pairs)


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
            board=board_of(options),
            cc=options.cc,
            cflags=options.cflags,
            link=options.link,
            metered=True,
            stepped=stepped,
            seconds=3600,
        )
    if not _are_right(result.outputs[0], graph, cases.case(0)):
        raise ToolError("The outputs differ from the reference.")
    return result


def meter_build(built: Build) -> BatchResult:
    return meter(built.files, interface_of(built), built.graph, built.options, stepped=True)


def figures_of(result: BatchResult) -> Figures:
    """Flash is the whole test image, and RAM has the deepest stack in it."""
    assert result.profile
    return {"cycles": result.profile.cycles, "flash": result.profile.flash_bytes, "ram": result.ram_bytes}
