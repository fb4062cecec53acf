"""From a model to a graph: runs each node's converter, and reports all that fail at once."""

import itertools
import re
from collections.abc import Mapping, Sequence

import numpy as np
import onnx
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, TypeProto, ValueInfoProto

from aotc.errors import InputError
from aotc.frontend.budget import BudgetedBuilder
from aotc.frontend.composing.composer import is_float
from aotc.frontend.composing.quantization import quantized_inputs
from aotc.frontend.onnx import converters as _registered  # noqa: F401
from aotc.frontend.onnx.folding import FOLDABLE, fold
from aotc.frontend.onnx.functions import DEFINED_BY_OTHERS, definition
from aotc.frontend.onnx.layer import (
    ML,
    Layer,
    Operand,
    array_of,
    attributes_of,
    code_of,
    converter_for,
    is_text,
    name_of,
    widened,
)
from aotc.frontend.onnx.model import input_types, opset_of, running_order
from aotc.ir import Graph, Labels, Shape, Tensor, TensorType
from aotc.problems import Problems

_TREES = (
    "Decision trees, forests and boosting are not supported. Train an MLP or a linear model in its place, "
    "or compile the trees with a tool for them, such as emlearn."
)
_SVMS = "Support vector machines are not supported. Train LinearSVC, LinearSVR or an MLP in its place."
_POSTPROCESSING = "Export the model without its post-processing, and do that in the firmware or with --plugin."
_ADVICE = {
    **dict.fromkeys([f"{ML}.TreeEnsemble{kind}" for kind in ("", "Classifier", "Regressor")], _TREES),
    **dict.fromkeys([f"{ML}.SVMClassifier", f"{ML}.SVMRegressor"], _SVMS),
    **dict.fromkeys(["NonMaxSuppression", "NonZero", "TopK"], _POSTPROCESSING),
    **dict.fromkeys(
        ["Loop", "Scan"],
        "Control flow is not supported. Export recurrent layers as LSTM, GRU or RNN, and any other loop unrolled.",
    ),
}
_QONNX_DOMAINS = ("qonnx.custom_op.general", "finn.custom_op.general", "onnx.brevitas")
_QONNX = (
    "This is QONNX, whose quantizers are no part of ONNX. From Brevitas, export with "
    "brevitas.export.export_onnx_qcdq in place of export_qonnx; or convert the file with qonnx-convert."
)
_DYNAMIC_TYPES = (TensorProto.UINT8, TensorProto.INT32)
_KEEPING_LABELS = ("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze")
_UNSUPPORTED = "The operator is not supported. Build the layer from others, or define it with --plugin."


def import_model(model: ModelProto, input_shapes: Mapping[str, Shape]) -> Graph:
    check_is_not_qonnx(model)
    types = input_types(model, input_shapes)
    graph = Importer(model, types).graph()
    quantized = quantized_inputs(graph)
    return Importer(model, types | quantized).graph() if quantized else graph


def check_is_not_qonnx(model: ModelProto) -> None:
    if any(_is_qonnx(code_of(node.domain, node.op_type)) for node in model.graph.node):
        raise InputError(_QONNX)


def _is_qonnx(code: str) -> bool:
    """Unless a plugin says what it means."""
    return code.startswith(_QONNX_DOMAINS) and not converter_for(code)


def is_quantized(model: ModelProto) -> bool:
    return any(re.search("QuantizeLinear|DequantizeLinear|QLinear|QGemm", str(n.op_type)) for n in model.graph.node)


