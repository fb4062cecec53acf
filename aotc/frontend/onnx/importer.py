"""From a model to a graph: runs each node's converter, and reports all that fail at once."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import onnx
from onnx import GraphProto, ModelProto, NodeProto

from aotc.errors import InputError
from aotc.frontend.onnx import converters as _registered  # noqa: F401
from aotc.frontend.onnx.folding import FOLDABLE, fold
from aotc.frontend.onnx.layer import Layer, Operand, array_of, attributes_of, code_of, converter_for
from aotc.frontend.onnx.model import input_types, opset_of, running_order
from aotc.frontend.onnx.reals import Emitter, Real
from aotc.frontend.problems import Problems
from aotc.ir import DType, Graph, GraphBuilder, Shape, Tensor, TensorType
from aotc.ops.movement import Reinterpret

_DYNAMIC = "Dynamic quantization keeps activations in float. Use quantize_static, or --calibrate on the float model."
_RECURRENT = "ONNX has no quantized form of it. Export the cell unrolled, or convert the model to TFLite."
_ADVICE = {
    **dict.fromkeys(["DynamicQuantizeLinear", "ConvInteger", "MatMulInteger"], _DYNAMIC),
    **dict.fromkeys(["LSTM", "GRU", "RNN"], _RECURRENT),
    **dict.fromkeys(["Loop", "Scan"], "Control flow is not supported. Export the model with its loops unrolled."),
}
_WEIGHTED = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_UNSUPPORTED = "The operator is not supported. Build the layer from others, or define it with --plugin."


def import_model(model: ModelProto, input_shapes: Mapping[str, Shape]) -> Graph:
    if not is_quantized(model) and any(node.op_type in _WEIGHTED for node in model.graph.node):
        raise InputError(
            "This model is not quantized. Add --calibrate DATA.npz, with a hundred or so typical inputs, "
            "or quantize it in PyTorch or with onnxruntime's quantize_static."
        )
    types = input_types(model, input_shapes)
    graph = Importer(model, types).graph()
    # An integer input's scale stands only where it is dequantized, but belongs in the model's interface.
    quantized = _quantized_inputs(graph)
    return Importer(model, types | quantized).graph() if quantized else graph


def is_quantized(model: ModelProto) -> bool:
    return any(re.search("QuantizeLinear|DequantizeLinear|QLinear|QGemm", str(n.op_type)) for n in model.graph.node)


def _quantized_inputs(graph: Graph) -> dict[str, TensorType]:
    found = {}
    for node in reversed(graph.nodes):
        x = node.inputs[0]
        if isinstance(node.op, Reinterpret) and x.type.quant is None:
            while x in graph.producers and graph.producers[x].inputs[0].type.dtype is x.type.dtype:
                x = graph.producers[x].inputs[0]
            if x in graph.inputs and x.type.dtype.size <= 2:
                found[x.name] = replace(x.type, quant=node.output.type.quant)
    return found


class Importer:
    def __init__(self, model: ModelProto, types: Mapping[str, TensorType]) -> None:
        self.model, self.opset = model, opset_of(model)
        self.builder, self.problems = GraphBuilder(), Problems()
        self.values: dict[str, Operand] = {}
        self.failed: set[str] = set()  # tensors that are missing for a reason already noted
        for name, type in types.items():
            x = self.builder.input(name, type)
            self.values[name] = Real.of_floats(Emitter(self.builder, name), x) if type.dtype is DType.FLOAT32 else x

    def graph(self) -> Graph:
        self._convert_graph(self.model.graph)
        self.problems.raise_any()
        outputs = {str(output.name): self._output(output.name) for output in self.model.graph.output}
        return self.builder.finish(outputs).without_dead_nodes()

    def _output(self, name: str) -> Tensor:
        value = self._lookup(name)
        if isinstance(value, np.ndarray):
            return Tensor.constant(name, value)
        return value.floats if isinstance(value, Real) else value

    def _lookup(self, name: str) -> Operand:
        if name not in self.values:
            raise InputError(f"Nothing computes the tensor {name!r}. Export the model again.")
        return self.values[name]

    def _convert_graph(self, graph: GraphProto) -> None:
        self.values.update({tensor.name: array_of(tensor) for tensor in graph.initializer})
        for node in _needed(graph):
            code, name = code_of(node.domain, node.op_type), str(node.name or node.output[0])
            try:
                results = self._convert(node, code, name)
                self.values.update(zip(node.output, results, strict=False))
            except InputError as error:
                self.problems.add(code, name, str(error))
            except (ValueError, IndexError, ArithmeticError) as error:
                self.problems.add(code, name, f"It is not valid ONNX ({error}). Check --input-shape, or export again.")
            self.failed.update(name for name in node.output if name and name not in self.values)

    def _convert(self, node: NodeProto, code: str, name: str) -> Sequence[Operand]:
        converter = converter_for(code)
        if not (converter or code in FOLDABLE or code == "If"):
            raise InputError(_ADVICE.get(code, _UNSUPPORTED))
        if not self.failed.isdisjoint(node.input):
            return []
        operands = tuple(self._lookup(each) if each else None for each in node.input)
        constants = [each for each in operands if each is None or isinstance(each, np.ndarray)]
        if code in FOLDABLE and len(constants) == len(operands):
            return fold(node, self.opset, constants)
        names, count = tuple(map(str, node.input)), len(node.output)
        layer = Layer(self.builder, name, code, code, self.opset, operands, names, attributes_of(node), count)
        if code == "If":
            branch = layer.attribute("then_branch" if layer.constant(0).item() else "else_branch", GraphProto())
            self._convert_graph(branch)
            return [self._lookup(output.name) for output in branch.output]
        if converter is None:
            raise InputError("It is supported only on constants. Build the layer from others, or use --plugin.")
        result = converter.convert(layer)
        _check_attributes(node, layer, converter.ignored_attributes)
        results = result if isinstance(result, Sequence) else [result]
        return [_simplest(each) for each in results]


def _simplest(value: Operand) -> Operand:
    """Plain constants are arrays, whichever way they came about."""
    if isinstance(value, Real) and value.stored is None and value.constant is not None:
        return value.constant
    return value.data if isinstance(value, Tensor) and value.data is not None else value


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
