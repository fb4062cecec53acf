"""From a file's bytes to a self-contained model: functions inlined, external data loaded, nodes in running order."""

import graphlib
from collections.abc import Iterator, Mapping
from pathlib import Path

import onnx
import onnx.inliner
from google.protobuf.message import DecodeError
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto

from aotc.errors import InputError, unknown
from aotc.frontend.onnx.layer import code_of, converter_for, dtype_of
from aotc.ir import Shape, TensorType

OLDEST_OPSET = 10
_MAX_EXTERNAL_BYTES = 256 << 20


def read_model(contents: bytes, path: Path | None) -> ModelProto:
    try:
        model = ModelProto.FromString(contents)
    except (DecodeError, UnicodeError):
        model = ModelProto()
    if not model.graph.output or not model.opset_import:
        raise InputError("This ONNX file is truncated or damaged. Export or download it again.")
    if opset_of(model) < OLDEST_OPSET:
        raise InputError(f"Opset {opset_of(model)} has no quantization. Export with opset {OLDEST_OPSET} or later.")
    model = _inline_functions(model)
    budget = _MAX_EXTERNAL_BYTES
    for tensor in _tensors(model.graph):
        if tensor.data_location == TensorProto.EXTERNAL:
            tensor.raw_data = _external_data(tensor, path, budget)
            budget -= len(tensor.raw_data)
            tensor.ClearField("external_data")
            tensor.ClearField("data_location")
    return model


def opset_of(model: ModelProto) -> int:
    versions = (entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx"))
    return int(next(versions, onnx.defs.onnx_opset_version()))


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


def _inline_functions(model: ModelProto) -> ModelProto:
    """A function whose name has a converter, as a custom operator's may, stays a single node."""
    for function in [each for each in model.functions if converter_for(code_of(each.domain, each.name))]:
        model.functions.remove(function)
    if not model.functions:
        return model
    calls = {(f.domain, f.name): [(node.domain, node.op_type) for node in f.node] for f in model.functions}
    try:
        graphlib.TopologicalSorter(calls).prepare()
        return onnx.inliner.inline_local_functions(model)
    except (graphlib.CycleError, RuntimeError, onnx.checker.ValidationError) as error:
        raise InputError(f"The model's functions cannot be inlined ({error.args[0]}). Export it again.") from None


def _tensors(graph: GraphProto) -> Iterator[TensorProto]:
    yield from graph.initializer
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        yield attribute.t
        if attribute.HasField("g"):
            yield from _tensors(attribute.g)


def _external_data(tensor: TensorProto, model_path: Path | None, budget: int) -> bytes:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = str(entries.get("location", ""))
    try:
        file = model_path and (model_path.parent / location).resolve()
        if not (model_path and file and file.is_relative_to(model_path.parent.resolve())):
            raise InputError(f"Its weights are in {location!r}, outside its folder. Save them beside the model.")
        offset, size = int(entries.get("offset", 0)), file.stat().st_size
        length = int(entries.get("length", size - offset))
        if not (file.is_file() and 0 <= offset <= offset + length <= size):
            raise InputError(f"Its weights file {location!r} is truncated. Export or download both files again.")
        if length > budget:
            raise InputError(f"Its weights are over the limit of {_MAX_EXTERNAL_BYTES >> 20} MB.")
        with file.open("rb") as stream:
            stream.seek(offset)
            return stream.read(length)
    except (OSError, ValueError, TypeError):
        raise InputError(f"Its weights file {location!r} cannot be read. Copy it beside the model.") from None
