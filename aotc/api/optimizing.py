"""Runs chosen passes on a model, for those who work on the compiler or want to see what it does."""

from collections.abc import Sequence
from functools import wraps

from aotc.compiler.importing import Model, parse_layout
from aotc.compiler.pipeline import PASSES, import_model, run_passes
from aotc.errors import unknown
from aotc.frontend.text import format_graph
from aotc.ir import Graph, operators
from aotc.ops.window import Layout
from aotc.options import Options, Several, by_name
from aotc.passes.layout import convert_layout

EVERY_PASS = "all"


def optimize(model: Model, passes: Sequence[str], options: Options, layouts: Several = ()) -> str:
    """The text form after the named passes. `layouts` are `[OPERATOR=]LAYOUT`, for `convert_layout`."""
    graph = import_model(model, options)
    desired = {name: parse_layout(text) for name, text in by_name(layouts).items()}
    for name in desired.keys() - {"", *operators()}:
        raise unknown("operator", name, sorted(operators()))

    @wraps(convert_layout)
    def to_desired_layouts(graph: Graph) -> Graph:
        return convert_layout(graph, desired.get("", Layout.NHWC), desired)

    pipeline = [to_desired_layouts if each is convert_layout else each for each in PASSES]
    known = {EVERY_PASS: pipeline} | {each.__name__: [each] for each in pipeline}
    chosen = []
    for name in passes:
        if (key := name.strip().replace("-", "_")) not in known:
            raise unknown("pass", name, known)
        chosen += known[key]
    return format_graph(run_passes(graph, chosen, options))
