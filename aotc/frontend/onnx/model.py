"""From a file's bytes to a self-contained model: functions inlined, external data loaded, nodes in running order."""

import graphlib
from collections.abc import Iterator, Mapping
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from onnx import FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto

from aotc.errors import InputError, unknown
from aotc.frontend.limits import MAX_FILE_BYTES, MAX_RECORDS, check_count, check_operation_count
from aotc.frontend.onnx.functions import every_node, inline_functions
from aotc.frontend.onnx.layer import HALVES, MICROSOFT, ML, dtype_of
from aotc.ir import Shape, TensorType

OLDEST_OPSET = 9
NEWEST_OPSET = 29  # that the converters were checked against, whichever `onnx` is installed
_NO_OPERATIONS = {"Constant", "Identity", "QuantizeLinear", "DequantizeLinear"}  # as a rule, they fold away


def read_model(contents: bytes, path: Path | None) -> ModelProto:
    try:
        model = ModelProto.FromString(contents)
    except (DecodeError, UnicodeError):
        model = ModelProto()
    if not model.graph.output or not model.opset_import:
        raise InputError("This ONNX file is truncated or damaged. Export or download it again.")
    # skl2onnx declares the oldest opset that has its nodes.
    if opset_of(model) < OLDEST_OPSET and any(n.domain != ML and n.op_type != "Identity" for n in model.graph.node):
        raise InputError(f"Opset {opset_of(model)} is too old. Export with opset {OLDEST_OPSET} or later.")
    graph = model.graph
    for what, records in {"nodes": graph.node, "constants": graph.initializer, "functions": model.functions}.items():
        check_count(what, len(records), MAX_RECORDS)
    model = inline_functions(model)
    check_operation_count(sum(node.op_type not in _NO_OPERATIONS for node in model.graph.node))
    _load_external_data(model.graph, path)
    return model


def external_files(contents: bytes, path: Path) -> list[Path]:
    """Those that hold weights of a model that `read_model` has accepted."""
    graph = inline_functions(ModelProto.FromString(contents)).graph
    return sorted({_place_of(each, path)[0] for each in _tensors(graph) if each.data_location == TensorProto.EXTERNAL})


def opset_of(model: ModelProto | FunctionProto) -> int:
    versions = (entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx"))
    return int(next(versions, onnx.defs.onnx_opset_version()))


def opset_warnings(model: ModelProto) -> list[str]:
    known = {"": NEWEST_OPSET, "ai.onnx": NEWEST_OPSET, MICROSOFT: 1, ML: 5}
    return [
        f"Warning: the model has {entry.domain or 'ONNX'} opset {entry.version}, and aotc knows only up to {newest}. "
        f"Its operators are read as those of opset {newest}, which may mean something else. "
        f"Upgrade aotc, or export with opset {newest} or older."
        for entry in model.opset_import
        if entry.version > (newest := known.get(entry.domain, entry.version))
    ]


def widening_notes(model: ModelProto) -> list[str]:
    constants = {tensor.name for tensor in model.graph.initializer}
    ports = [each for each in (*model.graph.input, *model.graph.output) if each.name not in constants]
    halves = [repr(each.name) for each in ports if each.type.tensor_type.elem_type in HALVES]
    return [f"The file has 16-bit floats in {', '.join(halves)}. The C has float32 there."] if halves else []


def running_order(graph: GraphProto) -> list[NodeProto]:
    """The file's order wherever that can run. Tools that edit models do not always keep it so."""
    nodes = list(graph.node)
    makers = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    needs = {index: [makers[name] for name in node.input if name in makers] for index, node in enumerate(nodes)}
    if all(need < index for index, each in needs.items() for need in each):
        return nodes
    try:
        return [nodes[index] for index in graphlib.TopologicalSorter(needs).static_order()]
    except graphlib.CycleError:
        raise InputError("The model's layers form a cycle. Export it again.") from None


def input_types(model: ModelProto, shapes: Mapping[str, Shape]) -> dict[str, TensorType]:
    """A free first dimension is a batch of 1. A shape given for one input settles the symbols that it shares."""
    constants = {tensor.name for tensor in model.graph.initializer}
    inputs = {str(each.name): each for each in model.graph.input if each.name not in constants}
    if "" in shapes and len(inputs) != 1:
        raise InputError(f"Say which input the shape is for, as --input-shape NAME=SHAPE: {', '.join(inputs)}.")
    given = {name or next(iter(inputs)): shape for name, shape in shapes.items()}
    symbols: dict[str, int] = {}
    for name, shape in given.items():
        if name not in inputs:
            raise unknown("input", name, inputs)
        declared = inputs[name].type.tensor_type
        if declared.HasField("shape") and len(declared.shape.dim) != len(shape):
            raise InputError(f"The input {name!r} has {len(declared.shape.dim)} axes, but --input-shape has {shape}.")
        symbols |= {dim.dim_param: n for dim, n in zip(declared.shape.dim, shape, strict=False) if dim.dim_param}
    return {
        name: TensorType(given.get(name) or _shape(each, symbols), dtype_of(each.type.tensor_type.elem_type, name))
        for name, each in inputs.items()
    }


def _shape(value: ValueInfoProto, symbols: Mapping[str, int]) -> Shape:
    dims = value.type.tensor_type.shape.dim
    shape = [max(dim.dim_value, 0) or symbols.get(dim.dim_param, int(axis == 0)) for axis, dim in enumerate(dims)]
    if 0 in shape or not value.type.tensor_type.HasField("shape"):
        example = ",".join(str(length or "N") for length in shape) or "N,C,H,W"
        raise InputError(f"The size of the input {value.name!r} is left open. Give --input-shape {example}.")
    return tuple(shape)


def _tensors(graph: GraphProto) -> Iterator[TensorProto]:
    yield from graph.initializer
    for attribute in (attribute for node in every_node(graph.node) for attribute in node.attribute):
        yield from (attribute.t, *attribute.g.initializer)


def _load_external_data(graph: GraphProto, model_path: Path | None) -> None:
    tensors = [each for each in _tensors(graph) if each.data_location == TensorProto.EXTERNAL]
    places = [_place_of(tensor, model_path) for tensor in tensors]
    check_count("bytes of weights in other files", sum(length for _, _, length in places), MAX_FILE_BYTES)
    for tensor, (file, offset, length) in zip(tensors, places, strict=True):
        try:
            with file.open("rb") as stream:
                stream.seek(offset)
                tensor.raw_data = stream.read(length)
        except OSError as error:
            raise InputError(f"Its weights file {file.name!r} cannot be read: {error.strerror}.") from None
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")


def _place_of(tensor: TensorProto, model_path: Path | None) -> tuple[Path, int, int]:
    """The file, the offset and the length."""
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = str(entries.get("location", ""))
    try:
        file = model_path and (model_path.parent / location).resolve()
        if not (model_path and file and file.is_relative_to(model_path.parent.resolve())):
            raise InputError(f"Its weights are in {location!r}, outside its folder. Save them beside the model.")
        offset, size = int(entries.get("offset", 0)), file.stat().st_size
        length = int(entries.get("length", size - offset))
    except (OSError, ValueError, TypeError, RuntimeError):
        raise InputError(f"Its weights file {location!r} cannot be read. Copy it beside the model.") from None
    if not (file.is_file() and 0 <= offset <= offset + length <= size):
        raise InputError(f"Its weights file {location!r} is truncated. Export or download both files again.")
    return file, offset, length
