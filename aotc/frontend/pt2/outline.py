"""A program's outline. A quantize or a dequantize is shown as the type of the tensor beside it, not as a layer."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from aotc.errors import InputError
from aotc.frontend.outline import LayerSummary, Outline, TensorSummary, WeightCounter
from aotc.frontend.pt2.importer import Importer
from aotc.frontend.pt2.program import Call, read_program
from aotc.frontend.pt2.shapes import input_types
from aotc.ir import Shape, Tensor


def outline(contents: bytes, path: Path | None, input_shapes: Mapping[str, Shape]) -> Outline:
    program = read_program(contents)
    tensors = {name: TensorSummary(name, meta.dtype_name, meta.shape) for name, meta in program.types.items()}
    problems, states = dict[int, str](), set[str]()
    with suppress(InputError):
        importer = Importer(program, input_types(program, input_shapes))
        with suppress(InputError):
            importer.graph()
        problems, states = importer.reasons, importer.aliases.written | program.updates.keys()
        tensors |= {
            name: TensorSummary.of(name, x.type) for name, x in importer.values.items() if isinstance(x, Tensor)
        }
    sources = {name: [name] for name in program.weights if name not in states}  # of what is known when compiling
    stored: dict[str, str] = {}  # the integers that a float tensor stands for
    for call in program.calls:
        if call.is_conversion and call.subject and call.results:
            real, integers = (call.subject, call.results[0])[:: -1 if "dequantize" in call.operator else 1]
            stored[real] = integers
        if all(name in sources for name in call.operands) or tensors.keys().isdisjoint(call.results):
            held = list(dict.fromkeys(each for name in call.operands for each in sources.get(name, ())))
            sources.update(dict.fromkeys(call.results, held))

    def summary(name: str) -> TensorSummary:
        return tensors.get(name) or TensorSummary(name, "unknown", None)

    def as_stored(name: str) -> TensorSummary:
        return replace(summary(name), dtype=summary(stored.get(name, name)).dtype)

    layers, weights = [], WeightCounter()
    for index, call in enumerate(program.calls):
        if index in problems or not (call.is_conversion or all(name in sources for name in call.results)):
            inputs = tuple(as_stored(name) for name in call.operands if name not in sources)
            outputs = tuple(map(as_stored, call.results))
            macs = _macs(call, list(map(summary, call.operands)), outputs[0]) if outputs else 0
            read = {each: program.weights[each][1].nbytes for name in call.operands for each in sources.get(name, ())}
            nbytes = weights.new_bytes(dict(read.items()))
            layers.append(LayerSummary(call.layer, call.operator, inputs, outputs, macs, nbytes, problems.get(index)))
    results = tuple(replace(summary(name), name=public) for public, name in program.outputs.items())
    return Outline(tuple(map(summary, program.inputs)), results, tuple(layers))


def _macs(call: Call, operands: Sequence[TensorSummary], output: TensorSummary) -> int:
    if len(operands) < 2:
        return 0
    x, weights, depth = operands[0], operands[1], slice(-1, None)
    match call.operator:
        case "conv1d" | "conv2d" | "conv3d" | "convolution" if not call.arguments.get("transposed"):
            return output.product() * weights.product(slice(1, None))
        case "conv_transpose1d" | "conv_transpose2d" | "convolution":
            return x.product() * weights.product(slice(1, None))
        case "linear" | "matmul" | "mm" | "bmm":
            return output.product() * x.product(depth)
        case "addmm" | "baddbmm":
            return output.product() * weights.product(depth)
        case "scaled_dot_product_attention":
            return (x.product() + output.product()) * weights.product(slice(-2, -1))
        case name if name.startswith(("lstm", "gru", "rnn_")):
            parameters = operands[3 if name.startswith("lstm") else 2 :]
            return x.product(slice(-1)) * sum(each.product() for each in parameters if len(each.shape or ()) == 2)
    return 0
