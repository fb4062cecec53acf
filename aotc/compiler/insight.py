"""What the passes made of a model: the graph after each, the layers left in float, and the transposes."""

from collections.abc import Sequence
from pathlib import Path

from aotc.compiler.generated import write_generated
from aotc.emit_c.text import GENERATED_MARK
from aotc.frontend.text import format_graph
from aotc.ir import DType, Graph, Node
from aotc.ops.fused import unfuse
from aotc.passes.layout import explain_layout
from aotc.targets.cores import Target


def dump_graphs(steps: Sequence[tuple[str, Graph]], folder: Path) -> None:
    """Numbered text files, which replace those of an earlier dump."""
    files = {
        f"{index:02}-{step}.aotc": f"# {GENERATED_MARK}, after {step}.\n{format_graph(graph)}"
        for index, (step, graph) in enumerate(steps)
    }
    write_generated(folder, files, owner="dump-ir")


def float_layers(graph: Graph) -> list[str]:
    """The layers that compute in float. Converting an input or an output, or moving floats, is not computing."""
    parts = filter(_computes_in_float, _parts(graph))
    return list(dict.fromkeys(name for part in parts for name in part.origins or [part.label]))


def _parts(graph: Graph) -> list[Node]:
    return [part for node in graph.walk() if not node.op.bodies for part in unfuse(node)]


def _computes_in_float(node: Node) -> bool:
    is_float = any(each.type.dtype is DType.FLOAT32 for each in (node.inputs[0], *node.outputs))
    return is_float and not node.op.avoids_arithmetic


def describe_float_layers(graph: Graph, target: Target | None) -> list[str]:
    """Without a target, it is not known whether there is an FPU."""
    if not (layers := float_layers(graph)):
        return []
    products = [part for part in _parts(graph) if part.multiplications]
    in_float = list(filter(_computes_in_float, products))
    is_all_float = bool(products) and len(in_float) == len(products)
    subject = "The model runs in float" if is_all_float else "These layers run in float"
    names = "." if is_all_float else f": {', '.join(map(repr, layers))}."
    if target and target.has_fpu:
        return [subject + names]
    why = f"on a {target.name}, since it has no FPU" if target else "without an FPU"
    weights = sum(x.type.nbytes for x in {x for part in in_float for x in part.inputs if x.is_constant})
    cure = (
        f" With typical inputs, --calibrate DATA quantizes to int8: about {weights // 4:,} bytes of weights in place "
        f"of {weights:,}, and an integer multiplication in place of two calls to the float library."
    )
    return [f"{subject}, which is slow {why}{names}{cure * bool(weights)}"]


def describe_transposes(graph: Graph) -> list[str]:
    return [f"Transpose: {line}" for line in explain_layout(graph)] or ["No transpose remains."]
