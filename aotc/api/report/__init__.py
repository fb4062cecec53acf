"""One self-contained HTML page on a compiled or a quantized model."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import jinja2

from aotc.api.report.arena import arena_picture
from aotc.compiler.pipeline import Build
from aotc.ir import Graph
from aotc.kernels.selection import Choice, describe
from aotc.passes.fusion import fuse_padding
from aotc.quantize.calibration import Account
from aotc.saving import save_bytes

_ROW_HEIGHT = 40  # of a node in a graph, in pixels


@dataclass(frozen=True)
class _LayerRow:
    name: str
    description: str
    kernel: str
    constant_bytes: int
    macs: int
    cycles: int


def write_report(
    built: Build,
    path: Path | str,
    counts: Mapping[str, int] | None = None,
    unit: str = "estimated cycles",
    verdict: str = "",
) -> None:
    """`counts` are measurements in `unit`, by the name of a layer. Without them it shows the kernels' own estimates."""
    passes = list(built.history)
    _write(
        "page.html.j2",
        path,
        title=f"{built.signature.name} on {built.signature.target}",
        quantization=built.quantization,
        signature=built.signature,
        notes=built.notes,
        verdict=verdict,
        arena=arena_picture(built.program),
        layers=_layer_rows(built, counts),
        unit=unit,
        before=_graph_rows(built.history[passes[passes.index(fuse_padding.__name__) - 1]]),
        after=_graph_rows(built.program.graph),
    )


def write_quantization_report(account: Account, title: str, path: Path | str) -> None:
    _write("quantized.html.j2", path, title=title, quantization=account)


def _write(template: str, path: Path | str, **values: object) -> None:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["n"] = "{:,}".format
    page = environment.get_template(template).render(row_height=_ROW_HEIGHT, **values)
    save_bytes(Path(path), page.encode(errors="xmlcharrefreplace"))


def _layer_rows(built: Build, counts: Mapping[str, int] | None) -> list[_LayerRow]:
    program, estimates, macs = built.program, Counter[int](), Counter[int]()
    for step in program.plan.steps:
        estimates[step.layer] += round(program.lowered.problem.layers[step.layer].step_cycles(step.end - step.first))
        macs[step.layer] += program.multiplications(step)
    unclaimed, rows = dict(counts or {}), []
    for layer, task in zip(built.fit.emitter.layers, program.lowered.tasks, strict=True):
        name, kernel = ", ".join(layer.names), task.best.name if isinstance(task, Choice) else ""
        cycles = estimates[layer.index] if counts is None else unclaimed.pop(name, 0)
        rows.append(_LayerRow(name, layer.description, kernel, layer.constant_bytes, macs[layer.index], cycles))
    return rows


def _graph_rows(graph: Graph) -> list[tuple[str, str, list[int]]]:
    """For each input and node: its name, what it is, and the rows that it reads."""
    rows = [(tensor.name, f"input: {tensor.type}", list[int]()) for tensor in graph.sources]
    row_of = {tensor: index for index, tensor in enumerate(graph.sources)}
    for node in graph.nodes:
        row_of |= dict.fromkeys(node.outputs, len(rows))
        rows.append((node.label, describe(node), sorted({row_of[each] for each in node.inputs if each in row_of})))
    return rows
