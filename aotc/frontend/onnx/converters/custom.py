"""Nodes that a custom operator claims. It gets the integers behind a dequantize, and the scale of a quantize."""

from functools import partial

from aotc.frontend.attributes import field_hints, make_operator
from aotc.frontend.composing.composer import is_float
from aotc.frontend.onnx.layer import Layer, converts
from aotc.ir import DType, InvalidOperandsError, Tensor
from aotc.ops.conversion import Dequantize
from aotc.ops.custom import CustomOp
from aotc.ops.fixed_point import Rounding
from aotc.ops.window import Layout
from aotc.quantize.reals import Target
from aotc.quantize.rules.movement import quantization_behind


def claim(kind: type[CustomOp]) -> None:
    converts(kind.onnx or "")(partial(_convert, kind))


def _convert(kind: type[CustomOp], layer: Layer) -> list[Tensor]:
    own = field_hints(kind).keys() - field_hints(CustomOp).keys()
    attributes = {name: value for name, value in layer.attributes.items() if name in own}
    layer.attributes_read.update(attributes)
    op = make_operator(kind, attributes | {"layout": Layout.NCHW if kind.has_layout() else Layout.NHWC})
    tensors = layer.tensors()
    try:
        outputs = layer.builder.emit(op, *(_stored(layer, x) if is_float(x) else x for x in tensors), layer=layer.name)
    except InvalidOperandsError as error:  # perhaps it is written for floats
        try:
            outputs = layer.builder.emit(op, *tensors, layer=layer.name)
        except InvalidOperandsError:
            raise error from None
    stands_for_floats = any(map(is_float, tensors))
    return [layer.add(Dequantize(), y) if stands_for_floats and y.type.quant else y for y in outputs]


def _stored(layer: Layer, x: Tensor) -> Tensor:
    """The integers that it stands for, if any. They are signed, so that one C function serves either 8-bit type."""
    node = layer.builder.producers.get(x)
    if node and isinstance(node.op, Dequantize):
        x = node.inputs[0]
    elif target := quantization_behind(layer.builder.producers, x):
        x = layer.add(target.quantize, x)
    is_unsigned = x.type.is_per_tensor and x.type.dtype is DType.UINT8
    return layer.add(Target.of(x).signed().requantize(Rounding.EVEN), x) if is_unsigned else x
