"""What the passes made of a model: the graph after each, the layers left in float, and the transposes."""

from collections.abc import Sequence
from pathlib import Path

from aotc.compiler.generated import write_generated
from aotc.emit_c.text import GENERATED_MARK
from aotc.frontend.text import format_graph
from aotc.ir import DType, Graph, Node
from aotc.ops.fused import unfuse
from aotc.passes.layout import explain_layout


def dump_graphs(steps: Sequence[tuple[str, Graph]], folder: Path) -> None:
    """Numbered text files, which replace those of an earlier dump."""
    files = {
        f"{index:02}-{step}.aotc": f"# {GENERATED_MARK}, after {step}.\n{format_graph(graph)}"
        for index, (step, graph) in enumerate(steps)
    }
    write_generated(folder, files, owner="dump-ir")


def float_layers(graph: Graph) -> list[str]:
    """The layers that compute in float. Converting an input or an output, or moving floats, is not computing."""
    parts = [part for node in graph.nodes for part in unfuse(node)]
    return list(
        dict.fromkeys(name for part in filter(_computes_in_float, parts) for name in part.origins or [part.label])
    )


def _computes_in_float(node: Node) -> bool:
    is_float = any(each.type.dtype is DType.FLOAT32 for each in (node.inputs[0], *node.outputs))
    return is_float and not node.op.avoids_arithmetic


def describe_float_layers(graph: Graph) -> list[str]:
    layers = float_layers(graph)
    names = ", ".join(map(repr, layers))
    return [f"These layers run in float, which is slow without an FPU: {names}."] if layers else []


def describe_transposes(graph: Graph) -> list[str]:
    return [f"Transpose: {line}" for line in explain_layout(graph)] or ["No transpose remains."]
