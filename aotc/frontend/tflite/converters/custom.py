"""Custom codes that a custom operator claims. Its options are a FlexBuffers map, as TensorFlow writes them."""

from functools import partial

from aotc.errors import InputError
from aotc.frontend.attributes import field_hints, make_operator
from aotc.frontend.tflite.layer import Layer, converts
from aotc.ir import Tensor
from aotc.ops.custom import CustomOp


def claim(kind: type[CustomOp]) -> None:
    converts(f"CUSTOM:{kind.tflite}")(partial(_convert, kind))


def _convert(kind: type[CustomOp], layer: Layer) -> tuple[Tensor, ...]:
    own = field_hints(kind).keys() - field_hints(CustomOp).keys()
    attributes = layer.custom_options(own) if own else {}
    if layer.output().quant:
        attributes |= {"scale": layer.output_quant().scale, "zero_point": layer.output_quant().zero_point}
    outputs = layer.add_node(make_operator(kind, attributes), *layer.inputs)
    if "scale" in attributes and outputs[0].type.quant != layer.output().quant:
        raise InputError(f"{kind.name} ignores the model's scale for its output. Have `infer` use `result_type`.")
    return outputs
