"""Functions: a model's own, which are inlined if that keeps it within the limits, and those of the standard."""

import graphlib
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import onnx
import onnx.inliner
from onnx import FunctionProto, ModelProto, NodeProto, TypeProto

from aotc.errors import InputError
from aotc.frontend.limits import MAX_FILE_BYTES, MAX_RECORDS, check_count
from aotc.frontend.onnx.layer import code_of, converter_for

MAX_NESTING = 64
# Operators that need no converter, since the standard defines them by others.
DEFINED_BY_OTHERS = frozenset(["Attention", "Celu", "Mish", "Selu", "Shrink", "Softsign", "Swish", "ThresholdedRelu"])
_Key = tuple[str, str, str]


class _Size(NamedTuple):
    nodes: int = 1
    bytes: int = 0
    depth: int = 0


def every_node(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """Those in branches and loops too."""
    for node in nodes:
        yield node
        for attribute in node.attribute:
            for graph in [attribute.g, *attribute.graphs]:
                yield from every_node(graph.node)


def inline_functions(model: ModelProto) -> ModelProto:
    """A function whose name has a converter, as a custom operator's may, stays a single node."""
    for index, function in reversed(list(enumerate(model.functions))):
        if converter_for(code_of(function.domain, function.name)):
            del model.functions[index]
    if not model.functions:
        return model
    bodies: dict[_Key, list[NodeProto]] = {}
    for function in model.functions:
        defaults = NodeProto(attribute=function.attribute_proto)
        body = bodies.setdefault((_domain(function.domain), function.name, function.overload), [])
        body += every_node([*function.node, defaults])
    sizes: dict[_Key, _Size] = {}
    try:
        for key in graphlib.TopologicalSorter({key: map(_key, body) for key, body in bodies.items()}).static_order():
            if key in bodies:
                sizes[key] = _inlined_size(bodies[key], sizes)
        _inlined_size(list(every_node(model.graph.node)), sizes)
        return onnx.inliner.inline_local_functions(model)
    except (ValueError, RuntimeError, onnx.checker.ValidationError) as error:
        raise InputError(f"The model's functions cannot be inlined ({error.args[0]}). Export it again.") from None


def definition(node: NodeProto, opset: int, types: list[TypeProto]) -> FunctionProto:
    """The standard's body for a node with inputs of these types, with the node's attributes filled in."""
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = onnx.IR_VERSION, {"": opset}
    try:
        onnx.checker.check_node(node, context)
        schema: Any = onnx.defs.get_schema(node.op_type, opset)  # its stub lacks the function bodies
        if versions := schema.context_dependent_function_opset_versions:
            text = schema.get_context_dependent_function_with_opset_version(
                versions[-1], node.SerializeToString(), [each.SerializeToString() for each in types]
            )
        elif schema.has_function:
            text = schema.get_function_with_opset_version(schema.function_opset_versions[-1])
        else:
            raise InputError("It is not supported in this opset. Export with opset 18 or later.")
    except (RuntimeError, onnx.checker.ValidationError, onnx.defs.SchemaError) as error:
        raise ValueError(str(error).partition("\n")[0]) from None
    function: FunctionProto = FunctionProto.FromString(text)
    values = {name: each.default_value for name, each in schema.attributes.items()} | {
        a.name: a for a in node.attribute
    }
    for inner in function.node:
        for index, attribute in reversed(list(enumerate(inner.attribute))):
            if attribute.ref_attr_name:
                name = attribute.name
                attribute.CopyFrom(values[attribute.ref_attr_name])
                attribute.name = name
            if not attribute.type:
                del inner.attribute[index]
    return function


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _key(node: NodeProto) -> _Key:
    return _domain(node.domain), node.op_type, node.overload


def _inlined_size(nodes: list[NodeProto], functions: dict[_Key, _Size]) -> _Size:
    """An upper bound: each node of a function might take a copy of all that its call is given."""
    total = _Size(0)
    for node in nodes:
        if _key(node) in functions and any(each.HasField("g") or each.graphs for each in node.attribute):
            raise ValueError("one takes a graph as an attribute")
        size = functions.get(_key(node), _Size())
        own = size.nodes * sum(each.ByteSize() for each in node.attribute) + size.bytes
        total = _Size(total.nodes + size.nodes, total.bytes + own, max(total.depth, size.depth + 1))
    check_count("nodes once its functions are inlined", total.nodes, MAX_RECORDS)
    check_count("bytes once its functions are inlined", total.bytes, MAX_FILE_BYTES)
    check_count("levels of functions", total.depth, MAX_NESTING)
    return total
