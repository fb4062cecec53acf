"""Quantizes a float model with ONNX Runtime's quantizer, and measures what that costs in accuracy."""

import logging
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import GraphProto, ModelProto, TensorProto

from aotc.data import Cases, Data, read_cases
from aotc.errors import InputError, ToolError
from aotc.frontend.budget import BudgetedBuilder
from aotc.frontend.limits import check_limits
from aotc.frontend.onnx.functions import every_node
from aotc.frontend.onnx.importer import check_is_not_qonnx, import_model, is_quantized
from aotc.frontend.onnx.layer import array_of, attributes_of, name_of
from aotc.frontend.onnx.model import input_types, opset_of, opset_warnings, read_model
from aotc.ir import Array, Graph, Shape, Tensor
from aotc.ops.reference import evaluate
from aotc.quantize import fold_pairs

_PER_CHANNEL_OPSET = 13
_CASES_COMPARED = 32
_MASK = -1e4  # the mildest that is in common use


def calibrate(contents: bytes, path: Path, input_shapes: Mapping[str, Shape], data: Data) -> tuple[Graph, list[str]]:
    """The quantized graph, any warnings, and for each output a line on its error against the float model."""
    model = read_model(contents, path)
    check_is_not_qonnx(model)
    notes = opset_warnings(model)
    if is_quantized(model):
        raise InputError("This model is already quantized. Leave --calibrate out.")
    inputs = [Tensor(name, type) for name, type in input_types(model, input_shapes).items()]
    check_limits(Graph(tuple(inputs), (), {}))
    cases = read_cases(data, inputs)
    if not all(np.isfinite(array).all() for array in cases.arrays):
        raise InputError("The calibration data holds NaN or infinity. Give only typical inputs.")
    feeds = [dict(zip((x.name for x in inputs), cases.case(index), strict=True)) for index in range(len(cases))]
    compared = range(0, len(cases), -(-len(cases) // _CASES_COMPARED))
    with _onnx_runtime() as (runtime, folder):
        session = _simplify(runtime, _with_shapes(model, inputs), folder / "float.onnx")
        expected = [session.run(None, feeds[index]) for index in compared]
        _quantize(runtime, folder / "float.onnx", feeds, folder / "quantized.onnx")
        quantized = (folder / "quantized.onnx").read_bytes()
    graph = fold_pairs(import_model(read_model(quantized, None), {}), BudgetedBuilder())
    check_limits(graph)
    actual = [evaluate(graph, cases.case(index)) for index in compared]
    by_output = zip(graph.outputs, zip(*actual, strict=True), zip(*expected, strict=True), strict=True)
    return graph, notes + [_error(name, np.stack(got), np.stack(want), cases) for name, got, want in by_output]


@contextmanager
def _onnx_runtime() -> Iterator[tuple[Any, Path]]:
    """The package, kept quiet and with its failures as ours, and a folder for its files."""
    try:
        import onnxruntime.quantization
    except ImportError:
        raise ToolError("--calibrate needs ONNX Runtime. Install it with: pip install 'aotc[calibrate]'") from None
    level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
            yield onnxruntime, Path(folder)
    except Exception as error:  # its errors have no base class of their own
        raise InputError(f"ONNX Runtime cannot quantize this model: {error}") from None
    finally:
        logging.disable(level)


def _with_shapes(model: ModelProto, inputs: list[Tensor]) -> ModelProto:
    """With just these inputs, at these sizes, and in an opset that has a scale for each channel."""
    kinds = {each.name: each.type.tensor_type.elem_type for each in model.graph.input}
    del model.graph.input[:], model.graph.value_info[:]
    model.graph.input.extend(onnx.helper.make_tensor_value_info(x.name, kinds[x.name], x.shape) for x in inputs)
    model.ir_version = max(model.ir_version, 7)  # before that, initializers had to be inputs too
    _name_nodes(model.graph)
    for output in model.graph.output:
        output.type.tensor_type.ClearField("shape")
    if opset_of(model) < _PER_CHANNEL_OPSET:
        return onnx.version_converter.convert_version(model, _PER_CHANNEL_OPSET)
    return model


def _simplify(runtime: Any, model: ModelProto, result: Path) -> Any:
    """Folds constants and batch norms, so that they are quantized with their layers. Returns a session to run."""
    options = runtime.SessionOptions()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath, options.intra_op_num_threads, options.log_severity_level = str(result), 1, 4
    return runtime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


def _quantize(runtime: Any, source: Path, feeds: list[dict[str, Array]], result: Path) -> None:
    quantization, remaining, model = runtime.quantization, iter(feeds), onnx.load(source)
    _make_biases_vectors(graph := model.graph)
    _name_nodes(graph)
    onnx.save(model, source)

    class Reader:
        def get_next(self) -> dict[str, Array] | None:
            return next(remaining, None)

    quantization.quantize_static(
        source,
        result,
        Reader(),
        quant_format=quantization.QuantFormat.QDQ,
        per_channel=True,
        activation_type=quantization.QuantType.QInt8,
        weight_type=quantization.QuantType.QInt8,
        # By default it passes over some operators, whose neighbours would then have to run in float.
        op_types_to_quantize=sorted({node.op_type for node in graph.node} - {"Shape", "Constant"}),
        nodes_to_exclude=_masked(graph),
    )


def _name_nodes(graph: GraphProto) -> None:
    """The quantizer knows nodes by their names."""
    for node in graph.node:
        node.name = name_of(node)


def _make_biases_vectors(graph: GraphProto) -> None:
    """The quantizer takes a Gemm's bias to have one value for each column. Any other is added by a node of its own."""
    constants = {each.name: each for each in graph.initializer}
    for index, node in reversed(list(enumerate(graph.node))):
        if node.op_type != "Gemm" or len(node.input) < 3 or node.input[2] not in constants:
            continue
        attributes, name = attributes_of(node), f"{node.output[0]}/bias"
        bias = array_of(constants[node.input[2]]) * np.float32(attributes.get("beta", 1))
        weights = constants.get(node.input[1])
        columns = weights.dims[0 if attributes.get("transB") else 1] if weights else None
        if columns and bias.shape[:-1] in ((), (1,)):
            bias, node.input[2] = np.broadcast_to(bias.ravel(), columns), name
        else:
            product, result = f"{node.output[0]}/product", node.output[0]
            graph.node.insert(index + 1, onnx.helper.make_node("Add", [product, name], [result], f"{node.name}/bias"))
            node.output[0] = product
            del node.input[2]
        for attribute in node.attribute:
            if attribute.name == "beta":
                attribute.f = 1
        graph.initializer.append(onnx.numpy_helper.from_array(bias, name))
    read = {name for node in every_node(graph.node) for name in node.input} | {each.name for each in graph.output}
    for index in reversed(range(len(graph.initializer))):  # or else ONNX Runtime complains on the console
        if graph.initializer[index].name not in read:
            del graph.initializer[index]


def _masked(graph: GraphProto) -> list[str]:
    """The nodes from an attention mask to its softmax. No scale spans both the scores and the mask's infinities."""
    constants = ((each.name, array_of(each)) for each in graph.initializer if each.data_type == TensorProto.FLOAT)
    unbounded = {name for name, data in constants if data.min(initial=0) <= _MASK}
    nodes = []
    for node in graph.node:
        if node.op_type in ("Add", "Where", "Softmax") and not unbounded.isdisjoint(node.input):
            nodes.append(node.name)
            unbounded.update(node.output if node.op_type != "Softmax" else [])
    return nodes


def _error(name: str, actual: Array, expected: Array, cases: Cases) -> str:
    difference = actual.astype(np.float64) - expected
    with np.errstate(all="ignore"):
        decibels = 10 * np.log10(np.square(expected, dtype=np.float64).sum() / np.square(difference).sum())
    line = (
        f"Calibrated on {len(cases)} cases. On {len(actual)} of them, output {name!r} is within "
        f"{np.abs(difference).max():.3g} of the float model's ({expected.min():.3g} to {expected.max():.3g}), "
        f"with a signal-to-noise ratio of {decibels:.1f} dB"
    )
    if expected[0].size == expected.shape[-1] > 1:
        line += f" and the same top class in {np.count_nonzero(actual.argmax(-1) == expected.argmax(-1))}"
    return f"{line}."
