"""An exported program as plain records: a flat list of calls, with Python values for arguments."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import msgspec

from aotc.errors import InputError
from aotc.frontend.limits import MAX_RECORDS, check_count
from aotc.frontend.pt2 import schema
from aotc.frontend.pt2.archive import Archive, damaged
from aotc.ir import Array

_HOLDERS = {"parameter": "parameter_name", "buffer": "buffer_name", "tensor_constant": "tensor_constant_name"}
_SUBJECTS = ("self", "input")  # what ATen calls an operator's first tensor
_WITHOUT_GRADIENTS = "higher_order.wrap_with_set_grad_enabled"
_FRAME = re.compile(r'^ *File "(.*)", line (\d+)', re.MULTILINE)
_LIBRARY = re.compile(r"[/\\]torch(ao)?[/\\]|^<")


@dataclass(frozen=True)
class Name:
    """An argument that a call, an input or a weight gives."""

    text: str


@dataclass(frozen=True)
class Call:
    operator: str  # such as `add_`; it starts with its namespace unless that is `aten`
    overload: str
    arguments: Mapping[str, Any]
    results: tuple[str, ...]
    layer: str  # the path of its module
    source: str  # the user's file and line, if the archive has them

    @property
    def subject(self) -> str | None:
        """The tensor that it is a method of."""
        return found.text if isinstance(found := self.arguments.get("x"), Name) else None

    @property
    def operands(self) -> list[str]:
        return list(_names(tuple(self.arguments.values())))

    @property
    def is_in_place(self) -> bool:
        return self.operator.endswith("_") and not self.operator.startswith(("__", "_operator."))

    @property
    def is_conversion(self) -> bool:
        return bool(re.search(r"\.(de)?quantize_", self.operator))


@dataclass
class Program:
    bounds: Mapping[str, schema.Bounds]  # of the symbols for open lengths
    inputs: list[str] = field(default_factory=list)
    weights: dict[str, tuple[str, Array]] = field(default_factory=dict)  # each with its path in the model
    calls: list[Call] = field(default_factory=list)
    outputs: dict[str, str] = field(default_factory=dict)  # by public name
    updates: dict[str, str] = field(default_factory=dict)  # the next value of each buffer that a functional one changes
    types: dict[str, schema.TensorMeta] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


def read_program(contents: bytes) -> Program:
    archive = Archive(contents)
    module, version = archive.program.graph_module, archive.program.schema_version
    program = Program(archive.program.range_constraints)
    if version.minor > schema.MINOR:
        program.warnings.append(
            f"Its schema, {version.major}.{version.minor}, is newer than aotc knows. Check the outputs."
        )
    try:
        _read_inputs(program, module.signature, archive)
        _read_calls(program, module.graph, "", {})
        _read_outputs(program, module)
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError, msgspec.DecodeError) as error:
        raise damaged(f"{type(error).__name__}: {error}") from None
    if wide := {meta.dtype_name for meta in map(program.types.__getitem__, program.inputs) if _is_other_float(meta)}:
        program.warnings.append(
            f"Its inputs of {' and '.join(sorted(wide))} are float32 in the C, as is its arithmetic."
        )
    return program


def _is_other_float(meta: schema.TensorMeta) -> bool:
    return "float" in meta.dtype_name and meta.dtype_name != "float32"


def _read_inputs(program: Program, signature: schema.Signature, archive: Archive) -> None:
    for spec in signature.input_specs:
        ((kind, fields),) = spec.items()
        if kind in _HOLDERS:
            path = str(fields[_HOLDERS[kind]])
            program.weights[str(fields["arg"]["name"])] = path, archive.tensor(path)
        elif kind == "user_input" and "as_tensor" in fields["arg"]:
            program.inputs.append(name := str(fields["arg"]["as_tensor"]["name"]))
            if name not in archive.program.graph_module.graph.tensor_values:
                raise damaged(f"the input {name!r} has no type")
        elif kind != "constant_input" and not (kind == "user_input" and "as_none" in fields["arg"]):
            raise InputError("It takes a symbolic number, a script object or a token. Make every input a tensor.")


def _read_outputs(program: Program, module: schema.GraphModule) -> None:
    holders, results = {path: name for name, (path, _) in program.weights.items()}, []
    for spec in module.signature.output_specs:
        ((kind, fields),) = spec.items()
        if kind == "user_output":
            results.append(_value(fields["arg"], "", {}))
        elif kind in ("buffer_mutation", "parameter_mutation"):
            program.updates[holders[fields[kind.replace("mutation", "name")]]] = str(fields["arg"]["name"])
        elif kind != "user_input_mutation":
            raise InputError("It gives a loss, gradients or a token. Export the model for inference.")
    names = _output_names(module, len(results))
    program.outputs = {name: each.text for name, each in zip(names, results, strict=True) if isinstance(each, Name)}
    if not program.outputs:
        raise InputError("It returns no tensor. Return the results from forward().")


def _output_names(module: schema.GraphModule, count: int) -> list[str]:
    """The keys, if the model returns a dictionary of tensors."""
    for signature in (each.signature for each in module.module_call_graph if each.signature and not each.fqn):
        _, tree = msgspec.json.decode(signature.out_spec, type=tuple[int, schema.Tree])
        if tree.type in ("builtins.dict", "collections.OrderedDict"):
            keys = list(map(str, msgspec.json.decode(tree.context)))
            if len(set(keys)) == count and not any(child.type for child in tree.children_spec):
                return keys
    return ["output"] if count == 1 else [f"output{index}" for index in range(count)]


def _read_calls(program: Program, graph: schema.Graph, scope: str, known: dict[str, Any]) -> None:
    """`known` is what names stand for that are not their own: the edges of a block that is inlined."""
    check_count("operations", len(program.calls) + len(graph.nodes), MAX_RECORDS)
    program.types |= {scope + name: meta for name, meta in graph.tensor_values.items()}
    layers: dict[str | None, str] = {name: name for name in program.inputs}
    for node in graph.nodes:
        target = node.target.removeprefix("torch.ops.")
        results = tuple(_names(tuple(_value(each, scope, {}) for each in node.outputs)))
        if target == _WITHOUT_GRADIENTS:
            _, body, *operands = (each.arg for each in node.inputs)
            block, inner = msgspec.convert(body["as_graph"]["graph"], schema.Graph), f"{len(program.calls)}/{scope}"
            edges = {
                name: _value(operand, scope, known)
                for name, operand in zip(
                    _names(tuple(_value(x, inner, {}) for x in block.inputs)), operands, strict=True
                )
            }
            _read_calls(program, block, inner, edges)
            known.update(zip(results, (_value(each, inner, edges) for each in block.outputs), strict=False))
            continue
        operator, overload = target.rsplit(".", 1) if target.count(".") == 2 else (target, "")
        arguments = {
            "x" if each.name in _SUBJECTS else each.name: _value(each.arg, scope, known) for each in node.inputs
        }
        layer = _layer_name(node, node.name or (results[0].removeprefix(scope) if results else operator))
        call = Call(operator.removeprefix("aten."), overload, arguments, results, layer, _source_line(node))
        if call.is_conversion and call.subject in layers:  # it is part of the layer whose result it rounds
            call = Call(call.operator, overload, arguments, results, layers[call.subject], call.source)
        layers.update(dict.fromkeys(results, call.layer))
        program.calls.append(call)


def _value(argument: schema.Choice, scope: str, known: Mapping[str, Any]) -> Any:
    def named(text: str) -> Any:
        return known.get(scope + text, Name(scope + text))

    ((kind, value),) = argument.items()
    match kind:
        case "as_none":
            return None
        case "as_name":
            return named(value)
        case "as_tensor":
            return named(value["name"])
        case "as_tensors":
            return tuple(named(each["name"]) for each in value)
        case "as_sym_int" | "as_sym_bool" | "as_sym_float" | "as_optional_tensor":
            return _value(value, scope, known)
        case "as_sym_ints" | "as_sym_bools" | "as_sym_floats" | "as_optional_tensors":
            return tuple(_value(each, scope, known) for each in value)
        case "as_float":
            return float(value)  # infinities are strings
        case "as_floats":
            return tuple(map(float, value))
        case "as_int" | "as_bool":
            return msgspec.convert(value, int | bool)
        case "as_ints" | "as_bools":
            return msgspec.convert(value, tuple[int | bool, ...])
        case "as_scalar_type":
            return schema.SCALAR_TYPES.get(value, "unknown")
    return value if isinstance(value, str) else kind


def _names(value: Any) -> Iterator[str]:
    if isinstance(value, Name):
        yield value.text
    elif isinstance(value, tuple):
        for each in value:
            yield from _names(each)


def _layer_name(node: schema.Node, own: str) -> str:
    """The path of one of PyTorch's own layers. A call in any other `forward` adds its own name."""
    key, path, kind = ["", "", "", *node.metadata.get("nn_module_stack", "").split(";")[-1].split(",")][-3:]
    if not path:
        return own
    if not kind.startswith("torch.nn.") or ".container." in kind:
        return f"{path}.{own}"
    return path + "".join(re.findall(r"@\d+$", key) * ("@" not in path))  # a module that is called again


def _source_line(node: schema.Node) -> str:
    frames = [each for each in _FRAME.findall(node.metadata.get("stack_trace", "")) if not _LIBRARY.search(each[0])]
    return "{}, line {}".format(*frames[-1]) if frames else ""
