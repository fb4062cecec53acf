"""An ONNX model's outline. A quantize or a dequantize is shown as the type of the tensor beside it, not as a layer."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto

from aotc.errors import InputError
from aotc.frontend.budget import BudgetedBuilder
from aotc.frontend.onnx.importer import Importer
from aotc.frontend.onnx.layer import array_of, code_of, name_of
from aotc.frontend.onnx.model import input_types, read_model, running_order
from aotc.frontend.outline import LayerSummary, Outline, TensorSummary, WeightCounter
from aotc.ir import Shape
from aotc.problems import LayersError
from aotc.quantize import fold_pairs

_CONVERSIONS = ("QuantizeLinear", "DequantizeLinear")


def outline(contents: bytes, path: Path | None, input_shapes: Mapping[str, Shape]) -> Outline:
    model = read_model(contents, path)
    tensors, problems = _survey(model, input_shapes)
    constants = {each.name: each for each in model.graph.initializer}
    nodes = [node for node in running_order(model.graph) if node.output]
    constants |= {n.output[0]: a.t for n in nodes if n.op_type == "Constant" for a in n.attribute if a.HasField("t")}
    sources = {name: [name] for name in constants}  # for each tensor that is known when compiling
    stored: dict[str, str] = {}  # the integers that a float tensor stands for

    def summary(name: str) -> TensorSummary:
        return tensors.get(name) or TensorSummary(str(name), "unknown", None)

    for node in nodes:
        if node.op_type in _CONVERSIONS and node.input:
            is_dequantize = node.op_type == "DequantizeLinear"
            real, integers = (node.output[0], node.input[0]) if is_dequantize else (node.input[0], node.output[0])
            stored[real] = integers
            if (scale := _scalar(constants, node.input[1:2])) is not None:
                zero_point = int(_scalar(constants, node.input[2:3]) or 0)
                tensors[integers] = replace(summary(integers), scale=float(scale), zero_point=zero_point)
        if node.op_type in ("Shape", "Size") or all(name in sources for name in node.input if name):
            operands = [] if node.op_type in ("Shape", "Size") else node.input
            held = list(dict.fromkeys(each for name in operands for each in sources.get(name, ())))
            sources.update({name: held for name in node.output if name not in sources})

    def as_stored(name: str) -> TensorSummary:
        return replace(summary(name), dtype=summary(stored.get(name, name)).dtype)

    layers, weights = [], WeightCounter()
    for node in nodes:
        code, name = code_of(node.domain, node.op_type), name_of(node)
        problem = problems.get(name)
        if problem or not (node.op_type in _CONVERSIONS or node.output[0] in sources):
            inputs = tuple(as_stored(each) for each in node.input if each and each not in sources)
            macs = _macs(node, list(map(summary, node.input)), summary(node.output[0]))
            read = {each: _weight_bytes(constants[each]) for name in node.input for each in sources.get(name, ())}
            read[f"{node.output[0]} attributes"] = 4 * sum(len(each.floats) for each in node.attribute)
            outputs = tuple(as_stored(each) for each in node.output if each)
            layers.append(LayerSummary(name, code, inputs, outputs, macs, weights.new_bytes(read), problem))
    return Outline(
        tuple(summary(each.name) for each in model.graph.input if each.name not in constants),
        tuple(summary(each.name) for each in model.graph.output),
        tuple(layers),
    )


def _survey(model: ModelProto, input_shapes: Mapping[str, Shape]) -> tuple[dict[str, TensorSummary], Mapping[str, str]]:
    """The importer knows the operators of other domains, and ONNX's inference knows those that the importer refuses."""
    importer, problems = None, dict[str, str]()
    with suppress(InputError):
        types = input_types(model, input_shapes)
        for each in model.graph.input:
            if each.name in types:
                element = each.type.tensor_type.elem_type
                each.type.CopyFrom(onnx.helper.make_tensor_type_proto(element, types[each.name].shape))
        importer = Importer(model, types)
        try:
            fold_pairs(importer.graph(), BudgetedBuilder())
        except LayersError as error:
            problems.update(error.reasons)
    with suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
        model = onnx.shape_inference.infer_shapes(model, data_prop=True)
    graph = model.graph
    tensors = {each.name: _declared(each) for each in (*graph.value_info, *graph.input, *graph.output)}
    tensors |= {t.name: TensorSummary(str(t.name), _dtype(t.data_type), tuple(t.dims)) for t in graph.initializer}
    for name, value in importer.values.items() if importer else ():
        if isinstance(value, np.ndarray):
            tensors[name] = TensorSummary(str(name), value.dtype.name, value.shape)
        else:
            tensors[name] = TensorSummary.of(str(name), value.type)
    return tensors, problems


def _declared(value: ValueInfoProto) -> TensorSummary:
    type = value.type.tensor_type
    shape = tuple(dim.dim_value if dim.dim_value > 0 else None for dim in type.shape.dim)
    return TensorSummary(str(value.name), _dtype(type.elem_type), shape if type.HasField("shape") else None)


def _dtype(element: int) -> str:
    try:
        return onnx.helper.tensor_dtype_to_np_dtype(element).name
    except KeyError:
        return "unknown"


def _scalar(constants: Mapping[str, TensorProto], names: Sequence[str]) -> float | None:
    values = array_of(constants[names[0]]) if names and names[0] in constants else np.zeros(0)
    return values.item() if values.size == 1 and values.dtype.kind in "fiu" and np.isfinite(values).all() else None


def _weight_bytes(constant: TensorProto) -> int:
    """int64 constants are shapes, axes and the like."""
    return 0 if constant.data_type == TensorProto.INT64 else len(constant.raw_data) or array_of(constant).nbytes


def _macs(node: NodeProto, operands: Sequence[TensorSummary], output: TensorSummary) -> int:
    if node.op_type in ("LinearClassifier", "LinearRegressor") and operands:
        count = sum(len(each.floats) for each in node.attribute if each.name == "coefficients")
        return operands[0].product(slice(-1)) * count
    weights_index = 3 if str(node.op_type).startswith("Q") else 1
    if len(operands) <= weights_index:
        return 0
    x, weights = operands[0], operands[weights_index]
    match node.op_type:
        case "Conv" | "QLinearConv" | "ConvInteger":
            return output.product() * weights.product(slice(1, None))
        case "ConvTranspose":
            return x.product() * weights.product(slice(1, None))
        case "MatMul" | "QLinearMatMul" | "MatMulInteger":
            return output.product() * x.product(slice(-1, None))
        case "Gemm" | "QGemm":
            return output.product(slice(1)) * weights.product()
        case "LSTM" | "GRU" | "RNN":
            return x.product(slice(-1)) * sum(matrices.product() for matrices in operands[1:3])
    return 0
