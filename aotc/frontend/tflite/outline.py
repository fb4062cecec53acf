"""A TFLite model's outline. Shapes are the importer's as far as it gets, and otherwise the stored ones."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from aotc.errors import InputError
from aotc.frontend.outline import LayerSummary, Outline, TensorSummary, WeightCounter
from aotc.frontend.tflite.importer import Importer
from aotc.frontend.tflite.layer import Layer
from aotc.frontend.tflite.names import boundary_names, layer_name
from aotc.frontend.tflite.reader import read_model
from aotc.frontend.tflite.records import StoredTensor
from aotc.ir import Shape

_UNKNOWN = TensorSummary("", "", None)


def outline(contents: bytes, path: Path | None, input_shapes: Mapping[str, Shape]) -> Outline:
    model = read_model(contents)
    importer, main, weights = Importer(model), model.subgraphs[0], WeightCounter()
    with suppress(InputError):
        importer.graph(input_shapes)

    def summary(stored: StoredTensor, name: str = "") -> TensorSummary:
        made = importer.context.tensors.get(stored)
        shape = tuple(None if axis and axis in stored.open_axes else n for axis, n in enumerate(stored.shape))
        is_per_tensor = len(stored.scales) == 1 and stored.scales[0] and "int" in stored.element
        quantization = (stored.scales[0], (*stored.zero_points, 0)[0]) if is_per_tensor else ()
        return TensorSummary(name or stored.name, stored.element, made.shape if made else shape, *quantization)

    def layer_summary(layer: Layer) -> LayerSummary:
        operands, outputs = layer.operator.inputs, tuple(map(summary, layer.operator.outputs))
        return LayerSummary(
            layer.name,
            layer.code,
            tuple(summary(each) for each in operands if each and not each.is_constant),
            outputs,
            importer.context.runs.get(layer.operator, 1)
            * _macs(layer, [summary(each) if each else _UNKNOWN for each in operands], (*outputs, _UNKNOWN)[0]),
            weights.new_bytes({each: len(each.contents) for each in operands if each and _is_weight(each)}),
            importer.problems.reason(layer.code, layer.name),
        )

    listed = {layer.operator for layer in importer.layers} | set(main.operators)
    in_loops_and_branches = [
        Layer(importer.context, operator, layer_name(operator, position))
        for position, operator in enumerate(model.operators)
        if operator not in listed and any(each.code in ("WHILE", "IF") for each in importer.layers)
    ]
    return Outline(
        tuple(map(summary, main.inputs, boundary_names(main.inputs, main.input_names, "input"))),
        tuple(map(summary, main.outputs, boundary_names(main.outputs, main.output_names, "output"))),
        tuple(map(layer_summary, importer.layers + in_loops_and_branches)),
    )


def _is_weight(stored: StoredTensor) -> bool:
    """Plain integers are shapes, axes and the like."""
    return any(stored.scales) or stored.element not in ("int32", "int64")


def _macs(layer: Layer, operands: Sequence[TensorSummary], output: TensorSummary) -> int:
    x, weights, third = (*operands, *[_UNKNOWN] * 3)[:3]
    match layer.code:
        case "CONV_2D" | "FULLY_CONNECTED":
            return output.product() * weights.product(slice(1, None))
        case "DEPTHWISE_CONV_2D" | "CONV_3D":
            return output.product() * weights.product(slice(-1))
        case "TRANSPOSE_CONV":
            return third.product(slice(-1)) * weights.product()
        case "BATCH_MATMUL":
            return output.product() * x.product(slice(-2, -1) if layer.option("adj_x") else slice(-1, None))
        case "SVDF":
            return x.product(slice(-1)) * (weights.product() + third.product())
        case "UNIDIRECTIONAL_SEQUENCE_LSTM":
            return x.product(slice(-1)) * sum(matrix.product() for matrix in operands[1:9])
    return 0