class Importer:
    def __init__(self, model: ModelProto, types: Mapping[str, TensorType]) -> None:
        self.model, self.opset = model, opset_of(model)
        self.builder, self.problems = BudgetedBuilder(), Problems()
        self.values: dict[str, Operand] = {name: self.builder.input(name, type) for name, type in types.items()}
        self.failed: set[str] = set()  # tensors that are missing for a reason already noted
        self.labels: dict[str, Labels] = {}

    def graph(self) -> Graph:
        try:
            self._convert_graph(self.model.graph)
            self.problems.raise_any()
            outputs = {str(output.name): self._output(output) for output in self.model.graph.output}
        except RecursionError:
            raise InputError("Its constants are computed in hundreds of steps. Export it with them folded.") from None
        labels = {name: self.labels[name] for name in outputs if name in self.labels}
        return self.builder.finish(outputs, labels=labels).without_dead_nodes()

    def _output(self, declared: ValueInfoProto) -> Tensor:
        value = _lookup(self.values, name := declared.name)
        if isinstance(value, Tensor) and is_float(value) and declared.type.tensor_type.elem_type in _DYNAMIC_TYPES:
            raise InputError(
                f"The output {name!r} is declared as integers, and aotc computes it in float, as it does after a "
                "dynamic quantize. End the model with floats, or use quantize_static."
            )
        if isinstance(value, np.ndarray) and is_text(value):
            self.labels[name] = tuple(map(str, value.flat))
            value = np.arange(value.size, dtype=np.int64).reshape(value.shape)
        return value if isinstance(value, Tensor) else Tensor.constant(name, value)

    def _convert_graph(self, graph: GraphProto) -> None:
        self.values.update({tensor.name: widened(array_of(tensor)) for tensor in graph.initializer})
        for node in _needed(graph):
            code, name = code_of(node.domain, node.op_type), name_of(node)
            try:
                if not is_supported(code):
                    raise InputError(_QONNX if _is_qonnx(code) else _ADVICE.get(code, _UNSUPPORTED))
                if self.failed.isdisjoint(node.input):
                    self._convert(node, name, self.opset, self.values)
            except InputError as error:
                self.problems.add(code, name, str(error))
            except (ValueError, TypeError, IndexError, ArithmeticError) as error:
                self.problems.add(code, name, f"It is not valid ONNX ({error}). Check --input-shape, or export again.")
            self.failed.update(name for name in node.output if name and name not in self.values)

    def _convert(self, node: NodeProto, name: str, opset: int, values: dict[str, Operand]) -> None:
        """Adds the node's results to `values`."""
        code, operands = (
            code_of(node.domain, node.op_type),
            tuple(_lookup(values, x) if x else None for x in node.input),
        )
        constants = [each for each in operands if each is None or isinstance(each, np.ndarray)]
        names, count = tuple(map(str, node.input)), len(node.output)
        with np.errstate(all="ignore"):  # what is not finite is refused where it matters
            layer = Layer(self.builder, name, code, code, opset, operands, names, attributes_of(node), count)
            if code in FOLDABLE and len(constants) == len(operands):
                results: Sequence[Operand] = fold(self.builder, node, opset, constants)
            else:
                results = self._results(node, layer)
        values.update(zip(node.output, map(_simplest, results), strict=False))
        self._note_labels(node, layer)

    def _note_labels(self, node: NodeProto, layer: Layer) -> None:
        """An index stands for a string only as long as nothing computes with it."""
        if not self.labels.keys().isdisjoint(node.input):
            if layer.code not in _KEEPING_LABELS or node.input[0] not in self.labels:
                raise InputError("It computes with labels that are strings. Number the classes before training.")
            layer.labels[0] = self.labels[node.input[0]]
        self.labels.update({node.output[index]: names for index, names in layer.labels.items()})

    def _results(self, node: NodeProto, layer: Layer) -> Sequence[Operand]:
        if converter := converter_for(layer.code):
            result = converter.convert(layer)
            _check_attributes(node, layer, converter.ignored_attributes)
            return result if isinstance(result, Sequence) else [result]
        if layer.code == "If":
            branch = layer.attribute("then_branch" if layer.constant(0).item() else "else_branch", GraphProto())
            self._convert_graph(branch)
            return [_lookup(self.values, output.name) for output in branch.output]
        if layer.code not in DEFINED_BY_OTHERS:
            if any(isinstance(each, Tensor) and self.builder.contents(each) is None for each in layer.operands):
                raise InputError("It is supported only on constants. Build the layer from others, or use --plugin.")
            constants = [None if each is None else layer.constant(index) for index, each in enumerate(layer.operands)]
            return fold(self.builder, node, layer.opset, constants)
        body = definition(node, layer.opset, list(map(_type_of, layer.operands)))
        values = {name: each for name, each in zip(body.input, layer.operands, strict=False) if each is not None}
        absent = set(body.input) - values.keys()
        for inner in body.node:
            inner.input[:] = ["" if name in absent else name for name in inner.input]
            self._convert(inner, layer.name, opset_of(body), values)
        return [values[name] for name in itertools.takewhile(values.__contains__, body.output)]


def is_supported(code: str) -> bool:
    return bool(converter_for(code)) or code in FOLDABLE or code in DEFINED_BY_OTHERS or code == "If"


def _lookup(values: Mapping[str, Operand], name: str) -> Operand:
    if name not in values:
        raise InputError(f"Nothing computes the tensor {name!r}. Export the model again.")
    return values[name]


def _type_of(x: Operand | None) -> TypeProto:
    if x is None:
        return TypeProto()
    dtype = x.dtype if isinstance(x, np.ndarray) else x.type.dtype.numpy
    return onnx.helper.make_tensor_type_proto(onnx.helper.np_dtype_to_tensor_dtype(dtype), x.shape)


def _simplest(value: Operand) -> Operand:
    """Plain constants are arrays, whichever way they came about."""
    data = value.data if isinstance(value, Tensor) else value
    return value if data is None else widened(data)


def _needed(graph: GraphProto) -> list[NodeProto]:
    """The nodes that the outputs depend on. A branch may read any tensor, so then all are."""
    nodes, wanted, kept = running_order(graph), {output.name for output in graph.output}, []
    if any(node.op_type == "If" for node in nodes):
        return [node for node in nodes if node.output]
    for node in reversed(nodes):
        if not wanted.isdisjoint(node.output):
            wanted.update(filter(None, node.input))
            kept.append(node)
    return kept[::-1]


def _check_attributes(node: NodeProto, layer: Layer, ignored: frozenset[str]) -> None:
    for name in sorted(layer.attributes.keys() - layer.attributes_read - ignored):
        declared = onnx.defs.get_schema(node.op_type).attributes if onnx.defs.has(layer.code) else {}
        default = attributes_of(NodeProto(attribute=[declared[name].default_value])) if name in declared else {}
        if not np.array_equal(layer.attributes[name], default.get(name, 0)):
            raise InputError(f"Its attribute {name} is set to {layer.attributes[name]!r}, which is not supported.")
