"""Nodes that a custom operator claims. It gets the integers behind a dequantize, and the scale of a quantize."""

from dataclasses import replace
from functools import partial

from aotc.frontend.attributes import field_hints, make_operator
from aotc.frontend.onnx.layer import Layer, Operand, converts
from aotc.frontend.onnx.reals import Real, Target
from aotc.ir import DType, InvalidOperandsError, Tensor
from aotc.ops.custom import CustomOp
from aotc.ops.window import Layout


def claim(kind: type[CustomOp]) -> None:
    converts(kind.onnx or "")(partial(_convert, kind))


def _convert(kind: type[CustomOp], layer: Layer) -> list[Operand]:
    own = field_hints(kind).keys() - field_hints(CustomOp).keys()
    attributes = {name: value for name, value in layer.attributes.items() if name in own}
    layer.attributes_read.update(attributes)
    op = make_operator(kind, attributes | {"layout": Layout.NCHW if kind.has_layout() else Layout.NHWC})
    values = layer.values()
    operands = [_signed(layer, x.stored or x.floats) if isinstance(x, Real) else x for x in values]
    try:
        outputs = layer.add_node(op, *operands)
    except InvalidOperandsError as error:  # perhaps it is written for floats
        operands = [x.floats if isinstance(x, Real) else x for x in values]
        try:
            outputs = layer.add_node(op, *operands)
        except InvalidOperandsError:
            raise error from None

    def in_integers(target: Target) -> Tensor:
        wanted = target.signed()
        first = layer.add_node(replace(op, scale=wanted.scale, zero_point=wanted.zero_point), *operands)[0]
        return layer.requantize(first, target)

    results: list[Operand] = [
        _as_operand(layer, tensor, any(isinstance(x, Real) for x in values)) for tensor in outputs
    ]
    if isinstance(first := results[0], Real) and first.stored and len(outputs) == 1:
        results[0] = replace(first, in_integers=in_integers)
    return results


def _signed(layer: Layer, x: Tensor) -> Tensor:
    """So that one C function serves models of either 8-bit type."""
    return layer.requantize(x, Target.of(x).signed()) if x.type.is_per_tensor else x


def _as_operand(layer: Layer, tensor: Tensor, stands_for_floats: bool) -> Operand:
    if tensor.type.dtype is DType.FLOAT32:
        return Real.of_floats(layer, tensor)
    return Real.of_stored(layer, tensor) if stands_for_floats and tensor.type.quant else tensor
