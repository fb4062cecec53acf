"""A graph as text."""

import re
import textwrap
from collections import Counter
from collections.abc import Sequence

from aotc.frontend.text.attributes import format_fields, format_value
from aotc.frontend.text.tensors import format_contents, format_type
from aotc.frontend.text.tokens import BARE_NAME, VERSION
from aotc.ir import Graph, Node, Op, Tensor
from aotc.ir.op import registered_name
from aotc.ops.fused import Fused


def format_graph(graph: Graph, *, types: bool = True) -> str:
    """Text that `parse` turns back into an equal graph. `types=False` leaves out the results' types."""
    return "\n\n".join([f"aotc {VERSION}", *_paragraphs(graph, types)]) + "\n"


def _paragraphs(graph: Graph, types: bool) -> list[str]:
    names = _Names()

    def declaration(keyword: str, tensor: Tensor) -> str:
        return f"{keyword} {names[tensor]}: {format_type(tensor.type)}"

    def output(name: str, tensor: Tensor) -> str:
        line = f"output {names[tensor]}" + (f" as {format_value(name)}" if name != tensor.name else "")
        return f"{line} labels {', '.join(map(format_value, labels))}" if (labels := graph.labels.get(name)) else line

    operands = dict.fromkeys((*(tensor for node in graph.nodes for tensor in node.inputs), *graph.results))
    paragraphs = [
        [
            *(declaration("input", tensor) for tensor in graph.inputs),
            *(f"{declaration('state', state.current)} = {format_contents(state.initial)}" for state in graph.states),
            *(f"{declaration('const', t)} = {format_contents(t.data)}" for t in operands if t.data is not None),
        ],
        [_format_node(node, names, types) for node in graph.nodes],
        [
            *(f"next {names[state.current]} = {names[state.next]}" for state in graph.states),
            *(output(name, tensor) for name, tensor in graph.outputs.items()),
        ],
    ]
    return ["\n".join(lines) for lines in paragraphs if lines]


class _Names(dict[Tensor, str]):
    """Spells each tensor when it is first mentioned. Namesakes are told apart by `~2`, `~3` and so on."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()

    def __missing__(self, tensor: Tensor) -> str:
        self._counts[tensor.name] += 1
        count = self._counts[tensor.name]
        name = tensor.name if re.fullmatch(BARE_NAME, tensor.name) else format_value(tensor.name)
        return self.setdefault(tensor, f"%{name}~{count}" if count > 1 else f"%{name}")


def _format_node(node: Node, names: _Names, types: bool) -> str:
    def attribute(value: object) -> str:
        if isinstance(value, Graph):
            return "{\n" + textwrap.indent("\n".join(_paragraphs(value, types)), "    ") + "\n}"
        return format_value(value)

    def call(op: Op, operands: Sequence[Tensor]) -> str:
        arguments = [*(names[tensor] for tensor in operands), *format_fields(op, attribute)]
        return f"{registered_name(type(op))}({', '.join(arguments)})"

    stages = node.op.split_operands(node.inputs) if isinstance(node.op, Fused) else [(node.op, node.inputs)]
    line = f"{', '.join(names[tensor] for tensor in node.outputs)} = {' | '.join(call(*stage) for stage in stages)}"
    if types:
        line += f" : {', '.join(format_type(tensor.type) for tensor in node.outputs)}"
    return f"{line} from {', '.join(map(format_value, node.origins))}" if node.origins else line
